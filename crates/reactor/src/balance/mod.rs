//! Evens out the load between reactors: it measures that load, moves partitions and connections,
//! and changes how many reactors are active.
//!
//! The decisions themselves are in the `policy` crate. This part gathers their inputs and acts.

mod autoscaler;
mod cpu;
mod handoff;
mod lending;
mod meter;
mod partitions;
mod resizing;
mod scheduler;

use std::sync::Arc;

use tessera_steering::{Activity, Idler, Mailboxes, Mode, ReactorId};

use self::cpu::CpuWatch;
use self::lending::LendingReview;
use self::meter::LoadMeter;
pub(crate) use self::partitions::MoveStep;
use self::partitions::PartitionMoves;
use self::resizing::Resizing;
use self::scheduler::{Scheduler, StealRequest};
use crate::batch::ConnectionId;
use crate::frontend::Mover;
use crate::router::{Origin, Router};
use crate::shard::Shard;
use crate::shared::Shared;
use crate::turn::{Due, Turn};

/// One round of moves is under way at a time, and nobody asks a stalled reactor for connections.
/// That bounds the number of these.
pub(crate) enum Message {
    Move(MoveStep),
    Steal(StealRequest),
}

pub(crate) struct Balance {
    shared: Arc<Shared>,
    meter: LoadMeter,
    cpu: CpuWatch,
    lending: LendingReview,
    partitions: PartitionMoves,
    /// `None` if no connection moves for the sake of its own latency.
    scheduler: Option<Box<Scheduler>>,
    /// `None` if the server is not elastic.
    resizing: Option<Box<Resizing>>,
}

impl Balance {
    pub fn new(shared: &Arc<Shared>, id: ReactorId, mailboxes: &Mailboxes<Message>) -> Self {
        let options = &shared.options;
        let scheduler = || Scheduler::new(Arc::clone(shared), id, mailboxes.of(Message::Steal));
        let resizing = |elastic| Resizing::new(Arc::clone(shared), elastic, id).into();
        Self {
            shared: Arc::clone(shared),
            meter: LoadMeter::default(),
            cpu: CpuWatch::default(),
            lending: LendingReview::new(options, id),
            partitions: PartitionMoves::new(Arc::clone(shared), mailboxes.of(Message::Move)),
            scheduler: options.schedules_connections().then(scheduler).map(Box::new),
            resizing: options.elastic.as_ref().map(resizing),
        }
    }

    /// True if [`Self::end_window`] is due.
    #[inline(always)]
    pub fn begin_turn(&mut self, turn: &Turn) -> bool {
        self.meter.begin_turn(turn.clock.ns)
    }

    /// Publishes this reactor's load, and acts on what it shows beside the others'.
    #[cold]
    pub fn end_window(
        &mut self,
        mut connections: Mover<'_>,
        shard: &mut Shard,
        idler: &mut Idler,
        turn: &mut Turn,
    ) {
        let thread_ns = self.shared.process.thread_time().as_nanos() as u64;
        let (sample, length_ns) =
            self.meter.end_window(thread_ns, connections.end_window(), &mut turn.counters);
        self.shared.load_table.publish(turn.id(), sample, length_ns, turn.clock.ns);
        self.cpu.end_window(thread_ns, &self.shared, idler, turn);
        let shares_cpu = self.shared.options.oversubscribed || self.cpu.is_shared();
        self.lending.end_window(sample.busy, shares_cpu, self.shared.active_set.len(), shard, turn);
        turn.budgets.iter_mut().for_each(|budgets| budgets.calibrate(&sample, length_ns));
        self.resizing.iter_mut().for_each(|resizing| resizing.end_window(length_ns, turn));
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.try_to_steal(turn));
    }

    pub fn set_steering(&mut self, mode: Mode, shard: &mut Shard, turn: &Turn) {
        self.lending.set_steering(mode, &self.shared.options, shard, turn);
    }

    pub fn receive(
        &mut self,
        message: Message,
        router: &mut Router,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) {
        match message {
            Message::Move(step) => self.partitions.take_step(step, router, shard, origin, turn),
            Message::Steal(request) => {
                let scheduler = self.scheduler.as_mut().expect("all reactors schedule, or none");
                scheduler.on_steal_request(request, turn);
            }
        }
    }

    /// Call once a turn, after the peers' replies have been collected. No partition leaves while
    /// `are_partitions_read` holds, so that `stats` and dumps see each of them once.
    #[inline]
    pub fn move_partitions(
        &mut self,
        router: &Router,
        shard: &mut Shard,
        are_partitions_read: impl FnOnce() -> bool,
        turn: &mut Turn,
    ) {
        self.lending.churn(shard, turn);
        self.partitions.advance(router, shard, are_partitions_read, turn);
    }

    /// Decides whether a connection moves. `received_on` is the CPU or queue that receives its
    /// packets, if the kernel knows.
    pub fn review_connection(
        &mut self,
        id: ConnectionId,
        received_on: Option<u32>,
        mut connections: Mover<'_>,
        turn: &Turn,
    ) {
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.review(id, received_on, &mut connections, turn);
        }
    }

    /// Call once a turn, after partitions and connections have been moved.
    #[inline]
    pub fn resize(
        &mut self,
        connections: Mover<'_>,
        shard: &mut Shard,
        idler: &mut Idler,
        turn: &mut Turn,
    ) {
        if let Some(resizing) = &mut self.resizing {
            resizing.advance(&mut self.partitions, connections, shard, idler, turn);
        }
    }

    /// Call when a connection has arrived, and once a second. A parked reactor then passes on
    /// those that were on their way to it, or that could not leave before.
    pub fn recheck_connections(&mut self, turn: &Turn) {
        self.resizing.iter_mut().for_each(|resizing| resizing.hand_off_if_parked(turn));
    }

    #[inline(always)]
    pub fn end_turn(&mut self, now_ns: u64, stays_on_cpu: bool, turn: &mut Turn) {
        let did_work = turn.activity() != Activity::None;
        self.meter.end_turn(now_ns, did_work, stays_on_cpu, &mut turn.counters);
    }

    #[inline]
    pub fn next_turn(&self) -> Due {
        self.resizing.as_ref().map_or(Due::NEVER, |one| one.next_turn(self.meter.window_end_ns()))
    }
}
