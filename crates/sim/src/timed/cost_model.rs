//! From what a turn did to how long it took.

use tessera_reactor::Work;

use crate::{Costs, Traffic};

const LINE_BYTES: f64 = 64.0;
const JOB_BYTES: f64 = 32.0;
/// At each end, one after another: the ring's index, its slot, the batch, its list and its bytes.
const LINES_PER_HOP: f64 = 5.0;

pub(super) struct CostModel {
    costs: Costs,
    peers: f64,
    /// What each end pays for moving one request and its reply between CPUs.
    crossing_ns: f64,
}

/// Receives and sends.
#[derive(Default, PartialEq, Eq)]
pub(super) struct SocketCalls {
    calls: usize,
    bytes: usize,
}

pub(super) struct TurnCost {
    pub unlocked_ns: f64,
    pub locked_job_ns: f64,
}

impl SocketCalls {
    /// Gives the bytes back: the network is perfect.
    pub fn add(&mut self, bytes: usize) -> usize {
        self.calls += usize::from(bytes > 0);
        self.bytes += bytes;
        bytes
    }
}

impl CostModel {
    pub fn new(costs: &Costs, traffic: &Traffic, reactors: usize) -> Self {
        // The value crosses once, whichever way.
        let bytes = JOB_BYTES + f64::from(traffic.key_bytes) + traffic.hit_bytes() as f64;
        let crossing_ns = bytes / LINE_BYTES * costs.line_stream / 2.0;
        Self { costs: *costs, peers: (reactors - 1) as f64, crossing_ns }
    }

    pub fn wakeup_ns(&self) -> u64 {
        self.costs.wakeup as u64
    }

    pub fn sleep_ns(&self) -> u64 {
        self.costs.sleep as u64
    }

    pub fn of_turn(
        &self,
        work: &Work,
        sockets: &SocketCalls,
        locked_jobs: usize,
        wakeups: usize,
    ) -> TurnCost {
        let costs = &self.costs;
        let kept = work.received - work.forwarded;
        // A batch that waits for free memory is counted as received only when it ends.
        let (local, served) = (kept - work.replica_reads, work.executed.saturating_sub(kept));
        let writing_ns = work.stores as f64 * (costs.set - costs.get).max(0.0)
            + work.freed_bytes as f64 / 1024.0 * costs.eviction_kib;
        let hops = (work.batches_forwarded + work.batches_served) as f64;
        let total_ns = costs.turn
            + self.peers * costs.peer
            + if sockets.calls + wakeups > 0 { costs.system_call } else { 0.0 }
            + sockets.calls as f64 / 2.0 * (costs.socket + costs.connection)
            + sockets.bytes as f64 / 1024.0 * costs.socket_kib
            + wakeups as f64 * costs.wakeup_call
            // Not calibrated: cancelling a receive and starting one count as two socket calls.
            + work.migrations as f64 * costs.socket
            + local as f64 * costs.get
            + work.replica_reads as f64 * costs.copy_read
            + work.forwarded as f64 * (costs.forward + self.crossing_ns)
            + served as f64 * (costs.serve + self.crossing_ns)
            + hops * (costs.ring_hop / 2.0 + LINES_PER_HOP * costs.line_transfer)
            + work.hints_read as f64 * costs.line_transfer
            + writing_ns;
        if locked_jobs == 0 {
            let batches = (work.batches_served + u64::from(local > 0)) as f64;
            return TurnCost {
                unlocked_ns: total_ns + batches * costs.first_lookup,
                locked_job_ns: 0.0,
            };
        }
        // What an origin does, parsing and sending, happens outside the lock.
        let locked_ns = locked_jobs as f64 * (costs.get - costs.forward).max(0.0) + writing_ns;
        TurnCost {
            unlocked_ns: total_ns - locked_ns,
            locked_job_ns: locked_ns / locked_jobs as f64,
        }
    }
}
