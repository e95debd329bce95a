//! Large values that are half received or half sent hold memory that eviction cannot free. When
//! that memory is wanted, the connections that have stalled longest with it are closed.

use std::sync::atomic::Ordering::Relaxed;

use crate::clock::MILLISECOND_NS;
use crate::connection::{ConnectionId, Connections};
use crate::server::Server;

const CHECK_EVERY_NS: u64 = 10 * MILLISECOND_NS;
/// Peers free memory without telling us, so values that wait for it ask again this often.
pub(crate) const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
/// Longer than a TCP retransmission, so that one lost packet closes nobody.
const GRACE_NS: u64 = 500 * MILLISECOND_NS;
/// When closing some has not ended the shortage, a queue of stalled clients is to be got through.
const CROWD_GRACE_NS: u64 = 100 * MILLISECOND_NS;
/// For readers whose values are holding up eviction.
const ORPHAN_GRACE_NS: u64 = 20 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct Stalls {
    /// Connections that hold large values, or lately did.
    holders: Vec<ConnectionId>,
    /// Connections whose value may not start until others have finished.
    pub waiters: Vec<ConnectionId>,
    checked_ns: u64,
    closed_some_ns: Option<u64>,
}

impl Stalls {
    pub fn watch(&mut self, id: ConnectionId) {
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
            connection.is_watched = connection.holds_large_values();
            connection.is_watched
        });
        let limit_bytes = server.pool.transit_limit_bytes();
        let since_ns =
            now_ns.saturating_sub(2 * CHECK_EVERY_NS).max(self.closed_some_ns.unwrap_or(0));
        let is_wanted = server.transit_wanted_ns.load(Relaxed) > since_ns
            || server.pool.transit_bytes() > limit_bytes + server.limits.max_item_bytes;
        if !is_wanted && !too_many_orphans(server, 0) {
            return Vec::new();
        }

        let is_crowd = self.closed_some_ns.is_some_and(|at_ns| now_ns < at_ns + GRACE_NS);
        let grace_ns = if is_crowd { CROWD_GRACE_NS } else { GRACE_NS };
        self.holders.sort_by_key(|&id| connections[id].progressed_ns);
        let (mut freed_bytes, mut victims) = (0, Vec::new());
        for &id in &self.holders {
            let connection = &connections[id];
            let stalled_ns = now_ns.saturating_sub(connection.progressed_ns);
            let (arriving, orphaned) = (connection.arriving_bytes(), connection.orphaned_bytes());
            let is_short = is_wanted && freed_bytes < limit_bytes / 4;
            if (is_short && arriving + orphaned > 0 && stalled_ns >= grace_ns)
                || (too_many_orphans(server, freed_bytes)
                    && orphaned > 0
                    && stalled_ns >= ORPHAN_GRACE_NS)
            {
                freed_bytes += arriving + orphaned;
                victims.push(id);
                self.closed_some_ns = Some(now_ns);
            }
        }
        victims
    }
}

/// Whether values that have left the cache but are still being sent exceed their allowance.
pub(crate) fn too_many_orphans(server: &Server, freed_bytes: usize) -> bool {
    let allowance = server.pool.transit_limit_bytes().max(server.limits.max_item_bytes);
    server.pool.orphaned_bytes() > allowance + freed_bytes
}
