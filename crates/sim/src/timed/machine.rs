//! The CPUs, and which of them acts next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tessera_reactor::{Options, ReactorId, Work};

use super::locks::{Locks, Stretches};
use super::price::{Prices, Sockets};
use crate::clients::Clients;
use crate::{Costs, Simulation, Wire};

pub(super) struct Machine {
    pub simulation: Simulation,
    pub cpus: Vec<Cpu>,
    pub locks: Locks,
    /// How far the reactors' clock is ahead.
    pub skipped_ns: u64,
    /// The least time between two turns that find nothing. More makes a run quicker.
    pub spin_ns: u64,
    /// Each CPU that is not asleep is in here once.
    agenda: BinaryHeap<Reverse<(u64, usize)>>,
    prices: Prices,
}

#[derive(Default)]
pub(super) struct Cpu {
    pub work: Work,
    /// In turns that did work.
    pub busy_ns: u64,
    state: State,
    /// What is left of its turn.
    stretches: Stretches,
    to_wake: Vec<ReactorId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    BetweenTurns,
    Working {
        since_ns: u64,
    },
    /// In a turn that finds nothing.
    Looking,
    /// In the turns of that kind that are left out.
    Spinning,
    Asleep,
}

impl Machine {
    /// With a connection for each inlet, and all the clients' keys in the cache.
    pub fn new(
        options: Options,
        costs: &Costs,
        clients: &mut Clients,
        inlets: impl Iterator<Item = Option<u32>>,
    ) -> Self {
        let (reactors, partitions) = (options.reactor_cpus.len(), options.partitions.get());
        let memory_bytes = clients.traffic.memory_bytes() as usize;
        let mut simulation = Simulation::new(Options { memory_bytes, ..options });
        inlets.for_each(|inlet| _ = simulation.connect_to(0, inlet));
        clients.fill(&mut simulation);
        let cpus = simulation.nodes.iter_mut().map(|node| {
            node.reactor.locked_jobs();
            Cpu { work: node.reactor.work(), ..Cpu::default() }
        });
        Self {
            cpus: cpus.collect(),
            agenda: (0..reactors).map(|cpu| Reverse((0, cpu))).collect(),
            prices: Prices::new(costs, &clients.traffic, reactors),
            locks: Locks::new(costs, partitions.into()),
            // Past the second in which it was filled, so that those requests are forgotten.
            skipped_ns: simulation.now_ns + 2_000_000_000,
            spin_ns: 0,
            simulation,
        }
    }

    /// Whenever a turn that did work ends, `hear` gets the time, its reactor and all the wires.
    pub fn run_until(&mut self, end_ns: u64, mut hear: impl FnMut(u64, usize, &mut [Wire])) {
        while let Some(&Reverse((now_ns, cpu))) =
            self.agenda.peek().filter(|next| next.0.0 < end_ns)
        {
            self.agenda.pop();
            self.simulation.now_ns = now_ns + self.skipped_ns;
            let delay_ns = match self.cpus[cpu].state {
                State::BetweenTurns | State::Asleep => Some(self.turn(cpu, now_ns)),
                State::Looking if self.spin_ns > 0 => self.end_turn(cpu, now_ns).then(|| {
                    self.cpus[cpu].state = State::Spinning;
                    self.spin_ns
                }),
                State::Looking | State::Spinning => self.end_turn(cpu, now_ns).then_some(0),
                State::Working { since_ns } => {
                    self.locks.advance(cpu, &mut self.cpus[cpu].stretches, now_ns).or_else(|| {
                        self.cpus[cpu].busy_ns += now_ns - since_ns;
                        hear(now_ns, cpu, &mut self.simulation.wires);
                        self.end_turn(cpu, now_ns).then_some(0)
                    })
                }
            };
            self.agenda.extend(delay_ns.map(|delay_ns| Reverse((now_ns + delay_ns, cpu))));
        }
    }

    pub fn wake(&mut self, cpu: usize, now_ns: u64) {
        if self.cpus[cpu].state == State::Asleep {
            self.cpus[cpu].state = State::BetweenTurns;
            self.agenda.push(Reverse((now_ns + self.prices.wakeup_ns(), cpu)));
        }
    }

    /// Gives the time of all that it did outside locks.
    fn turn(&mut self, cpu: usize, since_ns: u64) -> u64 {
        let Simulation { nodes, wires, now_ns, .. } = &mut self.simulation;
        let (node, cpu, mut sockets) = (&mut nodes[cpu], &mut self.cpus[cpu], Sockets::default());
        node.work(wires, *now_ns, |bytes| sockets.add(bytes));
        std::mem::swap(&mut cpu.to_wake, &mut node.woken);

        let work = node.reactor.work() - std::mem::replace(&mut cpu.work, node.reactor.work());
        let is_idle = work == Work::default() && sockets == Sockets::default();
        cpu.state = if is_idle { State::Looking } else { State::Working { since_ns } };
        let partitions = std::mem::take(node.reactor.locked_jobs());
        let price = self.prices.of_turn(&work, &sockets, partitions.len(), cpu.to_wake.len());
        cpu.stretches = Stretches::new(partitions, price.locked_job_ns, work.stores > 0);
        price.unlocked_ns.ceil() as u64
    }

    /// False if it sleeps.
    fn end_turn(&mut self, cpu: usize, now_ns: u64) -> bool {
        while let Some(peer) = self.cpus[cpu].to_wake.pop().map(ReactorId::index) {
            self.wake(peer, now_ns);
        }
        self.simulation.nodes[cpu].rest(self.simulation.now_ns);
        let goes_on = self.simulation.is_runnable(cpu);
        self.cpus[cpu].state = if goes_on { State::BetweenTurns } else { State::Asleep };
        goes_on
    }
}
