//! Decides at the end of each window whether this reactor lends its partitions.

use tessera_policy::{LendingPolicy, OwnerLoad};
use tessera_steering::{Mode, ReactorId};

use crate::shard::Shard;
use crate::shared::Options;
use crate::turn::{Counter, Counters, Turn};

/// For tests: the choice is made anew in one turn of so many.
const CHURN_TURNS: u32 = 16;

pub(super) struct LendingReview {
    is_allowed: bool,
    policy: LendingPolicy,
    /// As they were at the window's start.
    counters: Counters,
    /// `None` unless the choice is to be random.
    churn: Option<fastrand::Rng>,
}

impl LendingReview {
    pub fn new(options: &Options, id: ReactorId) -> Self {
        Self {
            is_allowed: options.allows_lending(options.steering),
            policy: LendingPolicy::default(),
            counters: Counters::default(),
            churn: options
                .churn
                .then(|| fastrand::Rng::with_seed(options.hash_seed.rotate_left(id.0.into()))),
        }
    }

    pub fn set_steering(&mut self, mode: Mode, options: &Options, shard: &mut Shard, turn: &Turn) {
        self.is_allowed = options.allows_lending(mode);
        shard.set_lending(self.is_allowed && shard.lends(), turn);
    }

    #[inline]
    pub fn churn(&mut self, shard: &mut Shard, turn: &Turn) {
        if let Some(rng) = &mut self.churn
            && rng.u32(..CHURN_TURNS) == 0
        {
            shard.set_lending(self.is_allowed && rng.bool(), turn);
        }
    }

    pub fn end_window(
        &mut self,
        busy: f64,
        shares_cpu: bool,
        owners: u16,
        shard: &mut Shard,
        turn: &Turn,
    ) {
        if self.churn.is_some() {
            return;
        }
        let counts = turn.counters - std::mem::replace(&mut self.counters, turn.counters);
        let ratio = |count: u64, of: u64| count as f64 / of.max(1) as f64;
        let load = OwnerLoad {
            busy,
            shares_cpu,
            batch_size: ratio(counts.received(), counts[Counter::BusyTurns] * u64::from(owners)),
            served_share: ratio(counts[Counter::Served], counts[Counter::Executed]),
        };
        shard.set_lending(self.is_allowed && self.policy.decide(shard.lends(), load), turn);
    }
}
