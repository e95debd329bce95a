//! Takes each request to the reactor that executes it, and brings its reply back.
//!
//! Requests gather in one batch for each lane. A batch for this reactor goes straight to the shard,
//! and any other goes through a ring. Requests for partitions that their owner lends join this
//! reactor's own batch. Reads of a hot key are answered from a replica instead.

mod backlog;
mod lanes;
mod replicas;
mod retries;
mod routes;
mod sketch;
mod submit;

use std::sync::Arc;

use tessera_steering::{Activity, Awaited, Endpoint, LaneId, Mailboxes, Priority, ReactorId};
use tessera_store::{KeyHash, PartitionId, Replica};

use self::backlog::{Arrival, Backlog};
use self::lanes::{Lanes, Watermark};
use self::replicas::{HeldReplica, Replicas};
pub(crate) use self::retries::Message;
use self::routes::Routes;
pub(crate) use self::sketch::HotKey;
use self::sketch::Sketch;
pub(crate) use self::submit::{Blocked, Origin, Submitter};
use crate::batch::{Batch, LatePiece, Replies};
use crate::buffers::{Reusable, Spares};
use crate::shard::Shard;
use crate::shared::Shared;
use crate::turn::{Action, Counter, Due, Turn};

const SPARE_BATCH_BYTES: usize = 512 << 10;

/// This reactor's ends of all its rings.
pub(crate) type Mesh = Endpoint<Box<Batch>>;

pub(crate) struct Router {
    mesh: Mesh,
    mailboxes: Mailboxes<Message>,
    routes: Routes,
    lanes: Lanes,
    backlog: Backlog,
    replicas: Replicas,
    sketch: Sketch,
    spares: Spares<Batch>,
    /// Where the replies to a peer are written before they go into their batch.
    draft: Replies,
    /// While partitions are to move: the requests that have to be answered first.
    pause: Option<Vec<Watermark>>,
}

/// The turn.
impl Router {
    pub fn new(shared: &Arc<Shared>, mesh: Mesh, mailboxes: Mailboxes<Message>) -> Self {
        let (options, id) = (&shared.options, mesh.id());
        Self {
            mesh,
            mailboxes,
            routes: Routes::new(Arc::clone(shared), id),
            lanes: Lanes::new(options.layout(), id),
            backlog: Backlog::default(),
            replicas: Replicas::new(),
            sketch: Sketch::new(options, options.hash_seed ^ u64::from(id.0)),
            spares: Spares::new(SPARE_BATCH_BYTES),
            draft: Replies::default(),
            pause: None,
        }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self, origin: &mut impl Origin) {
        self.mesh.woke();
        self.backlog.make_due();
        if self.routes.are_outdated() && self.routes.update() {
            // A request on the new route must not overtake one on the old.
            origin.hold_all_back();
        }
    }

    /// A partition may be back, even for requests that have already been tried in this turn.
    pub fn on_wakeup(&mut self) {
        self.backlog.make_due();
    }

    /// Drops the replicas of keys that have cooled or changed.
    pub fn begin_second(&mut self, shard: &mut Shard, turn: &Turn) {
        self.sketch.age();
        self.replicas
            .retain(|held| self.sketch.is_hot(held.hash) && shard.is_live(&held.replica, turn));
    }

    /// Frees the buffers that have not been needed since the last call. Gives their bytes.
    pub fn trim_spares(&mut self) -> usize {
        let draft = std::mem::take(&mut self.draft);
        draft.heap_bytes() + self.spares.trim() + self.lanes.trim_spares()
    }

    /// Sends each peer the batch that has been filling for it, as far as the rings take them.
    #[inline]
    pub fn send_batches(&mut self, origin: &mut impl Origin, turn: &mut Turn) {
        if !self.lanes.unsent.is_empty() {
            let mut unsent = std::mem::take(&mut self.lanes.unsent);
            unsent.retain(|&lane| !self.send_batch(lane, origin, turn));
            self.lanes.unsent = unsent;
        }
    }

