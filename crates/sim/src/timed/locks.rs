//! Who holds each partition's lock when, and who has the pool's counters. A real turn meets no
//! other, so its locking is played again here, by the reactor's rule: wait for the first, and take
//! the next while they are free.
//!
//! A borrower never waits. Its real turn is shown the partitions that are in use as it begins, and
//! forwards the requests for those. If two borrowers meet in the replay, the partition stays in
//! use for the time of both.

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
    /// `None` in the shared modes. Otherwise the partitions that may still be in use.
    in_use: Option<Vec<u16>>,
    pool_free_at_ns: u64,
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
    pub fn new(costs: &Costs, partitions: usize, are_waited_for: bool) -> Self {
        let (holds, in_use) = (vec![(0, 0); partitions], (!are_waited_for).then(Vec::new));
        Self { costs: *costs, holds, in_use, pool_free_at_ns: 0, waited_ns: 0 }
    }

    /// The partitions that a reactor would now fail to borrow.
    pub fn unavailable(&mut self, now_ns: u64) -> &[u16] {
        let Some(in_use) = &mut self.in_use else { return &[] };
        in_use.retain(|&partition| self.holds[usize::from(partition)].0 > now_ns);
        in_use.sort_unstable();
        in_use.dedup();
        in_use
    }

    /// How long it takes to get so many blocks, and to give as many back. Each time, the line with
    /// the pool's counters comes from another CPU, and only one can have it.
    pub fn use_pool(&mut self, blocks: u64, now_ns: u64) -> u64 {
        if blocks == 0 {
            return 0;
        }
        let (calls, start_ns) = (2.0 * blocks as f64, self.pool_free_at_ns.max(now_ns));
        self.pool_free_at_ns = start_ns + (calls * self.costs.line_transfer) as u64;
        self.waited_ns += start_ns - now_ns;
        self.pool_free_at_ns - now_ns + (calls * self.costs.lock) as u64
    }

    /// Waits, or does the jobs of one critical section. Gives how long that takes, or `None` if all
    /// jobs are done.
    pub fn advance(&mut self, cpu: usize, pending: &mut LockedJobs, now_ns: u64) -> Option<u64> {
        let (costs, jobs) = (&self.costs, &pending.partitions[pending.done..]);
        let busy_ns =
            |partition: &u16| self.holds[usize::from(*partition)].0.saturating_sub(now_ns);
        if let (wait_ns @ 1.., None) = (busy_ns(jobs.first()?), &self.in_use) {
            let lag_ns = if wait_ns > SPIN_NS { costs.wakeup } else { costs.lock_handover };
            self.waited_ns += wait_ns + lag_ns as u64;
            return Some(wait_ns + lag_ns as u64);
        }
        let followers = jobs[1..].iter().take(JOBS_PER_LOCKING - 1);
        let covered = 1 + followers.take_while(|one| busy_ns(one) == 0).count();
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
        for &partition in &held {
            self.holds[partition] = (self.holds[partition].0.max(now_ns) + section_ns as u64, cpu);
        }
        self.in_use.iter_mut().for_each(|in_use| in_use.extend(held.iter().map(|&one| one as u16)));
        pending.done += covered;
        Some(section_ns as u64)
    }
}
