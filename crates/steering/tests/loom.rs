//! Runs the real doorbell through every interleaving and every reordering that loom models.

#[path = "../src/doorbell.rs"]
mod doorbell;

use doorbell::Doorbell;
use loom::sync::Arc;
use loom::sync::atomic::{self, AtomicBool, Ordering};
use loom::thread;

/// A ring is reduced to the flag that its tail index amounts to: Release store, Acquire load.
#[derive(Default)]
struct Sleeper {
    doorbell: Doorbell,
    rings: [AtomicBool; 2],
}

impl Sleeper {
    fn send(self_: &Arc<Self>, ring: usize) -> thread::JoinHandle<bool> {
        let sleeper = Arc::clone(self_);
        thread::spawn(move || {
            sleeper.rings[ring].store(true, Ordering::Release);
            sleeper.doorbell.ring()
        })
    }

    fn has_message(&self, ring: usize) -> bool {
        self.rings[ring].load(Ordering::Acquire)
    }
}

#[test]
fn one_of_two_senders_wakes_a_sleeper() {
    loom::model(|| {
        let sleeper = Arc::new(Sleeper::default());
        let senders = [0, 1].map(|ring| Sleeper::send(&sleeper, ring));
        let slept = sleeper.doorbell.try_sleep(|| sleeper.has_message(0) || sleeper.has_message(1));
        let wakeups: usize = senders.into_iter().map(|s| usize::from(s.join().unwrap())).sum();
        assert!(wakeups <= 1, "two senders paid for one sleep");
        assert!(!slept || wakeups == 1, "a wakeup was lost");
    });
}

#[test]
fn a_wakeup_survives_an_unrelated_one() {
    loom::model(|| {
        let sleeper = Arc::new(Sleeper::default());
        assert!(sleeper.doorbell.try_sleep(|| false) && sleeper.doorbell.is_asleep());
        let sender = Sleeper::send(&sleeper, 0);
        // A socket ends the first sleep while the sender is at work.
        sleeper.doorbell.woke();
        let slept_again = sleeper.doorbell.try_sleep(|| sleeper.has_message(0));
        // An eventfd keeps a wakeup that comes early, so one sent at any point will do.
        assert!(sender.join().unwrap() || !slept_again, "a wakeup was lost");
    });
}
