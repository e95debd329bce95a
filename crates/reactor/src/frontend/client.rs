//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::EventKinds;

use crate::shared::{Placement, Shared};
use crate::turn::Turn;

/// A connected client. It counts towards `-c` for as long as this exists.
pub struct Client {
    shared: Arc<Shared>,
    /// What operators know it by. Listeners have the lowest numbers.
    pub(crate) number: u32,
    pub(crate) listener: usize,
    /// `None` on a unix socket.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) placement: Placement,
}

/// For those who watch.
#[derive(Clone, Copy, Default)]
pub(super) enum CloseReason {
    #[default]
    Normal,
    Error,
    Idle,
}

impl Client {
    pub(crate) fn new(
        shared: Arc<Shared>,
        number: u32,
        listener: usize,
        address: Option<SocketAddr>,
    ) -> Self {
        shared.connection_counts.open.fetch_add(1, Relaxed);
        Self { shared, number, listener, address, placement: Placement::default() }
    }

    /// Whether its listener has all its clients served by one reactor.
    pub(super) fn is_pinned(&self) -> bool {
        self.shared.options.listeners[self.listener].pin.is_some()
    }

    /// Tells the watchers that the client has gone, or without a reason, that it has come.
    pub(super) fn publish_event(&self, close_reason: Option<CloseReason>, turn: &mut Turn) {
        let watchers = &self.shared.watchers;
        if !watchers.kinds().overlaps(EventKinds::CONNECTIONS) {
            return;
        }
        let peer = self.address.map_or("rip=unix rport=0 transport=local".into(), |address| {
            format!("rip={} rport={} transport=tcp", address.ip(), address.port())
        });
        let (kind, reason) = match close_reason {
            None => ("conn_new", ""),
            Some(CloseReason::Normal) => ("conn_close", " reason=normal"),
            Some(CloseReason::Error) => ("conn_close", " reason=error"),
            Some(CloseReason::Idle) => ("conn_close", " reason=idle_timeout"),
        };
        let line = format!("type={kind} {peer}{reason} cfd={}\n", self.number);
        turn.publish_events(watchers, [(EventKinds::CONNECTIONS, line.as_bytes())].into_iter());
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.load_table.assign(&mut self.placement, None);
        self.shared.nearest.forget(&mut self.placement);
        self.shared.connection_counts.open.fetch_sub(1, Relaxed);
    }
}
