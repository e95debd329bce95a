//! How busy a core is. Its thread writes, and the supervisor reads once an interval.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// On lines of its own, since it is written every round.
#[repr(align(128))]
pub(super) struct LoadMeter {
    start: Instant,
    busy_ns: AtomicU64,
    task_ns: AtomicU64,
    runnable: AtomicU64,
    since_ns: AtomicU64,
}

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct MeterReading {
    pub busy_ns: u64,
    /// Busy time, multiplied by the number of tasks that were runnable in it. Wraps.
    pub task_ns: u64,
}

impl LoadMeter {
    pub fn new(start: Instant) -> Self {
        let [busy_ns, task_ns, runnable, since_ns] = [0; 4].map(AtomicU64::new);
        Self { start, busy_ns, task_ns, runnable, since_ns }
    }

    fn ns(&self, now: Instant) -> u64 {
        (now - self.start).as_nanos() as u64
    }

    /// From `now` on, `runnable` tasks share the core.
    pub fn record(&self, runnable: usize, now: Instant) {
        if runnable == 0 && self.runnable.load(Relaxed) == 0 {
            return;
        }
        let now_ns = self.ns(now);
        let MeterReading { busy_ns, task_ns } = self.read_at(now_ns);
        self.since_ns.store(now_ns, Relaxed);
        self.runnable.store(runnable as u64, Relaxed);
        self.busy_ns.store(busy_ns, Relaxed);
        self.task_ns.store(task_ns, Relaxed);
    }

    /// Includes the time since the last `record`, or a core with long rounds would seem idle. A
    /// reading that races with `record` may be off by that one round.
    pub fn read(&self, now: Instant) -> MeterReading {
        self.read_at(self.ns(now))
    }

    fn read_at(&self, now_ns: u64) -> MeterReading {
        let (busy_ns, task_ns) = (self.busy_ns.load(Relaxed), self.task_ns.load(Relaxed));
        let runnable = self.runnable.load(Relaxed);
        let open_ns = now_ns.saturating_sub(self.since_ns.load(Relaxed));
        MeterReading {
            busy_ns: busy_ns + open_ns * runnable.min(1),
            task_ns: task_ns.wrapping_add(open_ns.wrapping_mul(runnable)),
        }
    }
}

impl MeterReading {
    /// The utilisation and the load factor over the time `elapsed` since `earlier`.
    pub fn rates_since(self, earlier: Self, elapsed: Duration) -> (f64, f64) {
        let rate = |now: u64, then| {
            (now.wrapping_sub(then) as i64).max(0) as f64 / elapsed.as_nanos().max(1) as f64
        };
        (rate(self.busy_ns, earlier.busy_ns).min(1.0), rate(self.task_ns, earlier.task_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_does_not_count_and_an_unfinished_round_does() {
        let (start, interval) = (Instant::now(), Duration::from_nanos(1000));
        let meter = LoadMeter::new(start);
        for (runnable, now_ns) in [(4, 100), (0, 200), (2, 600)] {
            meter.record(runnable, start + Duration::from_nanos(now_ns));
        }
        let first = meter.read(start + interval);
        assert_eq!(first.rates_since(MeterReading::default(), interval), (0.5, 1.2));
        assert_eq!(meter.read(start + 2 * interval).rates_since(first, interval), (1.0, 2.0));
    }
}
