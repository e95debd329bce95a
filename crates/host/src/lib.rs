//! What the machine offers this process. Files are read under a root that tests can replace.

#![forbid(unsafe_code)]

mod cgroup;
mod cpus;
mod topology;

use std::path::PathBuf;

pub use cpus::Cpus;
pub use topology::Domain;

pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The CPUs that `isolcpus` keeps out of every inherited affinity mask.
    pub fn isolated_cpus(&self) -> Option<Cpus> {
        Cpus::parse(&self.read("sys/devices/system/cpu/isolated")?)
    }

    fn read(&self, path: impl AsRef<std::path::Path>) -> Option<String> {
        std::fs::read_to_string(self.root.join(path)).ok()
    }
}
