//! What the simulator needs to know of a turn in order to put a price on it.

use crate::shard::{ClassCounter, Shard};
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
    pub borrowed: u64,
    /// By eviction and compaction.
    pub freed_bytes: u64,
    /// The peers' eviction hints that were read in order to free those.
    pub hints_read: u64,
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
            borrowed: self.borrowed - earlier.borrowed,
            freed_bytes: self.freed_bytes - earlier.freed_bytes,
            hints_read: self.hints_read - earlier.hints_read,
        }
    }
}

impl Work {
    pub(crate) fn new(counters: &Counters, shard: &Shard) -> Self {
        Self {
            received: counters.received(),
            executed: counters[Counter::Executed],
            stores: shard.counters().total(ClassCounter::CmdSet),
            replica_reads: counters[Counter::ReplicaReads],
            forwarded: counters[Counter::Forwarded],
            batches_forwarded: counters[Counter::BatchesForwarded],
            batches_served: counters[Counter::BatchesServed],
            migrations: counters[Counter::Migrations],
            borrowed: counters[Counter::Borrowed],
            freed_bytes: shard.freed_bytes(),
            hints_read: shard.hints_read(),
        }
    }
}
