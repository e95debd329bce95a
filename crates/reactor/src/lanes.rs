//! The ownership table, and the batch that is filling for each owner.

use std::num::NonZeroU16;

use tessera_steering::ReactorId;
use tessera_store::{KeyHash, PartitionId};

use crate::batch::{Batch, Requests};
use crate::connection::ConnectionId;
use crate::server::Mesh;
use crate::spares::Spares;

const SPARE_BATCH_BYTES: usize = 512 << 10;

pub(crate) struct Lanes {
    partitions: NonZeroU16,
    /// By partition.
    owners: Vec<ReactorId>,
    /// By reactor, this one included.
    lanes: Vec<Lane>,
    spares: Spares<Batch>,
}

#[derive(Default)]
struct Lane {
    filling: Requests,
    /// Connections whose next request found the batch full, first come first.
    waiters: Vec<ConnectionId>,
}

impl Lanes {
    pub fn new(reactors: u16, partitions: NonZeroU16) -> Self {
        Self {
            partitions,
            owners: (0..partitions.get()).map(|id| ReactorId(id % reactors)).collect(),
            lanes: (0..reactors).map(|_| Lane::default()).collect(),
            spares: Spares::new(SPARE_BATCH_BYTES),
        }
    }

    pub fn partitions_of(&self, reactor: ReactorId) -> impl Iterator<Item = PartitionId> {
        let ids = (0..self.partitions.get()).map(PartitionId);
        ids.filter(move |id| self.owners[id.index()] == reactor)
    }

    #[inline(always)]
    pub fn route(&self, hash: KeyHash) -> (PartitionId, ReactorId) {
        let partition = hash.partition(self.partitions);
        (partition, self.owners[partition.index()])
    }

    pub fn owner(&self, partition: PartitionId) -> ReactorId {
        self.owners[partition.index()]
    }

    #[inline(always)]
    pub fn filling(&mut self, owner: ReactorId) -> &mut Requests {
        &mut self.lanes[owner.index()].filling
    }

    #[inline]
    pub fn waiters(&mut self, owner: ReactorId) -> &mut Vec<ConnectionId> {
        &mut self.lanes[owner.index()].waiters
    }

    /// Sends a peer its batch, unless that is empty or the ring is full. Gives the requests sent.
    #[inline]
    pub fn publish(&mut self, peer: ReactorId, mesh: &mut Mesh) -> usize {
        let filling = &mut self.lanes[peer.index()].filling;
        let jobs = filling.jobs.len();
        if jobs == 0 || !mesh.has_room(peer) {
            return 0;
        }
        let mut batch = self.spares.take();
        filling.move_to(&mut batch.requests);
        assert!(mesh.send(peer, batch).is_ok(), "the ring had room");
        jobs
    }

    pub fn recycle(&mut self, batch: Box<Batch>) {
        self.spares.put(batch);
    }
}
