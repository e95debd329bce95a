//! What the simulator needs to know of a turn in order to put a price on it.

use super::Reactor;
use crate::stats::{ClassCounter, Counter};

/// Counts since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub received: u64,
    pub executed: u64,
    /// Among those executed.
    pub stores: u64,
    pub copy_reads: u64,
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
            copy_reads: self.copy_reads - earlier.copy_reads,
            forwarded: self.forwarded - earlier.forwarded,
            batches_forwarded: self.batches_forwarded - earlier.batches_forwarded,
            batches_served: self.batches_served - earlier.batches_served,
            migrations: self.migrations - earlier.migrations,
        }
    }
}

impl Reactor {
    pub fn work(&self) -> Work {
        let counters = &self.shard.operations.counters;
        Work {
            received: counters[Counter::Received],
            executed: counters[Counter::Executed],
            stores: counters.total(ClassCounter::CmdSet),
            copy_reads: counters[Counter::CopyReads],
            forwarded: counters[Counter::Forwarded],
            batches_forwarded: counters[Counter::BatchesForwarded],
            batches_served: counters[Counter::BatchesServed],
            migrations: counters[Counter::Migrations],
        }
    }

    pub fn active_reactors(&self) -> u16 {
        self.server.crew.active()
    }

    /// From the first call on, this gets the partition of each job that is done under a lock.
    pub fn locked_jobs(&mut self) -> &mut Vec<u16> {
        self.shard.holdings.locked_jobs.get_or_insert_default()
    }
}
