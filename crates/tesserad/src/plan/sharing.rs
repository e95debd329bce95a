//! Which reactors share their partitions, and where their memory lies.

use tessera_host::{Domain, Failure, Host};
use tessera_reactor::PartitionMode;

use super::layout::Layout;
use crate::config::{Config, Group};

pub struct Sharing {
    /// By reactor, numbered from 0.
    pub groups: Vec<u16>,
    /// By reactor.
    pub nodes: Vec<Option<u16>>,
    /// What was accepted, but does less than one might expect.
    pub notices: Vec<String>,
}

impl Sharing {
    pub fn new(config: &Config, layout: &Layout, host: &Host) -> Result<Self, Failure> {
        let (mode, reactors, mut notices) =
            (config.partition_mode, layout.reactors as u16, Vec::new());
        let groups = match config.group {
            _ if mode != PartitionMode::SharedSomething => mode.groups(reactors, 1),
            Group::Of(size) if reactors.is_multiple_of(size) => mode.groups(reactors, size),
            Group::Of(size) => {
                let sizes = (1..=reactors).filter(|&size| reactors.is_multiple_of(size));
                let sizes = Vec::from_iter(sizes.map(|size| size.to_string())).join(", ");
                let problem = format!(
                    "is {size}, which does not divide the {reactors} reactors; \
                     choose from {sizes}, or change -t"
                );
                return Err(config.key_error("partition.group", problem));
            }
            Group::By(domain) => match domains(layout, host, domain) {
                Ok(domains) => renumber(&domains),
                Err(UnknownDomain::Unreadable(cpu)) => {
                    notices.push(format!(
                        "partition.group: the kernel does not tell the {} of CPU {cpu}, so \
                         reactors share nothing; give a number of reactors instead",
                        name_of(domain)
                    ));
                    mode.groups(reactors, 1)
                }
                Err(UnknownDomain::Unpinned) => {
                    let problem = format!(
                        "groups reactors by {}, but unpinned ones move between several; \
                         name their CPUs in reactors.cpus and let them be pinned, or give a \
                         number of reactors",
                        name_of(domain)
                    );
                    return Err(config.key_error("partition.group", problem));
                }
            },
        };
        if mode != PartitionMode::SharedSomething && config.group != Group::DEFAULT {
            notices.push(format!("partition.group has no effect in {}", mode.name()));
        }
        let is_one_group = mode != PartitionMode::SharedNothing && groups.iter().all(|&n| n == 0);
        if is_one_group && config.is_given("partition.rebalance") && config.rebalance {
            let notice = format!("partition.rebalance has no effect in {}", mode.name());
            notices.push(notice + ", as all reactors are one group");
        }
        if config.churn {
            notices.push("partition.churn is for tests, and makes the server slow".into());
        }
        let nodes =
            domains(layout, host, Domain::NumaNode).ok().filter(|_| host.has_several_nodes());
        let node = |reactor| nodes.as_ref().map(|nodes: &Vec<_>| nodes[reactor] as u16);
        Ok(Self { groups, nodes: (0..layout.reactors).map(node).collect(), notices })
    }

    pub fn group_count(&self) -> u16 {
        self.groups.iter().max().map_or(0, |last| last + 1)
    }
}

enum UnknownDomain {
    Unreadable(usize),
    Unpinned,
}

/// By reactor.
fn domains(layout: &Layout, host: &Host, domain: Domain) -> Result<Vec<usize>, UnknownDomain> {
    let used = if layout.pinned { layout.cpus.first(layout.reactors) } else { layout.cpus.clone() };
    let domains =
        used.iter().map(|cpu| host.domain_of(cpu, domain).ok_or(UnknownDomain::Unreadable(cpu)));
    let domains = domains.collect::<Result<Vec<_>, _>>()?;
    if !layout.pinned && domains.iter().any(|&one| one != domains[0]) {
        return Err(UnknownDomain::Unpinned);
    }
    Ok(domains.into_iter().cycle().take(layout.reactors).collect())
}

fn renumber(domains: &[usize]) -> Vec<u16> {
    let distinct = std::collections::BTreeSet::from_iter(domains);
    domains.iter().map(|domain| distinct.range::<&usize, _>(..domain).count() as u16).collect()
}

fn name_of(domain: Domain) -> &'static str {
    match domain {
        Domain::NumaNode => "NUMA node",
        Domain::L3Cache => "L3 cache",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::layout::tests::{layout, two_sockets};

    #[test]
    fn groups_and_nodes_follow_the_topology() {
        let root = two_sockets();
        for (settings, mask, expected) in [
            ("count=4", "0-3", "[0, 1, 0, 1] on [0, 2, 0, 2]"),
            ("count=8 group=l3", "0-7", "[0, 1, 0, 1, 2, 3, 2, 3] on"),
            ("count=4 group=2", "0-7", "[0, 0, 1, 1] on []"),
            ("count=2", "1,3,5", "[0, 0] on [2, 2]"),
            ("count=2 mode=shared-nothing", "0-1", "[0, 1] on [0, 2]"),
            ("count=2 mode=shared-everything group=l3", "0-1", "has no effect"),
            ("count=2", "7-8", "[0, 1] on []: partition.group: the kernel does not tell"),
            ("count=2", "0-7", "name their CPUs in reactors.cpus"),
            ("count=6 group=4", "0-7", "choose from 1, 2, 3, 6, or change -t"),
        ] {
            let flags =
                ["mode=shared-something"].into_iter().chain(settings.split(' ')).map(|one| {
                    format!(
                        "--set={}.{one}",
                        if one.starts_with("count") { "reactors" } else { "partition" }
                    )
                });
            let (config, layout) = layout(&Vec::from_iter(flags).join(" "), mask, None);
            let outcome = match Sharing::new(&config, &layout, &Host::new(root.path())) {
                Ok(Sharing { groups, nodes, notices }) => {
                    let nodes = Vec::from_iter(nodes.into_iter().flatten());
                    format!("{groups:?} on {nodes:?}: {}", notices.concat())
                }
                Err(failure) => failure.to_string(),
            };
            assert!(outcome.contains(expected), "{settings} on {mask}: {outcome}");
        }
    }
}
