//! The sleep protocol. The sleeper announces, fences and looks again; the sender publishes, fences
//! and looks. At least one of them sees what the other wrote.

use crate::atomic::Ordering::{Relaxed, SeqCst};
use crate::atomic::{AtomicBool, fence};

#[derive(Default)]
pub struct Doorbell {
    asleep: AtomicBool,
}

impl Doorbell {
    /// True if the owner may block: whoever publishes from now on will be told to wake it.
    pub fn try_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.asleep.store(true, Relaxed);
        // Pairs with the fence in `ring`. Without both, the sender can miss our flag while we miss
        // its message, which then waits for unrelated traffic.
        fence(SeqCst);
        let has_work = has_work();
        if has_work {
            self.asleep.store(false, Relaxed);
        }
        !has_work
    }

    /// Only a hint.
    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    pub fn woke(&self) {
        // The load keeps the line shared among senders while we are busy.
        if self.asleep.load(Relaxed) {
            self.asleep.store(false, Relaxed);
        }
    }

    /// Call after publishing. True for one caller per sleep, who must then wake the owner.
    #[must_use]
    pub fn ring(&self) -> bool {
        fence(SeqCst);
        self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed)
    }
}
