//! Takes each request to the reactor that executes it, and brings its reply back.
//!
//! Requests gather in one batch for each lane. A batch for this reactor goes straight to the shard,
//! and any other goes through a ring. Reads of a hot key are answered from a replica instead.

mod incoming;
mod lanes;
mod replicas;
mod routes;
mod sketch;
mod submit;

use std::sync::Arc;

use tessera_steering::{Activity, Awaited, Endpoint, LaneId, Priority, ReactorId};
use tessera_store::{KeyHash, PartitionId, Replica};

use self::incoming::Incoming;
use self::lanes::Lanes;
pub(crate) use self::lanes::Watermark;
use self::replicas::{HeldReplica, Replicas};
use self::routes::{NOBODY, Routes};
pub(crate) use self::sketch::HotKey;
use self::sketch::Sketch;
pub(crate) use self::submit::{Blocked, Origin, Submitter};
use crate::batch::Batch;
use crate::buffers::{Reusable, Spares};
use crate::shard::Shard;
use crate::shared::Options;
use crate::turn::{Action, Counter, Due, Turn};

const SPARE_BATCH_BYTES: usize = 512 << 10;

/// This reactor's ends of all its rings.
pub(crate) type Mesh = Endpoint<Box<Batch>>;

pub(crate) struct Router {
    mesh: Mesh,
    routes: Routes,
    lanes: Lanes,
    incoming: Incoming,
    replicas: Replicas,
    sketch: Sketch,
    spares: Spares<Batch>,
    is_paused: bool,
}

/// The turn.
impl Router {
    pub fn new(options: &Options, mesh: Mesh) -> Self {
        Self {
            routes: Routes::new(options, mesh.id()),
            lanes: Lanes::new(options.layout()),
            incoming: Incoming::new(options),
            replicas: Replicas::new(),
            sketch: Sketch::new(options, options.hash_seed ^ u64::from(mesh.id().0)),
            spares: Spares::new(SPARE_BATCH_BYTES),
            is_paused: false,
            mesh,
        }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        self.mesh.woke();
        self.incoming.begin_turn();
    }

    /// Drops the replicas of keys that have cooled or changed.
    pub fn begin_second(&mut self, shard: &mut Shard, turn: &Turn) {
        self.sketch.age();
        self.replicas
            .retain(|held| self.sketch.is_hot(held.hash) && shard.is_live(&held.replica, turn));
    }

    /// Sends each peer the batch that has been filling for it, as far as the rings take them.
    #[inline]
    pub fn send_batches(&mut self, origin: &mut impl Origin, turn: &mut Turn) {
        self.mesh.lanes().for_each(|lane| self.send_batch(lane, origin, turn));
    }

    /// Executes the batches that peers have sent.
    #[inline]
    pub fn serve_peers(&mut self, shard: &mut Shard, turn: &mut Turn) {
        if turn.budgets.is_none() {
            return self.incoming.serve_all(&mut self.mesh, shard, turn);
        }
        for priority in Priority::BOTH {
            self.serve_peers_down_to(priority, 0.0, shard, turn);
        }
    }

    /// The same for one priority, until its budget is down to `floor_ns`.
    pub fn serve_peers_down_to(
        &mut self,
        priority: Priority,
        floor_ns: f64,
        shard: &mut Shard,
        turn: &mut Turn,
    ) {
        self.incoming.serve_within_budget(priority, floor_ns, &mut self.mesh, shard, turn);
    }

    /// Executes this reactor's own batches, takes in the peers' replies, and sends what is new.
    #[inline(always)]
    pub fn advance(&mut self, shard: &mut Shard, origin: &mut impl Origin, turn: &mut Turn) {
        self.lanes.layout.lanes_to(turn.id()).for_each(|lane| {
            if !self.lanes.get(lane).filling.jobs.is_empty() {
                self.execute_own_batch(lane, shard, origin, turn);
            }
        });
        self.collect_replies(origin, turn);
        self.send_batches(origin, turn);
    }

    /// Asks the driver to wake the sleeping peers that were sent a batch or a control message.
    #[inline(always)]
    pub fn ring_doorbells(&mut self, actions: &mut Vec<Action>, turn: &mut Turn) {
        while let Some(peer) = turn.take_posted_to() {
            self.mesh.published_to(peer);
        }
        self.mesh.ring_peers(|peer| {
            turn.counters[Counter::Wakeups] += 1;
            actions.push(Action::Wake(peer));
        });
    }

    #[inline]
    pub fn next_turn(&self) -> Due {
        self.incoming.next_turn()
    }

    #[inline]
    pub fn awaited(&self) -> Awaited {
        if self.mesh.awaits_answer() { Awaited::Answer } else { Awaited::Request }
    }

