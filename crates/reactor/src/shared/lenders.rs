//! Which reactors lend their partitions to others. It is only a hint: a reactor that acts on old
//! news fails to borrow and forwards its requests, or forwards some that it need not have.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use tessera_steering::ReactorId;

pub(crate) struct Lenders {
    by_reactor: Box<[AtomicBool]>,
    changes: AtomicU32,
}

impl Lenders {
    pub fn new(reactors: usize, all_lend: bool) -> Self {
        Self { by_reactor: (0..reactors).map(|_| all_lend.into()).collect(), changes: 0.into() }
    }

    #[inline]
    pub fn contains(&self, reactor: ReactorId) -> bool {
        self.by_reactor[reactor.index()].load(Relaxed)
    }

    /// Among the first `reactors`.
    pub fn has_any(&self, reactors: u16) -> bool {
        self.by_reactor[..reactors.into()].iter().any(|lends| lends.load(Relaxed))
    }

    pub fn set(&self, reactor: ReactorId, lends: bool) {
        self.by_reactor[reactor.index()].store(lends, Relaxed);
        self.changes.fetch_add(1, Release);
    }

    /// It differs after every change, so that a turn needs to read only this.
    #[inline]
    pub fn version(&self) -> u32 {
        self.changes.load(Acquire)
    }
}
