//! How long a server's threads have waited for a CPU. Much waiting shows that they share it.

use std::time::{Duration, Instant};

use crate::Target;

/// Threads that have their CPUs to themselves stay below either share: of the time for which they
/// run, and of the time that passes.
const SHARE_OF_RUNNING: f64 = 0.25;
const SHARE_OF_TIME: f64 = 0.02;

/// Sums over a server's threads, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct RunQueueReading {
    at: Instant,
    running: Duration,
    waiting: Duration,
}

impl RunQueueReading {
    /// `None` unless the target names its process, or is a Tessera server.
    pub fn take(target: &Target) -> Option<Self> {
        let (running, waiting) = match target.pid {
            Some(pid) => of_process(pid)?,
            None => {
                let stats = target.stats("stats reactors");
                let waits = stats.iter().filter(|(name, _)| name.ends_with("_run_queue_us"));
                let waits = waits.filter_map(|(_, us)| us.parse().ok().map(Duration::from_micros));
                let waiting = waits.reduce(Duration::saturating_add)?;
                (target.reported_cpu_time()?, waiting)
            }
        };
        Some(Self { at: Instant::now(), running, waiting })
    }

    /// The time spent waiting since `earlier`, as a multiple of the time spent running.
    pub fn wait_ratio(&self, earlier: &Self) -> Option<f64> {
        let running = self.running.checked_sub(earlier.running).filter(|time| !time.is_zero())?;
        Some(self.waiting.checked_sub(earlier.waiting)?.div_duration_f64(running))
    }

    pub fn shows_shared_cpu(&self, earlier: &Self) -> bool {
        let waiting = self.waiting.saturating_sub(earlier.waiting);
        self.wait_ratio(earlier).is_some_and(|ratio| ratio > SHARE_OF_RUNNING)
            && waiting.div_duration_f64(self.at - earlier.at) > SHARE_OF_TIME
    }
}

fn of_process(pid: i32) -> Option<(Duration, Duration)> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let times = threads.filter_map(|thread| {
        let text = tessera_host::files::read_table(thread.path().join("schedstat")).ok()?;
        let mut times = text.split(' ').map(|ns| ns.parse().ok().map(Duration::from_nanos));
        times.next()?.zip(times.next()?)
    });
    times.reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
}
