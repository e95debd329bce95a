//! Coordinates the moving of partitions. One round is under way at a time: either a rebalance,
//! which starts with each reactor's report of its load, or a resize.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_policy::{Loads, Move, RebalanceHistory, rebalance};
use tessera_steering::ReactorId;

use super::{MILLISECOND_NS, Options};

const REBALANCE_EVERY_NS: u64 = 100 * MILLISECOND_NS;
const CHURN_EVERY_NS: u64 = 20_000;
/// After partitions have moved, the load table takes this long to show it.
const SETTLING_NS: u64 = 200 * MILLISECOND_NS;
const UNDER_WAY: u64 = u64::MAX;

pub(crate) struct MoveCoordinator {
    /// When the next rebalance may begin, or [`UNDER_WAY`].
    next_round_ns: AtomicU64,
    /// How many reactors have yet to finish the current step.
    awaited: AtomicUsize,
    /// Some partitions are between two owners, so no eviction hint includes them.
    pub is_handing_over: AtomicBool,
    /// Partitions go first: until then, no connection moves for the sake of balance.
    settled_ns: AtomicU64,
    /// No partition is going to move in order to even out execution.
    has_given_up: AtomicBool,
    reports: Mutex<Reports>,
    churn: bool,
}

struct Reports {
    loads: Loads,
    history: RebalanceHistory,
    rng: fastrand::Rng,
}

impl MoveCoordinator {
    pub fn new(options: &Options) -> Self {
        let (movable, fixed) = (options.partitions.get().into(), options.reactors().into());
        let loads = Loads { movable: vec![0; movable], fixed: vec![0; fixed] };
        let rng = fastrand::Rng::with_seed(options.hash_seed);
        Self {
            next_round_ns: AtomicU64::new(0),
            awaited: AtomicUsize::new(0),
            is_handing_over: false.into(),
            settled_ns: AtomicU64::new(0),
            has_given_up: (!options.rebalance).into(),
            reports: Mutex::new(Reports { loads, history: RebalanceHistory::default(), rng }),
            churn: options.churn,
        }
    }

    /// True for one caller, once a rebalance is due.
    #[inline]
    pub fn begin_rebalance(&self, now_ns: u64) -> bool {
        let due_ns = self.next_round_ns.load(Relaxed);
        due_ns <= now_ns
            && self.next_round_ns.compare_exchange(due_ns, UNDER_WAY, SeqCst, Relaxed).is_ok()
    }

    /// True for one caller, if no round is under way. What was known of the load no longer holds.
    pub fn begin_resize(&self) -> bool {
        let has_begun = self.next_round_ns.load(SeqCst) != UNDER_WAY
            && self.next_round_ns.swap(UNDER_WAY, SeqCst) != UNDER_WAY;
        if has_begun {
            self.reports().history = RebalanceHistory::default();
        }
        has_begun
    }

    pub fn end_round(&self, now_ns: u64) {
        let pause_ns = if self.churn { CHURN_EVERY_NS } else { REBALANCE_EVERY_NS };
        self.next_round_ns.store(now_ns + pause_ns, SeqCst);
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

    /// Call before the step's messages are posted.
    pub fn begin_step(&self, awaited: usize) {
        self.awaited.store(awaited, SeqCst);
    }

    /// True for the last reactor, which begins the next step.
    pub fn finish_step(&self) -> bool {
        self.awaited.fetch_sub(1, AcqRel) == 1
    }

    /// Of all the `operations` that `reactor` has executed, those that `owned` gives by partition
    /// would go with a move.
    pub fn report(
        &self,
        reactor: ReactorId,
        operations: u64,
        owned: impl Iterator<Item = (usize, u64)>,
    ) {
        let (loads, mut fixed) = (&mut self.reports().loads, operations);
        for (partition, count) in owned {
            loads.movable[partition] = count;
            fixed -= count;
        }
        loads.fixed[reactor.index()] = fixed;
    }

    /// Call when all the active `reactors` have reported. `owners` is by partition.
    pub fn decide(&self, owners: &[ReactorId], reactors: u16) -> Arc<[Move]> {
        let Reports { loads, history, rng } = &mut *self.reports();
        let owners = Vec::from_iter(owners.iter().map(|owner| owner.0));
        if self.churn && reactors > 1 {
            let first = rng.usize(..owners.len());
            let at_random = |partition: usize| {
                let from = owners[partition];
                let to = (from + rng.u16(1..reactors)) % reactors;
                Move { partition: partition as u16, from, to }
            };
            return (first..owners.len()).take(3).map(at_random).collect();
        }
        let moves;
        let loads = Loads { fixed: loads.fixed[..reactors.into()].into(), ..loads.clone() };
        (moves, *history) = rebalance(&owners, &loads, history);
        self.has_given_up.store(history.is_stuck(), Relaxed);
        moves.into()
    }

    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.reports.lock().expect("a panic ends the process")
    }
}
