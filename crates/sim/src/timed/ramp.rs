//! Latency and the cores in use, under a load that rises evenly and falls again.

use tessera_load::Keys;
use tessera_reactor::{Elastic, Options, Tuning};

use super::open_loop::OpenLoop;
use crate::{Costs, Mix, Scenario, Traffic, Weight};

/// The rate is set, and the active reactors are counted, this often.
const STEP_NS: u64 = 1_000_000;
const SMALL_GETS: Traffic = Traffic {
    keys: Keys::Uniform { count: 100_000 },
    key_bytes: 30,
    value_bytes: 200,
    set_share: 0.0,
    depth: 1,
};

/// Ramps of small gets, whose heights are shares of what fixed reactors can do.
pub struct RampStudy {
    pub reactors: u16,
    pub connections_per_reactor: usize,
    pub low_and_peak_share: [f64; 2],
    pub milliseconds: u64,
    pub seed: u64,
}

/// The mix gives the rate at the start and the end, and the time from one to the other.
pub struct Ramp {
    pub mix: Mix,
    pub peak_requests_per_second: f64,
}

/// Simulated, not measured.
#[derive(Clone, Debug, PartialEq)]
pub struct RampForecast {
    /// `None` if it was overloaded at some time.
    pub median_and_p99_ns: Option<[u64; 2]>,
    pub core_seconds: f64,
    /// The numbers of active reactors, in the order in which they held.
    pub sizes: Vec<u16>,
}

impl RampStudy {
    /// Requests a second, when each connection always has one out.
    pub fn capacity(&self, costs: &Costs) -> f64 {
        let scenario = Scenario {
            options: crate::spinning(self.reactors),
            traffic: SMALL_GETS,
            connections_per_reactor: self.connections_per_reactor,
            memory_bytes: None,
            rate_per_reactor: None,
            measured_ns: 50 * STEP_NS,
            seed: self.seed,
        };
        scenario.run(costs).requests_per_second
    }

    /// Without a tuning, the reactors are fixed.
    pub fn ramp(&self, capacity: f64, tuning: Option<Tuning>) -> Ramp {
        let [low, peak] = self.low_and_peak_share.map(|share| share * capacity);
        let elastic = tuning.map(|tuning| Elastic { tuning, ..Elastic::new(1) });
        let mix = Mix {
            options: Options { elastic, ..crate::spinning(self.reactors) },
            traffic: SMALL_GETS,
            connections: self.connections_per_reactor * usize::from(self.reactors),
            weights: vec![Weight { share: 1.0, keys: 1 }],
            requests_per_second: low,
            warm_up_ns: 200 * STEP_NS,
            measured_ns: self.milliseconds * STEP_NS,
            seed: self.seed,
        };
        Ramp { mix, peak_requests_per_second: peak }
    }
}

impl Ramp {
    pub fn run(&self, costs: &Costs) -> RampForecast {
        let Mix { requests_per_second: low, warm_up_ns, measured_ns, .. } = self.mix;
        let (mut open_loop, mut machine) = OpenLoop::with_machine(&self.mix, costs);
        open_loop.play(&mut machine, warm_up_ns);
        open_loop.take_median_and_p99_ns();
        let (steps, mut sizes) = (measured_ns / STEP_NS, Vec::new());
        for step in 0..steps {
            let height = 1.0 - (2.0 * step as f64 / steps as f64 - 1.0).abs();
            open_loop.set_rate(low + (self.peak_requests_per_second - low) * height);
            open_loop.play(&mut machine, warm_up_ns + (step + 1) * STEP_NS);
            sizes.push(machine.simulation.active_reactors());
        }
        let core_ns = sizes.iter().map(|&size| u64::from(size) * STEP_NS).sum::<u64>();
        sizes.dedup();
        let median_and_p99_ns = open_loop.take_median_and_p99_ns();
        RampForecast { median_and_p99_ns, core_seconds: core_ns as f64 / 1e9, sizes }
    }
}

impl RampForecast {
    /// How often growing turned into shrinking, or the other way. One is the least for a ramp.
    pub fn reversals(&self) -> usize {
        self.sizes.windows(3).filter(|run| (run[0] < run[1]) != (run[1] < run[2])).count()
    }
}
