//! What the simulator needs to know of a turn in order to put a price on it.

use crate::shard::{CacheCounters, ClassCounter};
use crate::turn::{Counter, Counters};

/// Counts since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub received: u64,
    pub executed: u64,
    /// Among those executed. This one alone begins again at `stats reset`.
    pub stores: u64,
    pub replica_reads: u64,
    pub forwarded: u64,
    pub batches_forwarded: u64,
    pub batches_served: u64,
    pub migrations: u64,
}

impl std::ops::Sub for Work {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            received: self.received - earlier.received,
            executed: self.executed - earlier.executed,
            stores: self.stores - earlier.stores,
            replica_reads: self.replica_reads - earlier.replica_reads,
            forwarded: self.forwarded - earlier.forwarded,
            batches_forwarded: self.batches_forwarded - earlier.batches_forwarded,
            batches_served: self.batches_served - earlier.batches_served,
            migrations: self.migrations - earlier.migrations,
        }
    }
}

impl Work {
    pub(crate) fn new(counters: &Counters, cache: &CacheCounters) -> Self {
        Self {
            received: counters.received(),
            executed: counters[Counter::Executed],
            stores: cache.total(ClassCounter::CmdSet),
            replica_reads: counters[Counter::ReplicaReads],
            forwarded: counters[Counter::Forwarded],
            batches_forwarded: counters[Counter::BatchesForwarded],
            batches_served: counters[Counter::BatchesServed],
            migrations: counters[Counter::Migrations],
        }
    }
}
