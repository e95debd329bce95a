//! Settling a connection at the end of a turn: what its socket is to send, and whether it is to
//! pause or close.

use super::client::CloseReason;
use super::connection::{Connections, SocketState, Wait};
use super::tls;
use super::usage::UsageMeter;
use crate::batch::ConnectionId;
use crate::buffers::Outbound;
use crate::turn::{Action, Turn};

/// We stop reading from a connection that has to wait once it has this much unparsed.
const PAUSE_BYTES: usize = 8 << 10;

/// How far the server is from its end.
///
/// A write is acknowledged only after its owner has executed it. So whenever each reactor halts,
/// the partitions have every acknowledged write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Serving,
    /// Each connection is closed once what it has sent so far is answered.
    Draining,
    Halted,
}

#[inline]
pub(super) fn settle_open(
    id: ConnectionId,
    phase: Phase,
    connections: &mut Connections,
    usage: &mut UsageMeter,
    plaintext: &mut Vec<u8>,
    turn: &mut Turn,
) {
    let connection = &connections[id];
    let is_plain = connection.wait == Wait::Input
        && connection.unparsed.is_none()
        && connection.socket == SocketState::Receiving
        && !connection.input_ended;
    if !is_plain {
        settle_input(id, connections, turn);
    }
    let connection = &mut connections[id];
    if connection.is_sending {
        // Large values may be queueing up behind a send that is stuck.
        if !connection.is_tracked && connection.is_holder() {
            connections.track_holder(id, turn.clock.ns);
        }
    } else {
        if usage.begin_review(&mut connection.usage, turn.clock.ns) {
            turn.ask_driver(Action::Locate(id));
        }
        if let Some(outbound) = connections.take_output(id) {
            send(id, outbound, connections, plaintext, turn);
        }
    }
    let connection = &connections[id];
    let is_done = connection.wait == Wait::Forever
        && connection.replies.is_settled()
        && !connection.is_sending;
    if is_done && !tls::send_close_alert(id, connections, turn) {
        match phase {
            Phase::Serving => connections.close(id, turn),
            Phase::Draining | Phase::Halted => turn.ask_driver(Action::CheckDelivery(id)),
        }
    }
}

/// Replies that still come are dropped, and with the last of them the connection.
#[cold]
pub(super) fn settle_closed(id: ConnectionId, connections: &mut Connections) {
    if let Some(outbound) = connections.take_output(id) {
        connections.return_output(id, outbound);
    }
    let connection = &connections[id];
    if connection.socket == SocketState::Closed && connection.replies.in_flight() == 0 {
        connections.remove(id);
    }
}

fn settle_input(id: ConnectionId, connections: &mut Connections, turn: &mut Turn) {
    let connection = &connections[id];
    // Judged only now, so that it does not matter how the driver cut up what had arrived.
    let is_overlong = || connection.parser.is_overlong(connection.unparsed());
    if connection.wait == Wait::Input && (connection.input_ended || is_overlong()) {
        if !connection.input_ended {
            connections[id].close_reason = CloseReason::Error;
        }
        connections.stop_parsing(id);
    }
    let connection = &mut connections[id];
    let (state, action) = match connection.wait {
        Wait::Input => (SocketState::Receiving, Action::Resume(id)),
        Wait::Forever => (SocketState::Paused, Action::Pause(id)),
        _ if connection.unparsed().len() >= PAUSE_BYTES => (SocketState::Paused, Action::Pause(id)),
        _ => (SocketState::Receiving, Action::Resume(id)),
    };
    if std::mem::replace(&mut connection.socket, state) != state {
        turn.ask_driver(action);
    }
}

#[inline]
fn send(
    id: ConnectionId,
    outbound: Box<Outbound>,
    connections: &mut Connections,
    plaintext: &mut Vec<u8>,
    turn: &mut Turn,
) {
    let connection = &mut connections[id];
    connection.is_sending = true;
    if outbound.has_blobs() || connection.replies.overdraft_bytes() > 0 {
        connection.sending_blobs.extend(outbound.blobs().cloned());
        connections.track_holder(id, turn.clock.ns);
    }
    let connection = &connections[id];
    if connection.transport.is_some() {
        return tls::send(id, outbound, connections, plaintext, turn);
    }
    turn.ask_driver(Action::Send { id, outbound, report_promptly: connection.awaits_send() });
}
