//! A reactor holds its parts, puts their work in order, and passes on what its driver reports.
//!
//! A turn is [`Reactor::begin_turn`], any number of reports from the sockets,
//! [`Reactor::finish_turn`], the actions that this gives, and [`Reactor::rest`].
//!
//! If the reactor [has priorities](Reactor::has_priorities), the reports come in two passes. The
//! driver calls [`Reactor::begin_pass`] for high priority, reports from those sockets, and does the
//! actions of [`Reactor::finish_priority_pass`]. Then it begins the normal pass, reports from the other
//! sockets, and finishes the turn as usual.

use std::io::{self, IoSliceMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::Style;
use tessera_steering::{Activity, Idle, Idler, Inbox, Mailboxes, Priority, ReactorId};
use tessera_store::{Partition, PartitionId};

use crate::admin::{Admin, Scope};
use crate::balance::{self, Balance, MoveStep};
use crate::batch::ConnectionId;
use crate::buffers::Outbound;
use crate::frontend::{self, Clients, DirectReceive, Downstream, Frontend, SocketQueues, Wait};
use crate::message::{ControlMessage, HandoverStep};
use crate::router::{Mesh, Router, Submitter};
use crate::shard::{Allocator, Recache, Shard};
use crate::shared::{ReceivePath, Shared};
use crate::turn::{Action, DiskOperation, DiskPurpose, Due, Socket, Turn};
use crate::work::Work;

const MESSAGES_PER_TURN: usize = 64;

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
    shared: Arc<Shared>,
    inbox: Inbox<ControlMessage>,
    turn: Turn,
    frontend: Frontend,
    router: Router,
    shard: Shard,
    balance: Balance,
    admin: Admin,
    idler: Idler,
}

/// The parts that the front end hands requests to.
struct Parts<'a> {
    router: &'a mut Router,
    shard: &'a mut Shard,
    admin: &'a mut Admin,
}

impl Downstream for Parts<'_> {
    #[inline(always)]
    fn submitter(&mut self) -> Submitter<'_> {
        Submitter::new(self.router, self.shard)
    }

    fn allocator(&mut self) -> Allocator<'_> {
        self.shard.allocator()
    }

    fn recache(&mut self, recache: Recache) {
        self.shard.recache(recache);
    }

    fn admin<'a>(
        &'a mut self,
        id: ConnectionId,
        command: tessera_protocol::Admin<'_>,
        style: Style,
        clients: Clients<'a>,
        turn: &'a mut Turn,
    ) -> Result<(), Wait> {
        let Self { router, shard, admin } = self;
        admin.execute(id, command, style, &mut Scope { clients, router, shard, turn })
    }
}

impl Reactor {
    pub(crate) fn new(
        shared: Arc<Shared>,
        mesh: Mesh,
        inbox: Inbox<ControlMessage>,
        mailboxes: &Mailboxes<ControlMessage>,
        owned: Vec<(PartitionId, Partition)>,
    ) -> Self {
        let (options, id) = (&shared.options, mesh.id());
        let mut idler = Idler::new(options.steering, options.spin_us, options.oversubscribed);
        idler.set_parked(id.0 >= options.min_reactors());
        Self {
            turn: Turn::new(options, id, mailboxes.of(|()| ControlMessage::Wake)),
            frontend: Frontend::new(&shared, mailboxes.of(ControlMessage::Frontend)),
            router: Router::new(&shared, mesh, mailboxes.of(ControlMessage::Router)),
            shard: Shard::new(&shared, id, owned, mailboxes.of(ControlMessage::Shard)),
            balance: Balance::new(&shared, id, &mailboxes.of(ControlMessage::Balance)),
            admin: Admin::new(&shared, mailboxes.of(ControlMessage::Admin)),
            idler,
            inbox,
            shared,
        }
    }

    // The order of a turn.

