//! Sends replies under TLS, a piece at a time.

use super::client::CloseReason;
use super::connection::Connections;
use crate::batch::ConnectionId;
use crate::buffers::Outbound;
use crate::turn::{Action, Counter, Turn};

/// What is encrypted at a time, so that a large value is neither a long step nor copied whole.
const PIECE_BYTES: usize = 32 << 10;

/// Sends the next piece of `replies`. `plaintext` is scratch space.
#[cold]
pub(super) fn send(
    id: ConnectionId,
    mut replies: Box<Outbound>,
    connections: &mut Connections,
    plaintext: &mut Vec<u8>,
    turn: &mut Turn,
) {
    let mut outbound = connections.spare_output();
    plaintext.clear();
    replies.copy_unsent(PIECE_BYTES, plaintext);
    let session = connections[id].tls_session().expect("only a TLS connection gets here");
    let taken = session.encrypt(plaintext, &mut outbound.bytes);
    replies.advance(*taken.as_ref().unwrap_or(&0));
    let is_last = replies.unsent_bytes() == 0 && !replies.has_blobs();
    session.replies = Some(replies);
    if taken.is_err() {
        fail(id, connections, turn);
    }
    let report_promptly = !is_last || connections[id].awaits_send();
    turn.ask_driver(Action::Send { id, outbound, report_promptly });
}

/// The send of one piece has ended.
#[cold]
pub(super) fn sent(
    id: ConnectionId,
    piece: Box<Outbound>,
    connections: &mut Connections,
    plaintext: &mut Vec<u8>,
    turn: &mut Turn,
) {
    let has_failed = piece.unsent_bytes() > 0;
    connections.recycle_output(piece);
    let connection = &mut connections[id];
    // Replies that are left over after the alert count as a failed send, which closes.
    let is_open = connection.socket.is_open()
        && !has_failed
        && connection.tls_session().is_some_and(|session| !session.is_closed());
    match connection.tls_session().and_then(|session| session.replies.take()) {
        Some(replies) if is_open && replies.unsent_bytes() > 0 => {
            connections.touch(id).progressed_ns = turn.clock.ns;
            send(id, replies, connections, plaintext, turn);
        }
        Some(replies) => connections.finish_send(id, replies, turn),
        None => connections.touch(id).is_sending = false,
    }
    if has_failed {
        connections.abort(id, turn);
    }
}

/// For a connection whose cipher has failed. Its next send is the alert, and its last.
pub(super) fn fail(id: ConnectionId, connections: &mut Connections, turn: &mut Turn) {
    turn.counters[Counter::TlsErrors] += 1;
    connections.stop_parsing(id);
    connections.touch(id).close_reason = CloseReason::Error;
}

/// Starts the last send of a TLS connection. False if there is none to make.
pub(super) fn send_close_alert(
    id: ConnectionId,
    connections: &mut Connections,
    turn: &mut Turn,
) -> bool {
    let connection = &mut connections[id];
    let Some(session) = connection.tls_session().filter(|session| !session.is_closed()) else {
        return false;
    };
    let mut outbound = Box::<Outbound>::default();
    session.close(&mut outbound.bytes);
    connection.is_sending = true;
    turn.ask_driver(Action::Send { id, outbound, report_promptly: true });
    true
}
