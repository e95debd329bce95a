//! Large values that are half received or half sent hold memory that eviction cannot free, and so
//! do replies beyond a connection's credit, and values that were read from flash. When that memory
//! is needed, the holders that are stuck are closed. For any other, those who need the memory wait.
//!
//! Stuck means that several probes in a row have found the client at a standstill. They are counted
//! and not timed, so time in which the server does not run is not held against anybody.

use std::cmp::Reverse;

use super::connection::{Connection, Connections, MAX_OVERDRAFT_BYTES, Wait};
use crate::batch::ConnectionId;
use crate::shared::{MILLISECOND_NS, Shared, TransitShortage};
use crate::turn::{Action, Counter, Due, Turn};

const CHECK_EVERY_NS: u64 = 10 * MILLISECOND_NS;
const PROBE_EVERY_NS: u64 = 250 * MILLISECOND_NS;
/// They span two seconds. That is three retransmissions, and a reader's kernel opens its window
/// only for 64 KiB or more at a time.
const STUCK_PROBES: u8 = 8;
// Writes wait that long for stuck clients to be closed.
const _: () = assert!(
    TransitShortage::STUCK_WITHIN_NS
        == (STUCK_PROBES as u64 + 2) * (PROBE_EVERY_NS + CHECK_EVERY_NS)
);

#[derive(Default)]
pub(super) struct Stalls {
    checked_ns: u64,
    probed_ns: u64,
    closed_some_ns: u64,
}

impl Stalls {
    #[inline]
    pub fn next_turn(&self, connections: &Connections) -> Due {
        if connections.has_waiters(Wait::Transit) {
            Due::at(self.checked_ns + TransitShortage::RETRY_EVERY_NS)
        } else if !connections.holders().is_empty() {
            Due::at(self.checked_ns + CHECK_EVERY_NS)
        } else {
            Due::NEVER
        }
    }

    #[cold]
    pub fn check(&mut self, connections: &mut Connections, turn: &mut Turn) {
        self.checked_ns = turn.clock.ns;
        connections.prune_holders();
        for id in self.choose_victims(connections, turn.clock.ns) {
            turn.counters[Counter::StalledKicks] += 1;
            connections.abort(id, turn);
        }
        if turn.clock.ns >= self.probed_ns + PROBE_EVERY_NS {
            self.probe(connections, turn);
        }
        connections.release(Wait::Transit);
    }

    /// Gives the stuck connections that have to close in order to free what is needed.
    fn choose_victims(&mut self, connections: &mut Connections, now_ns: u64) -> Vec<ConnectionId> {
        let is_needed = self.is_transit_needed(&connections.shared, now_ns);
        if is_needed {
            for id in connections.holders().to_vec() {
                let (is_slow, upload) =
                    (connections[id].awaits_value(), &mut connections[id].upload);
                upload
                    .iter_mut()
                    .filter(|_| is_slow)
                    .for_each(|upload| upload.yield_if_slow(now_ns));
            }
        }
        let shared = &connections.shared;
        let mut transit_to_free = if is_needed { shared.pool.transit_limit_bytes() / 4 } else { 0 };
        let mut overdraft_to_free =
            connections.overdraft_bytes().saturating_sub(MAX_OVERDRAFT_BYTES);
        let since_ns = self.shortage_counts_after_ns(now_ns);
        let flash = shared.pool.flash().filter(|flash| flash.is_read_shortage_after(since_ns));
        let mut buffers_to_free = flash.map_or(0, |flash| flash.read_buffer_bytes() / 2);
        if transit_to_free + overdraft_to_free + buffers_to_free == 0 {
            return Vec::new();
        }

        let stuck = connections.holders().iter().filter(|&&id| self.is_stuck(&connections[id]));
        let mut victims = Vec::from_iter(stuck.copied());
        victims.sort_by_key(|&id| Reverse(connections[id].probes.without_progress));
        victims.retain(|&id| {
            let connection = &connections[id];
            let transit =
                transit_to_free.min(connection.arriving_bytes() + connection.orphaned_bytes());
            let overdraft = overdraft_to_free.min(connection.replies.overdraft_bytes());
            transit_to_free -= transit;
            overdraft_to_free -= overdraft;
            let buffers = buffers_to_free.min(connection.read_buffer_bytes());
            buffers_to_free -= buffers;
            transit + overdraft + buffers > 0
        });
        if !victims.is_empty() {
            self.closed_some_ns = now_ns;
        }
        victims
    }

    /// Asks the kernel about the holders that have made no progress since the last time.
    fn probe(&mut self, connections: &mut Connections, turn: &mut Turn) {
        for id in connections.holders().to_vec() {
            let is_still = self.seems_still(&connections[id]);
            let probes = &mut connections[id].probes.without_progress;
            *probes = if is_still { probes.saturating_add(1) } else { 0 };
            if is_still {
                turn.ask_driver(Action::Probe(id));
            }
        }
        self.probed_ns = turn.clock.ns;
    }

    fn is_transit_needed(
        &self,
        Shared { pool, shortage, limits, .. }: &Shared,
        now_ns: u64,
    ) -> bool {
        let displaces_items = pool.free_blocks() < pool.capacity_blocks() / 16
            && pool.transit_bytes() > pool.transit_limit_bytes() + limits.max_item_bytes;
        displaces_items || shortage.is_recorded_after(self.shortage_counts_after_ns(now_ns))
    }

    fn shortage_counts_after_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(2 * CHECK_EVERY_NS).max(self.closed_some_ns)
    }

    fn seems_still(&self, connection: &Connection) -> bool {
        connection.awaits_client() && connection.progressed_ns < self.probed_ns
    }

    fn is_stuck(&self, connection: &Connection) -> bool {
        connection.probes.without_progress >= STUCK_PROBES && self.seems_still(connection)
    }
}
