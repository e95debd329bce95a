//! Latency and balance under a mix of light and heavy connections, in an open loop.

use tessera_reactor::Options;

use super::machine::SimMachine;
use super::open_loop::OpenLoop;
use crate::{Costs, Traffic};

/// Some of the connections, and the multiget that they send.
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    /// Relative to the other weights.
    pub share: f64,
    pub keys: usize,
}

/// All connections send at the same rate. The NIC has a queue for each reactor's CPU, and gives
/// each connection one at random.
pub struct Mix {
    pub options: Options,
    /// Only its keys and sizes count.
    pub traffic: Traffic,
    pub connections: usize,
    pub weights: Vec<Weight>,
    pub requests_per_second: f64,
    pub warm_up_ns: u64,
    pub measured_ns: u64,
    pub seed: u64,
}

/// Simulated, not measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MixForecast {
    /// `None` if it is overloaded.
    pub median_and_p99_ns: Option<[u64; 2]>,
    /// The mean share of their time that reactors were busy.
    pub busy: f64,
    /// By how much the busiest one's time exceeds that of the least busy, as a share of that.
    pub busy_spread: f64,
    pub migrations: u64,
}

impl Mix {
    pub fn run(&self, costs: &Costs) -> MixForecast {
        let (mut open_loop, mut machine) = OpenLoop::with_machine(self, costs);
        open_loop.play(&mut machine, self.warm_up_ns);
        open_loop.take_median_and_p99_ns();
        let migrations =
            |machine: &SimMachine| machine.cpus.iter().map(|cpu| cpu.work.migrations).sum::<u64>();
        let migrations_before = migrations(&machine);
        machine.cpus.iter_mut().for_each(|cpu| cpu.busy_ns = 0);
        open_loop.play(&mut machine, self.warm_up_ns + self.measured_ns);

        let busy = || {
            machine.cpus.iter().map(|cpu| (cpu.busy_ns as f64 / self.measured_ns as f64).min(1.0))
        };
        MixForecast {
            median_and_p99_ns: open_loop.take_median_and_p99_ns(),
            busy: busy().sum::<f64>() / machine.cpus.len() as f64,
            busy_spread: busy().fold(0.0, f64::max) / busy().fold(f64::MAX, f64::min) - 1.0,
            migrations: migrations(&machine) - migrations_before,
        }
    }
}