    /// Executes the batches that peers have sent.
    #[inline]
    pub fn serve_peers(&mut self, shard: &mut Shard, turn: &mut Turn) {
        if turn.budgets.is_some() {
            return Priority::BOTH
                .into_iter()
                .for_each(|one| self.serve_peers_down_to(one, 0.0, shard, turn));
        }
        self.mesh.poll();
        while let Some((lane, batch)) = self.mesh.receive(Priority::Normal) {
            self.serve(lane, batch, shard, turn);
        }
    }

    /// The same for one priority, until its budget is down to `floor_ns`.
    #[inline(never)]
    pub fn serve_peers_down_to(
        &mut self,
        priority: Priority,
        floor_ns: f64,
        shard: &mut Shard,
        turn: &mut Turn,
    ) {
        self.mesh.poll();
        while turn.budgets()[priority].left_ns() > floor_ns
            && let Some((lane, batch)) = self.mesh.receive(priority)
        {
            turn.budgets().charge_execution(priority, batch.requests.jobs.len());
            self.serve(lane, batch, shard, turn);
        }
    }

    /// Executes this reactor's own batches, takes in the peers' replies, and sends what is new.
    #[inline(always)]
    pub fn advance(&mut self, shard: &mut Shard, origin: &mut impl Origin, turn: &mut Turn) {
        self.lanes.layout.lanes_to(turn.id()).for_each(|lane| {
            if !self.lanes.own(lane).jobs.is_empty() {
                self.execute_own_batch(lane, shard, origin, turn);
            }
        });
        if self.mesh.awaits_answer() {
            self.collect_replies(origin, turn);
        }
        if !self.backlog.is_empty() {
            // Answers have freed slots, which requests that are to be forwarded may be waiting for.
            self.send_batches(origin, turn);
            self.retry_backlog(shard, origin, turn);
        }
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

    /// A budget may have left batches unserved.
    #[inline]
    pub fn next_turn(&self) -> Due {
        Due::now_if(self.mesh.has_batches_in())
    }

    #[inline]
    pub fn awaited(&self) -> Awaited {
        if self.mesh.awaits_answer() { Awaited::Answer } else { Awaited::Request }
    }

    /// True if nothing has come for this reactor. Whoever sends it something now will wake it.
    #[inline]
    pub fn try_sleep(&self, has_message: impl FnOnce() -> bool) -> bool {
        self.mesh.try_sleep(has_message)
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
        } else if self.send_batch(lane, origin, turn) {
            self.lanes.unsent.retain(|&other| other != lane);
        }
    }

    /// False if the ring is full.
    fn send_batch(&mut self, id: LaneId, origin: &mut impl Origin, turn: &mut Turn) -> bool {
        let lane = self.lanes.get(id);
        if !self.mesh.has_free_slot(id) {
            turn.counters[Counter::RingStalls] += u64::from(!lane.is_stalled);
            lane.is_stalled = true;
            return false;
        }
        let mut filling = lane.filling.take().expect("the lane is listed as unsent");
        // The request for which it was opened may have had to wait after all.
        if let jobs @ 1.. = filling.jobs.len() as u64 {
            let mut batch = self.spares.take();
            (batch.number, batch.hot_job) = (lane.batches_sent, self.sketch.sample(&filling));
            filling.move_to(&mut batch.requests);
            (lane.is_stalled, lane.batches_sent) = (false, lane.batches_sent + 1);
            assert!(self.mesh.send(id, batch).is_ok(), "the ring had a free slot");
            turn.counters[Counter::Forwarded] += jobs;
            turn.counters[Counter::BatchesForwarded] += 1;
            turn.record_activity(Activity::Steered);
            origin.lane_advanced(id);
        }
        self.lanes.recycle(filling);
        true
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
        let (layout, lane, mut late) = (self.lanes.layout, self.lanes.get(id), Vec::new());
        let batch = lane.batches_sent;
        (lane.batches_sent, lane.batches_answered) = (batch + 1, batch + 1);
        let requests = self.lanes.own(id);
        let arrival = Arrival { lane: id, batch, requests, late: &mut late };
        self.backlog.execute(arrival, layout, shard, origin, turn);
        let replicate =
            |job| Some((shard.replicate(requests, job, turn)?, requests.jobs[job].hash));
        let replica = self.sketch.sample(requests).and_then(replicate);
        requests.clear();
        if let Some((replica, hash)) = replica {
            self.replicas.add(held_replica(replica, hash, turn.id(), &self.lanes));
        }
        record_late(&late, id, batch, &mut self.lanes, origin);
        origin.lane_advanced(id);
        shard.reclaim_after_writes(turn);
    }

