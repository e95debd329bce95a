//! Reactors at full load, each on a CPU of its own, in virtual time.
//!
//! A turn really runs, all at once, and what it did then sets how long it took. So routing,
//! batching, copies and moves are the server's own, and only time is modelled.

mod locks;
mod price;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tessera_reactor::{Options, ReactorId, Work};

use self::locks::{Locks, Stretches};
use self::price::{Prices, Sockets};
use crate::clients::Clients;
use crate::{Costs, Simulation, Traffic};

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
    /// What the busiest reactor executed, as times the mean.
    pub busiest: f64,
    pub steered_share: f64,
    pub copied_share: f64,
    /// Of all reactors' time.
    pub lock_wait_share: f64,
}

struct Machine {
    simulation: Simulation,
    clients: Clients,
    /// By wire: how many bytes answer its burst.
    awaited_bytes: Vec<usize>,
    cpus: Vec<Cpu>,
    /// Each CPU that is not asleep is in here once.
    agenda: BinaryHeap<Reverse<(u64, usize)>>,
    prices: Prices,
    locks: Locks,
    /// How far the reactors' clock is ahead.
    skipped_ns: u64,
}

#[derive(Default)]
struct Cpu {
    state: State,
    work: Work,
    /// What is left of its turn.
    stretches: Stretches,
    to_wake: Vec<ReactorId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    BetweenTurns,
    InTurn,
    Asleep,
}

impl Scenario {
    pub fn run(&self, costs: &Costs) -> Forecast {
        let mut machine = Machine::new(self, costs);
        for stage in 1..=WARM_UP_STAGES {
            machine.skipped_ns += JUMP_NS;
            machine.run_until(stage * STAGE_NS);
        }
        let before = Vec::from_iter(machine.cpus.iter().map(|cpu| cpu.work));
        machine.locks.waited_ns = 0;
        machine.run_until(WARM_UP_STAGES * STAGE_NS + self.measured_ns);

        let done = Vec::from_iter(machine.cpus.iter().zip(before).map(|(cpu, old)| cpu.work - old));
        let sum = |count: fn(&Work) -> u64| done.iter().map(count).sum::<u64>() as f64;
        let (executed, reactors) = (sum(|work| work.executed), done.len() as f64);
        let most = done.iter().map(|work| work.executed).max().unwrap_or(0) as f64;
        Forecast {
            requests_per_second: executed * 1e9 / self.measured_ns as f64,
            busiest: most * reactors / executed.max(1.0),
            steered_share: sum(|work| work.forwarded) / sum(|work| work.received).max(1.0),
            copied_share: sum(|work| work.copy_reads) / executed.max(1.0),
            lock_wait_share: machine.locks.waited_ns as f64 / self.measured_ns as f64 / reactors,
        }
    }
}

impl Machine {
    fn new(scenario: &Scenario, costs: &Costs) -> Self {
        let Scenario { options, traffic, connections_per_reactor, seed, .. } = scenario;
        let (reactors, memory_bytes) =
            (options.reactor_cpus.len(), traffic.memory_bytes() as usize);
        let mut simulation =
            Simulation::new(Options { memory_bytes, hash_seed: *seed, ..options.clone() });
        (0..reactors * connections_per_reactor).for_each(|_| _ = simulation.connect());
        let mut clients = Clients::new(traffic.clone(), *seed);
        clients.fill(&mut simulation);
        let cpus = simulation.nodes.iter_mut().map(|node| {
            node.reactor.locked_jobs();
            Cpu { work: node.reactor.work(), ..Cpu::default() }
        });
        Self {
            cpus: cpus.collect(),
            awaited_bytes: vec![0; simulation.wires.len()],
            agenda: (0..reactors).map(|cpu| Reverse((0, cpu))).collect(),
            prices: Prices::new(costs, traffic, reactors),
            locks: Locks::new(costs, options.partitions.get().into()),
            // Past the second in which it was filled, so that those requests are forgotten.
            skipped_ns: simulation.now_ns + 2_000_000_000,
            simulation,
            clients,
        }
    }

    fn run_until(&mut self, end_ns: u64) {
        while let Some(&Reverse((now_ns, cpu))) =
            self.agenda.peek().filter(|next| next.0.0 < end_ns)
        {
            self.agenda.pop();
            self.simulation.now_ns = now_ns + self.skipped_ns;
            let delay_ns = match self.cpus[cpu].state {
                State::InTurn => {
                    match self.locks.advance(cpu, &mut self.cpus[cpu].stretches, now_ns) {
                        None => self.end_turn(cpu, now_ns),
                        delay_ns => delay_ns,
                    }
                }
                State::BetweenTurns | State::Asleep => Some(self.turn(cpu)),
            };
            self.agenda.extend(delay_ns.map(|delay_ns| Reverse((now_ns + delay_ns, cpu))));
        }
    }

    /// Connections are dealt out in rotation.
    fn wires_of(&self, cpu: usize) -> impl Iterator<Item = usize> + use<> {
        (cpu..self.simulation.wires.len()).step_by(self.cpus.len())
    }

    /// Gives the time of all that it did outside locks.
    fn turn(&mut self, cpu: usize) -> u64 {
        let mut before = Vec::new();
        for number in self.wires_of(cpu) {
            let wire = &mut self.simulation.wires[number];
            if wire.replies.len() == self.awaited_bytes[number] {
                self.awaited_bytes[number] = self.clients.ask(wire);
            }
            before.push((number, wire.backlog_bytes(), wire.replies.len()));
        }
        let Simulation { nodes, wires, now_ns, .. } = &mut self.simulation;
        let (node, cpu) = (&mut nodes[cpu], &mut self.cpus[cpu]);
        (cpu.state, cpu.to_wake) = (State::InTurn, node.turn(wires, *now_ns, |bytes| bytes));

        let mut sockets = Sockets::default();
        for (number, backlog_bytes, reply_bytes) in before {
            sockets.add(backlog_bytes - wires[number].backlog_bytes());
            sockets.add(wires[number].replies.len() - reply_bytes);
        }
        let work = node.reactor.work() - std::mem::replace(&mut cpu.work, node.reactor.work());
        let partitions = std::mem::take(node.reactor.locked_jobs());
        let price = self.prices.of_turn(&work, &sockets, partitions.len(), cpu.to_wake.len());
        cpu.stretches = Stretches::new(partitions, price.locked_job_ns, work.stores > 0);
        price.unlocked_ns.ceil() as u64
    }

    /// Gives the time until its next turn, or `None` if it sleeps.
    fn end_turn(&mut self, cpu: usize, now_ns: u64) -> Option<u64> {
        for peer in std::mem::take(&mut self.cpus[cpu].to_wake).into_iter().map(ReactorId::index) {
            self.simulation.nodes[peer].wake();
            if self.cpus[peer].state == State::Asleep {
                self.cpus[peer].state = State::BetweenTurns;
                self.agenda.push(Reverse((now_ns + self.prices.wakeup_ns(), peer)));
            }
        }
        let wires = &self.simulation.wires;
        let is_answered = |number: usize| wires[number].replies.len() == self.awaited_bytes[number];
        let goes_on = self.simulation.is_runnable(cpu) || self.wires_of(cpu).any(is_answered);
        self.cpus[cpu].state = if goes_on { State::BetweenTurns } else { State::Asleep };
        goes_on.then_some(0)
    }
}
