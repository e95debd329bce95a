//! Which CPUs are near each other.

use crate::{Cpus, Host};

pub(crate) const CPUS: &str = "sys/devices/system/cpu";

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
            Domain::L3Cache => self.cache_sharers(cpu, 3)?.iter().next(),
        }
    }

    /// For each of `cpus`, those of `among` that are nearest to it: itself, or else those on its
    /// core, its L2 or L3 cache or its node. If none is, all of them.
    pub fn nearest_cpus(
        &self,
        cpus: impl Iterator<Item = usize>,
        among: &Cpus,
    ) -> impl Iterator<Item = Cpus> {
        let levels: [fn(&Self, usize) -> Option<Cpus>; 5] = [
            |_, cpu| Cpus::of([cpu]),
            |host, cpu| Some(host.siblings(cpu)),
            |host, cpu| host.cache_sharers(cpu, 2),
            |host, cpu| host.cache_sharers(cpu, 3),
            Self::node_sharers,
        ];
        // The CPUs of a core, cache or node all have the same list, so it is read only once.
        let mut levels = levels.map(|read| (read, Vec::<Cpus>::new()));
        cpus.map(move |cpu| {
            let nearest = levels.iter_mut().find_map(|(read, groups)| {
                if !groups.iter().any(|group| group.contains(cpu)) {
                    groups.extend(read(self, cpu));
                }
                let group = groups.iter().find(|group| group.contains(cpu))?;
                among.filter(|one| group.contains(one))
            });
            nearest.unwrap_or_else(|| among.clone())
        })
    }

    pub fn has_several_nodes(&self) -> bool {
        let online = self.read("sys/devices/system/node/online");
        online.is_some_and(|nodes| nodes.contains([',', '-']))
    }

    pub fn online_cpus(&self) -> Option<Cpus> {
        self.cpu_list("online")
    }

    /// The CPUs that `isolcpus` keeps out of every inherited affinity mask.
    pub fn isolated_cpus(&self) -> Option<Cpus> {
        self.cpu_list("isolated")
    }

    pub(crate) fn tickless_cpus(&self) -> Option<Cpus> {
        self.cpu_list("nohz_full")
    }

    /// Online or not.
    pub(crate) fn has_cpu(&self, cpu: usize) -> bool {
        self.cpu_list("present").is_some_and(|present| present.contains(cpu))
    }

    /// `None` if the kernel does not say.
    pub fn socket_of(&self, cpu: usize) -> Option<usize> {
        self.read(format!("{CPUS}/cpu{cpu}/topology/physical_package_id"))?.trim().parse().ok()
    }

    /// The hyperthreads of its core, itself included.
    pub fn siblings(&self, cpu: usize) -> Cpus {
        let siblings = self.cpu_list(&format!("cpu{cpu}/topology/thread_siblings_list"));
        siblings.or(Cpus::of([cpu])).expect("there is the CPU itself")
    }

    fn node_sharers(&self, cpu: usize) -> Option<Cpus> {
        let node = self.domain_of(cpu, Domain::NumaNode)?;
        Cpus::parse(&self.read(format!("sys/devices/system/node/node{node}/cpulist"))?)
    }

    fn cache_sharers(&self, cpu: usize, level: u8) -> Option<Cpus> {
        let caches = format!("{CPUS}/cpu{cpu}/cache");
        let read = |name: &str, file| self.read(format!("{caches}/{name}/{file}"));
        let is_wanted =
            |name: &String| read(name, "level").is_some_and(|n| n.trim().parse() == Ok(level));
        let name = self.list(&caches).into_iter().find(is_wanted)?;
        Cpus::parse(&read(&name, "shared_cpu_list")?)
    }

    fn cpu_list(&self, file: &str) -> Option<Cpus> {
        Cpus::parse(&self.read(format!("{CPUS}/{file}"))?)
    }
}
