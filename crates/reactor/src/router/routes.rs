//! Which reactor executes this reactor's requests for each partition.

use std::num::NonZeroU16;
use std::sync::Arc;

use tessera_steering::ReactorId;
use tessera_store::{KeyHash, PartitionId};

use crate::shared::Shared;

/// The executor of a partition that is moving. It has no lane, so a request pays no test of its own.
pub(super) const NOBODY: ReactorId = ReactorId(u16::MAX);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    /// Whose batch the request joins.
    pub executor: ReactorId,
    /// Who executes it if the partition cannot be borrowed. That is the owner, or this reactor if
    /// the two share their partitions. Requests with the same fallback keep their order.
    pub fallback: ReactorId,
}

pub(super) struct Routes {
    shared: Arc<Shared>,
    origin: ReactorId,
    partitions: NonZeroU16,
    by_partition: Vec<Route>,
    lenders_version: u32,
}

impl Routes {
    pub fn new(shared: Arc<Shared>, origin: ReactorId) -> Self {
        let lenders_version = shared.lenders.version();
        let by_partition =
            shared.options.first_owners().map(|owner| route(&shared, origin, owner)).collect();
        Self {
            origin,
            partitions: shared.options.partitions,
            by_partition,
            lenders_version,
            shared,
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash) -> (PartitionId, Route) {
        let partition = hash.partition(self.partitions);
        (partition, self.of(partition))
    }

    #[inline(always)]
    pub fn of(&self, partition: PartitionId) -> Route {
        self.by_partition[partition.index()]
    }

    /// Gives the route's fallback.
    pub fn pause(&mut self, partition: PartitionId) -> ReactorId {
        let route = &mut self.by_partition[partition.index()];
        route.executor = NOBODY;
        route.fallback
    }

    pub fn resume(&mut self, partition: PartitionId, owner: ReactorId) {
        self.by_partition[partition.index()] = route(&self.shared, self.origin, owner);
    }

    #[inline(always)]
    pub fn are_outdated(&self) -> bool {
        self.lenders_version != self.shared.lenders.version()
    }

    /// Follows the owners that have begun or ceased to lend. True if any route has changed.
    pub fn update(&mut self) -> bool {
        self.lenders_version = self.shared.lenders.version();
        let mut has_changed = false;
        for old in self.by_partition.iter_mut().filter(|old| old.executor != NOBODY) {
            let new = route(&self.shared, self.origin, old.fallback);
            has_changed |= std::mem::replace(old, new) != new;
        }
        has_changed
    }
}

fn route(shared: &Shared, origin: ReactorId, owner: ReactorId) -> Route {
    let fallback = if shared.options.are_in_one_group(origin, owner) { origin } else { owner };
    Route { executor: if shared.lenders.contains(owner) { origin } else { fallback }, fallback }
}
