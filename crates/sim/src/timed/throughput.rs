//! The highest throughput, with clients in a closed loop.

use tessera_reactor::{Options, Work};

use super::machine::SimMachine;
use crate::clients::RequestGenerator;
use crate::{Costs, Traffic, Wire};

/// Policies review their load every 100 ms, which would take long to simulate. So the warm-up is
/// a few short stages, and the reactors' clock jumps between them.
const WARM_UP_STAGES: u64 = 5;
const STAGE_NS: u64 = 4_000_000;
const JUMP_NS: u64 = 100_000_000;

pub struct Scenario {
    /// Its memory is set from the traffic.
    pub options: Options,
    pub traffic: Traffic,
    pub connections_per_reactor: usize,
    pub measured_ns: u64,
    pub seed: u64,
}

/// Simulated, not measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub requests_per_second: f64,
    /// What the busiest reactor executed, as a multiple of the mean.
    pub busiest: f64,
    pub steered_share: f64,
    pub replica_share: f64,
    /// Of all reactors' time.
    pub lock_wait_share: f64,
}

impl Scenario {
    pub fn run(&self, costs: &Costs) -> Forecast {
        // All connections are alike, so scheduling has nothing to do.
        let options = Options {
            hash_seed: self.seed,
            scheduling: crate::in_rotation(),
            ..self.options.clone()
        };
        let (reactors, mut generator) =
            (options.reactor_cpus.len(), RequestGenerator::new(self.traffic.clone(), self.seed));
        let receive_sources = std::iter::repeat_n(None, reactors * self.connections_per_reactor);
        let mut machine = SimMachine::new(options, costs, &mut generator, receive_sources);
        // By wire: how many bytes answer its burst.
        let mut awaited_bytes = Vec::from_iter(
            machine.simulation.wires.iter_mut().map(|wire| generator.send_burst(wire)),
        );
        let mut send_again = |_, cpu: usize, wires: &mut [Wire]| {
            for (wire, awaited_bytes) in
                wires.iter_mut().zip(&mut awaited_bytes).skip(cpu).step_by(reactors)
            {
                if wire.replies.len() == *awaited_bytes {
                    *awaited_bytes = generator.send_burst(wire);
                }
            }
        };
        for stage in 1..=WARM_UP_STAGES {
            machine.skipped_ns += JUMP_NS;
            machine.run_until(stage * STAGE_NS, &mut send_again);
        }
        let before = Vec::from_iter(machine.cpus.iter().map(|cpu| cpu.work));
        machine.locks.waited_ns = 0;
        machine.run_until(WARM_UP_STAGES * STAGE_NS + self.measured_ns, send_again);

        let done = Vec::from_iter(machine.cpus.iter().zip(before).map(|(cpu, old)| cpu.work - old));
        let sum = |count: fn(&Work) -> u64| done.iter().map(count).sum::<u64>() as f64;
        let (executed, reactors) = (sum(|work| work.executed), done.len() as f64);
        let most = done.iter().map(|work| work.executed).max().unwrap_or(0) as f64;
        Forecast {
            requests_per_second: executed * 1e9 / self.measured_ns as f64,
            busiest: most * reactors / executed.max(1.0),
            steered_share: sum(|work| work.forwarded) / sum(|work| work.received).max(1.0),
            replica_share: sum(|work| work.replica_reads) / executed.max(1.0),
            lock_wait_share: machine.locks.waited_ns as f64 / self.measured_ns as f64 / reactors,
        }
    }
}
