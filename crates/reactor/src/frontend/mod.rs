//! A reactor's connections: parsing their requests, putting their replies in order, and deciding
//! what each socket is to do.
//!
//! The front end never sees a partition or a ring. It reaches the rest of the reactor through
//! [`Downstream`], and the parts above it reach connections through [`Clients`] and [`Mover`].

mod client;
mod connection;
mod flash_reads;
mod handover;
mod idle_timeout;
mod intake;
mod migration;
mod sockets;
mod stalls;
mod tls;
mod udp;
mod uploads;
mod usage;
mod views;

use std::io::{self, IoSliceMut};
use std::sync::Arc;

use crossbeam::channel::Sender;
use tessera_flash::Io;
use tessera_protocol::{Admin, Style};
use tessera_steering::{Activity, Mailboxes, Priority};

pub use self::client::Client;
pub(crate) use self::connection::Wait;
pub use self::connection::{Cipher, Datagrams, Flow, Responder, SocketQueues};
use self::connection::{CipherFailed, Connections, SocketState};
use self::flash_reads::FlashReads;
pub use self::handover::{ConnectionState, Departure};
use self::migration::Migrations;
pub(crate) use self::migration::{Arrival, ArrivingConnection};
pub(crate) use self::sockets::Phase;
use self::stalls::Stalls;
pub(crate) use self::udp::ArrivingDatagram;
pub use self::uploads::DirectReceive;
use self::usage::UsageMeter;
pub(crate) use self::usage::{REVIEW_EVERY_NS, ReadCounts};
pub(crate) use self::views::{Clients, ConnectionInfo, Mover};
use crate::batch::ConnectionId;
use crate::buffers::Outbound;
use crate::router::{Origin, Submitter};
use crate::shard::{Allocator, Recache};
use crate::shared::Shared;
use crate::turn::{Action, Counter, Due, Socket, Turn};

/// All that the front end may use of the rest of its reactor.
pub(crate) trait Downstream {
    /// Takes operations on keys.
    fn submitter(&mut self) -> Submitter<'_>;

    /// Frees blocks for large values.
    fn allocator(&mut self) -> Allocator<'_>;

    /// Takes a value from flash that is to go back into memory.
    fn recache(&mut self, recache: Recache);

    /// Carries out a command about the whole server. The connection has nothing else in flight,
    /// and has credit for a reply. After an error, it brings the same command when its wait ends.
    fn admin<'a>(
        &'a mut self,
        id: ConnectionId,
        command: Admin<'_>,
        style: Style,
        clients: Clients<'a>,
        turn: &'a mut Turn,
    ) -> Result<(), Wait>;
}

/// `-c` bounds the connections that are under way, and the thread that receives datagrams bounds
/// those.
pub(crate) enum Message {
    Connection(ArrivingConnection),
    Datagram(ArrivingDatagram),
    Phase(Phase),
}

pub(crate) struct Frontend {
    connections: Connections,
    usage: UsageMeter,
    stalls: Stalls,
    migrations: Migrations,
    flash_reads: Option<Box<FlashReads>>,
    phase: Phase,
    /// Holds a TLS connection's plaintext for a moment.
    plaintext: Vec<u8>,
    /// Holds what a direct receive brings beyond its value.
    overflow: Vec<u8>,
    /// Lends its capacity to whichever list of connections is being worked through.
    worklist: Vec<ConnectionId>,
}

