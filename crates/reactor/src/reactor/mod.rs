//! A reactor, as its driver sees it.
//!
//! A turn is [`Reactor::begin_turn`], any number of reports from the sockets,
//! [`Reactor::finish_turn`], the actions that this gives, and [`Reactor::rest`]. If the reactor
//! [has priorities](Reactor::has_priorities), the reports come in two parts.

mod admin;
mod copies;
mod dispatch;
mod dumps;
mod handover;
mod intake;
mod links;
mod migrations;
mod moves;
mod priorities;
mod resizing;
mod scheduling;
mod sockets;
mod stopping;
mod surveys;
mod uploads;
mod watching;
mod work;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_steering::{Activity, Awaited, Idle, Idler, ReactorId};
use tessera_store::{NoRoom, Partition, PartitionId};

pub(crate) use self::migrations::Arrival;
use self::migrations::Departure;
use self::moves::Moving;
pub(crate) use self::moves::Step;
use self::resizing::Resizing;
use self::scheduling::Scheduler;
pub(crate) use self::stopping::Stage;
pub use self::stopping::take_contents;
pub use self::uploads::DirectReceive;
pub use self::work::Work;
use crate::batch::{Answers, Batch};
use crate::clock::Clock;
use crate::connection::{ConnectionId, Connections};
use crate::entrance::Socket;
use crate::lanes::Lanes;
use crate::note::Note;
use crate::outbound::Outbound;
use crate::room::{Progress, Room, Site};
use crate::schedule::{Meter, Rations};
use crate::server::{Mesh, Server};
use crate::shard::Shard;
use crate::stalls::{RETRY_EVERY_NS, Stalls};
use crate::stats::{Counter, Counters, Stopwatch, Survey};

const NOTES_PER_TURN: usize = 64;

/// What the driver is to do.
pub enum Action {
    /// Start receiving from a socket that is new here.
    Open(ConnectionId, Socket),
    /// Send all of this, then call [`Reactor::sent`]. A connection has one send at a time.
    Send {
        id: ConnectionId,
        outbound: Box<Outbound>,
        /// If not, the report may wait until something else ends the driver's sleep.
        report_promptly: bool,
    },
    /// Stop receiving. What is already under way may still be reported.
    Pause(ConnectionId),
    Resume(ConnectionId),
    /// Report what the kernel has received so far, and then the end of the input.
    EndInput(ConnectionId),
    /// Call [`Reactor::delivered`] if the client's machine has all that was sent.
    CheckDelivery(ConnectionId),
    /// Tell [`Reactor::probed`] what the kernel holds for the socket.
    Probe(ConnectionId),
    /// Give up any send, close the socket, then call [`Reactor::closed`].
    Close(ConnectionId),
    /// Tell [`Reactor::located`] where the socket's packets come in.
    Locate(ConnectionId),
    /// Stop receiving, report all that has been, then give the socket to [`Reactor::detached`].
    /// No send is under way.
    Detach(ConnectionId),
    /// End that reactor's sleep.
    Wake(ReactorId),
}

impl Action {
    pub fn connection(&self) -> Option<ConnectionId> {
        match *self {
            Self::Open(id, _)
            | Self::Send { id, .. }
            | Self::Pause(id)
            | Self::Resume(id)
            | Self::EndInput(id)
            | Self::CheckDelivery(id)
            | Self::Probe(id)
            | Self::Close(id)
            | Self::Locate(id)
            | Self::Detach(id) => Some(id),
            Self::Wake(_) => None,
        }
    }
}

/// How the driver is to wait for the next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// There is work left, so look at the sockets and go on.
    None,
    Spin,
    /// Offer the CPU to other threads, then go on.
    Yield,
    /// Block until a socket or a peer has something, or this time has come.
    Sleep {
        until_ns: u64,
    },
}

pub struct Reactor {
    server: Arc<Server>,
    mesh: Mesh,
    clock: Clock,
    connections: Connections,
    lanes: Lanes,
    shard: Shard,
    /// By lane: a peer's batch, while a write in it waits for room.
    unfinished: Vec<Option<Box<Batch>>>,
    /// Where replies to a peer are written before they go into its batch.
    draft: Answers,
    room: Room,
    stalls: Stalls,
    survey: Survey,
    stopwatch: Option<Box<Stopwatch>>,
    /// Slices of dumps that peers owe us.
    slices_out: usize,
    moving: Option<Moving>,
    meter: Meter,
    /// `None` if no connection ever moves.
    scheduler: Option<Box<Scheduler>>,
    departures: Vec<Departure>,
    /// `None` if the server is not elastic.
    resizing: Option<Box<Resizing>>,
    /// `None` if no listener has high priority.
    rations: Option<Box<Rations>>,
    /// The connections here that are watchers.
    watchers: Vec<ConnectionId>,
    /// Holds a sealed connection's bytes for a moment.
    plain_bytes: Vec<u8>,
    /// Holds what a pull brings beyond its value.
    overflow: Vec<u8>,
    idler: Idler,
    actions: Vec<Action>,
    /// Lends its capacity to whatever list of connections is being worked off.
    worklist: Vec<ConnectionId>,
    activity: Activity,
    /// Something is left for the next turn.
    must_go_on: bool,
    /// A write waits for memory that may come free without anybody telling us.
    must_retry: bool,
    needs_upkeep: bool,
    stage: Stage,
}

