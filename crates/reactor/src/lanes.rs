//! Where each request goes: the routes, the batch that is filling for each owner, and the copies
//! that spare a read the way.

use std::num::NonZeroU16;

use tessera_steering::ReactorId;
use tessera_store::{KeyHash, PartitionId};

use crate::batch::{Batch, Requests};
use crate::connection::ConnectionId;
use crate::hot::{Copies, Sketch};
use crate::options::Options;
use crate::server::Mesh;
use crate::spares::Spares;
use crate::stats::{Counter, Counters};

const SPARE_BATCH_BYTES: usize = 512 << 10;
/// The route of a partition that is moving. It has no lane, so a request pays no test of its own.
pub(crate) const NOBODY: ReactorId = ReactorId(u16::MAX);

pub(crate) struct Lanes {
    partitions: NonZeroU16,
    /// By partition: who executes our requests.
    routes: Vec<ReactorId>,
    /// By reactor, this one included.
    lanes: Vec<Lane>,
    /// Connections that wait for the end of a move.
    pub paused: Vec<ConnectionId>,
    pub copies: Copies,
    pub sketch: Sketch,
    spares: Spares<Batch>,
}

#[derive(Default)]
struct Lane {
    filling: Requests,
    /// Connections whose next request found the batch full or waits for a mark, first come first.
    waiters: Vec<ConnectionId>,
    /// The batch that is filling has found the ring full.
    is_stalled: bool,
    batches_sent: u64,
    batches_answered: u64,
}

/// All requests that a lane had taken at some moment.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub lane: ReactorId,
    batches: u64,
}

impl Lanes {
    pub fn new(options: &Options, reactor: ReactorId) -> Self {
        Self {
            partitions: options.partitions,
            routes: options.first_homes().map(|home| options.route(reactor, home)).collect(),
            lanes: options.reactor_cpus.iter().map(|_| Lane::default()).collect(),
            paused: Vec::new(),
            copies: Copies::new(),
            sketch: Sketch::new(options, options.hash_seed ^ u64::from(reactor.0)),
            spares: Spares::new(SPARE_BATCH_BYTES),
        }
    }

    #[inline(always)]
    pub fn route(&self, hash: KeyHash) -> (PartitionId, ReactorId) {
        let partition = hash.partition(self.partitions);
        (partition, self.routes[partition.index()])
    }

    /// Gives the requests that may be under way to it.
    pub fn pause(&mut self, partition: PartitionId) -> Mark {
        let owner = std::mem::replace(&mut self.routes[partition.index()], NOBODY);
        self.mark(owner)
    }

    pub fn resume(&mut self, partition: PartitionId, owner: ReactorId) {
        self.routes[partition.index()] = owner;
    }

    pub fn mark(&self, owner: ReactorId) -> Mark {
        let lane = &self.lanes[owner.index()];
        Mark { lane: owner, batches: lane.batches_sent + u64::from(!lane.filling.jobs.is_empty()) }
    }

    #[inline]
    pub fn has_passed(&self, mark: Mark) -> bool {
        self.lanes[mark.lane.index()].batches_answered >= mark.batches
    }

    /// `None` if it can take no request now.
    #[inline(always)]
    pub fn open(&mut self, owner: ReactorId) -> Option<&mut Requests> {
        Some(&mut self.lanes.get_mut(owner.index())?.filling).filter(|filling| !filling.is_full())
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
    pub fn publish(&mut self, peer: ReactorId, mesh: &mut Mesh, counters: &mut Counters) -> usize {
        let lane = &mut self.lanes[peer.index()];
        let jobs = lane.filling.jobs.len();
        if jobs == 0 {
            return 0;
        }
        if !mesh.has_room(peer) {
            counters[Counter::RingStalls] += u64::from(!lane.is_stalled);
            lane.is_stalled = true;
            return 0;
        }
        lane.is_stalled = false;
        let mut batch = self.spares.take();
        batch.wanted = self.sketch.sample(&lane.filling);
        lane.filling.move_to(&mut batch.requests);
        lane.batches_sent += 1;
        assert!(mesh.send(peer, batch).is_ok(), "the ring had room");
        jobs
    }

    #[inline]
    pub fn recycle(&mut self, peer: ReactorId, batch: Box<Batch>) {
        self.lanes[peer.index()].batches_answered += 1;
        self.spares.put(batch);
    }

    /// For the reactor's own batch, once it is done. Gives a job whose key deserves a copy.
    #[inline]
    pub fn finish_own(&mut self, reactor: ReactorId) -> Option<usize> {
        let lane = &mut self.lanes[reactor.index()];
        lane.batches_sent += 1;
        lane.batches_answered += 1;
        self.sketch.sample(&lane.filling)
    }
}
