//! Each reactor's hold on its CPU: how long it waits for it, and whether it is pinned to it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_host::{Cpus, SchedStat};
use tessera_reactor::ReactorId;

use crate::plan::layout::Layout;

/// Each reactor calls the methods on its own thread.
pub struct ReactorCpus {
    all: Cpus,
    pinned_to: Vec<Option<usize>>,
    /// By reactor. It holds `None` if the kernel keeps no such figures.
    statistics: Vec<OnceLock<Option<SchedStat>>>,
    has_floated: AtomicBool,
}

impl ReactorCpus {
    pub fn new(layout: &Layout) -> Self {
        Self {
            all: layout.cpus.clone(),
            pinned_to: layout.reactor_cpus(),
            statistics: (0..layout.reactors).map(|_| OnceLock::new()).collect(),
            has_floated: AtomicBool::new(false),
        }
    }

    pub fn run_queue_time(&self, reactor: ReactorId) -> Option<Duration> {
        let open = || {
            let opened = SchedStat::of_this_thread();
            if let (Err(cause), ReactorId(0)) = (&opened, reactor) {
                tracing::info!("reactors cannot tell whether they share their CPUs: {cause}");
            }
            opened.ok()
        };
        self.statistics[reactor.index()].get_or_init(open).as_ref()?.run_queue_time().ok()
    }

    /// False if the kernel refuses, or if somebody else has changed the thread's mask.
    pub fn set_floating(&self, reactor: ReactorId, is_floating: bool) -> bool {
        let Some(cpu) = Cpus::of(self.pinned_to[reactor.index()]) else { return false };
        let (before, cpus) = if is_floating { (&cpu, &self.all) } else { (&self.all, &cpu) };
        if Cpus::of_this_thread().ok().as_ref() != Some(before) {
            return false;
        }
        match cpus.confine_this_thread() {
            Err(cause) => {
                tracing::debug!("cannot put reactor {reactor} on CPUs {cpus}: {cause}");
                return false;
            }
            Ok(()) if is_floating && !self.has_floated.swap(true, Relaxed) => tracing::info!(
                "reactor {reactor} shares CPU {cpu} with another program, so it is unpinned; any \
                 reactor floats like this while its CPU is shared, unless reactors.pin is true"
            ),
            Ok(()) => tracing::debug!("reactor {reactor} now runs on CPUs {cpus}"),
        }
        true
    }
}