/// The turn.
impl Frontend {
    pub fn new(shared: &Arc<Shared>, mailboxes: Mailboxes<Message>) -> Self {
        Self {
            connections: Connections::new(Arc::clone(shared)),
            usage: UsageMeter::new(&shared.options),
            stalls: Stalls::default(),
            migrations: Migrations::new(mailboxes),
            flash_reads: shared.pool.flash().map(|flash| FlashReads::new(flash).into()),
            phase: Phase::Serving,
            plaintext: Vec::new(),
            overflow: Vec::new(),
            worklist: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        // Uploads go first, or the writes of a deep pipeline could take the blocks freed for them.
        self.connections.release(Wait::Memory);
        self.connections.release(Wait::NextTurn);
    }

    /// `last_second` is that of the turn before.
    pub fn begin_second(&mut self, last_second: u32, turn: &mut Turn) {
        idle_timeout::count_second(&mut self.connections, last_second, turn);
    }

    /// Frees the buffers that have not been needed since the last call. Gives their bytes.
    pub fn trim_spares(&mut self) -> usize {
        self.connections.trim_spares()
    }

    pub fn receive(&mut self, message: Message, downstream: &mut impl Downstream, turn: &mut Turn) {
        match message {
            Message::Connection(arriving) => self.open(arriving, downstream, turn),
            Message::Datagram(arriving) => {
                let (id, requests) = udp::open(arriving, &mut self.connections, turn);
                self.take_input(id, &requests, downstream, turn);
            }
            Message::Phase(phase) => {
                self.phase = phase;
                for id in self.connections.open_ids() {
                    self.end_input_if_draining(id, turn);
                }
            }
        }
    }

    /// See `HandoverStep::CloseTls`.
    pub fn close_tls(&mut self, turn: &mut Turn) -> bool {
        handover::close_tls(&mut self.connections, turn)
    }

    /// From now on, every connection leaves for `departures`. True if no datagram is being served.
    pub fn freeze(&mut self, departures: Sender<Departure>, turn: &Turn) -> bool {
        self.migrations.evacuate(departures, &mut self.connections, turn);
        self.connections.iter_mut().all(|(_, connection)| connection.socket != SocketState::None)
    }

    /// Closes the clients that are stuck while they hold memory that others need.
    #[inline]
    pub fn check_stalls(&mut self, turn: &mut Turn) {
        if self.stalls.next_turn(&self.connections) <= Due::at(turn.clock.ns) {
            self.stalls.check(&mut self.connections, turn);
        }
    }

    /// Goes on parsing for the connections whose wait has ended. False if there were none.
    #[inline]
    pub fn resume_queued(&mut self, downstream: &mut impl Downstream, turn: &mut Turn) -> bool {
        let has_queued = self.connections.has_waiters(Wait::Queued);
        if has_queued {
            self.connections.swap_waiters(Wait::Queued, &mut self.worklist);
            for id in self.worklist.drain(..) {
                intake::resume(id, &mut self.connections, downstream, turn);
            }
        }
        has_queued
    }

    /// The same for those that wait for their priority's time budget, as long as that lasts.
    pub fn resume_within_budget(
        &mut self,
        priority: Priority,
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        intake::resume_within_budget(priority, &mut self.connections, downstream, turn);
    }

    /// Starts to read the values of deferred replies.
    #[inline]
    pub fn read_flash(&mut self, downstream: &mut impl Downstream, turn: &mut Turn) {
        if let Some(reads) = &mut self.flash_reads {
            reads.advance(&mut self.connections, downstream, turn);
        }
    }

    /// Asks the driver for the sends, pauses and closes that this turn's work has led to.
    pub fn settle(&mut self, turn: &mut Turn) {
        let Self { connections, usage, phase, plaintext, worklist, .. } = self;
        connections.swap_touched(worklist);
        turn.counters[Counter::Events] += worklist.len() as u64;
        if let Some(stopwatch) = &mut turn.stopwatch {
            for &id in worklist.iter() {
                stopwatch.update(id, connections[id].replies.numbers_in_flight(), turn.clock.ns);
            }
        }
        for id in worklist.drain(..) {
            match connections[id].socket {
                SocketState::Receiving | SocketState::Paused => {
                    sockets::settle_open(id, *phase, connections, usage, plaintext, turn)
                }
                SocketState::Closing | SocketState::Closed => {
                    sockets::settle_closed(id, connections)
                }
                SocketState::None => udp::settle(id, connections, turn),
                SocketState::Detaching => {}
            }
        }
    }

    /// Call after [`Self::settle`].
    #[inline]
    pub fn advance_migrations(&mut self, turn: &mut Turn) {
        if self.migrations.len() > 0 {
            self.migrations.advance(&mut self.connections, turn);
        }
    }

    #[inline]
    pub fn next_turn(&self) -> Due {
        // A driver stops only between two turns, so the turn that halts must not end in a sleep.
        if self.connections.has_work() || self.is_halted() {
            return Due::NOW;
        }
        let due = self.stalls.next_turn(&self.connections).min(self.migrations.next_turn());
        self.flash_reads.as_ref().map_or(due, |reads| due.min(reads.next_turn()))
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.phase == Phase::Halted
    }

    /// For the router.
    #[inline(always)]
    pub fn origin(&mut self) -> &mut impl Origin {
        &mut self.connections
    }

    /// For admin commands.
    #[inline]
    pub fn clients(&mut self) -> Clients<'_> {
        Clients::new(&mut self.connections)
    }

