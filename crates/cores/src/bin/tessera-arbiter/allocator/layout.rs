//! Which CPUs may be granted, and which of them suits a client best.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tessera_host::{Cpus, Failure, Host};

pub struct CpuLayout {
    /// Has at least one CPU more than `grantable`.
    pub usable: Cpus,
    pub grantable: Cpus,
    infos: BTreeMap<usize, CpuInfo>,
}

struct CpuInfo {
    siblings: Cpus,
    socket: Option<usize>,
}

impl CpuLayout {
    pub fn read(host: &Host, usable: &Cpus, named: Option<&Cpus>) -> Result<Self, Failure> {
        let info = |cpu| CpuInfo { siblings: host.siblings(cpu), socket: host.socket_of(cpu) };
        Self::new(usable, named, info).map_err(Failure::Usage)
    }

    fn new(
        usable: &Cpus,
        named: Option<&Cpus>,
        info: impl Fn(usize) -> CpuInfo,
    ) -> Result<Self, String> {
        let first = usable.first(1);
        let first_core = info(first.iter().sum()).siblings;
        let grantable = named.cloned().or(usable.without(&first_core)).or(usable.without(&first));
        let Some(grantable) = grantable else {
            return Err(format!(
                "only CPU {usable} is available, and unmanaged work needs one; widen the \
                 arbiter's cgroup or affinity"
            ));
        };
        if let Some(foreign) = grantable.without(usable) {
            return Err(format!("--cpus names {foreign}, but only {usable} are available here"));
        }
        if grantable == *usable {
            return Err(format!("--cpus leaves unmanaged work none of {usable}; leave one out"));
        }
        let infos = grantable.iter().map(|cpu| (cpu, info(cpu))).collect();
        Ok(Self { usable: usable.clone(), grantable, infos })
    }

    /// Prefers the sibling of a CPU that the client has, then a core that is wholly free, then
    /// the client's socket, then the socket with most room to grow.
    pub fn choose(&self, free: &BTreeSet<usize>, held: &[usize]) -> Option<usize> {
        let [mut free_count, mut held_count] = [const { BTreeMap::<_, usize>::new() }; 2];
        free.iter().for_each(|cpu| *free_count.entry(self.infos[cpu].socket).or_default() += 1);
        held.iter().for_each(|cpu| *held_count.entry(self.infos[cpu].socket).or_default() += 1);
        free.iter().copied().max_by_key(|&cpu| {
            let CpuInfo { siblings, socket } = &self.infos[&cpu];
            let is_beside_own = held.iter().any(|&own| siblings.contains(own));
            let is_whole = siblings.iter().all(|sibling| free.contains(&sibling));
            (is_beside_own, is_whole, held_count.get(socket), free_count[socket], Reverse(cpu))
        })
    }

    /// Two sockets of two cores. The sibling of CPU n is n + 4, as Linux usually numbers them.
    #[cfg(test)]
    pub fn example(usable: &str, named: Option<&str>) -> Result<Self, String> {
        let info = |cpu| CpuInfo {
            siblings: Cpus::of([cpu % 4, cpu % 4 + 4]).unwrap(),
            socket: Some(cpu % 4 / 2),
        };
        Self::new(&Cpus::parse(usable).unwrap(), named.and_then(Cpus::parse).as_ref(), info)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmanaged_work_keeps_a_core() {
        for (usable, named, expected) in [
            ("0-7", None, Ok("1-3,5-7")),
            ("1,5", None, Ok("5")),
            ("0-7", Some("0-6"), Ok("0-6")),
            ("3", None, Err("only CPU 3")),
            ("0-3", Some("0-3"), Err("leave one out")),
            ("0-3", Some("3-5"), Err("names 4-5")),
        ] {
            match (CpuLayout::example(usable, named), expected) {
                (Ok(layout), Ok(cpus)) => assert_eq!(layout.grantable.to_string(), cpus),
                (Err(message), Err(part)) => assert!(message.contains(part), "{message}"),
                _ => panic!("{usable} with {named:?} should give {expected:?}"),
            }
        }
    }

    #[test]
    fn siblings_and_sockets_stay_together() {
        let layout = CpuLayout::example("0-7", None).unwrap();
        // Which of two clients asks, and what it gets.
        let cases: [&[(usize, usize)]; 3] = [
            &[(0, 2), (0, 6), (0, 3), (0, 7), (0, 1), (0, 5)],
            &[(0, 2), (1, 3), (0, 6), (1, 7), (1, 1), (0, 5)],
            &[(0, 2), (0, 6), (1, 1), (0, 3), (1, 5), (1, 7)],
        ];
        for turns in cases {
            let (mut free, mut held) = (layout.grantable.iter().collect(), [vec![], vec![]]);
            for &(client, cpu) in turns {
                assert_eq!(layout.choose(&free, &held[client]), Some(cpu), "{turns:?}");
                free.remove(&cpu);
                held[client].push(cpu);
            }
            assert_eq!(layout.choose(&free, &[]), None);
        }
    }
}