    /// `now_ns` is monotonic, and counts from the same moment on all reactors.
    #[inline]
    pub fn begin_turn(&mut self, now_ns: u64) {
        self.router.begin_turn(self.frontend.origin());
        if let Some(last_second) = self.turn.begin(now_ns) {
            self.begin_second(last_second);
        }
        if self.balance.begin_turn(&self.turn) {
            let Self { turn, frontend, shard, balance, idler, .. } = self;
            balance.end_window(frontend.mover(), shard, idler, turn);
        }
        self.shard.begin_turn(&self.turn);
        self.frontend.begin_turn();
    }

    /// Does the waiting work of this priority. Gives how many reads may follow.
    pub fn begin_pass(&mut self, priority: Priority) -> usize {
        self.turn.budgets().grant(priority);
        let budget = &self.turn.budgets()[priority];
        if !budget.has_some_left() {
            return 0;
        }
        // Half is for the peers, and half for this reactor's own connections.
        let half_ns = budget.left_ns() / 2.0;
        self.router.serve_peers_down_to(priority, half_ns, &mut self.shard, &mut self.turn);
        let (frontend, mut parts, turn) = self.split();
        frontend.resume_within_budget(priority, &mut parts, turn);
        self.turn.budgets()[priority].reads_left()
    }

    /// Appends what the driver is to do. That may concern connections of either priority.
    pub fn finish_priority_pass(&mut self, actions: &mut Vec<Action>) {
        self.router.send_batches(self.frontend.origin(), &mut self.turn);
        self.router.serve_peers_down_to(Priority::High, 0.0, &mut self.shard, &mut self.turn);
        self.serve_clients();
        self.frontend.settle(&mut self.turn);
        self.hand_out(actions);
    }

    /// Does the turn's work, and appends what the driver is to do to `actions`.
    pub fn finish_turn(&mut self, actions: &mut Vec<Action>) {
        // Peers come first, so that they work while we do.
        self.router.send_batches(self.frontend.origin(), &mut self.turn);
        self.read_messages();
        self.router.serve_peers(&mut self.shard, &mut self.turn);
        self.frontend.check_stalls(&mut self.turn);
        self.serve_clients();

        let Self { turn, frontend, router, shard, balance, admin, idler, .. } = self;
        if admin.has_postponed() {
            admin.retry_postponed(&mut Scope { clients: frontend.clients(), router, shard, turn });
        }
        frontend.read_flash(&mut Parts { router, shard, admin }, turn);
        balance.move_partitions(router, shard, || admin.are_partitions_read(), turn);
        shard.publish_events(turn);
        admin.feed_watchers(frontend.clients());
        frontend.settle(turn);
        frontend.advance_migrations(turn);
        balance.resize(frontend.mover(), shard, idler, turn);
        shard.run_maintenance(turn);
        self.hand_out(actions);
    }

    /// Call before [`Self::rest`] if the driver knows of more input.
    #[inline]
    pub fn request_turn(&mut self) {
        self.turn.expect_input();
    }

    /// Call when the actions are done. After [`Rest::Sleep`], peers will wake this reactor.
    pub fn rest(&mut self, now_ns: u64) -> Rest {
        let Self { inbox, turn, frontend, router, shard, balance, idler, .. } = self;
        let idle = idler.after_turn(turn.activity(), router.awaited(), turn.clock.ns..now_ns);
        let due = (turn.next_turn())
            .min(frontend.next_turn())
            .min(router.next_turn())
            .min(shard.next_turn(now_ns))
            .min(balance.next_turn());
        let rest = match idle {
            _ if due == Due::NOW => Rest::None,
            Idle::Spin => Rest::Spin,
            Idle::Yield => Rest::Yield,
            Idle::Sleep if router.try_sleep(|| !inbox.is_empty()) => {
                Rest::Sleep { until_ns: due.ns() }
            }
            Idle::Sleep => Rest::None,
        };
        balance.end_turn(now_ns, matches!(rest, Rest::None | Rest::Spin), turn);
        turn.end(now_ns);
        rest
    }

