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
/// For readers whose values are holding up eviction.
const SHORT_GRACE_NS: u64 = 20 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct Stalls {
    /// Connections that hold large values, or lately did.
    holders: Vec<ConnectionId>,
    /// Connections whose value may not grow until others have finished.
    pub waiters: Vec<ConnectionId>,
    checked_ns: u64,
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
        let (pool, max_item_bytes) = (&server.pool, server.limits.max_item_bytes);
        let (transit_bytes, limit_bytes) = (pool.transit_bytes(), pool.transit_limit_bytes());
        let wanted_ns = server.transit_wanted_ns.load(Relaxed);
        let is_wanted = (wanted_ns > 0 && now_ns < wanted_ns + 2 * CHECK_EVERY_NS)
            || transit_bytes > limit_bytes + max_item_bytes;
        if !is_wanted && !too_many_orphans(server, 0) {
            return Vec::new();
        }

        self.holders.sort_by_key(|&id| connections[id].progressed_ns);
        let (mut freed_bytes, mut victims) = (0, Vec::new());
        for &id in &self.holders {
            let connection = &connections[id];
            let stalled_ns = now_ns.saturating_sub(connection.progressed_ns);
            let (arriving, orphaned) = (connection.arriving_bytes(), connection.orphaned_bytes());
            // Well below the limit, or those who wait would only get to stall in their turn.
            let is_short = is_wanted && transit_bytes > freed_bytes + limit_bytes / 4 * 3;
            if (is_short && arriving + orphaned > 0 && stalled_ns >= GRACE_NS)
                || (too_many_orphans(server, freed_bytes)
                    && orphaned > 0
                    && stalled_ns >= SHORT_GRACE_NS)
            {
                freed_bytes += arriving + orphaned;
                victims.push(id);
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
