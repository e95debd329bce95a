//! Which reactor executes this reactor's requests for each partition.

use std::num::NonZeroU16;

use tessera_steering::ReactorId;
use tessera_store::{KeyHash, PartitionId};

use crate::shared::Options;

/// The route of a partition that is moving. It has no lane, so a request pays no test of its own.
pub(super) const NOBODY: ReactorId = ReactorId(u16::MAX);

pub(super) struct Routes {
    partitions: NonZeroU16,
    by_partition: Vec<ReactorId>,
}

impl Routes {
    pub fn new(options: &Options, origin: ReactorId) -> Self {
        let by_partition =
            options.first_owners().map(|owner| options.route(origin, owner)).collect();
        Self { partitions: options.partitions, by_partition }
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash) -> (PartitionId, ReactorId) {
        let partition = hash.partition(self.partitions);
        (partition, self.by_partition[partition.index()])
    }

    /// Gives the old route.
    pub fn replace(&mut self, partition: PartitionId, to: ReactorId) -> ReactorId {
        std::mem::replace(&mut self.by_partition[partition.index()], to)
    }
}
