//! Large values that are half received or half sent hold memory that eviction cannot free, and so
//! do replies beyond a connection's credit. When that memory is wanted, the connections that have
//! stalled longest with it are closed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::clock::MILLISECOND_NS;
use crate::connection::{ConnectionId, Connections, MAX_OVERDRAFT_BYTES};
use crate::server::Server;

const CHECK_EVERY_NS: u64 = 10 * MILLISECOND_NS;
/// Peers free memory without telling us, so values that wait for it ask again this often.
pub(crate) const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
/// Longer than a TCP retransmission, so that one lost packet closes nobody.
const GRACE_NS: u64 = 500 * MILLISECOND_NS;
/// When closing some has not ended the shortage, or when it holds up eviction and so all writes.
const URGENT_GRACE_NS: u64 = 100 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct Stalls {
    /// Connections that hold such memory, or lately did.
    holders: Vec<ConnectionId>,
    /// Connections whose value may not start until others have finished.
    pub waiters: Vec<ConnectionId>,
    checked_ns: u64,
    closed_some_ns: Option<u64>,
}

impl Stalls {
    pub fn time(&mut self, id: ConnectionId) {
        self.holders.push(id);
    }

    pub fn forget(&mut self, id: ConnectionId) {
        self.holders.retain(|&holder| holder != id);
    }

    #[inline]
    pub fn next_check_ns(&self) -> Option<u64> {
        match (self.waiters.is_empty(), self.holders.is_empty()) {
            (true, true) => None,
            (true, false) => Some(self.checked_ns + CHECK_EVERY_NS),
            (false, _) => Some(self.checked_ns + RETRY_EVERY_NS),
        }
    }

    /// Gives the connections to close.
    pub fn check(
        &mut self,
        connections: &mut Connections,
        server: &Server,
        now_ns: u64,
    ) -> Vec<ConnectionId> {
        self.checked_ns = now_ns;
        self.holders.retain(|&id| {
            let connection = &mut connections[id];
            connection.is_timed = connection.is_holder();
            connection.is_timed
        });
        let since_ns =
            now_ns.saturating_sub(2 * CHECK_EVERY_NS).max(self.closed_some_ns.unwrap_or(0));
        let is_recent = |stamp: &AtomicU64| stamp.load(Relaxed) > since_ns;
        let limit_bytes = server.pool.transit_limit_bytes();
        let is_wanted = is_recent(&server.transit_wanted_ns)
            || is_recent(&server.eviction_paused_ns)
            || server.pool.transit_bytes() > limit_bytes + server.limits.max_item_bytes;
        let mut transit_to_free = if is_wanted { limit_bytes / 4 } else { 0 };
        let mut overdraft_to_free =
            connections.overdraft_bytes().saturating_sub(MAX_OVERDRAFT_BYTES);
        if transit_to_free + overdraft_to_free == 0 {
            return Vec::new();
        }

        let is_urgent = is_recent(&server.eviction_paused_ns)
            || self.closed_some_ns.is_some_and(|at_ns| now_ns < at_ns + GRACE_NS);
        let grace_ns = if is_urgent { URGENT_GRACE_NS } else { GRACE_NS };
        self.holders.sort_by_key(|&id| connections[id].progressed_ns);
        let mut victims = self.holders.clone();
        victims.retain(|&id| {
            let connection = &connections[id];
            let transit =
                transit_to_free.min(connection.arriving_bytes() + connection.orphaned_bytes());
            let overdraft = overdraft_to_free.min(connection.replies.overdraft_bytes());
            let must_go = transit + overdraft > 0 && now_ns >= connection.progressed_ns + grace_ns;
            if must_go {
                transit_to_free -= transit;
                overdraft_to_free -= overdraft;
            }
            must_go
        });
        if !victims.is_empty() {
            self.closed_some_ns = Some(now_ns);
            // Those who wait may all be about to stall too, so the latest gets a chance as well.
            let latest = self.waiters.len().min(1);
            self.waiters.rotate_right(latest);
        }
        victims
    }
}
