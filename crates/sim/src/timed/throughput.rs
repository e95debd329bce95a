//! The highest throughput, or the CPU time at a lower one. A connection has one burst out at a time.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tessera_reactor::{Options, Work};

use super::machine::SimMachine;
use crate::clients::RequestGenerator;
use crate::{Costs, Traffic};

/// Policies review their load every 100 ms, which would take long to simulate. So the warm-up is
/// a few short stages, and the reactors' clock jumps between them.
const WARM_UP_STAGES: u64 = 5;
const STAGE_NS: u64 = 4_000_000;
const JUMP_NS: u64 = 100_000_000;
/// A jump distorts how busy a reactor seems, so two windows without one come last.
const WARM_UP_NS: u64 = WARM_UP_STAGES * STAGE_NS + 40_000_000;

pub struct Scenario {
    /// Its memory is set from the other fields.
    pub options: Options,
    pub traffic: Traffic,
    pub connections_per_reactor: usize,
    /// `None` is enough for all the keys.
    pub memory_bytes: Option<usize>,
    /// Requests a second. With `None`, a connection sends again as soon as it has its replies.
    pub rate_per_reactor: Option<f64>,
    pub measured_ns: u64,
    pub seed: u64,
}

/// Simulated, not measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub requests_per_second: f64,
    pub cpu_ns_per_request: f64,
    /// What the busiest reactor executed, as a multiple of the mean.
    pub busiest: f64,
    pub steered_share: f64,
    pub borrowed_share: f64,
    pub replica_share: f64,
    /// Of all reactors' time.
    pub lock_wait_share: f64,
}

struct Clients {
    generator: RequestGenerator,
    hit_bytes: usize,
    /// `None` in a closed loop.
    arrivals: Option<Arrivals>,
}

struct Arrivals {
    rng: SmallRng,
    gap_ns: f64,
    next_ns: f64,
}

impl Scenario {
    pub fn run(&self, costs: &Costs) -> Forecast {
        // All connections are alike, so scheduling has nothing to do.
        let options = Options {
            hash_seed: self.seed,
            scheduling: crate::in_rotation(),
            memory_bytes: self.memory_bytes.unwrap_or(self.traffic.memory_bytes() as usize),
            ..self.options.clone()
        };
        let (reactors, mut generator) =
            (options.reactor_cpus.len(), RequestGenerator::new(self.traffic.clone(), self.seed));
        let receive_sources = std::iter::repeat_n(None, reactors * self.connections_per_reactor);
        let mut machine = SimMachine::new(options, costs, &mut generator, receive_sources);
        machine.simulation.wires.iter_mut().for_each(|wire| generator.send_burst(wire));
        let arrivals = self.rate_per_reactor.map(|rate| Arrivals {
            rng: SmallRng::seed_from_u64(!self.seed),
            gap_ns: 1e9 * self.traffic.depth as f64 / (rate * reactors as f64),
            next_ns: 0.0,
        });
        let mut clients = Clients { generator, hit_bytes: self.traffic.hit_bytes(), arrivals };
        for stage in 1..=WARM_UP_STAGES {
            machine.skipped_ns += JUMP_NS;
            clients.play(&mut machine, stage * STAGE_NS);
        }
        clients.play(&mut machine, WARM_UP_NS);
        let before = Vec::from_iter(machine.cpus.iter().map(|cpu| cpu.work));
        machine.locks.waited_ns = 0;
        machine.cpus.iter_mut().for_each(|cpu| cpu.awake_ns = 0);
        clients.play(&mut machine, WARM_UP_NS + self.measured_ns);

        let done = Vec::from_iter(machine.cpus.iter().zip(before).map(|(cpu, old)| cpu.work - old));
        let sum = |count: fn(&Work) -> u64| done.iter().map(count).sum::<u64>() as f64;
        let (executed, reactors) = (sum(|work| work.executed), done.len() as f64);
        let most = done.iter().map(|work| work.executed).max().unwrap_or(0) as f64;
        let awake_ns = machine.cpus.iter().map(|cpu| cpu.awake_ns).sum::<u64>() as f64;
        Forecast {
            requests_per_second: executed * 1e9 / self.measured_ns as f64,
            cpu_ns_per_request: awake_ns / executed.max(1.0),
            busiest: most * reactors / executed.max(1.0),
            steered_share: sum(|work| work.forwarded) / sum(|work| work.received).max(1.0),
            borrowed_share: sum(|work| work.borrowed) / executed.max(1.0),
            replica_share: sum(|work| work.replica_reads) / executed.max(1.0),
            lock_wait_share: machine.locks.waited_ns as f64 / self.measured_ns as f64 / reactors,
        }
    }
}

impl Clients {
    fn play(&mut self, machine: &mut SimMachine, end_ns: u64) {
        let (reactors, Self { generator, hit_bytes, arrivals }) = (machine.cpus.len(), self);
        let Some(Arrivals { rng, gap_ns, next_ns }) = arrivals else {
            return machine.run_until(end_ns, |_, cpu, wires| {
                for wire in wires.iter_mut().skip(cpu).step_by(reactors) {
                    if generator.traffic.is_answered(&wire.replies, *hit_bytes) {
                        generator.send_burst(wire);
                    }
                }
            });
        };
        loop {
            let now_ns = end_ns.min(*next_ns as u64);
            machine.run_until(now_ns, |_, _, _| ());
            if now_ns == end_ns {
                return;
            }
            *next_ns -= (1.0 - rng.random::<f64>()).ln() * *gap_ns;
            let number = rng.random_range(..machine.simulation.wires.len());
            let wire = &mut machine.simulation.wires[number];
            if generator.traffic.is_answered(&wire.replies, *hit_bytes) {
                generator.send_burst(wire);
                machine.wake(number % reactors, now_ns);
            }
        }
    }
}