    /// For balancing.
    #[inline]
    pub fn mover(&mut self) -> Mover<'_> {
        Mover::new(&mut self.connections, &mut self.migrations, &mut self.usage)
    }

    fn open(
        &mut self,
        arriving: ArrivingConnection,
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        let (id, arrival) = migration::open(arriving, &mut self.connections, &self.usage, turn);
        self.end_input_if_draining(id, turn);
        self.migrations.pass_on_if_evacuating(id, &mut self.connections, turn);
        if arrival == Arrival::New && self.connections[id].transport.is_some() {
            // Requests may have come with the end of the handshake.
            self.received_ciphertext(id, &[], downstream, turn);
        }
    }

    fn end_input_if_draining(&mut self, id: ConnectionId, turn: &mut Turn) {
        if self.phase == Phase::Draining {
            turn.ask_driver(Action::EndInput(id));
            self.connections.touch(id);
        }
    }
}

/// What the driver reports. The methods of the same names on `Reactor` say when it does.
impl Frontend {
    #[inline]
    pub fn priority(&self, id: ConnectionId) -> Priority {
        self.connections[id].priority
    }

    #[inline]
    pub fn received(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        match self.connections[id].transport {
            None => self.take_input(id, bytes, downstream, turn),
            Some(_) => self.received_ciphertext(id, bytes, downstream, turn),
        }
    }

    #[inline]
    pub fn can_receive_direct(&self, id: ConnectionId) -> bool {
        uploads::can_receive_direct(&self.connections[id])
    }

    pub fn receive_direct(
        &mut self,
        id: ConnectionId,
        read: impl FnOnce(&mut [IoSliceMut<'_>]) -> usize,
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) -> DirectReceive {
        let mut overflow = std::mem::take(&mut self.overflow);
        let placed =
            uploads::read_into_blocks(id, read, &mut overflow, &mut self.connections, turn);
        let bytes = placed.value_bytes + placed.overflow_bytes;
        if bytes > 0 {
            downstream.allocator().top_up(turn);
            self.take_input(id, &overflow[..placed.overflow_bytes], downstream, turn);
        }
        self.overflow = overflow;
        DirectReceive { bytes, wants_more: placed.has_filled_blocks && self.can_receive_direct(id) }
    }

    pub fn disk_finished(
        &mut self,
        read: (usize, Io, io::Result<usize>),
        downstream: &mut impl Downstream,
        turn: &Turn,
    ) {
        let reads = self.flash_reads.as_mut().expect("it has asked for the read");
        reads.finish(read, &mut self.connections, downstream, turn);
    }

    pub fn input_ended(&mut self, id: ConnectionId) {
        self.connections.touch(id).input_ended = true;
    }

    pub fn send_progressed(&mut self, id: ConnectionId, turn: &Turn) {
        self.connections[id].progressed_ns = turn.clock.ns;
    }

    #[inline]
    pub fn sent(&mut self, id: ConnectionId, outbound: Box<Outbound>, turn: &mut Turn) {
        match self.connections[id].transport {
            None => self.connections.finish_send(id, outbound, turn),
            Some(_) => tls::sent(id, outbound, &mut self.connections, &mut self.plaintext, turn),
        }
    }

    pub fn probed(&mut self, id: ConnectionId, queues: SocketQueues, turn: &mut Turn) {
        self.connections[id].record_probe(queues);
        idle_timeout::close_if_timed_out(id, queues, &mut self.connections, turn);
    }

    pub fn delivered(&mut self, id: ConnectionId, turn: &mut Turn) {
        if self.connections[id].socket.is_open() {
            self.connections.close(id, turn);
        }
    }

    pub fn closed(&mut self, id: ConnectionId, turn: &mut Turn) {
        let connection = self.connections.touch(id);
        if let Some(client) = connection.client.take() {
            client.publish_event(Some(connection.close_reason), turn);
        }
        (connection.socket, connection.transport) = (SocketState::Closed, None);
        connection.sending_blobs.clear();
    }

    pub fn detached(&mut self, id: ConnectionId, socket: Socket) {
        self.migrations.detached(id, socket);
    }

    #[cold]
    fn received_ciphertext(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        let mut plaintext = std::mem::take(&mut self.plaintext);
        plaintext.clear();
        let session = self.connections[id].tls_session();
        let flow = session.map_or(Ok(Flow::Open), |session| session.decrypt(bytes, &mut plaintext));
        self.take_input(id, &plaintext, downstream, turn);
        self.plaintext = plaintext;
        match flow {
            Ok(Flow::Open) => {}
            Ok(Flow::Ended) => self.input_ended(id),
            Err(CipherFailed) => tls::fail(id, &mut self.connections, turn),
        }
    }

    #[inline(always)]
    fn take_input(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        turn.counters[Counter::BytesRead] += bytes.len() as u64;
        turn.record_activity(Activity::Local);
        let connection = self.connections.touch(id);
        self.usage.add_read(&mut connection.usage, bytes.len());
        connection.heard_at = turn.clock.unix_seconds;
        intake::take_input(id, bytes, &mut self.connections, downstream, turn);
    }
}
