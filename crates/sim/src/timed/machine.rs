//! The CPUs, and which of them acts next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tessera_reactor::{ControlHandle, Options, ReactorId, SteeringMode, Work};

use super::cost_model::{CostModel, SocketCalls};
use super::locks::{LockedJobs, Locks};
use crate::clients::RequestGenerator;
use crate::{Costs, Simulation, Wire};

pub(super) struct SimMachine {
    pub simulation: Simulation,
    pub cpus: Vec<Cpu>,
    pub locks: Locks,
    /// How far the reactors' clock is ahead.
    pub skipped_ns: u64,
    /// The least time between two turns that find nothing. More makes a run quicker.
    pub spin_ns: u64,
    /// Each CPU that is not asleep is in here once.
    schedule: BinaryHeap<Reverse<(u64, usize)>>,
    cost_model: CostModel,
    control: ControlHandle,
}

#[derive(Default)]
pub(super) struct Cpu {
    pub work: Work,
    /// In turns that did work.
    pub busy_ns: u64,
    /// All its CPU time: with spinning, and with falling asleep and waking.
    pub awake_ns: u64,
    state: CpuState,
    /// What is left of its turn.
    locked_jobs: LockedJobs,
    to_wake: Vec<ReactorId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CpuState {
    #[default]
    BetweenTurns,
    Working {
        since_ns: u64,
    },
    /// In a turn that finds nothing.
    Polling,
    /// In the turns of that kind that are left out.
    Spinning,
    Asleep,
}

impl SimMachine {
    /// With a connection for each receive source. All the generator's keys have been stored.
    pub fn new(
        options: Options,
        costs: &Costs,
        generator: &mut RequestGenerator,
        receive_sources: impl Iterator<Item = Option<u32>>,
    ) -> Self {
        let (reactors, partitions) = (options.reactor_cpus.len(), options.partitions.get());
        let waits_for_locks = options.shares_partitions();
        // Filling waits until the reactors sleep, which under `busy-poll` they never do.
        let (polls, spin_us) = (options.steering == SteeringMode::BusyPoll, options.spin_us);
        let steering = if polls { SteeringMode::Eventfd } else { options.steering };
        let mut simulation = Simulation::new(Options { steering, ..options });
        let control = simulation.admission.control_handle();
        receive_sources.for_each(|source| _ = simulation.connect_to(0, source));
        generator.fill(&mut simulation);
        if polls {
            simulation.wake_any(control.set_steering(SteeringMode::BusyPoll, spin_us));
        }
        let cpus = simulation.drivers.iter_mut().map(|driver| {
            driver.reactor.locked_jobs();
            Cpu { work: driver.reactor.work(), ..Cpu::default() }
        });
        Self {
            cpus: cpus.collect(),
            schedule: (0..reactors).map(|cpu| Reverse((0, cpu))).collect(),
            cost_model: CostModel::new(costs, &generator.traffic, reactors),
            locks: Locks::new(costs, partitions.into(), waits_for_locks),
            control,
            // Past the second in which it was filled, so that those requests are forgotten.
            skipped_ns: simulation.now_ns + 2_000_000_000,
            spin_ns: 0,
            simulation,
        }
    }

    /// After each turn that did work, `on_turn_end` gets the time, the reactor and all the wires.
    pub fn run_until(&mut self, end_ns: u64, mut on_turn_end: impl FnMut(u64, usize, &mut [Wire])) {
        while let Some(&Reverse((now_ns, cpu))) =
            self.schedule.peek().filter(|next| next.0.0 < end_ns)
        {
            self.schedule.pop();
            self.simulation.now_ns = now_ns + self.skipped_ns;
            let delay_ns = match self.cpus[cpu].state {
                CpuState::BetweenTurns | CpuState::Asleep => Some(self.turn(cpu, now_ns)),
                CpuState::Polling if self.spin_ns > 0 => self.end_turn(cpu, now_ns).then(|| {
                    self.cpus[cpu].state = CpuState::Spinning;
                    self.spin_ns
                }),
                CpuState::Polling | CpuState::Spinning => self.end_turn(cpu, now_ns).then_some(0),
                CpuState::Working { since_ns } => {
                    self.locks.advance(cpu, &mut self.cpus[cpu].locked_jobs, now_ns).or_else(|| {
                        self.cpus[cpu].busy_ns += now_ns - since_ns;
                        on_turn_end(now_ns, cpu, &mut self.simulation.wires);
                        self.end_turn(cpu, now_ns).then_some(0)
                    })
                }
            };
            self.cpus[cpu].awake_ns += delay_ns.unwrap_or(self.cost_model.sleep_ns());
            self.schedule.extend(delay_ns.map(|delay_ns| Reverse((now_ns + delay_ns, cpu))));
        }
    }

    pub fn wake(&mut self, cpu: usize, now_ns: u64) {
        if self.cpus[cpu].state == CpuState::Asleep {
            self.cpus[cpu].state = CpuState::BetweenTurns;
            self.schedule.push(Reverse((now_ns + self.cost_model.wakeup_ns(), cpu)));
        }
    }

    /// Gives the time of all that it did outside locks.
    fn turn(&mut self, cpu: usize, since_ns: u64) -> u64 {
        let Simulation { drivers, wires, now_ns, .. } = &mut self.simulation;
        let (driver, cpu, mut sockets) =
            (&mut drivers[cpu], &mut self.cpus[cpu], SocketCalls::default());
        let (control, blocks_before) = (&self.control, self.control.written_blocks());
        let unavailable = self.locks.unavailable(since_ns).iter();
        let held = Vec::from_iter(unavailable.filter_map(|&id| control.borrow_partition(id)));
        driver.work(wires, *now_ns, |bytes| sockets.add(bytes));
        std::mem::swap(&mut cpu.to_wake, &mut driver.woken);
        cpu.to_wake.extend(held.into_iter().filter_map(|give_back| give_back()));
        let pool_ns = self.locks.use_pool(control.written_blocks() - blocks_before, since_ns);

        let work = driver.reactor.work() - std::mem::replace(&mut cpu.work, driver.reactor.work());
        let is_idle = work == Work::default() && sockets == SocketCalls::default();
        cpu.state = if is_idle { CpuState::Polling } else { CpuState::Working { since_ns } };
        let partitions = std::mem::take(driver.reactor.locked_jobs());
        let cost = self.cost_model.of_turn(&work, &sockets, partitions.len(), cpu.to_wake.len());
        cpu.locked_jobs = LockedJobs::new(partitions, cost.locked_job_ns, work.stores > 0);
        cost.unlocked_ns.ceil() as u64 + pool_ns
    }

    /// False if it sleeps.
    fn end_turn(&mut self, cpu: usize, now_ns: u64) -> bool {
        while let Some(peer) = self.cpus[cpu].to_wake.pop().map(ReactorId::index) {
            self.wake(peer, now_ns);
        }
        self.simulation.drivers[cpu].rest(self.simulation.now_ns);
        let goes_on = self.simulation.is_runnable(cpu);
        self.cpus[cpu].state = if goes_on { CpuState::BetweenTurns } else { CpuState::Asleep };
        goes_on
    }
}
