//! What the reactors share while they review their load and move partitions.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_policy::{Loads, Move, RebalanceHistory, rebalance};
use tessera_steering::ReactorId;

use crate::batch::Job;
use crate::clock::MILLISECOND_NS;
use crate::options::Options;

/// A review is due when both have passed, so a quiet server has none.
const REVIEW_EVERY_NS: u64 = 100 * MILLISECOND_NS;
const REVIEW_EVERY_OPERATIONS: u64 = 1024;
/// After partitions have moved, the gauges take this long to show it.
const SETTLING_NS: u64 = 200 * MILLISECOND_NS;
const CHURN_EVERY_NS: u64 = 20_000;
const UNDER_WAY: u64 = u64::MAX;

/// What one reactor has executed since its last report.
pub(crate) struct Load {
    by_partition: Box<[u64]>,
    total: u64,
    /// Itself, if it is in a group. Its own clients' requests then stay with it, wherever in the
    /// group their partition has its home.
    fixed_origin: Option<ReactorId>,
    worth_a_review: u64,
}

pub(crate) struct Balance {
    next_review_ns: AtomicU64,
    /// How many have yet to finish the current step.
    awaited: AtomicUsize,
    /// Some partitions are on no board.
    pub is_in_transit: AtomicBool,
    /// Partitions go first: until then, no connection moves for the sake of balance.
    settled_ns: AtomicU64,
    /// No partition is going to move in order to even out execution.
    has_given_up: AtomicBool,
    ledger: Mutex<Ledger>,
    churn: bool,
}

struct Ledger {
    loads: Loads,
    history: RebalanceHistory,
    rng: fastrand::Rng,
}

impl Load {
    /// `None` if no move could change anybody's load.
    pub fn new(options: &Options, reactor: ReactorId) -> Option<Self> {
        let groups = &options.reactor_groups;
        let is_steered = groups.iter().any(|&group| group != groups[0]);
        (options.rebalance && is_steered || options.churn && groups.len() > 1).then(|| Self {
            by_partition: vec![0; options.partitions.get().into()].into(),
            total: 0,
            fixed_origin: (options.group_size(reactor) > 1).then_some(reactor),
            worth_a_review: if options.churn { 1 } else { REVIEW_EVERY_OPERATIONS },
        })
    }

    #[inline]
    pub fn add(&mut self, jobs: &[Job], origin: ReactorId) {
        if self.fixed_origin != Some(origin) {
            jobs.iter().for_each(|job| self.by_partition[job.partition.index()] += 1);
        }
        self.total += jobs.len() as u64;
    }

    pub fn add_copy_read(&mut self) {
        self.total += 1;
    }

    pub fn clear(&mut self) {
        self.by_partition.fill(0);
        self.total = 0;
    }

    #[inline]
    pub fn is_worth_a_review(&self) -> bool {
        self.total >= self.worth_a_review
    }
}

impl Balance {
    pub fn new(options: &Options) -> Self {
        let (movable, fixed) = (options.partitions.get().into(), options.reactor_cpus.len());
        let loads = Loads { movable: vec![0; movable], fixed: vec![0; fixed] };
        let rng = fastrand::Rng::with_seed(options.hash_seed);
        Self {
            next_review_ns: AtomicU64::new(0),
            awaited: AtomicUsize::new(0),
            is_in_transit: false.into(),
            settled_ns: AtomicU64::new(0),
            has_given_up: (!options.rebalance).into(),
            ledger: Mutex::new(Ledger { loads, history: RebalanceHistory::default(), rng }),
            churn: options.churn,
        }
    }

    /// True for one caller.
    #[inline]
    pub fn begin_review(&self, now_ns: u64) -> bool {
        let due_ns = self.next_review_ns.load(Relaxed);
        due_ns <= now_ns
            && self.next_review_ns.compare_exchange(due_ns, UNDER_WAY, SeqCst, Relaxed).is_ok()
    }

    /// Takes the place of a review, due or not. What was known of the load no longer holds.
    pub fn begin_resize(&self) -> bool {
        let has_begun = self.next_review_ns.load(SeqCst) != UNDER_WAY
            && self.next_review_ns.swap(UNDER_WAY, SeqCst) != UNDER_WAY;
        if has_begun {
            self.ledger().history = RebalanceHistory::default();
        }
        has_begun
    }

    pub fn end_review(&self, now_ns: u64) {
        let pause_ns = if self.churn { CHURN_EVERY_NS } else { REVIEW_EVERY_NS };
        self.next_review_ns.store(now_ns + pause_ns, SeqCst);
    }

    /// Call whenever a move of partitions gets further.
    pub fn unsettle(&self, now_ns: u64) {
        self.settled_ns.store(now_ns + SETTLING_NS, Relaxed);
    }

    pub fn is_settled(&self, now_ns: u64) -> bool {
        self.settled_ns.load(Relaxed) <= now_ns
    }

    pub fn has_given_up(&self) -> bool {
        self.has_given_up.load(Relaxed)
    }

    /// Call before the step's notes are posted.
    pub fn begin_step(&self, awaited: usize) {
        self.awaited.store(awaited, SeqCst);
    }

    /// True for the last one, who begins the next step.
    pub fn finish_step(&self) -> bool {
        self.awaited.fetch_sub(1, AcqRel) == 1
    }

    /// Empties `load`. What was done for another home's partition would not go with a move.
    pub fn report(&self, reactor: ReactorId, load: &mut Load, homes: &[ReactorId]) {
        let (loads, mut fixed) = (&mut self.ledger().loads, std::mem::take(&mut load.total));
        for (partition, count) in load.by_partition.iter_mut().map(std::mem::take).enumerate() {
            if homes[partition] == reactor {
                loads.movable[partition] = count;
                fixed -= count;
            }
        }
        loads.fixed[reactor.index()] = fixed;
    }

    /// Call when all the active `reactors` have reported.
    pub fn decide(&self, homes: &[ReactorId], reactors: u16) -> Arc<[Move]> {
        let Ledger { loads, history, rng } = &mut *self.ledger();
        let homes = Vec::from_iter(homes.iter().map(|home| home.0));
        if self.churn && reactors > 1 {
            let first = rng.usize(..homes.len());
            let at_random = |partition: usize| {
                let from = homes[partition];
                Move {
                    partition: partition as u16,
                    from,
                    to: (from + rng.u16(1..reactors)) % reactors,
                }
            };
            return (first..homes.len()).take(3).map(at_random).collect();
        }
        let moves;
        let loads = Loads { fixed: loads.fixed[..reactors.into()].into(), ..loads.clone() };
        (moves, *history) = rebalance(&homes, &loads, history);
        self.has_given_up.store(history.is_stuck(), Relaxed);
        moves.into()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("a panic ends the process")
    }
}
