//! Whether a thread shares its CPU, judged by the time that it waits in the kernel's run queue.

const SECOND_NS: u64 = 1_000_000_000;
/// A thread that has its CPU to itself still waits for the kernel's housekeeping, and for the CPU to
/// leave its idle state. That stays below these shares of the time that passes, and that it runs.
const SHARE_OF_TIME: f64 = 0.02;
const SHARE_OF_RUNNING: f64 = 0.25;
/// It takes so many periods in a row, because a program that runs for a moment is no reason to move.
const PERIODS_TO_BEGIN: u32 = 2;
/// Once a thread floats, the kernel keeps it away from others, so calm does not prove that they are
/// gone. Each time that it is wrong about that, it waits twice as long.
const FIRST_CALM_NS: u64 = 2 * SECOND_NS;
const LONGEST_CALM_NS: u64 = 64 * SECOND_NS;

#[derive(Clone, Copy, Debug)]
pub struct CpuPeriod {
    pub length_ns: u64,
    pub running_ns: u64,
    pub waiting_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct CpuSharing {
    is_shared: bool,
    delayed_periods: u32,
    /// Since the last delayed period.
    calm_ns: u64,
    /// Since the last change of `is_shared`.
    unchanged_ns: u64,
    needed_calm_ns: u64,
}

impl Default for CpuSharing {
    fn default() -> Self {
        Self {
            is_shared: false,
            delayed_periods: 0,
            calm_ns: 0,
            unchanged_ns: LONGEST_CALM_NS,
            needed_calm_ns: FIRST_CALM_NS,
        }
    }
}

impl CpuSharing {
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// True if [`Self::is_shared`] has changed.
    pub fn add(&mut self, CpuPeriod { length_ns, running_ns, waiting_ns }: CpuPeriod) -> bool {
        let usual_ns = (length_ns as f64 * SHARE_OF_TIME).max(running_ns as f64 * SHARE_OF_RUNNING);
        (self.delayed_periods, self.calm_ns) = match waiting_ns as f64 > usual_ns {
            true => (self.delayed_periods.saturating_add(1), 0),
            false => (0, self.calm_ns + length_ns),
        };
        self.unchanged_ns += length_ns;
        let has_changed = match self.is_shared {
            true => self.calm_ns >= self.needed_calm_ns,
            false => self.delayed_periods >= PERIODS_TO_BEGIN,
        };
        if has_changed {
            self.is_shared = !self.is_shared;
            let was_too_early = std::mem::take(&mut self.unchanged_ns) < self.needed_calm_ns;
            if self.is_shared {
                let doubled_ns = (2 * self.needed_calm_ns).min(LONGEST_CALM_NS);
                self.needed_calm_ns = if was_too_early { doubled_ns } else { FIRST_CALM_NS };
            }
        }
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_NS: u64 = SECOND_NS / 10;

    /// How many such periods it takes until the verdict changes.
    fn periods(sharing: &mut CpuSharing, running: u64, waiting: u64) -> Option<usize> {
        let [running_ns, waiting_ns] = [running, waiting].map(|percent| PERIOD_NS * percent / 100);
        (1..1000).find(|_| sharing.add(CpuPeriod { length_ns: PERIOD_NS, running_ns, waiting_ns }))
    }

    #[test]
    fn only_a_lasting_delay_counts() {
        for (case, running, waiting, expected) in [
            ("idle", 0, 1, None),
            ("saturated, beside the kernel's own threads", 95, 5, None),
            ("saturated, beside a busy program", 50, 50, Some(2)),
            ("lightly loaded, beside a busy program", 5, 10, Some(2)),
        ] {
            assert_eq!(periods(&mut CpuSharing::default(), running, waiting), expected, "{case}");
        }
    }

    #[test]
    fn each_premature_return_doubles_the_calm_that_is_needed() {
        let sharing = &mut CpuSharing::default();
        let calm = [(); 7].map(|()| periods(sharing, 50, 50).and_then(|_| periods(sharing, 50, 0)));
        assert_eq!(calm, [20, 40, 80, 160, 320, 640, 640].map(Some));

        assert_eq!(periods(sharing, 50, 0), None);
        assert_eq!([50, 0].map(|waiting| periods(sharing, 50, waiting)), [Some(2), Some(20)]);
    }
}
