//! Stops a server that no longer accepts connections: answers what it has received, and saves
//! the cache.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tessera_drivers::{Backend, Disk, Wakers};
use tessera_host::Failure;
use tessera_reactor::ControlHandle;

use super::restart::{self, Environment, RestartFile};
use super::threads::RunningReactors;
use crate::metrics::Serving;
use crate::os::systemd::Systemd;
use crate::plan::layout::Layout;

/// For clients that do not read their replies, or never stop sending.
const DRAIN_WITHIN: Duration = Duration::from_secs(2);
const DRAIN_EVERY: Duration = Duration::from_millis(5);
const HALT_WITHIN: Duration = Duration::from_secs(10);

pub struct Server {
    pub running: RunningReactors,
    pub control: ControlHandle,
    pub wakers: Wakers,
    pub backend: Backend,
    pub file: Option<RestartFile>,
    pub disk: Option<Disk>,
    pub metrics: Option<Serving>,
}

impl Server {
    /// Leaves the scrapers to another process.
    pub fn stop_metrics(&self) {
        self.metrics.iter().for_each(Serving::stop_accepting);
    }

    pub fn stop(self, signal: Signal, layout: &Layout, systemd: &Systemd) -> Result<(), Failure> {
        self.drain();
        let Self { running, control, wakers, file, disk, .. } = self;
        let Some(file) = file else { return Ok(()) };
        if signal == Signal::SIGINT {
            tracing::warn!(
                "the cache is not saved: that takes SIGTERM, SIGUSR1 or `shutdown graceful`"
            );
            return Ok(());
        }
        wakers.wake_any(control.halt());
        let mut reactors = running.await_halt(Instant::now() + HALT_WITHIN)?;
        let mut contents = tessera_reactor::take_contents(&mut reactors, wakers.now_ns());
        let environment = Environment { layout, systemd, wakers: &wakers, disk: disk.as_ref() };
        let saved = restart::save(&file, &mut contents, control.started(), environment);
        // Exiting frees them far sooner.
        std::mem::forget((reactors, contents));
        saved
    }

    fn drain(&self) {
        let deadline = Instant::now() + DRAIN_WITHIN;
        // At least once, since datagrams are not counted.
        loop {
            self.wakers.wake_any(self.control.drain());
            std::thread::sleep(DRAIN_EVERY);
            if self.control.connections() == 0 || Instant::now() >= deadline {
                break;
            }
        }
        if let left @ 1.. = self.control.connections() {
            tracing::warn!(
                "closing connections that have not finished in {DRAIN_WITHIN:?}: {left}"
            );
        }
    }
}
