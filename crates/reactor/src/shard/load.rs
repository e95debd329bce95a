//! How many operations this reactor has executed on each partition. Rebalancing rests on that.

use tessera_steering::ReactorId;

use crate::batch::Job;
use crate::shared::Options;

/// A rebalance needs this many operations as well as time, so a quiet server has none.
const OPERATIONS_PER_REBALANCE: u64 = 1024;

/// Counts since the last report.
pub(crate) struct PartitionLoad {
    by_partition: Box<[u64]>,
    total: u64,
    movable: u64,
    /// This reactor, if it is in a group. Its own clients' requests then stay with it, whichever
    /// reactor of the group owns their partition.
    fixed_origin: Option<ReactorId>,
    churn: bool,
}

impl PartitionLoad {
    /// `None` if no move could change anybody's load.
    pub(super) fn new(options: &Options, reactor: ReactorId) -> Option<Self> {
        let groups = &options.reactor_groups;
        let is_steered = groups.iter().any(|&group| group != groups[0]);
        (options.rebalance && is_steered || options.churn && groups.len() > 1).then(|| Self {
            by_partition: vec![0; options.partitions.get().into()].into(),
            total: 0,
            movable: 0,
            fixed_origin: (options.group_size(reactor) > 1).then_some(reactor),
            churn: options.churn,
        })
    }

    /// `stay_here` says that the jobs would be executed here whoever owned their partitions.
    #[inline]
    pub(super) fn add(&mut self, jobs: &[Job], origin: ReactorId, stay_here: bool) {
        if self.fixed_origin != Some(origin) && !stay_here {
            self.movable += jobs.len() as u64;
            jobs.iter().for_each(|job| self.by_partition[job.partition.index()] += 1);
        }
        self.total += jobs.len() as u64;
    }

    pub(super) fn add_replica_read(&mut self) {
        self.total += 1;
    }

    pub(super) fn clear(&mut self) {
        self.by_partition.fill(0);
        (self.total, self.movable) = (0, 0);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Only the operations that would go with the partition if it moved.
    pub fn by_partition(&self) -> &[u64] {
        &self.by_partition
    }

    #[inline]
    pub fn is_worth_a_rebalance(&self) -> bool {
        self.movable >= OPERATIONS_PER_REBALANCE || (self.churn && self.total > 0)
    }
}
