//! A connection's life as its driver reports it, and what each turn asks of the socket.

use std::sync::atomic::Ordering::Relaxed;

use super::{Action, Reactor};
use crate::connection::{ConnectionId, SocketState, Wait};
use crate::outbound::Outbound;
use crate::server::Socket;
use crate::stats::Counter;

/// We stop reading from a connection that has to wait once it has this much unparsed.
const PAUSE_BYTES: usize = 8 << 10;

impl Reactor {
    /// Nothing more will be received. What came before is still answered.
    pub fn input_ended(&mut self, id: ConnectionId) {
        self.connections.touch(id).input_ended = true;
    }

    /// Part of a send has gone out.
    pub fn send_progressed(&mut self, id: ConnectionId) {
        self.connections[id].progressed_ns = self.clock.ns;
    }

    /// A send has ended. If any of it is unsent, it has failed, and the connection with it.
    #[inline]
    pub fn sent(&mut self, id: ConnectionId, outbound: Box<Outbound>) {
        let has_failed = outbound.unsent_bytes() > 0;
        let sent_bytes = outbound.total_bytes() - outbound.unsent_bytes();
        self.counters()[Counter::BytesWritten] += sent_bytes as u64;
        self.connections.return_output(id, outbound);
        let connection = &mut self.connections[id];
        connection.is_sending = false;
        connection.sending_blobs.clear();
        if has_failed {
            self.abort(id);
        } else if connection.wait != Wait::Input || !connection.replies.is_settled() {
            self.connections.touch(id);
        }
    }

    /// The socket is closed, and the driver will not name this connection again.
    pub fn closed(&mut self, id: ConnectionId) {
        let connection = self.connections.touch(id);
        connection.socket = SocketState::Closed;
        connection.sending_blobs.clear();
        self.server.census.open.fetch_sub(1, Relaxed);
    }

    pub(super) fn open(&mut self, socket: Socket) {
        self.counters()[Counter::TotalConnections] += 1;
        self.actions.push(Action::Open(self.connections.open(), socket));
    }

    /// Closes without sending what is left.
    pub(super) fn abort(&mut self, id: ConnectionId) {
        self.stop_parsing(id);
        let connection = self.connections.touch(id);
        if matches!(connection.socket, SocketState::Receiving | SocketState::Paused) {
            connection.socket = SocketState::Closing;
            self.actions.push(Action::Close(id));
        }
    }

    /// Starts the clock on a connection that has become a holder.
    pub(super) fn note_holder(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        connection.progressed_ns = self.clock.ns;
        if !std::mem::replace(&mut connection.is_watched, true) {
            self.stalls.watch(id);
        }
    }

    pub(super) fn settle_connections(&mut self) {
        let mut touched = std::mem::take(&mut self.worklist);
        self.connections.swap_touched(&mut touched);
        for id in touched.drain(..) {
            match self.connections[id].socket {
                SocketState::Receiving | SocketState::Paused => self.settle_open(id),
                SocketState::Closing | SocketState::Closed => self.settle_closed(id),
            }
        }
        self.worklist = touched;
    }

    #[inline]
    fn settle_open(&mut self, id: ConnectionId) {
        let connection = &self.connections[id];
        let is_plain = connection.wait == Wait::Input
            && connection.unparsed.is_none()
            && connection.socket == SocketState::Receiving
            && !connection.input_ended;
        if !is_plain {
            self.settle_input(id);
        }
        let connection = &self.connections[id];
        if connection.is_sending {
            // Large values may be queueing up behind a send that is stuck.
            if !connection.is_watched && connection.is_holder() {
                self.note_holder(id);
            }
        } else if let Some(outbound) = self.connections.take_output(id) {
            self.send(id, outbound);
        }
        let connection = &mut self.connections[id];
        if connection.wait == Wait::Forever && connection.replies.is_settled() {
            connection.socket = SocketState::Closing;
            self.actions.push(Action::Close(id));
        }
    }

    fn settle_input(&mut self, id: ConnectionId) {
        let connection = &self.connections[id];
        // Judged only now, so that it does not matter how the driver cut up what had arrived.
        let is_overlong = || connection.parser.is_overlong(connection.unparsed());
        if connection.wait == Wait::Input && (connection.input_ended || is_overlong()) {
            self.stop_parsing(id);
        }
        let connection = &mut self.connections[id];
        let (state, action) = match connection.wait {
            Wait::Input => (SocketState::Receiving, Action::Resume(id)),
            Wait::Forever => (SocketState::Paused, Action::Pause(id)),
            _ if connection.unparsed().len() >= PAUSE_BYTES => {
                (SocketState::Paused, Action::Pause(id))
            }
            _ => (SocketState::Receiving, Action::Resume(id)),
        };
        if std::mem::replace(&mut connection.socket, state) != state {
            self.actions.push(action);
        }
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, outbound: Box<Outbound>) {
        let connection = &mut self.connections[id];
        connection.is_sending = true;
        let is_holder = outbound.has_blobs() || connection.replies.overdraft_bytes() > 0;
        let report_promptly = is_holder || connection.wait != Wait::Input;
        if is_holder {
            connection.sending_blobs.extend(outbound.blobs().cloned());
            self.note_holder(id);
        }
        self.actions.push(Action::Send { id, outbound, report_promptly });
    }

    /// Replies that still come are dropped, and with the last of them the connection.
    #[cold]
    fn settle_closed(&mut self, id: ConnectionId) {
        if let Some(outbound) = self.connections.take_output(id) {
            self.connections.return_output(id, outbound);
        }
        let connection = &self.connections[id];
        if connection.socket == SocketState::Closed && connection.replies.in_flight() == 0 {
            if connection.is_watched {
                self.stalls.forget(id);
            }
            self.connections.remove(id);
        }
    }

    fn stop_parsing(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        (connection.unparsed, connection.upload) = (None, None);
        let wait = std::mem::replace(&mut connection.wait, Wait::Forever);
        if let Some(waiters) = self.waiters(wait) {
            waiters.retain(|&waiter| waiter != id);
        }
    }
}
