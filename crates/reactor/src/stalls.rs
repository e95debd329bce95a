//! Large values that are half received or half sent hold memory that eviction cannot free, and so
//! do replies beyond a connection's credit. When that memory is needed, the holders that are stuck
//! are closed. For any other holder, those who need the memory wait.
//!
//! Stuck means that several probes in a row have found the client at a standstill. They are counted
//! and not timed, so time in which the server does not run is not held against anybody.

use std::cmp::Reverse;

use crate::clock::MILLISECOND_NS;
use crate::connection::{Connection, ConnectionId, Connections, MAX_OVERDRAFT_BYTES};
use crate::server::Server;

const CHECK_EVERY_NS: u64 = 10 * MILLISECOND_NS;
/// Peers free memory without telling us, so values that wait for it ask again this often.
pub(crate) const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
const PROBE_EVERY_NS: u64 = 250 * MILLISECOND_NS;
/// They span two seconds. That is three retransmissions, and a reader's kernel opens its window
/// only for 64 KiB or more at a time.
const STUCK_PROBES: u8 = 8;
/// From a client's last progress until it counts as stuck.
pub(crate) const STUCK_WITHIN_NS: u64 =
    (STUCK_PROBES as u64 + 2) * (PROBE_EVERY_NS + CHECK_EVERY_NS);

#[derive(Default)]
pub(crate) struct Stalls {
    /// Connections that hold such memory, or lately did.
    holders: Vec<ConnectionId>,
    /// Connections whose value may not go on until others have finished.
    pub waiters: Vec<ConnectionId>,
    checked_ns: u64,
    probed_ns: u64,
    closed_some_ns: u64,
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
        let is_needed = self.is_transit_needed(server, now_ns);
        for &id in self.holders.iter().filter(|_| is_needed) {
            let (is_slow, upload) = (connections[id].awaits_value(), &mut connections[id].upload);
            upload.iter_mut().filter(|_| is_slow).for_each(|upload| upload.yield_if_slow(now_ns));
        }
        let mut transit_to_free = if is_needed { server.pool.transit_limit_bytes() / 4 } else { 0 };
        let mut overdraft_to_free =
            connections.overdraft_bytes().saturating_sub(MAX_OVERDRAFT_BYTES);
        if transit_to_free + overdraft_to_free == 0 {
            return Vec::new();
        }

        let stuck = self.holders.iter().filter(|&&id| self.is_stuck(&connections[id]));
        let mut victims = Vec::from_iter(stuck.copied());
        victims.sort_by_key(|&id| Reverse(connections[id].standstill.probes));
        victims.retain(|&id| {
            let connection = &connections[id];
            let transit =
                transit_to_free.min(connection.arriving_bytes() + connection.orphaned_bytes());
            let overdraft = overdraft_to_free.min(connection.replies.overdraft_bytes());
            transit_to_free -= transit;
            overdraft_to_free -= overdraft;
            transit + overdraft > 0
        });
        if !victims.is_empty() {
            self.closed_some_ns = now_ns;
        }
        victims
    }

    /// Call after [`Self::check`]. Gives the connections that the kernel is to be asked about.
    pub fn probe(&mut self, connections: &mut Connections, now_ns: u64) -> Vec<ConnectionId> {
        if now_ns < self.probed_ns + PROBE_EVERY_NS {
            return Vec::new();
        }
        let mut still = self.holders.clone();
        still.retain(|&id| {
            let is_still = self.seems_still(&connections[id]);
            let probes = &mut connections[id].standstill.probes;
            *probes = if is_still { probes.saturating_add(1) } else { 0 };
            is_still
        });
        self.probed_ns = now_ns;
        still
    }

    fn is_transit_needed(
        &self,
        Server { pool, shortage, limits, .. }: &Server,
        now_ns: u64,
    ) -> bool {
        let since_ns = now_ns.saturating_sub(2 * CHECK_EVERY_NS).max(self.closed_some_ns);
        let displaces_items = pool.free_blocks() < pool.capacity_blocks() / 16
            && pool.transit_bytes() > pool.transit_limit_bytes() + limits.max_item_bytes;
        displaces_items || shortage.is_noted_after(since_ns)
    }

    fn seems_still(&self, connection: &Connection) -> bool {
        connection.awaits_client() && connection.progressed_ns < self.probed_ns
    }

    fn is_stuck(&self, connection: &Connection) -> bool {
        connection.standstill.probes >= STUCK_PROBES && self.seems_still(connection)
    }
}
