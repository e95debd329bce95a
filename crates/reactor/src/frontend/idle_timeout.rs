//! `idle_timeout`: closes connections that have been silent for too long.

use super::client::CloseReason;
use super::connection::{Connections, SocketQueues};
use crate::batch::ConnectionId;
use crate::turn::{Action, Counter, Turn};

/// Call once a second. Before a connection is closed, the kernel is asked for unread input.
pub(super) fn count_second(connections: &mut Connections, last_second: u32, turn: &mut Turn) {
    let timeout_seconds = connections.shared.options.features.idle_timeout_seconds;
    if timeout_seconds == 0 {
        return;
    }
    // After a gap, the clients may have been frozen or cut off along with us.
    let has_run = turn.clock.unix_seconds == last_second + 1;
    for (id, connection) in connections.iter_mut() {
        if connection.heard_at >= last_second || !connection.is_idle() {
            connection.idle_seconds = 0;
        } else if has_run {
            connection.idle_seconds += 1;
            if connection.idle_seconds >= timeout_seconds {
                turn.ask_driver(Action::Probe(id));
            }
        }
    }
}

pub(super) fn close_if_timed_out(
    id: ConnectionId,
    queues: SocketQueues,
    connections: &mut Connections,
    turn: &mut Turn,
) {
    let timeout_seconds = connections.shared.options.features.idle_timeout_seconds;
    let connection = &connections[id];
    let has_timed_out = (1..=connection.idle_seconds).contains(&timeout_seconds)
        && connection.heard_at < turn.clock.unix_seconds
        && connection.is_idle();
    if has_timed_out && queues.unread_bytes == 0 {
        turn.counters[Counter::IdleKicks] += 1;
        connections.stop_parsing(id);
        connections.touch(id).close_reason = CloseReason::Idle;
    }
}