    #[cold]
    fn begin_second(&mut self, last_second: u32) {
        let Self { shared, turn, frontend, router, shard, balance, admin, .. } = self;
        shared.heartbeats_ns[turn.id().index()].store(turn.clock.ns, Relaxed);
        frontend.begin_second(last_second, turn);
        router.begin_second(shard, turn);
        shard.begin_second(turn);
        balance.recheck_connections(turn);
        admin.begin_second(&frontend.clients());
        shared.process.buffers_freed(frontend.trim_spares() + router.trim_spares());
    }

    /// Executes and sends what has been parsed, and parses what that lets go on.
    #[inline(always)]
    fn serve_clients(&mut self) {
        // This ends, because each connection has a quota for the turn.
        loop {
            self.router.advance(&mut self.shard, self.frontend.origin(), &mut self.turn);
            let (frontend, mut parts, turn) = self.split();
            if !frontend.resume_queued(&mut parts, turn) {
                break;
            }
        }
    }

    #[inline(always)]
    fn read_messages(&mut self) {
        for _ in 0..MESSAGES_PER_TURN {
            let Some(message) = self.inbox.receive() else { return };
            self.dispatch(message);
        }
    }

    #[inline(never)]
    fn dispatch(&mut self, message: ControlMessage) {
        let Self { shared, turn, frontend, router, shard, balance, admin, idler, .. } = self;
        turn.record_activity(Activity::Local);
        match message {
            ControlMessage::Frontend(message) => {
                if matches!(message, frontend::Message::Connection(_)) {
                    balance.recheck_connections(turn);
                }
                frontend.receive(message, &mut Parts { router, shard, admin }, turn);
            }
            ControlMessage::Router(message) => router.receive(message, frontend.origin(), turn),
            ControlMessage::Shard(message) => shard.receive(message, turn),
            ControlMessage::Balance(message) => {
                balance.receive(message, router, shard, frontend.origin(), turn);
                admin.resume(&mut Scope { clients: frontend.clients(), router, shard, turn });
            }
            ControlMessage::Admin(message) => admin
                .receive(message, &mut Scope { clients: frontend.clients(), router, shard, turn }),
            ControlMessage::Handover(step, answers) => {
                // If the process has stopped listening, it is about to exit.
                _ = answers.send(match step {
                    HandoverStep::CloseTls => frontend.close_tls(turn),
                    HandoverStep::Freeze(departures) => {
                        frontend.freeze(departures, turn)
                            && router.is_idle(shared.options.reactors())
                    }
                    HandoverStep::Surrender(partitions) => {
                        shard.surrender(turn, |id, partition| _ = partitions.send((id, partition)));
                        true
                    }
                });
            }
            ControlMessage::Steering { mode, spin_us } => {
                idler.set_mode(mode, spin_us);
                balance.set_steering(mode, shard, turn);
            }
            ControlMessage::Wake => router.on_wakeup(),
        }
    }

    #[inline(always)]
    fn hand_out(&mut self, actions: &mut Vec<Action>) {
        self.turn.charge_for_sends(|id| self.frontend.priority(id));
        self.router.ring_doorbells(actions, &mut self.turn);
        self.turn.hand_out(actions);
    }

    #[inline(always)]
    fn split(&mut self) -> (&mut Frontend, Parts<'_>, &mut Turn) {
        let Self { turn, frontend, router, shard, admin, .. } = self;
        (frontend, Parts { router, shard, admin }, turn)
    }

    // What the driver reports.

    /// The driver has its buffer back when this returns.
    #[inline]
    pub fn received(&mut self, id: ConnectionId, bytes: &[u8]) {
        let (frontend, mut parts, turn) = self.split();
        frontend.received(id, bytes, &mut parts, turn);
    }

