//! Which reactors are active. They are always the first ones, and the others are parked.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU64};

use tessera_steering::ReactorId;

/// The reactor that estimates how many are needed. It is never parked.
pub(crate) const AUTOSCALER: ReactorId = ReactorId(0);

pub(crate) struct ActiveSet {
    active: AtomicU16,
    /// Whichever reactor first finds that this differs, and no move under way, begins the resize.
    target: AtomicU16,
    /// When the latest resize began.
    resized_ns: AtomicU64,
}

impl ActiveSet {
    pub fn new(active: u16) -> Self {
        Self { active: active.into(), target: active.into(), resized_ns: 0.into() }
    }

    #[inline]
    pub fn len(&self) -> u16 {
        self.active.load(SeqCst)
    }

    pub fn contains(&self, reactor: ReactorId) -> bool {
        reactor.0 < self.len()
    }

    #[inline]
    pub fn target(&self) -> u16 {
        self.target.load(SeqCst)
    }

    pub fn set_target(&self, reactors: u16) {
        // Every turn of every reactor reads this line.
        if self.target() != reactors {
            self.target.store(reactors, SeqCst);
        }
    }

    pub fn limit_target(&self, reactors: u16) {
        self.target.fetch_min(reactors, SeqCst);
    }

    /// Only for the one who has begun the resize. Gives the new number.
    pub fn adopt_target(&self, now_ns: u64) -> u16 {
        let target = self.target();
        self.resized_ns.store(now_ns, Relaxed);
        self.active.store(target, SeqCst);
        target
    }

    pub fn resized_ns(&self) -> u64 {
        self.resized_ns.load(Relaxed)
    }
}
