//! Reads the machine's CPUs, memory, limits and NICs, and moves network work off the reactors'
//! CPUs. Files are read under a root that tests can replace.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod cgroup;
mod cpu_time;
mod cpus;
mod failure;
pub mod files;
mod interrupts;
mod irqbalance;
pub mod isolation;
mod nic;
mod schedstat;
mod system;
mod topology;

use std::path::{Path, PathBuf};

pub use cpu_time::CpuTimes;
pub use cpus::Cpus;
pub use failure::Failure;
pub use irqbalance::Irqbalance;
pub use nic::QueueIrq;
pub use schedstat::SchedStat;
pub use system::SleepState;
pub use topology::Domain;

pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        files::read_table(self.path(path)).ok()
    }

    fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// The last part of a symbolic link's target.
    fn link_name(&self, link: impl AsRef<Path>) -> Option<String> {
        Some(self.path(link).read_link().ok()?.file_name()?.to_str()?.into())
    }
}
