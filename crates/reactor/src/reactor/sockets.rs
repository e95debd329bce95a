//! A connection's life as its driver reports it, and what each turn asks of the socket.

use super::{Action, Reactor, Stage};
use crate::connection::{Connection, ConnectionId, Farewell, SocketQueues, SocketState, Wait};
use crate::outbound::Outbound;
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
        match self.connections[id].link {
            None => self.sent_plain(id, outbound),
            Some(_) => self.sent_sealed(id, outbound),
        }
    }

    #[inline(always)]
    pub(super) fn sent_plain(&mut self, id: ConnectionId, outbound: Box<Outbound>) {
        let has_failed = outbound.unsent_bytes() > 0;
        let sent_bytes = outbound.total_bytes() - outbound.unsent_bytes();
        self.counters()[Counter::BytesWritten] += sent_bytes as u64;
        self.connections.return_output(id, outbound);
        let connection = &mut self.connections[id];
        connection.usage.bytes += sent_bytes as u64;
        connection.is_sending = false;
        connection.sending_blobs.clear();
        if has_failed {
            self.abort(id);
        } else if connection.awaits_send() || !connection.replies.is_settled() {
            self.connections.touch(id);
        }
    }

    /// The socket is closed, and the driver will not name this connection again.
    pub fn closed(&mut self, id: ConnectionId) {
        self.note_connection(id, Some(self.connections[id].farewell));
        let connection = self.connections.touch(id);
        (connection.socket, connection.client, connection.link) = (SocketState::Closed, None, None);
        connection.sending_blobs.clear();
    }

    /// `number` is what operators know it by.
    pub(super) fn enrol(&mut self, connection: Connection, number: u32) -> ConnectionId {
        let requests = connection.replies.requests();
        let id = self.connections.insert(connection);
        self.server.roster.set_number(self.id(), id, number);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.start(id, requests));
        id
    }

    /// Call once a second. `last_second` is that of the turn before.
    pub(super) fn probe_idle_connections(&mut self, last_second: u32) {
        let timeout_seconds = self.server.options.features.idle_timeout_seconds;
        if timeout_seconds == 0 {
            return;
        }
        // After a gap, the clients may have been frozen or cut off along with us.
        let has_run = self.clock.unix_seconds == last_second + 1;
        for (id, connection) in self.connections.iter_mut() {
            if connection.heard_at >= last_second || !connection.is_idle() {
                connection.idle_seconds = 0;
            } else if has_run {
                connection.idle_seconds += 1;
                let is_due = connection.idle_seconds >= timeout_seconds;
                self.actions.extend(is_due.then_some(Action::Probe(id)));
            }
        }
    }

    /// Answers [`Action::Probe`].
    pub fn probed(&mut self, id: ConnectionId, queues: SocketQueues) {
        let connection = &mut self.connections[id];
        connection.note_probe(queues);
        let timeout_seconds = self.server.options.features.idle_timeout_seconds;
        let has_timed_out = (1..=connection.idle_seconds).contains(&timeout_seconds)
            && connection.heard_at < self.clock.unix_seconds
            && connection.is_idle();
        if has_timed_out && queues.unread_bytes == 0 {
            self.counters()[Counter::IdleKicks] += 1;
            self.stop_parsing(id);
            self.connections.touch(id).farewell = Farewell::Idle;
        }
    }

    /// Closes without sending what is left.
    pub(super) fn abort(&mut self, id: ConnectionId) {
        self.stop_parsing(id);
        let connection = self.connections.touch(id);
        if connection.socket.is_open() {
            connection.farewell = Farewell::Error;
            self.close(id);
        }
    }

    /// Starts the clock on a connection that has become a holder.
    pub(super) fn note_holder(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        connection.progressed_ns = self.clock.ns;
        if !std::mem::replace(&mut connection.is_timed, true) {
            self.stalls.time(id);
        }
    }

    pub(super) fn settle_connections(&mut self) {
        let mut touched = std::mem::take(&mut self.worklist);
        self.connections.swap_touched(&mut touched);
        self.meter.events += touched.len() as u64;
        if let Some(stopwatch) = &mut self.stopwatch {
            for &id in &touched {
                stopwatch.look(id, self.connections[id].replies.numbers_in_flight(), self.clock.ns);
            }
        }
        for id in touched.drain(..) {
            match self.connections[id].socket {
                SocketState::Receiving | SocketState::Paused => self.settle_open(id),
                SocketState::Closing | SocketState::Closed => self.settle_closed(id),
                SocketState::None => self.settle_datagram(id),
                SocketState::Detaching => {}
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
            if !connection.is_timed && connection.is_holder() {
                self.note_holder(id);
            }
        } else {
            if connection.usage.visit_ns <= self.clock.ns {
                self.begin_visit(id);
            }
            if let Some(outbound) = self.connections.take_output(id) {
                self.send(id, outbound);
            }
        }
        let connection = &self.connections[id];
        let is_done = connection.wait == Wait::Forever
            && connection.replies.is_settled()
            && !connection.is_sending;
        if is_done && !self.say_goodbye(id) {
            match self.stage {
                Stage::Serving => self.close(id),
                _ => self.actions.push(Action::CheckDelivery(id)),
            }
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        self.connections[id].socket = SocketState::Closing;
        self.actions.push(Action::Close(id));
    }

    fn settle_input(&mut self, id: ConnectionId) {
        let connection = &self.connections[id];
        // Judged only now, so that it does not matter how the driver cut up what had arrived.
        let is_overlong = || connection.parser.is_overlong(connection.unparsed());
        if connection.wait == Wait::Input && (connection.input_ended || is_overlong()) {
            if !connection.input_ended {
                self.connections[id].farewell = Farewell::Error;
            }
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
        if outbound.has_blobs() || connection.replies.overdraft_bytes() > 0 {
            connection.sending_blobs.extend(outbound.blobs().cloned());
            self.note_holder(id);
        }
        let connection = &self.connections[id];
        if connection.link.is_some() {
            return self.send_sealed(id, outbound);
        }
        self.actions.push(Action::Send { id, outbound, report_promptly: connection.awaits_send() });
    }

    /// Replies that still come are dropped, and with the last of them the connection.
    #[cold]
    fn settle_closed(&mut self, id: ConnectionId) {
        if let Some(outbound) = self.connections.take_output(id) {
            self.connections.return_output(id, outbound);
        }
        let connection = &self.connections[id];
        if connection.socket == SocketState::Closed && connection.replies.in_flight() == 0 {
            self.forget(id);
        }
    }

    pub(super) fn forget(&mut self, id: ConnectionId) -> Connection {
        if self.connections[id].is_timed {
            self.stalls.forget(id);
        }
        self.connections.remove(id)
    }

    pub(super) fn stop_parsing(&mut self, id: ConnectionId) {
        self.stop_watching(id);
        let connection = &mut self.connections[id];
        connection.upload.iter_mut().for_each(|upload| upload.stop_waiting(&self.server.shortage));
        (connection.unparsed, connection.upload, connection.dumping) = (None, None, None);
        if connection.wait == Wait::Departure {
            self.cancel_departure(id);
        }
        self.wait_instead(id, Wait::Forever);
    }

    /// For a wait that has no list.
    pub(super) fn wait_instead(&mut self, id: ConnectionId, wait: Wait) {
        let wait = std::mem::replace(&mut self.connections[id].wait, wait);
        if let Some(waiters) = self.waiters(wait) {
            waiters.retain(|&waiter| waiter != id);
        }
    }
}
