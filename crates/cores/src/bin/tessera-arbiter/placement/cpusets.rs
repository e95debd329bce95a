//! Exclusive cores: a cpuset for each, and one for all other work that shrinks and grows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::Flock;
use nix::unistd::{Pid, Uid};
use tessera_host::files::read_table;
use tessera_host::{Cpus, Failure};

use super::Placement;
use super::cgroup::{self, Cgroup};
use super::undo::{Confined, Origin, UndoLog};
use crate::allocator::CpuLayout;
use crate::limited_log;
use crate::process::{Process, Thread};

/// A client that starts thousands of threads must not hold up the others.
const MOVES_PER_SWEEP: usize = 256;

pub struct Cpusets {
    cgroup: Cgroup,
    confined: Vec<Cgroup>,
    undo_log: UndoLog,
    unmanaged: Cpus,
    /// For each CPU that can be granted.
    holders: BTreeMap<usize, Option<Pid>>,
    _lock: Flock<File>,
}

impl Cpusets {
    pub fn create(
        cgroup: Cgroup,
        confined: Vec<Cgroup>,
        layout: &CpuLayout,
        undo_log: PathBuf,
    ) -> io::Result<Self> {
        let mut cpusets = Self {
            _lock: cgroup.lock()?,
            undo_log: UndoLog::new(undo_log, &cgroup),
            unmanaged: cgroup.cpus.clone(),
            holders: layout.grantable.iter().map(|cpu| (cpu, None)).collect(),
            cgroup,
            confined,
        };
        cpusets.build().inspect_err(|_| drop(cpusets.restore()))?;
        Ok(cpusets)
    }

    fn build(&mut self) -> io::Result<()> {
        let cgroup = &self.cgroup;
        // They may be those of a killed arbiter whose undo log is lost.
        cgroup.remove_children()?;
        for other in &self.confined {
            let file = other.folder.join("cpuset.cpus");
            let mut options = File::options();
            options.write(true).open(&file).map_err(|x| cgroup::explain("write", &file, &x))?;
            let (folder, effective) = (other.folder.clone(), other.cpus.to_string());
            let setting = read_table(file)?.trim().into();
            self.undo_log.confined.push(Confined { folder, setting, effective });
        }
        let controllers = cgroup.folder.join("cgroup.subtree_control");
        self.undo_log.has_enabled_cpusets =
            cgroup.is_v2 && !read_table(&controllers)?.contains("cpuset");
        self.undo_log.save()?;

        cgroup.create_child(&cgroup.unmanaged())?;
        if self.undo_log.has_enabled_cpusets {
            cgroup::write(&controllers, "+cpuset")?;
        }
        cgroup::set_cpus(&cgroup.unmanaged(), &self.unmanaged)?;
        for &cpu in self.holders.keys() {
            cgroup.create_child(&cgroup.core(cpu))?;
            cgroup::set_cpus(&cgroup.core(cpu), cpu)?;
        }
        self.sweep(&cgroup.folder, None, usize::MAX);
        // The arbiter is unmanaged work too.
        self.move_in(&*Process::open(Pid::this(), Uid::effective().as_raw())?)
    }

    fn move_in(&mut self, process: &Process) -> io::Result<()> {
        let hidden = || io::Error::other("its cgroup is outside the arbiter's cgroup namespace");
        let folder = self.cgroup.folder_of(process).ok_or_else(hidden)?;
        if self.cgroup.is_child(&folder) {
            return Ok(());
        }
        if folder != self.cgroup.folder {
            let origin = Origin { start_time: process.start_time(), folder };
            self.undo_log.origins.insert(process.id.as_raw(), origin);
            self.undo_log.save()?;
        }
        cgroup::move_process(process.id, &self.cgroup.unmanaged())
    }

    /// Sends the folder's threads to the unmanaged work.
    fn sweep(&self, folder: &Path, except: Option<Pid>, limit: usize) {
        let threads = self.cgroup.threads_in(folder).into_iter();
        threads.filter(|&one| Some(one) != except).take(limit).for_each(|one| self.unmanage(one));
    }

    fn unmanage(&self, thread: Pid) {
        match self.cgroup.move_thread(thread, &self.cgroup.unmanaged()) {
            Err(cause) if cause.raw_os_error() != Some(libc::ESRCH) => {
                limited_log::warn(format_args!(
                    "thread {thread} may share a granted core: {cause}"
                ));
            }
            _ => {}
        }
    }

    fn narrow_others(&self) {
        let is_granted = |cpu| self.cgroup.cpus.contains(cpu) && !self.unmanaged.contains(cpu);
        for other in &self.confined {
            let left = other.cpus.filter(|cpu| !is_granted(cpu));
            narrow(&other.folder, left.as_ref().unwrap_or(&self.unmanaged));
        }
    }
}

fn narrow(folder: &Path, cpus: &Cpus) {
    if let Err(cause) = cgroup::set_cpus(folder, cpus) {
        limited_log::warn(format_args!("{cause}; its work may share granted cores"));
    }
}

impl Placement for Cpusets {
    fn cgroup(&self) -> Option<String> {
        let all = [&self.cgroup].into_iter().chain(&self.confined);
        Some(Vec::from_iter(all.map(Cgroup::to_string)).join(", "))
    }

    fn add_process(&mut self, process: &Process) -> Result<(), String> {
        self.move_in(process).map_err(|cause| {
            self.remove_process(process);
            let cgroup = &self.cgroup;
            format!("{cause}; start the client in {cgroup}, or the arbiter as the machine's root")
        })
    }

    fn remove_process(&mut self, process: &Process) {
        if let Some(origin) = self.undo_log.origins.remove(&process.id.as_raw()) {
            origin.restore(process.id.as_raw(), &self.cgroup);
            // An entry too many does no harm.
            _ = self.undo_log.save();
        }
    }

    fn pin(&mut self, thread: &Thread, cpu: usize) -> io::Result<()> {
        self.sweep(&self.cgroup.folder, None, MOVES_PER_SWEEP);
        let id = thread.checked_id()?;
        self.holders.insert(cpu, Some(id));
        self.cgroup.move_thread(id, &self.cgroup.core(cpu))
    }

    fn clear(&mut self, cpu: usize) {
        self.holders.insert(cpu, None);
        // Threads that the holder has started are there too.
        self.sweep(&self.cgroup.core(cpu), None, MOVES_PER_SWEEP);
    }

    fn leave_unmanaged(&mut self, cpus: Cpus) {
        if self.unmanaged != cpus {
            narrow(&self.cgroup.unmanaged(), &cpus);
            self.unmanaged = cpus;
            self.narrow_others();
        }
    }

    fn run_maintenance(&mut self) {
        self.sweep(&self.cgroup.folder, None, MOVES_PER_SWEEP);
        for (&cpu, &holder) in &self.holders {
            self.sweep(&self.cgroup.core(cpu), holder, MOVES_PER_SWEEP);
        }
        // systemd writes its own settings again when it reloads.
        self.narrow_others();
    }

    fn restore(&mut self) -> Result<(), Failure> {
        self.undo_log.undo(Some(&self.cgroup)).map_err(|cause| {
            Failure::System(format!("{cause}; the arbiter's next start tries again"))
        })
    }
}