    #[inline(never)]
    fn serve(&mut self, lane: LaneId, mut batch: Box<Batch>, shard: &mut Shard, turn: &mut Turn) {
        let Batch { number, requests, replies, late, hot_job, replica } = &mut *batch;
        requests.prefetch();
        let arrival = Arrival { lane, batch: *number, requests, late };
        self.backlog.execute(arrival, self.lanes.layout, shard, &mut self.draft, turn);
        self.draft.move_to(replies);
        // Where jobs have left the batch, the hot one's number no longer holds.
        *replica = hot_job
            .filter(|_| late.is_empty())
            .and_then(|job| shard.replicate(requests, job, turn));
        self.mesh.answer(lane, batch);
        turn.counters[Counter::BatchesServed] += 1;
        turn.counters[Counter::Events] += 1;
        turn.record_activity(Activity::Steered);
        shard.reclaim_after_writes(turn);
    }

    #[inline(never)]
    fn collect_replies(&mut self, origin: &mut impl Origin, turn: &mut Turn) {
        let Self { mesh, lanes, replicas, spares, .. } = self;
        mesh.collect(|lane, mut batch| {
            batch.replies.deliver(origin);
            if let Some(job) = batch.hot_job
                && let Some(replica) = batch.replica.take()
            {
                let (hash, owner) = (batch.requests.jobs[job].hash, lanes.layout.reactor(lane));
                replicas.add(held_replica(replica, hash, owner, lanes));
            }
            record_late(&batch.late, lane, batch.number, lanes, origin);
            lanes.get(lane).batches_answered += 1;
            spares.put(batch);
            origin.lane_advanced(lane);
            turn.record_activity(Activity::Steered);
        });
    }
}

#[inline(always)]
fn record_late(
    late: &[LatePiece],
    lane: LaneId,
    batch: u64,
    lanes: &mut Lanes,
    origin: &mut impl Origin,
) {
    for piece in late {
        lanes.add_late(lane, batch, piece.bytes);
        origin.hold_back(piece.connection);
    }
}

#[cold]
fn held_replica(
    replica: Arc<Replica>,
    hash: KeyHash,
    owner: ReactorId,
    lanes: &Lanes,
) -> HeldReplica {
    HeldReplica { hash, replica, under_way: lanes.watermarks(owner) }
}

/// For balancing.
impl Router {
    /// Holds back new requests for these partitions.
    pub fn pause(&mut self, partitions: impl Iterator<Item = PartitionId>) {
        let executors = partitions.map(|id| self.routes.pause(id)).chain([self.mesh.id()]);
        self.pause = Some(executors.flat_map(|executor| self.lanes.watermarks(executor)).collect());
    }

    /// Whether the requests that were under way at the pause have been answered.
    pub fn is_drained(&self) -> bool {
        self.pause.iter().flatten().all(|&watermark| self.lanes.is_answered(watermark))
    }

    /// Whether every request that this reactor has taken has been executed.
    pub fn is_idle(&self, reactors: u16) -> bool {
        let mut under_way = (0..reactors).flat_map(|one| self.lanes.watermarks(ReactorId(one)));
        under_way.all(|watermark| self.lanes.is_answered(watermark))
    }

    /// Ends the pause. `owners` has the new owner of each paused partition.
    pub fn resume(
        &mut self,
        owners: impl Iterator<Item = (PartitionId, ReactorId)>,
        origin: &mut impl Origin,
    ) {
        owners.for_each(|(partition, owner)| self.routes.resume(partition, owner));
        self.pause = None;
        origin.routes_resumed();
    }
}

/// For admin commands.
impl Router {
    /// While this holds, a partition may be with no reactor.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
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
