//! How much other programs have run on each CPU.

use std::collections::BTreeMap;

use crate::Host;

/// In the kernel's clock ticks, by CPU. Only the difference of two readings means anything.
pub struct CpuTimes(BTreeMap<usize, Ticks>);

#[derive(Clone, Copy)]
struct Ticks {
    all: i64,
    others: i64,
}

impl Host {
    /// Processes called `own_name` do not count. A thread's time is put down to its latest CPU.
    pub fn cpu_times(&self, own_name: &str) -> CpuTimes {
        let table = self.read("proc/stat").unwrap_or_default();
        let mut times = BTreeMap::from_iter(table.lines().filter_map(parse_cpu));
        let is_ours = |pid: &&String| {
            self.read(format!("proc/{pid}/comm")).is_some_and(|name| name.trim_end() == own_name)
        };
        let pids = self.list("proc");
        for pid in pids.iter().filter(|name| name.parse::<u32>().is_ok()).filter(is_ours) {
            for thread in self.list(format!("proc/{pid}/task")) {
                let stat = self.read(format!("proc/{pid}/task/{thread}/stat"));
                if let Some((cpu, ticks)) = stat.as_deref().and_then(parse_thread) {
                    times.entry(cpu).and_modify(|times| times.others -= ticks);
                }
            }
        }
        CpuTimes(times)
    }
}

impl CpuTimes {
    /// Each CPU, with the share of the time since `earlier` for which others have run on it.
    pub fn shares_since(&self, earlier: &Self) -> Vec<(usize, f64)> {
        let share = |(&cpu, now): (&usize, &Ticks)| {
            let then = earlier.0.get(&cpu)?;
            let share = (now.others - then.others) as f64 / (now.all - then.all).max(1) as f64;
            Some((cpu, share.clamp(0.0, 1.0)))
        };
        self.0.iter().filter_map(share).collect()
    }
}

fn parse_cpu(line: &str) -> Option<(usize, Ticks)> {
    let (name, columns) = line.split_once(' ')?;
    let cpu = name.strip_prefix("cpu")?.parse().ok()?;
    // User, nice and system come first. The columns after the eighth repeat parts of those.
    let columns = Vec::from_iter(columns.split(' ').take(8).map_while(|one| one.parse().ok()));
    Some((cpu, Ticks { all: columns.iter().sum(), others: columns.iter().take(3).sum() }))
}

/// Its latest CPU and its time. proc_pid_stat(5) numbers the fields, and the name is the second.
fn parse_thread(stat: &str) -> Option<(usize, i64)> {
    let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
    let field = |number: usize| fields.get(number - 3)?.parse::<i64>().ok();
    Some((field(39)?.try_into().ok()?, field(14)? + field(15)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(stat: &str, own_ticks: u32) -> CpuTimes {
        let root = tempfile::tempdir().unwrap();
        let (before, between) = ("0 ".repeat(10), "0 ".repeat(23));
        let thread = format!("8 (a) b) S {before}{own_ticks} 0 {between}1 0");
        std::fs::create_dir_all(root.path().join("proc/7/task/8")).unwrap();
        for (path, text) in [("stat", stat), ("7/comm", "server\n"), ("7/task/8/stat", &thread)] {
            std::fs::write(root.path().join("proc").join(path), text).unwrap();
        }
        Host::new(root.path()).cpu_times("server")
    }

    #[test]
    fn our_own_threads_do_not_count() {
        let earlier = reading("cpu  9 9 9 9\ncpu0 5 0 5 5 0\ncpu1 5 0 5 5 0\nintr 1", 3);
        let later = reading("cpu  9 9 9 9\ncpu0 10 0 10 15 0\ncpu1 20 0 5 10 0\nintr 1", 18);
        assert_eq!(later.shares_since(&earlier), [(0, 0.5), (1, 0.0)]);
    }
}
