//! What all back ends share about connected sockets.

use tessera_reactor::ConnectionId;

/// A connected TCP or unix socket.
pub(crate) type Stream = socket2::Socket;

/// The most that one socket delivers at a time, so that it can be paused before it has taken all
/// the buffers.
pub(crate) const RECEIVE_BYTES: usize = 32 << 10;
pub(crate) const CHUNKS_PER_SEND: usize = 128;

/// A connection's slot in a table that grows as needed.
pub(crate) fn slot<T>(table: &mut Vec<Option<T>>, id: ConnectionId) -> &mut Option<T> {
    if id.index() >= table.len() {
        table.resize_with(id.index() + 1, || None);
    }
    &mut table[id.index()]
}
