//! The settings of a server whose number of active reactors changes.

use std::fmt::Debug;
use std::sync::Arc;

use tessera_policy::Tuning;
use tessera_steering::ReactorId;

/// For a server that does not always use all its reactors, or that gets its cores from an arbiter.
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
/// change, it calls `ControlHandle::grants_changed`.
pub trait CoreArbiter: Debug + Send + Sync {
    fn request(&self, cores: u16);
    fn grant(&self, reactor: ReactorId) -> CoreGrant;
    /// Answers a recall.
    fn release(&self, reactor: ReactorId);
    /// While it is absent, reactors run without a grant.
    fn is_present(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreGrant {
    None,
    Granted { cpu: usize },
    Recalled,
}