impl Reactor {
    pub(crate) fn new(
        server: Arc<Server>,
        mesh: Mesh,
        owned: Vec<(PartitionId, Partition)>,
    ) -> Self {
        let options = &server.options;
        let lanes = Lanes::new(options, mesh.id());
        let mut idler = Idler::new(options.steering, options.spin_us, options.crowded);
        idler.set_parked(mesh.id().0 >= options.min_reactors());
        Self {
            clock: Clock::new(options.started),
            connections: Connections::new(options.scheduling.churn),
            shard: Shard::new(Arc::clone(&server), mesh.id(), owned),
            unfinished: options.layout().all().map(|_| None).collect(),
            draft: Answers::default(),
            room: Room::new(Arc::clone(&server)),
            stalls: Stalls::default(),
            survey: Survey::default(),
            stopwatch: options.is_timed.then(Box::default),
            slices_out: 0,
            moving: None,
            meter: Meter::default(),
            scheduler: Scheduler::new(options, mesh.id()),
            departures: Vec::new(),
            resizing: options.elastic.as_ref().map(|one| Resizing::new(&server, one, mesh.id())),
            rations: options.has_priorities().then(|| Rations::new(options, mesh.id()).into()),
            watchers: Vec::new(),
            plain_bytes: Vec::new(),
            overflow: Vec::new(),
            actions: Vec::new(),
            worklist: Vec::new(),
            activity: Activity::None,
            must_go_on: false,
            must_retry: false,
            // Peers must learn what a loaded cache has to evict.
            needs_upkeep: server.pool.used_blocks() > 0,
            stage: Stage::Serving,
            idler,
            lanes,
            mesh,
            server,
        }
    }

    pub fn id(&self) -> ReactorId {
        self.mesh.id()
    }

    /// `now_ns` is monotonic, and counts from the same moment on all reactors.
    #[inline]
    pub fn begin_turn(&mut self, now_ns: u64) {
        self.mesh.woke();
        if let Some(last_second) = self.clock.advance(now_ns) {
            self.server.pulses_ns[self.id().index()].store(now_ns, Relaxed);
            self.needs_upkeep = true;
            self.probe_idle_connections(last_second);
            self.review_copies();
            self.resume_handover();
        }
        if self.meter.begin_turn(now_ns) {
            self.end_window();
        }
        (self.activity, self.must_go_on, self.must_retry) = (Activity::None, false, false);
        if !self.connections.deferred.is_empty() {
            std::mem::swap(&mut self.worklist, &mut self.connections.deferred);
            self.connections.release(&mut self.worklist);
        }
    }

    /// Does the turn's work, and appends what the driver is to do to `actions`.
    pub fn finish_turn(&mut self, actions: &mut Vec<Action>) {
        // Peers come first, so that they work while we do.
        self.publish_batches();
        self.read_notes();
        self.serve_peers();
        self.watch_stalls();
        self.work_off();
        self.tend_moves();
        self.publish_events();
        self.feed_watchers();
        self.settle_connections();
        if !self.departures.is_empty() {
            self.tend_departures();
        }
        if self.resizing.is_some() {
            self.tend_resizing();
        }
        self.keep_house();
        self.publish_events();
        self.hand_out(actions);
    }

    /// Call before [`Self::rest`] if the driver knows of more input.
    #[inline]
    pub fn request_turn(&mut self) {
        self.must_go_on = true;
    }

    #[inline(always)]
    fn hand_out(&mut self, actions: &mut Vec<Action>) {
        if self.rations.is_some() {
            self.charge_for_sends();
        }
        let (own_actions, counters) = (&mut self.actions, &mut self.shard.operations.counters);
        self.mesh.ring_peers(|peer| {
            counters[Counter::Wakeups] += 1;
            actions.push(Action::Wake(peer));
        });
        actions.append(own_actions);
    }

