//! Where each request goes: the routes, the batch that is filling for each owner, and the copies
//! that spare a read the way.

use std::num::NonZeroU16;

use tessera_steering::{LaneId, Layout, Priority, ReactorId};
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
    pub layout: Layout,
    /// Those to this reactor included.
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
    pub lane: LaneId,
    batches: u64,
}

/// By priority.
pub(crate) type Marks = [Mark; 2];

impl Lanes {
    pub fn new(options: &Options, reactor: ReactorId) -> Self {
        Self {
            partitions: options.partitions,
            routes: options.first_homes().map(|home| options.route(reactor, home)).collect(),
            layout: options.layout(),
            lanes: options.layout().all().map(|_| Lane::default()).collect(),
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
    pub fn pause(&mut self, partition: PartitionId) -> Marks {
        let owner = std::mem::replace(&mut self.routes[partition.index()], NOBODY);
        self.marks(owner)
    }

    pub fn resume(&mut self, partition: PartitionId, owner: ReactorId) {
        self.routes[partition.index()] = owner;
    }

    pub fn marks(&self, owner: ReactorId) -> Marks {
        Priority::BOTH.map(|priority| {
            let id = self.layout.lane(owner, priority);
            let lane = &self.lanes[id.index()];
            Mark { lane: id, batches: lane.batches_sent + u64::from(!lane.filling.jobs.is_empty()) }
        })
    }

    #[inline]
    pub fn has_passed(&self, mark: Mark) -> bool {
        self.lanes[mark.lane.index()].batches_answered >= mark.batches
    }

    /// `None` if it can take no request now.
    #[inline(always)]
    pub fn open(&mut self, id: LaneId) -> Option<&mut Requests> {
        Some(&mut self.lanes.get_mut(id.index())?.filling).filter(|filling| !filling.is_full())
    }

    #[inline(always)]
    pub fn filling(&mut self, id: LaneId) -> &mut Requests {
        &mut self.lanes[id.index()].filling
    }

    #[inline]
    pub fn waiters(&mut self, id: LaneId) -> &mut Vec<ConnectionId> {
        &mut self.lanes[id.index()].waiters
    }

    /// Sends a peer its batch, unless that is empty or the ring is full. Gives the requests sent.
    #[inline]
    pub fn publish(&mut self, id: LaneId, mesh: &mut Mesh, counters: &mut Counters) -> usize {
        let lane = &mut self.lanes[id.index()];
        let jobs = lane.filling.jobs.len();
        if jobs == 0 {
            return 0;
        }
        if !mesh.has_room(id) {
            counters[Counter::RingStalls] += u64::from(!lane.is_stalled);
            lane.is_stalled = true;
            return 0;
        }
        lane.is_stalled = false;
        let mut batch = self.spares.take();
        batch.wanted = self.sketch.sample(&lane.filling);
        lane.filling.move_to(&mut batch.requests);
        lane.batches_sent += 1;
        assert!(mesh.send(id, batch).is_ok(), "the ring had room");
        jobs
    }

    #[inline]
    pub fn recycle(&mut self, id: LaneId, batch: Box<Batch>) {
        self.lanes[id.index()].batches_answered += 1;
        self.spares.put(batch);
    }

    /// For the reactor's own batch, once it is done. Gives a job whose key deserves a copy.
    #[inline]
    pub fn finish_own(&mut self, id: LaneId) -> Option<usize> {
        let lane = &mut self.lanes[id.index()];
        lane.batches_sent += 1;
        lane.batches_answered += 1;
        self.sketch.sample(&lane.filling)
    }
}
