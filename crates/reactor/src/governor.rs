//! Sets the crew's target: what the load needs, as far as there are cores for it.

use tessera_policy::Estimator;
use tessera_steering::ReactorId;

use crate::clock::MILLISECOND_NS;
use crate::crew::{CoreGrant, Elastic};
use crate::schedule::WINDOW_NS;
use crate::server::Server;

/// Until then, some reactor's latest window is from before the resize.
const SETTLING_NS: u64 = 2 * WINDOW_NS;

pub(crate) struct Governor {
    elastic: Elastic,
    estimator: Estimator,
    wanted: u16,
    /// Of the arbiter.
    requested: u16,
    next_churn_ns: Option<u64>,
    rng: fastrand::Rng,
}

impl Governor {
    pub fn new(server: &Server, elastic: &Elastic) -> Self {
        let least = elastic.min_reactors;
        elastic.arbiter.iter().for_each(|arbiter| arbiter.request(least));
        Self {
            estimator: Estimator::new(elastic.tuning, least..=server.reactors() as u16),
            wanted: least,
            requested: least,
            next_churn_ns: elastic.churn_every_ns,
            rng: fastrand::Rng::with_seed(server.options.hash_seed),
            elastic: elastic.clone(),
        }
    }

    /// Call in each turn.
    pub fn attend(&mut self, server: &Server, now_ns: u64) {
        if self.next_churn_ns.is_some_and(|due_ns| due_ns <= now_ns) {
            self.next_churn_ns = self.elastic.churn_every_ns.map(|every_ns| now_ns + every_ns);
            let others = (self.elastic.min_reactors..=server.reactors() as u16)
                .filter(|&count| count != server.crew.active());
            self.wanted = self.rng.choice(Vec::from_iter(others)).unwrap_or(self.wanted);
            self.steer(server, now_ns);
        }
        // A grant is taken up at once. A loss can wait for the window's end, by when a arbiter that
        // has only just come back has granted again.
        let target = server.crew.target();
        if target < self.wanted && self.may_run(target) {
            self.steer(server, now_ns);
        }
    }

    pub fn end_window(&mut self, server: &Server, length_ns: u64, now_ns: u64) {
        if self.next_churn_ns.is_none() {
            if now_ns < server.crew.resized_ns() + SETTLING_NS {
                self.estimator.restart();
            } else {
                let length_ms = length_ns as f64 / MILLISECOND_NS as f64;
                self.estimator.observe(server.crew.active(), server.pressure(now_ns), length_ms);
            }
            self.wanted = self.estimator.wanted();
        }
        self.steer(server, now_ns);
    }

    /// When it needs a turn, even if there is no work.
    pub fn alarm_ns(&self, window_end_ns: u64) -> Option<u64> {
        let may_shrink = self.requested > self.elastic.min_reactors;
        self.next_churn_ns.into_iter().chain(may_shrink.then_some(window_end_ns)).min()
    }

    fn steer(&mut self, server: &Server, now_ns: u64) {
        let (crew, mut beyond_least) = (&server.crew, self.elastic.min_reactors..self.wanted);
        crew.aim_at(beyond_least.find(|&one| !self.may_run(one)).unwrap_or(self.wanted));
        // A reactor that parks keeps its core while it hands its work over.
        let has_parked = crew.active() <= self.wanted && now_ns >= crew.resized_ns() + WINDOW_NS;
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
