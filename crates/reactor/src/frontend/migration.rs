//! How a connection comes to this reactor, and how it leaves for another.
//!
//! One that is to leave stops taking requests, and waits until all that it has taken are answered
//! and sent. Then the driver gives its socket up, and one control message carries both. So nothing
//! is in flight across a move.

use crossbeam::channel::Sender;
use tessera_steering::{Mailboxes, ReactorId};

use super::connection::{
    Cipher, Connection, Connections, SocketState, TlsTransport, Transport, Usage, Wait,
};
use super::handover::{self, ConnectionState, Departure};
use super::usage::UsageMeter;
use super::{Client, Message};
use crate::batch::ConnectionId;
use crate::shared::{MILLISECOND_NS, Options};
use crate::turn::{Action, Counter, Due, Socket, Turn};

/// A client that does not read its replies may be waiting for us to read, so then it stays.
const DRAIN_TIMEOUT_NS: u64 = 20 * MILLISECOND_NS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    New,
    Moved,
    Stolen,
}

/// A connection on its way to the reactor that will serve it.
pub(crate) struct ArrivingConnection {
    connection: Box<Connection>,
    socket: Socket,
    arrival: Arrival,
}

impl ArrivingConnection {
    /// For a client that has just been accepted.
    pub fn new(
        options: &Options,
        client: Client,
        socket: Socket,
        cipher: Option<Box<dyn Cipher>>,
    ) -> Self {
        let mut connection = Box::new(Connection::new(options, client.listener));
        connection.client = Some(Box::new(client));
        connection.transport =
            cipher.map(|cipher| Box::new(Transport::Tls(TlsTransport::new(cipher))));
        Self { connection, socket, arrival: Arrival::New }
    }

    /// Goes on where another process has stopped. `None` if that is not allowed.
    pub fn resuming(mut self, state: &ConnectionState, options: &Options) -> Option<Self> {
        let connection = &mut self.connection;
        connection.parser = state.parser(connection.parser, options)?;
        if !state.input.is_empty() {
            connection.unparsed.get_or_insert_default().extend(&state.input);
            connection.wait = Wait::Migration;
        }
        Some(self)
    }

    pub fn client(&mut self) -> &mut Client {
        self.connection.client.as_mut().expect("only a datagram has no client")
    }
}

pub(super) fn open(
    ArrivingConnection { mut connection, socket, arrival }: ArrivingConnection,
    connections: &mut Connections,
    usage: &UsageMeter,
    turn: &mut Turn,
) -> (ConnectionId, Arrival) {
    let client = connection.client.as_ref().expect("only a datagram has no client");
    let (number, now_ns, unix_seconds) = (client.number, turn.clock.ns, turn.clock.unix_seconds);
    let review_ns =
        if client.is_pinned() { Usage::NEVER } else { usage.first_review_ns(arrival, now_ns) };
    if arrival == Arrival::New {
        client.publish_event(None, turn);
        connection.heard_at = unix_seconds;
        turn.counters[Counter::TotalConnections] += 1;
    } else {
        // The turn that sent it may have begun after this one.
        connection.heard_at = connection.heard_at.min(unix_seconds);
        turn.counters[Counter::Migrations] += 1;
        turn.counters[Counter::Steals] += u64::from(arrival == Arrival::Stolen);
    }
    connection.usage = Usage::starting(now_ns, connection.replies.requests(), review_ns);
    connection.socket = SocketState::Receiving;
    let id = connections.insert(*connection, number, turn);
    turn.ask_driver(Action::Open(id, socket));
    if connections.touch(id).wait == Wait::Migration {
        connections.queue(id);
    }
    (id, arrival)
}

/// The connections that are leaving this reactor.
pub(super) struct Migrations {
    under_way: Vec<Migration>,
    mailboxes: Mailboxes<Message>,
    /// Once another process takes over, all connections go there, however long that takes.
    departures: Option<Sender<Departure>>,
}

struct Migration {
    id: ConnectionId,
    to: ReactorId,
    arrival: Arrival,
    deadline_ns: u64,
    state: MigrationState,
}

enum MigrationState {
    /// Nobody has looked yet whether it has anything in flight.
    Starting,
    Draining,
    /// From here on there is no way back. If the connection is to close, its next reactor does that.
    Detaching,
    Detached(Socket),
}

