//! `watch`: the connections here to which events are streamed.
//!
//! The events come from the shards and front ends of all reactors, through `shared::Watchers`.

use tessera_protocol::{EventKinds, Reply, Style};

use crate::batch::ConnectionId;
use crate::frontend::{Clients, Wait};
use crate::shared::Shared;
use crate::turn::Turn;

#[derive(Default)]
pub(super) struct Streams(Vec<ConnectionId>);

impl Streams {
    pub fn add(
        &mut self,
        id: ConnectionId,
        kinds: EventKinds,
        shared: &Shared,
        clients: &mut Clients<'_>,
        turn: &Turn,
    ) -> Result<(), Wait> {
        let (buffer_bytes, style) =
            (shared.options.features.watcher_buffer_bytes, Style::default());
        let Some(watcher) = shared.watchers.add(kinds, turn.id(), buffer_bytes) else {
            return clients.answer_with_line(
                id,
                "WATCHER_TOO_MANY log watcher limit reached",
                style,
            );
        };
        clients.set_watcher(id, watcher);
        // A closed watcher with the same id may not have been noticed yet.
        if !self.0.contains(&id) {
            self.0.push(id);
        }
        clients.answer_now(id, Reply::Ok, style)
    }

    /// A watcher that is not reading gets nothing, so its buffer fills and it loses lines.
    #[inline]
    pub fn feed(&mut self, shared: &Shared, mut clients: Clients<'_>) {
        if self.0.is_empty() {
            return;
        }
        self.0.retain(|&id| {
            let watcher = clients.watcher(id);
            watcher.inspect(|&watcher| clients.stream(id, || shared.watchers.take_lines(watcher)));
            watcher.is_some()
        });
    }
}
