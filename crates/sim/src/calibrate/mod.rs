//! Measures [`Costs`] on this machine. Nothing else should run meanwhile.

mod kernel;
mod reactors;
mod threads;

use std::io;

use tessera_host::Cpus;

use self::reactors::Testbeds;
use crate::Costs;

pub struct Calibrator {
    testbeds: Testbeds,
    cpus: [usize; 2],
}

impl Calibrator {
    /// Costs are those of a cache of `items` items, between the two `cpus`.
    pub fn new(items: u64, cpus: [usize; 2]) -> Self {
        Self { testbeds: Testbeds::new(items), cpus }
    }

    /// One short round, which is noisy. Take the [`Costs::median`] of several.
    pub fn round(&mut self) -> io::Result<Costs> {
        let mut costs = Costs::default();
        let mut measure = || {
            pin(self.cpus[0])?;
            self.testbeds.measure(&mut costs);
            kernel::measure(&mut costs)?;
            threads::measure(self.cpus[1], &mut costs)
        };
        // On a thread of its own, so that the caller's keeps its CPUs.
        std::thread::scope(|threads| {
            threads.spawn(&mut measure).join().expect("it does not panic")
        })?;
        Ok(costs)
    }
}

fn pin(cpu: usize) -> io::Result<()> {
    Cpus::parse(&cpu.to_string()).ok_or(io::ErrorKind::InvalidInput)?.confine_this_thread()
}

/// The mean time of one call.
fn mean_ns(calls: u32, mut call: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let started = std::time::Instant::now();
    (0..calls).try_for_each(|_| call())?;
    Ok(started.elapsed().as_nanos() as f64 / f64::from(calls))
}