impl Migrations {
    pub fn new(mailboxes: Mailboxes<Message>) -> Self {
        Self { under_way: Vec::new(), mailboxes, departures: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.under_way.len()
    }

    /// For a connection that can move.
    pub fn start(
        &mut self,
        id: ConnectionId,
        to: ReactorId,
        arrival: Arrival,
        connections: &mut Connections,
        turn: &Turn,
    ) {
        connections.wait_instead(id, Wait::Migration);
        assign(id, to, connections);
        let (deadline_ns, state) = (turn.clock.ns + DRAIN_TIMEOUT_NS, MigrationState::Starting);
        self.under_way.push(Migration { id, to, arrival, deadline_ns, state });
    }

    pub fn evacuate(&mut self, to: Sender<Departure>, connections: &mut Connections, turn: &Turn) {
        if self.departures.replace(to).is_some() {
            return;
        }
        self.under_way.retain(|migration| {
            matches!(migration.state, MigrationState::Detaching | MigrationState::Detached(_))
        });
        for id in connections.open_ids() {
            self.pass_on_if_evacuating(id, connections, turn);
        }
    }

    /// For a connection that is not migrating.
    pub fn pass_on_if_evacuating(
        &mut self,
        id: ConnectionId,
        connections: &mut Connections,
        turn: &Turn,
    ) {
        if self.departures.is_none() {
            return;
        }
        if handover::can_depart(&connections[id]) {
            connections.wait_instead(id, Wait::Migration);
            let (to, arrival, state) = (turn.id(), Arrival::Moved, MigrationState::Starting);
            self.under_way.push(Migration { id, to, arrival, deadline_ns: u64::MAX, state });
        } else {
            connections.stop_parsing(id);
            connections.touch(id);
        }
    }

    pub fn detached(&mut self, id: ConnectionId, socket: Socket) {
        let migration = self.under_way.iter_mut().find(|migration| migration.id == id);
        migration.expect("only a migrating connection is detached").state =
            MigrationState::Detached(socket);
    }

    #[cold]
    pub fn advance(&mut self, connections: &mut Connections, turn: &mut Turn) {
        let ways = (&self.mailboxes, self.departures.as_ref());
        self.under_way.retain_mut(|migration| migration.advance(ways, connections, turn));
    }

    #[inline]
    pub fn next_turn(&self) -> Due {
        let due = |migration: &Migration| match migration.state {
            MigrationState::Starting | MigrationState::Detached(_) => Due::NOW,
            MigrationState::Draining => Due::at(migration.deadline_ns),
            MigrationState::Detaching => Due::NEVER,
        };
        self.under_way.iter().map(due).min().unwrap_or(Due::NEVER)
    }
}

impl Migration {
    /// False once the migration has ended, either way.
    fn advance(
        &mut self,
        (mailboxes, departures): (&Mailboxes<Message>, Option<&Sender<Departure>>),
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> bool {
        let id = self.id;
        self.state = match std::mem::replace(&mut self.state, MigrationState::Detaching) {
            MigrationState::Starting | MigrationState::Draining => {
                // A connection that has had to close meanwhile does so here.
                if connections.get(id).is_none_or(|connection| connection.wait != Wait::Migration) {
                    return false;
                }
                let connection = &mut connections[id];
                if connection.replies.is_settled() && !connection.is_sending {
                    connection.socket = SocketState::Detaching;
                    turn.ask_driver(Action::Detach(id));
                    MigrationState::Detaching
                } else if self.deadline_ns <= turn.clock.ns {
                    assign(id, turn.id(), connections);
                    connections.queue(id);
                    return false;
                } else {
                    MigrationState::Draining
                }
            }
            MigrationState::Detached(socket) if !connections[id].is_touched => {
                let connection = Box::new(connections.remove(id));
                if let Some(departures) = departures {
                    let departure =
                        Departure::new(&connection, socket, &connections.shared.options);
                    // If nobody takes it, it is closed.
                    departure.into_iter().for_each(|departure| _ = departures.send(departure));
                    return false;
                }
                let arriving = ArrivingConnection { connection, socket, arrival: self.arrival };
                turn.post(mailboxes, self.to, Message::Connection(arriving));
                return false;
            }
            unchanged => unchanged,
        };
        true
    }
}

fn assign(id: ConnectionId, reactor: ReactorId, connections: &mut Connections) {
    let (connection, shared) = connections.with_shared(id);
    let client = connection.client.as_mut().expect("its socket is open");
    shared.load_table.assign(&mut client.placement, Some(reactor));
}
