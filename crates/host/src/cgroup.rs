use std::path::Path;

use crate::Host;

const MOUNT: &str = "sys/fs/cgroup";

impl Host {
    /// The CPUs' worth of time that this process's cgroup and those above it allow, rounded up.
    pub fn cpu_quota(&self) -> Option<usize> {
        self.tightest("cpu", |group| match self.read(group.join("cpu.max")) {
            Some(text) => text.split_once(' ').and_then(|(quota, each)| whole_cpus(quota, each)),
            None => {
                let read = |file| self.read(group.join(file));
                whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
            }
        })
    }

    /// Beyond this many bytes the process is throttled or killed.
    pub fn memory_limit(&self) -> Option<usize> {
        let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        let limit = self.tightest("memory", |group| self.least_in(group, &files));
        // Version 1 writes a huge number for no limit.
        limit.filter(|&bytes| bytes < 1 << 60)
    }

    pub fn cgroup_forbids_swap(&self) -> bool {
        self.tightest("memory", |group| self.least_in(group, &["memory.swap.max"])) == Some(0)
    }

    fn least_in(&self, group: &Path, files: &[&str]) -> Option<usize> {
        files.iter().filter_map(|file| self.read(group.join(file))?.trim().parse().ok()).min()
    }

    /// The least of what `limit` finds in the folders of this process's cgroup and those above it.
    fn tightest(&self, controller: &str, limit: impl Fn(&Path) -> Option<usize>) -> Option<usize> {
        let memberships = self.read("proc/self/cgroup")?;
        let limits = memberships.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let mount = match controllers {
                "" => MOUNT.into(),
                _ => Path::new(MOUNT).join(controllers.split(',').find(|&one| one == controller)?),
            };
            // In a container the path may not exist, and the mount's root is its own cgroup.
            let groups = Path::new(path.trim_start_matches('/')).ancestors();
            groups.filter_map(|group| limit(&mount.join(group))).min()
        });
        limits.min()
    }
}

/// `None` for no limit, which is written `max` or `-1`.
fn whole_cpus(quota: &str, period: &str) -> Option<usize> {
    let [quota, period] = [quota, period].map(|text| text.trim().parse().ok().filter(|&n| n > 0));
    Some(usize::div_ceil(quota?, period?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_counts() {
        type Files = &'static [(&'static str, &'static str)];
        let cases: [(&str, Files, _); 4] = [
            ("0::/a/b", &[("a/b/cpu.max", "max 100000\n")], None),
            ("0::/a/b", &[("a/b/cpu.max", "800 100\n"), ("a/cpu.max", "250 100\n")], Some(3)),
            ("0::/not/mounted", &[("cpu.max", "50000 100000\n")], Some(1)),
            (
                "5:memory:/a\n4:cpu,cpuacct:/a",
                &[("cpu/a/cpu.cfs_quota_us", "200\n"), ("cpu/a/cpu.cfs_period_us", "100\n")],
                Some(2),
            ),
        ];
        for (membership, files, expected) in cases {
            let root = tempfile::tempdir().unwrap();
            let limits = files.iter().map(|(path, text)| (format!("sys/fs/cgroup/{path}"), *text));
            for (path, text) in limits.chain([("proc/self/cgroup".into(), membership)]) {
                let path = root.path().join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            assert_eq!(Host::new(root.path()).cpu_quota(), expected, "{files:?}");
        }
    }
}
