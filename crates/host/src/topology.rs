//! Which CPUs are near each other.

use crate::{Cpus, Host};

const CPUS: &str = "sys/devices/system/cpu";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    NumaNode,
    L3Cache,
}

impl Host {
    /// The same number for CPUs of the same domain: the node's own, or a cache's lowest CPU.
    /// `None` if the kernel does not say.
    pub fn domain_of(&self, cpu: usize, domain: Domain) -> Option<usize> {
        match domain {
            Domain::NumaNode => {
                let names = self.list(format!("{CPUS}/cpu{cpu}"));
                names.iter().find_map(|name| name.strip_prefix("node")?.parse().ok())
            }
            Domain::L3Cache => {
                let caches = format!("{CPUS}/cpu{cpu}/cache");
                let read = |name: &str, file| self.read(format!("{caches}/{name}/{file}"));
                let is_l3 = |name: &String| read(name, "level").is_some_and(|n| n.trim() == "3");
                let name = self.list(&caches).into_iter().find(is_l3)?;
                Cpus::parse(&read(&name, "shared_cpu_list")?)?.iter().next()
            }
        }
    }

    pub fn has_several_nodes(&self) -> bool {
        let online = self.read("sys/devices/system/node/online");
        online.is_some_and(|nodes| nodes.contains([',', '-']))
    }

    fn list(&self, folder: impl AsRef<std::path::Path>) -> Vec<String> {
        let entries = std::fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}
