//! Who holds each shared partition when. A real turn meets no other, so its locking is played
//! again here, by the reactor's rule: wait for the first, and take the next while they are free.

use tessera_reactor::JOBS_PER_LOCKING;

use crate::Costs;

/// About as long as the standard library's mutex spins before it sleeps.
const SPIN_NS: u64 = 2000;
/// Beside the lock's own line, a write changes the partition's log, index and counts.
const LINES_PER_WRITE: f64 = 3.0;

pub(super) struct Locks {
    costs: Costs,
    /// By partition: when it is free, and the CPU that had it last.
    holds: Vec<(u64, usize)>,
    pub waited_ns: u64,
}

/// The jobs that a turn has yet to do under locks.
#[derive(Default)]
pub(super) struct LockedJobs {
    partitions: Vec<u16>,
    done: usize,
    job_ns: f64,
    has_writes: bool,
}

impl LockedJobs {
    pub fn new(partitions: Vec<u16>, job_ns: f64, has_writes: bool) -> Self {
        Self { partitions, done: 0, job_ns, has_writes }
    }
}

impl Locks {
    pub fn new(costs: &Costs, partitions: usize) -> Self {
        Self { costs: *costs, holds: vec![(0, 0); partitions], waited_ns: 0 }
    }

    /// Waits, or does the jobs of one critical section. Gives how long that takes, or `None` if all
    /// jobs are done.
    pub fn advance(&mut self, cpu: usize, pending: &mut LockedJobs, now_ns: u64) -> Option<u64> {
        let (costs, jobs) = (&self.costs, &pending.partitions[pending.done..]);
        let busy_ns =
            |partition: &u16| self.holds[usize::from(*partition)].0.saturating_sub(now_ns);
        if let wait_ns @ 1.. = busy_ns(jobs.first()?) {
            let lag_ns = if wait_ns > SPIN_NS { costs.wakeup } else { costs.lock_handover };
            self.waited_ns += wait_ns + lag_ns as u64;
            return Some(wait_ns + lag_ns as u64);
        }
        let covered =
            jobs.iter().take(JOBS_PER_LOCKING).take_while(|one| busy_ns(one) == 0).count();
        let mut held = Vec::from_iter(jobs[..covered].iter().map(|&one| usize::from(one)));
        held.sort_unstable();
        held.dedup();
        let moved = held.iter().filter(|&&partition| self.holds[partition].1 != cpu).count();
        let lines = if pending.has_writes { 1.0 + LINES_PER_WRITE } else { 1.0 };
        // The cost of a lock was measured on full critical sections, so it includes their lookups.
        let section_ns = costs.first_lookup * (1.0 - covered as f64 / JOBS_PER_LOCKING as f64)
            + covered as f64 * pending.job_ns
            + held.len() as f64 * costs.lock
            + moved as f64 * lines * costs.line_transfer;
        held.iter()
            .for_each(|&partition| self.holds[partition] = (now_ns + section_ns as u64, cpu));
        pending.done += covered;
        Some(section_ns as u64)
    }
}
