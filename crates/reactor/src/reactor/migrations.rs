//! Moving a connection to another reactor.
//!
//! It stops taking requests, and waits until all that it has taken are answered and sent. Then the
//! driver gives its socket up, and one note carries both. So nothing is in flight across a move.

use tessera_steering::ReactorId;

use super::{Action, Reactor};
use crate::clock::MILLISECOND_NS;
use crate::connection::{Connection, ConnectionId, SocketState, Usage, Wait};
use crate::entrance::Socket;
use crate::note::Note;
use crate::stats::Counter;

/// A client that does not read its replies may be waiting for us to read, so then it stays.
const PATIENCE_NS: u64 = 20 * MILLISECOND_NS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    New,
    Moved,
    Stolen,
}

pub(super) struct Departure {
    id: ConnectionId,
    to: ReactorId,
    arrival: Arrival,
    stage: Stage,
}

enum Stage {
    Draining {
        deadline_ns: u64,
    },
    /// From here on there is no way back, whatever becomes of the connection.
    Detaching,
    Detached(Socket),
}

impl Departure {
    pub(super) fn deadline_ns(&self) -> Option<u64> {
        if let Stage::Draining { deadline_ns } = self.stage { Some(deadline_ns) } else { None }
    }
}

impl Reactor {
    /// The driver will not name this connection again.
    pub fn detached(&mut self, id: ConnectionId, socket: Socket) {
        let departure = self.departures.iter_mut().find(|departure| departure.id == id);
        departure.expect("only a departing connection is detached").stage = Stage::Detached(socket);
        self.must_go_on = true;
    }

    /// For a connection that can move.
    pub(super) fn depart(&mut self, id: ConnectionId, to: ReactorId, arrival: Arrival) {
        self.wait_instead(id, Wait::Departure);
        self.assign(id, to);
        let stage = Stage::Draining { deadline_ns: self.clock.ns + PATIENCE_NS };
        self.departures.push(Departure { id, to, arrival, stage });
        self.must_go_on = true;
    }

    /// For a connection that is to close. If it is too late, its next reactor closes it.
    pub(super) fn cancel_departure(&mut self, id: ConnectionId) {
        self.departures.retain(|departure| departure.id != id || departure.deadline_ns().is_none());
    }

    /// Call when the connections have been settled.
    #[cold]
    pub(super) fn tend_departures(&mut self) {
        let mut departures = std::mem::take(&mut self.departures);
        departures.retain_mut(|departure| self.advance(departure));
        self.departures = departures;
    }

    pub(super) fn welcome(&mut self, connection: Connection, socket: Socket, arrival: Arrival) {
        let number = connection.client.as_ref().expect("only a datagram has no client").number;
        let is_pinned = connection.is_pinned(&self.server.options);
        self.resume_handover();
        let id = self.enrol(connection, number);
        self.actions.push(Action::Open(id, socket));
        self.end_input_if_stopping(id);
        let visit_ns = if is_pinned { Usage::NEVER } else { self.first_visit_ns(arrival) };
        let (clock, connection) = (&self.clock, self.connections.touch(id));
        connection.usage = Usage::starting(clock.ns, connection.replies.requests(), visit_ns);
        connection.socket = SocketState::Receiving;
        if arrival == Arrival::New {
            connection.heard_at = clock.unix_seconds;
            let is_sealed = connection.link.is_some();
            self.counters()[Counter::TotalConnections] += 1;
            self.note_connection(id, None);
            if is_sealed {
                // Requests may have come with the end of the handshake.
                self.received_sealed(id, &[]);
            }
            return;
        }
        // The turn that sent it may have begun after this one.
        connection.heard_at = connection.heard_at.min(clock.unix_seconds);
        if connection.is_timed {
            self.stalls.time(id);
        }
        if connection.wait == Wait::Departure {
            self.connections.queue(id);
        }
        self.counters()[Counter::Migrations] += 1;
        self.counters()[Counter::Steals] += u64::from(arrival == Arrival::Stolen);
    }

    /// False once the departure has ended, either way.
    fn advance(&mut self, Departure { id, to, arrival, stage }: &mut Departure) -> bool {
        let (id, connection) = (*id, &mut self.connections[*id]);
        match *stage {
            Stage::Draining { .. } if connection.replies.is_settled() && !connection.is_sending => {
                (connection.socket, *stage) = (SocketState::Detaching, Stage::Detaching);
                self.actions.push(Action::Detach(id));
            }
            Stage::Draining { deadline_ns } if deadline_ns <= self.clock.ns => {
                self.assign(id, self.id());
                self.connections.queue(id);
                return false;
            }
            Stage::Detached(_) if !connection.is_touched => {
                let Stage::Detached(socket) = std::mem::replace(stage, Stage::Detaching) else {
                    unreachable!("the stage was just matched");
                };
                let (connection, arrival) = (Box::new(self.forget(id)), *arrival);
                self.mesh.post(*to, Note::Connection { connection, socket, arrival });
                return false;
            }
            Stage::Draining { .. } | Stage::Detaching | Stage::Detached(_) => {}
        }
        true
    }

    fn assign(&mut self, id: ConnectionId, reactor: ReactorId) {
        let client = self.connections[id].client.as_mut().expect("its socket is open");
        self.server.roster.assign(&mut client.placement, Some(reactor));
    }
}
