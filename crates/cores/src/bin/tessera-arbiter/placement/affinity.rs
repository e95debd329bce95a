//! Without cpusets: holders are pinned, and only the other seats' threads keep off their cores.

use std::collections::BTreeMap;
use std::io;

use nix::unistd::Pid;
use tessera_host::Cpus;

use super::Placement;
use crate::process::{Process, Thread};

pub struct Affinity {
    unmanaged: Cpus,
    threads: BTreeMap<(Pid, Pid), TrackedThread>,
}

struct TrackedThread {
    thread: Thread,
    original: Option<Cpus>,
    /// More than one while it changes seats.
    seats: usize,
    cpu: Option<usize>,
}

impl Affinity {
    pub fn new(unmanaged: Cpus) -> Self {
        Self { unmanaged, threads: BTreeMap::new() }
    }
}

impl TrackedThread {
    fn confine(&self, cpus: &Cpus) -> io::Result<()> {
        cpus.confine_thread(self.thread.checked_id()?)
    }

    fn join(&self, unmanaged: &Cpus) {
        let own = self.original.as_ref().and_then(|own| own.filter(|cpu| unmanaged.contains(cpu)));
        // It has ended, or its cpuset has none of these. Either way it stays as it is.
        _ = self.confine(own.as_ref().unwrap_or(unmanaged));
    }
}

impl Placement for Affinity {
    fn cgroup(&self) -> Option<String> {
        None
    }

    fn add_process(&mut self, process: &Process) -> Result<(), String> {
        let unchanged = Cpus::of_thread(process.id).and_then(|own| own.confine_thread(process.id));
        unchanged.map_err(|cause| {
            format!("the arbiter may not move its threads: {cause}; run both as one user, or the arbiter as root")
        })
    }

    fn add_thread(&mut self, thread: &Thread) {
        let tracked = self.threads.entry(thread.key()).or_insert_with(|| {
            let original = thread.checked_id().and_then(Cpus::of_thread).ok();
            let tracked = TrackedThread { thread: thread.clone(), original, seats: 0, cpu: None };
            tracked.join(&self.unmanaged);
            tracked
        });
        tracked.seats += 1;
    }

    fn remove_thread(&mut self, thread: &Thread) {
        let Some(tracked) = self.threads.get_mut(&thread.key()) else { return };
        tracked.seats -= 1;
        if tracked.seats == 0 {
            _ = tracked.original.as_ref().map(|original| tracked.confine(original));
            self.threads.remove(&thread.key());
        }
    }

    fn pin(&mut self, thread: &Thread, cpu: usize) -> io::Result<()> {
        let tracked = self.threads.get_mut(&thread.key()).expect("a seat's thread has been added");
        tracked.cpu = Some(cpu);
        tracked.confine(&Cpus::of([cpu]).expect("there is one"))
    }

    fn clear(&mut self, cpu: usize) {
        for holder in self.threads.values_mut().filter(|one| one.cpu == Some(cpu)) {
            holder.cpu = None;
            holder.join(&self.unmanaged);
        }
    }

    fn leave_unmanaged(&mut self, cpus: Cpus) {
        if self.unmanaged != cpus {
            self.threads.values().filter(|one| one.cpu.is_none()).for_each(|one| one.join(&cpus));
            self.unmanaged = cpus;
        }
    }
}
