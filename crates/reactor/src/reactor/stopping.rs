//! The end of a server: answering what has been received, and then giving up the cache.
//!
//! A write is acknowledged only after its owner has executed it. So whenever each reactor halts,
//! the partitions have every acknowledged write.

use std::sync::Arc;

use tessera_store::Contents;

use super::{Action, Reactor};
use crate::connection::ConnectionId;
use crate::note::Note;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Serving,
    Draining,
    Halted,
}

impl Reactor {
    /// If so, the driver does this turn's actions and takes no further turn.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.stage == Stage::Halted
    }

    /// A stopping server waits for this before it closes. The client may still be sending, and the
    /// kernel would answer that with a reset and drop the replies that it has not delivered.
    pub fn delivered(&mut self, id: ConnectionId) {
        if self.connections[id].socket.is_open() {
            self.close(id);
            self.must_go_on = true;
        }
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        (self.stage, self.must_go_on) = (stage, true);
        let all = self.connections.within(0..self.connections.id_limit());
        let open = Vec::from_iter(all.filter(|(_, one)| one.socket.is_open()).map(|(id, _)| id));
        open.into_iter().for_each(|id| self.end_input_if_stopping(id));
    }

    pub(super) fn end_input_if_stopping(&mut self, id: ConnectionId) {
        if self.stage == Stage::Draining {
            self.actions.push(Action::EndInput(id));
            self.connections.touch(id);
        }
    }
}

/// For all of a server's reactors, once they have halted. `now_ns` is by their clock.
pub fn take_contents(reactors: &mut [Reactor], now_ns: u64) -> Contents {
    let (server, mut partitions) = (Arc::clone(&reactors[0].server), Vec::new());
    for Reactor { clock, shard, mesh, .. } in reactors {
        clock.advance(now_ns);
        shard.catch_up(clock.unix_seconds);
        // A partition may have been on its way here.
        while let Some(note) = mesh.next_message() {
            if let Note::Partition(parcel) = note {
                shard.holdings.take_over(parcel);
            }
        }
        partitions.extend(shard.holdings.give_up());
    }
    assert_eq!(partitions.len(), usize::from(server.options.partitions.get()));
    partitions.sort_by_key(|(id, _)| *id);
    Contents {
        pool: Arc::clone(&server.pool),
        hasher: server.hasher,
        nodes: vec![None; partitions.len()],
        partitions: partitions.into_iter().map(|(_, partition)| partition).collect(),
        pending_flush: server.flushes.pending(),
    }
}
