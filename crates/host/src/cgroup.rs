use std::path::Path;

use crate::Host;

impl Host {
    /// The CPUs' worth of time that this process's cgroup and those above it allow, rounded up.
    pub fn cpu_quota(&self) -> Option<usize> {
        let memberships = self.read("proc/self/cgroup")?;
        let quotas = memberships.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            // In a container the path may not exist, and the mount's root is its own cgroup.
            let groups = Path::new(path.trim_start_matches('/')).ancestors();
            match controllers {
                "" => groups.filter_map(|group| self.quota_v2(group)).min(),
                _ if controllers.split(',').any(|name| name == "cpu") => {
                    groups.filter_map(|group| self.quota_v1(group)).min()
                }
                _ => None,
            }
        });
        quotas.min()
    }

    fn quota_v2(&self, group: &Path) -> Option<usize> {
        let text = self.read(Path::new("sys/fs/cgroup").join(group).join("cpu.max"))?;
        let (quota, period) = text.split_once(' ')?;
        whole_cpus(quota, period)
    }

    fn quota_v1(&self, group: &Path) -> Option<usize> {
        let read = |file| self.read(Path::new("sys/fs/cgroup/cpu").join(group).join(file));
        whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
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