    /// True if nothing has come for this reactor. Whoever sends it something now will wake it.
    #[inline]
    pub fn try_sleep(&self, has_message: impl FnOnce() -> bool) -> bool {
        self.mesh.try_sleep(has_message, |lane| !self.incoming.is_blocked(lane))
    }

    /// Tries to get a full batch out of the way.
    #[inline(never)]
    fn dispatch(
        &mut self,
        lane: LaneId,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) {
        if self.lanes.layout.reactor(lane) == turn.id() {
            self.execute_own_batch(lane, shard, origin, turn);
        } else {
            self.send_batch(lane, origin, turn);
        }
    }

    #[inline]
    fn send_batch(&mut self, id: LaneId, origin: &mut impl Origin, turn: &mut Turn) {
        let lane = self.lanes.get(id);
        let jobs = lane.filling.jobs.len() as u64;
        if jobs == 0 {
            return;
        }
        if !self.mesh.has_free_slot(id) {
            turn.counters[Counter::RingStalls] += u64::from(!lane.is_stalled);
            lane.is_stalled = true;
            return;
        }
        let mut batch = self.spares.take();
        batch.hot_job = self.sketch.sample(&lane.filling);
        lane.filling.move_to(&mut batch.requests);
        (lane.is_stalled, lane.batches_sent) = (false, lane.batches_sent + 1);
        assert!(self.mesh.send(id, batch).is_ok(), "the ring had a free slot");
        turn.counters[Counter::Received] += jobs;
        turn.counters[Counter::Forwarded] += jobs;
        turn.counters[Counter::BatchesForwarded] += 1;
        turn.record_activity(Activity::Steered);
        origin.lane_advanced(id);
    }

    /// Our own requests are batched too, so that their cache misses overlap.
    #[inline(never)]
    fn execute_own_batch(
        &mut self,
        id: LaneId,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) {
        let lane = self.lanes.get(id);
        let requests = &mut lane.filling;
        if !shard.execute(requests, turn.id(), origin, turn) {
            return;
        }
        lane.batches_sent += 1;
        lane.batches_answered += 1;
        let replicate =
            |job| Some((shard.replicate(requests, job, turn)?, requests.jobs[job].hash));
        let replica = self.sketch.sample(requests).and_then(replicate);
        turn.counters[Counter::Received] += requests.jobs.len() as u64;
        requests.clear();
        if let Some((replica, hash)) = replica {
            self.add_replica(replica, hash, turn.id());
        }
        origin.lane_advanced(id);
        shard.reclaim_after_writes(turn);
    }

    #[inline]
    fn collect_replies(&mut self, origin: &mut impl Origin, turn: &mut Turn) {
        for lane in self.mesh.lanes() {
            while let Some(mut batch) = self.mesh.collect(lane) {
                batch.replies.deliver(origin);
                if let Some(job) = batch.hot_job
                    && let Some(replica) = batch.replica.take()
                {
                    let owner = self.lanes.layout.reactor(lane);
                    self.add_replica(replica, batch.requests.jobs[job].hash, owner);
                }
                self.lanes.get(lane).batches_answered += 1;
                self.spares.put(batch);
                origin.lane_advanced(lane);
                turn.record_activity(Activity::Steered);
            }
        }
    }

    #[cold]
    fn add_replica(&mut self, replica: Arc<Replica>, hash: KeyHash, owner: ReactorId) {
        self.replicas.add(HeldReplica { hash, replica, under_way: self.lanes.watermarks(owner) });
    }
}

/// For balancing.
impl Router {
    /// Holds back new requests for these partitions. Gives the requests that may be under way.
    pub fn pause(&mut self, partitions: impl Iterator<Item = PartitionId>) -> Vec<Watermark> {
        self.is_paused = true;
        partitions.flat_map(|id| self.lanes.watermarks(self.routes.replace(id, NOBODY))).collect()
    }

    pub fn is_answered(&self, watermark: Watermark) -> bool {
        self.lanes.is_answered(watermark)
    }

    /// Ends the pause. `routes` says who executes the requests for each paused partition now.
    pub fn resume(
        &mut self,
        routes: impl Iterator<Item = (PartitionId, ReactorId)>,
        origin: &mut impl Origin,
    ) {
        for (partition, executor) in routes {
            self.routes.replace(partition, executor);
        }
        self.is_paused = false;
        origin.routes_resumed();
    }
}

/// For admin commands.
impl Router {
    /// While this holds, a partition may be with no reactor.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn replicas(&self) -> usize {
        self.replicas.len()
    }

    pub fn hot_keys(&self, shard: &mut Shard, turn: &Turn) -> Vec<HotKey> {
        self.sketch.hot_keys(&turn.clock, |hash| {
            self.replicas.find(hash).is_some_and(|held| shard.is_live(&held.replica, turn))
        })
    }
}
