//! Each reactor's hold on its CPU: how long it waits for it, and whether it is pinned to it.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tessera_host::{Cpus, SchedStat};
use tessera_reactor::ReactorId;

use crate::plan::layout::Layout;

thread_local! {
    static SCHEDSTAT: RefCell<Option<SchedStat>> = const { RefCell::new(None) };
}

/// Call on each reactor's thread at the start, since clients may later take all descriptors.
pub fn open_schedstat() -> io::Result<()> {
    SchedStat::of_this_thread().map(|opened| SCHEDSTAT.set(Some(opened)))
}

/// Of this thread. `None` if the kernel keeps no such figures.
pub fn run_queue_time() -> Option<Duration> {
    SCHEDSTAT.with_borrow(|opened| opened.as_ref()?.run_queue_time().ok())
}

/// Each reactor calls the methods on its own thread.
pub struct ReactorCpus {
    all: Cpus,
    pinned_to: Vec<Option<usize>>,
    has_floated: AtomicBool,
}

impl ReactorCpus {
    pub fn new(layout: &Layout) -> Self {
        Self {
            all: layout.cpus.clone(),
            pinned_to: layout.reactor_cpus(),
            has_floated: AtomicBool::new(false),
        }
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
