//! Which reactors are active. They are always the first ones, and the others are parked.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU64};

use tessera_policy::Tuning;
use tessera_steering::ReactorId;

/// The reactor that estimates how many are needed. It is never parked.
pub(crate) const GOVERNOR: ReactorId = ReactorId(0);

/// For a server that does not always use all its reactors, or that is lent its cores.
#[derive(Clone, Debug)]
pub struct Elastic {
    pub min_reactors: u16,
    pub tuning: Tuning,
    /// For tests: the number changes this often, whatever the load.
    pub churn_every_ns: Option<u64>,
    /// `None` if each reactor may run whenever it is needed.
    pub arbiter: Option<Arc<dyn CoreArbiter>>,
}

impl Elastic {
    pub fn new(min_reactors: u16) -> Self {
        Self { min_reactors, tuning: Tuning::default(), churn_every_ns: None, arbiter: None }
    }
}

/// Grants cores to the first reactors, and recalls them from the last. No call may block. After a
/// change, it calls [`ControlHandle::grants_changed`](crate::ControlHandle::grants_changed).
pub trait CoreArbiter: Debug + Send + Sync {
    fn request(&self, cores: u16);
    fn grant(&self, reactor: ReactorId) -> CoreGrant;
    /// Answers a recall.
    fn release(&self, reactor: ReactorId);
    /// While it is away, reactors run without its leave.
    fn is_present(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreGrant {
    None,
    Granted { cpu: usize },
    Recalled,
}

pub(crate) struct Crew {
    active: AtomicU16,
    /// Whichever reactor first finds that this differs, and no move under way, begins the resize.
    target: AtomicU16,
    /// When the latest resize began.
    resized_ns: AtomicU64,
}

impl Crew {
    pub fn new(active: u16) -> Self {
        Self { active: active.into(), target: active.into(), resized_ns: 0.into() }
    }

    #[inline]
    pub fn active(&self) -> u16 {
        self.active.load(SeqCst)
    }

    pub fn is_active(&self, reactor: ReactorId) -> bool {
        reactor.0 < self.active()
    }

    #[inline]
    pub fn target(&self) -> u16 {
        self.target.load(SeqCst)
    }

    pub fn aim_at(&self, reactors: u16) {
        // Every turn of every reactor reads this line.
        if self.target() != reactors {
            self.target.store(reactors, SeqCst);
        }
    }

    pub fn aim_at_most(&self, reactors: u16) {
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
