//! Decides how many reactors should be active: what the load needs, as far as there are cores.

use tessera_policy::Estimator;
use tessera_steering::ReactorId;

use crate::shared::{CoreGrant, Elastic, MILLISECOND_NS, Shared, WINDOW_NS};
use crate::turn::Due;

/// Until then, some reactor's latest window is from before the resize.
const SETTLING_NS: u64 = 2 * WINDOW_NS;

pub(super) struct Autoscaler {
    elastic: Elastic,
    estimator: Estimator,
    wanted: u16,
    /// How many cores the arbiter has been asked for.
    requested: u16,
    next_churn_ns: Option<u64>,
    rng: fastrand::Rng,
}

impl Autoscaler {
    pub fn new(shared: &Shared, elastic: &Elastic) -> Self {
        let least = elastic.min_reactors;
        elastic.arbiter.iter().for_each(|arbiter| arbiter.request(least));
        Self {
            estimator: Estimator::new(elastic.tuning, least..=shared.options.reactors()),
            wanted: least,
            requested: least,
            next_churn_ns: elastic.churn_every_ns,
            rng: fastrand::Rng::with_seed(shared.options.hash_seed),
            elastic: elastic.clone(),
        }
    }

    /// Call in each turn.
    pub fn advance(&mut self, shared: &Shared, now_ns: u64) {
        if self.next_churn_ns.is_some_and(|due_ns| due_ns <= now_ns) {
            self.next_churn_ns = self.elastic.churn_every_ns.map(|every_ns| now_ns + every_ns);
            let others = (self.elastic.min_reactors..=shared.options.reactors())
                .filter(|&count| count != shared.active_set.len());
            self.wanted = self.rng.choice(Vec::from_iter(others)).unwrap_or(self.wanted);
            self.set_target(shared, now_ns);
        }
        // A grant is taken up at once. A loss can wait for the window's end, by when an arbiter that
        // has only just come back has granted again.
        let target = shared.active_set.target();
        if target < self.wanted && self.may_run(target) {
            self.set_target(shared, now_ns);
        }
    }

    pub fn end_window(&mut self, shared: &Shared, length_ns: u64, now_ns: u64) {
        if self.next_churn_ns.is_none() {
            if now_ns < shared.active_set.resized_ns() + SETTLING_NS {
                self.estimator.restart();
            } else {
                let length_ms = length_ns as f64 / MILLISECOND_NS as f64;
                self.estimator.observe(
                    shared.active_set.len(),
                    shared.total_load(now_ns),
                    length_ms,
                );
            }
            self.wanted = self.estimator.wanted();
        }
        self.set_target(shared, now_ns);
    }

    /// Even an idle server has to find out that it needs fewer reactors.
    pub fn next_turn(&self, window_end_ns: u64) -> Due {
        let may_shrink = self.requested > self.elastic.min_reactors;
        let due_ns =
            self.next_churn_ns.into_iter().chain(may_shrink.then_some(window_end_ns)).min();
        due_ns.map_or(Due::NEVER, Due::at)
    }

    fn set_target(&mut self, shared: &Shared, now_ns: u64) {
        let (active_set, mut beyond_least) =
            (&shared.active_set, self.elastic.min_reactors..self.wanted);
        active_set.set_target(beyond_least.find(|&one| !self.may_run(one)).unwrap_or(self.wanted));
        // A reactor that parks keeps its core while it hands its work over.
        let has_parked =
            active_set.len() <= self.wanted && now_ns >= active_set.resized_ns() + WINDOW_NS;
        if self.wanted > self.requested || (self.wanted < self.requested && has_parked) {
            self.requested = self.wanted;
            self.elastic.arbiter.iter().for_each(|arbiter| arbiter.request(self.wanted));
        }
    }

    fn may_run(&self, reactor: u16) -> bool {
        self.elastic.arbiter.as_ref().is_none_or(|arbiter| {
            matches!(arbiter.grant(ReactorId(reactor)), CoreGrant::Granted { .. })
                || !arbiter.is_present()
        })
    }
}
