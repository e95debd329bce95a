//! Large values that are half received or half sent are in transit, and their memory cannot be
//! evicted. Here all reactors learn that somebody is waiting for such memory.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::MILLISECOND_NS;

/// Those who have waited longer may all be about to stall too, so the latest get a chance as well.
const FAVOURED_WAITERS: usize = 4;

#[derive(Default)]
pub(crate) struct TransitShortage {
    latest_ns: AtomicU64,
    /// Values that have had to wait.
    waiters: AtomicU64,
    /// The numbers of the latest, as far as they still wait.
    latest_waiters: Mutex<VecDeque<u64>>,
    /// The last of those, or zero. The others ask too often to take the lock.
    favourite: AtomicU64,
}

impl TransitShortage {
    /// Peers free memory without telling us, so those who wait for it ask again this often.
    pub const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
    /// From a client's last progress until the front end takes it to be stuck.
    pub const STUCK_WITHIN_NS: u64 = 2600 * MILLISECOND_NS;

    /// Call each time that something has to wait for such memory.
    pub fn record(&self, now_ns: u64) {
        self.latest_ns.store(now_ns, Relaxed);
    }

    pub fn is_recorded_after(&self, since_ns: u64) -> bool {
        self.latest_ns.load(Relaxed) > since_ns
    }

    /// Gives the number of a value that begins to wait.
    pub fn add_waiter(&self) -> u64 {
        let waiter = self.waiters.fetch_add(1, Relaxed) + 1;
        self.change_waiters(|latest| {
            latest.drain(..latest.len().saturating_sub(FAVOURED_WAITERS - 1));
            latest.push_back(waiter);
        });
        waiter
    }

    pub fn remove_waiter(&self, waiter: u64) {
        self.change_waiters(|latest| latest.retain(|&other| other != waiter));
    }

    pub fn favours(&self, waiter: u64) -> bool {
        self.favourite.load(Relaxed) == waiter
    }

    fn change_waiters(&self, change: impl FnOnce(&mut VecDeque<u64>)) {
        let mut latest = self.latest_waiters.lock().expect("a panic ends the process");
        change(&mut latest);
        self.favourite.store(latest.back().copied().unwrap_or(0), Relaxed);
    }
}