    /// In place of [`Self::received`], once all that was received before has been reported. `read`
    /// fills the slices in order, and gives zero if the socket has nothing.
    pub fn receive_direct(
        &mut self,
        id: ConnectionId,
        read: impl FnOnce(&mut [IoSliceMut<'_>]) -> usize,
    ) -> DirectReceive {
        let (frontend, mut parts, turn) = self.split();
        frontend.receive_direct(id, read, &mut parts, turn)
    }

    /// Nothing more will be received. What came before is still answered.
    pub fn input_ended(&mut self, id: ConnectionId) {
        self.frontend.input_ended(id);
    }

    /// Part of a send has gone out.
    pub fn send_progressed(&mut self, id: ConnectionId) {
        self.frontend.send_progressed(id, &self.turn);
    }

    /// A send has ended. If any of it is unsent, it has failed, and the connection with it.
    #[inline]
    pub fn sent(&mut self, id: ConnectionId, outbound: Box<Outbound>) {
        self.frontend.sent(id, outbound, &mut self.turn);
    }

    /// Answers [`Action::Probe`].
    pub fn probed(&mut self, id: ConnectionId, queues: SocketQueues) {
        self.frontend.probed(id, queues, &mut self.turn);
    }

    /// Answers [`Action::Locate`] with a CPU or a queue, or `None` if the kernel does not know.
    pub fn located(&mut self, id: ConnectionId, received_on: Option<u32>) {
        self.balance.review_connection(id, received_on, self.frontend.mover(), &self.turn);
    }

    /// A stopping server waits for this before it closes. The client may still be sending, and the
    /// kernel would answer that with a reset and drop the replies that it has not delivered.
    pub fn delivered(&mut self, id: ConnectionId) {
        self.frontend.delivered(id, &mut self.turn);
    }

    /// The socket is closed, and the driver will not name this connection again.
    pub fn closed(&mut self, id: ConnectionId) {
        self.frontend.closed(id, &mut self.turn);
    }

    /// Answers [`Action::Detach`]. The driver will not name this connection again.
    pub fn detached(&mut self, id: ConnectionId, socket: Socket) {
        self.frontend.detached(id, socket);
    }

    /// Answers [`Action::Disk`] with the bytes that were moved. Call it before [`Self::finish_turn`].
    pub fn disk_finished(&mut self, operation: DiskOperation, moved: io::Result<usize>) {
        let (frontend, mut parts, turn) = self.split();
        turn.record_activity(Activity::Local);
        match operation.purpose {
            DiskPurpose::Reply(number) => {
                frontend.disk_finished((number, operation.io, moved), &mut parts, turn);
            }
            _ => parts.shard.disk_finished(operation, moved, turn),
        }
    }

    // What the driver and the simulator may ask.

    pub fn id(&self) -> ReactorId {
        self.turn.id()
    }

    pub fn has_priorities(&self) -> bool {
        self.turn.budgets.is_some()
    }

    pub fn priority(&self, id: ConnectionId) -> Priority {
        self.frontend.priority(id)
    }

    /// Whether [`Self::receive_direct`] would now save copying.
    #[inline]
    pub fn can_receive_direct(&self, id: ConnectionId) -> bool {
        self.frontend.can_receive_direct(id)
    }

    /// What [`Action::Locate`] asks for. `None` if it does not matter.
    pub fn receive_path(&self) -> Option<ReceivePath> {
        self.shared.nearest.receive_path
    }

    /// If so, the driver does this turn's actions and takes no further turn.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.frontend.is_halted()
    }

    pub fn work(&self) -> Work {
        Work::new(&self.turn.counters, &self.shard)
    }

    pub fn active_reactors(&self) -> u16 {
        self.shared.active_set.len()
    }

    /// From the first call on, this gets the partition of each job that is done under a lock.
    pub fn locked_jobs(&mut self) -> &mut Vec<u16> {
        self.shard.locked_jobs()
    }

    // The end.

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// For a reactor that has halted.
    pub(crate) fn give_up_partitions(&mut self, now_ns: u64) -> Vec<(PartitionId, Partition)> {
        self.turn.begin(now_ns);
        // A partition may have been on its way here.
        while let Some(message) = self.inbox.receive() {
            if let ControlMessage::Balance(balance::Message::Move(MoveStep::TakeOver(one))) =
                message
            {
                self.shard.take_over(one, &self.turn);
            }
        }
        self.shard.give_up(&self.turn).collect()
    }
}
