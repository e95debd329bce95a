//! Which CPUs do the kernel's network work, and which are left for reactors.

use std::collections::{BTreeMap, BTreeSet};

use super::Error;
use crate::{Cpus, Domain, Host};

/// A starting point, not a measured optimum. Sending stays on the reactors whatever the split.
const CORES_PER_NETWORK_CORE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuSplit {
    pub network: Cpus,
    pub reactors: Cpus,
    /// Hyperthreads of network cores, which a reactor would have to share.
    pub unused: Option<Cpus>,
}

impl CpuSplit {
    /// `nodes` are those that the NICs are attached to.
    pub(super) fn new(host: &Host, named: Option<&Cpus>, nodes: &[usize]) -> Result<Self, Error> {
        let online = host.online_cpus().ok_or(Error::NoCpuList)?;
        if let Some(cpu) = named.and_then(|named| named.iter().find(|&cpu| !online.contains(cpu))) {
            let state = if host.has_cpu(cpu) { "is offline" } else { "does not exist" };
            return Err(Error::CpuNotOnline { cpu, state, online });
        }
        let network = named.cloned().unwrap_or_else(|| propose(host, &online, nodes));
        let others = online.without(&network).ok_or(Error::NoCpuForReactors { online })?;
        let apart = others.filter(|cpu| !host.siblings(cpu).intersects(&network));
        let reactors = apart.unwrap_or_else(|| others.clone());
        Ok(Self { unused: others.without(&reactors), network, reactors })
    }

    /// The members of a bond keep to their own nodes, if that leaves no network CPU idle.
    pub(super) fn cpus_for(&self, host: &Host, node: Option<usize>, nodes: &[usize]) -> Cpus {
        let node_of = |cpu| host.domain_of(cpu, Domain::NumaNode);
        let all_are_near =
            self.network.iter().all(|cpu| node_of(cpu).is_some_and(|node| nodes.contains(&node)));
        let own = self.network.filter(|cpu| all_are_near && node_of(cpu) == node);
        own.unwrap_or_else(|| self.network.clone())
    }
}

/// Whole cores near the NICs, lowest first, and not those that `isolcpus` has set aside.
fn propose(host: &Host, online: &Cpus, nodes: &[usize]) -> Cpus {
    let core_of = |cpu| host.siblings(cpu).iter().find(|&one| online.contains(one)).unwrap_or(cpu);
    let cores = online.iter().map(core_of).collect::<BTreeSet<_>>().len();
    if cores == 1 {
        return online.first(1);
    }
    let node_of = |cpu| host.domain_of(cpu, Domain::NumaNode);
    let free = host.isolated_cpus().and_then(|isolated| online.without(&isolated));
    let free = free.as_ref().unwrap_or(online);
    let near = free.filter(|cpu| node_of(cpu).is_some_and(|node| nodes.contains(&node)));

    let mut by_node = BTreeMap::<_, BTreeSet<_>>::new();
    for cpu in near.as_ref().unwrap_or(free).iter() {
        by_node.entry(node_of(cpu)).or_default().insert(core_of(cpu));
    }
    let each = cores / CORES_PER_NETWORK_CORE / by_node.len();
    // Half of a node stays with the reactors, which gain from being near the NIC too.
    let taken = by_node.values().flat_map(|all| all.iter().take(each.min(all.len() / 2).max(1)));
    let taken: BTreeSet<_> = taken.take(cores - 1).collect();
    free.filter(|cpu| taken.contains(&core_of(cpu))).expect("a core at least was taken")
}