    /// Call when the actions are done. After [`Rest::Sleep`], peers will wake this reactor.
    pub fn rest(&mut self, now_ns: u64) -> Rest {
        let rest = self.choose_rest(now_ns);
        let stays_on_cpu = matches!(rest, Rest::None | Rest::Spin);
        self.counters()[Counter::BusyNs] +=
            self.meter.end_turn(now_ns, self.activity != Activity::None, stays_on_cpu);
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.end_turn(self.clock.ns..now_ns, self.activity != Activity::None);
        }
        rest
    }

    #[inline(always)]
    fn choose_rest(&mut self, now_ns: u64) -> Rest {
        let awaited = if self.mesh.awaits_answer() { Awaited::Answer } else { Awaited::Request };
        let idle = self.idler.after_turn(self.activity, awaited, self.clock.ns..now_ns);
        if self.must_go_on || self.connections.has_touched() {
            return Rest::None;
        }
        match idle {
            Idle::Spin => Rest::Spin,
            Idle::Yield => Rest::Yield,
            Idle::Sleep if self.mesh.try_sleep(|lane| self.unfinished[lane.index()].is_none()) => {
                Rest::Sleep { until_ns: self.alarm_ns(now_ns) }
            }
            Idle::Sleep => Rest::None,
        }
    }

    #[inline(always)]
    fn alarm_ns(&self, now_ns: u64) -> u64 {
        let mut alarm_ns = self.clock.next_second_ns;
        let mut heed = |due_ns: Option<u64>| alarm_ns = alarm_ns.min(due_ns.unwrap_or(u64::MAX));
        heed(self.must_retry.then_some(now_ns + RETRY_EVERY_NS));
        heed(self.stalls.next_check_ns());
        heed(self.departures.iter().find_map(Departure::deadline_ns));
        heed(self.resizing_alarm_ns());
        alarm_ns
    }

    fn read_notes(&mut self) {
        for _ in 0..NOTES_PER_TURN {
            let Some(note) = self.mesh.next_message() else { return };
            self.note_activity(Activity::Local);
            match note {
                Note::Connection { connection, socket, arrival } => {
                    self.welcome(*connection, socket, arrival)
                }
                Note::Steal { thief } => self.hear_thief(thief),
                Note::Datagram { listener, requests, datagram } => {
                    self.open_datagram(listener, &requests, datagram)
                }
                Note::SendSlice { asker, ticket, order } => {
                    let slice = Box::new(self.make_slice(order));
                    self.mesh.post(asker, Note::Slice { ticket, slice });
                }
                Note::Slice { ticket, slice } => {
                    self.slices_out -= 1;
                    self.add_slice(ticket, *slice);
                }
                Note::Step(step) => self.take_step(step),
                Note::Partition(parcel) => self.take_over(parcel),
                Note::Answer { ticket, reply } => {
                    self.connections.answer(ticket, |out| out.bytes.extend_from_slice(&reply))
                }
                // Waking us was its whole purpose.
                Note::Wake => {}
                Note::MakeRoom { asker, need, source } => {
                    let (room, site) = self.room();
                    room.help(asker, need, source, site);
                }
                Note::RoomMade => {
                    self.room.peer_answered();
                    // A value that arrived earlier in this turn may be waiting for just this.
                    self.must_go_on |= self.must_retry;
                }
                Note::Steering { mode, spin_us } => self.idler.set_mode(mode, spin_us),
                Note::Stage(stage) => self.enter(stage),
                Note::Question(question) => self.ask_all(question),
                Note::SendSnapshot { asker, order } => {
                    let snapshot = self.snapshot(order);
                    self.mesh.post(asker, Note::Snapshot(Box::new(snapshot)));
                }
                Note::Snapshot(snapshot) => self.add_snapshot(*snapshot),
            }
        }
    }

    fn watch_stalls(&mut self) {
        if self.stalls.next_check_ns().is_some_and(|due_ns| due_ns <= self.clock.ns) {
            for id in self.stalls.check(&mut self.connections, &self.server, self.clock.ns) {
                self.counters()[Counter::StalledKicks] += 1;
                self.abort(id);
            }
            let probed = self.stalls.probe(&mut self.connections, self.clock.ns);
            self.actions.extend(probed.into_iter().map(Action::Probe));
            self.connections.release(&mut self.stalls.waiters);
        }
    }

    /// Sweeps a little, and lets peers see what has changed.
    fn keep_house(&mut self) {
        if self.needs_upkeep {
            let now = self.shard.catch_up(self.clock.unix_seconds);
            let has_swept = self.shard.run_maintenance(now);
            let (room, site) = self.room();
            self.needs_upkeep = room.shrink(site) || has_swept;
            self.must_go_on |= self.needs_upkeep;
            self.shard.operations.has_written = true;
        }
        if std::mem::take(&mut self.shard.operations.has_written) {
            let (room, site) = self.room();
            room.show_standing(site);
        }
    }

    /// For a write that is waiting. Sees to it that there is another turn unless it is settled.
    fn make_room(&mut self, lack: NoRoom, own_bytes: usize) -> Progress {
        let (room, site) = self.room();
        let progress = room.make(lack, own_bytes, site);
        self.must_go_on |= progress == Progress::Working;
        self.must_retry |= progress == Progress::Waiting;
        progress
    }

    #[inline]
    fn room(&mut self) -> (&mut Room, Site<'_>) {
        (&mut self.room, Site { shard: &mut self.shard, mesh: &mut self.mesh, clock: &self.clock })
    }

    #[inline(always)]
    fn counters(&mut self) -> &mut Counters {
        &mut self.shard.operations.counters
    }

    #[inline(always)]
    fn note_activity(&mut self, activity: Activity) {
        self.activity = self.activity.max(activity);
    }
}
