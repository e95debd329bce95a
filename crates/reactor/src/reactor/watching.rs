//! Connections that watch, and the events that this reactor has for watchers anywhere.

use tessera_protocol::{EventKinds, Reply, Style};

use super::Reactor;
use crate::connection::{ConnectionId, Farewell, Wait};
use crate::note::Note;

impl Reactor {
    /// True if the connection is a watcher now.
    pub(super) fn start_watching(
        &mut self,
        id: ConnectionId,
        kinds: EventKinds,
    ) -> Result<bool, Wait> {
        let (features, style) = (&self.server.options.features, Style::default());
        let watcher = self.server.watchers.add(kinds, self.id(), features.watcher_buffer_bytes);
        self.connections[id].watcher = watcher;
        if watcher.is_none() {
            self.answer_with(id, "WATCHER_TOO_MANY log watcher limit reached", style)?;
            return Ok(false);
        }
        self.watchers.push(id);
        self.answer_now(id, Reply::Ok, style).map(|()| true)
    }

    pub(super) fn stop_watching(&mut self, id: ConnectionId) {
        if let Some(watcher) = self.connections[id].watcher.take() {
            self.server.watchers.remove(watcher);
            self.watchers.retain(|&other| other != id);
        }
    }

    /// A watcher that is not reading gets nothing, so its buffer fills and it loses lines.
    pub(super) fn feed_watchers(&mut self) {
        for &id in &self.watchers {
            let Some(watcher) = self.connections[id].watcher else { continue };
            if self.connections[id].is_sending || !self.connections.has_credit(id) {
                continue;
            }
            let lines = self.server.watchers.take_lines(watcher);
            if !lines.is_empty() {
                let ticket = self.connections.ticket(id, 0);
                self.connections.answer(ticket, |out| out.bytes.extend_from_slice(&lines));
                self.connections.forgive_overdraft(id);
            }
        }
    }

    /// Call before the replies that the events belong to can leave, so that the order is true.
    #[inline]
    pub(super) fn publish_events(&mut self) {
        if !self.shard.observer.has_events() {
            return;
        }
        let Self { server, shard, clock, mesh, must_go_on, .. } = self;
        server.watchers.publish(shard.observer.events(), clock, |reactor| {
            if reactor == mesh.id() { *must_go_on = true } else { mesh.post(reactor, Note::Wake) }
        });
        shard.observer.clear_events();
    }

    /// `farewell` is `None` for a connection that has just come.
    pub(super) fn note_connection(&mut self, id: ConnectionId, farewell: Option<Farewell>) {
        let kinds = self.server.watchers.kinds();
        let client = self.connections[id].client.as_ref();
        let Some(client) = client.filter(|_| kinds.overlaps(EventKinds::CONNECTIONS)) else {
            return;
        };
        let place = client.address.map_or("rip=unix rport=0 transport=local".into(), |address| {
            format!("rip={} rport={} transport=tcp", address.ip(), address.port())
        });
        let (kind, reason) = match farewell {
            None => ("conn_new", ""),
            Some(Farewell::Normal) => ("conn_close", " reason=normal"),
            Some(Farewell::Error) => ("conn_close", " reason=error"),
            Some(Farewell::Idle) => ("conn_close", " reason=idle_timeout"),
        };
        let (number, observer) = (client.number, &mut self.shard.observer);
        observer.kinds = kinds;
        observer.note(
            EventKinds::CONNECTIONS,
            format_args!("type={kind} {place}{reason} cfd={number}"),
        );
    }
}
