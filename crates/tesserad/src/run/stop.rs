//! Ends the server, once it accepts no more: answers what was received, and saves the cache.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tessera_drivers::Wakers;
use tessera_host::Failure;
use tessera_reactor::ControlHandle;

use super::restart::{self, RestartFile, Site};
use super::threads::Running;
use crate::os::systemd::Supervisor;
use crate::plan::layout::Plan;

/// For clients that do not read their replies, or never stop sending.
const DRAIN_WITHIN: Duration = Duration::from_secs(2);
const DRAIN_EVERY: Duration = Duration::from_millis(5);
const HALT_WITHIN: Duration = Duration::from_secs(10);

pub struct Serving {
    pub running: Running,
    pub remote: ControlHandle,
    pub wakers: Wakers,
    pub file: Option<RestartFile>,
}

impl Serving {
    pub fn stop(self, signal: Signal, plan: &Plan, supervisor: &Supervisor) -> Result<(), Failure> {
        self.drain();
        let Self { running, remote, wakers, file } = self;
        let Some(file) = file else { return Ok(()) };
        if signal == Signal::SIGINT {
            tracing::warn!(
                "the cache is not saved: that takes SIGTERM, SIGUSR1 or `shutdown graceful`"
            );
            return Ok(());
        }
        wakers.wake_any(remote.halt());
        let mut reactors = running.await_halt(Instant::now() + HALT_WITHIN)?;
        let mut contents = tessera_reactor::take_contents(&mut reactors, wakers.now_ns());
        let site = Site { plan, supervisor, wakers: &wakers };
        let saved = restart::save(&file, &mut contents, remote.started(), site);
        // Exiting frees them far sooner.
        std::mem::forget((reactors, contents));
        saved
    }

    fn drain(&self) {
        let deadline = Instant::now() + DRAIN_WITHIN;
        // At least once, since datagrams are not counted.
        loop {
            self.wakers.wake_any(self.remote.drain());
            std::thread::sleep(DRAIN_EVERY);
            if self.remote.connections() == 0 || Instant::now() >= deadline {
                break;
            }
        }
        if let left @ 1.. = self.remote.connections() {
            tracing::warn!(
                "closing connections that have not finished in {DRAIN_WITHIN:?}: {left}"
            );
        }
    }
}
