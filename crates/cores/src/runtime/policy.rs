//! How many cores to ask for, and which of them each class of task may use.

use std::time::Duration;

use super::Class;

/// What normal tasks made of their cores in the last interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// The threads in their pool, which is less than was wanted if the arbiter had no more cores.
    pub cores: usize,
    /// The most cores that they can have, beside the exclusive tasks.
    pub limit: usize,
    /// The share of time spent in tasks, summed over the cores.
    pub utilisation: f64,
    /// The average number of runnable tasks on a core.
    pub load_factor: f64,
}

/// One of the runtime's threads, as a policy sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    /// The thread's number. The lowest get cores first, and lose them last.
    pub seat: usize,
    /// `None` while the thread runs among unmanaged work.
    pub cpu: Option<usize>,
}

/// Decides the use of cores. A normal spawn never calls it, but uses its last answer.
///
/// It runs under the runtime's lock, so it must be quick and must not call the runtime.
pub trait CorePolicy: Send + 'static {
    /// How many cores normal tasks should have. Asked at the start, and then once an interval.
    /// The runtime adds a core for each exclusive task.
    fn cores_wanted(&mut self, load: &Load) -> usize;

    /// Which of the `offered` cores tasks of `class` may use. By default, all.
    ///
    /// For normal tasks this is asked whenever cores come or go, and an empty answer means the first
    /// that was offered. For an exclusive task it is asked when that starts or loses its core: it
    /// takes the first of the answer, and an empty answer refuses it.
    fn cores_for(&mut self, _class: Class, offered: &[Core]) -> Vec<Core> {
        offered.to_vec()
    }

    /// The time over which load is averaged: 1 ms at least. Asked once.
    fn interval(&self) -> Duration {
        Duration::from_millis(50)
    }
}

/// The default policy, after section 6.2 of the Arachne paper and with its parameters.
///
/// It adds a core when the load factor reaches 2.25, and records the utilisation at that moment. It
/// gives that core back when utilisation is 0.05 below the recorded level.
#[derive(Clone, Debug)]
pub struct ScaleWithLoad {
    least: usize,
    load_factor: f64,
    /// For each core that was added, the utilisation below which it goes.
    steps: Vec<f64>,
}

const HYSTERESIS: f64 = 0.05;

impl Default for ScaleWithLoad {
    fn default() -> Self {
        Self { least: 1, load_factor: 2.25, steps: Vec::new() }
    }
}

impl ScaleWithLoad {
    /// Keeps this many cores even when idle, rather than one.
    pub fn at_least(self, cores: usize) -> Self {
        Self { least: cores, ..self }
    }

    /// Adds a core at this load factor. A lower one spends cores on shorter waits.
    pub fn growing_at(self, load_factor: f64) -> Self {
        Self { load_factor, ..self }
    }
}

impl CorePolicy for ScaleWithLoad {
    fn cores_wanted(&mut self, load: &Load) -> usize {
        let wanted = self.least + self.steps.len();
        if load.load_factor >= self.load_factor {
            // While the last core has not come, a level would be recorded for too few cores.
            if wanted <= load.cores && wanted < load.limit {
                // A burst can add a core at under 0.05, and that core too must be able to go.
                self.steps.push((load.utilisation - HYSTERESIS).max(load.utilisation / 2.0));
            }
        } else {
            self.steps.pop_if(|step| load.utilisation < *step);
        }
        self.least + self.steps.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_grows_by_load_factor_and_shrinks_by_utilisation() {
        let mut policy = ScaleWithLoad::default();
        for (cores, utilisation, load_factor, wanted, why) in [
            (1, 0.0, 0.0, 1, "idle"),
            (1, 1.0, 2.2, 1, "busy, but few wait"),
            (1, 0.8, 2.3, 2, "many wait"),
            (1, 1.0, 9.0, 2, "the second core has not come"),
            (2, 0.76, 0.5, 2, "within the hysteresis"),
            (2, 1.7, 3.0, 3, "many wait again"),
            (3, 3.0, 9.0, 3, "at the limit"),
            (1, 1.0, 9.0, 3, "cores were recalled, but the need remains"),
            (3, 1.6, 0.6, 2, "below the second level"),
            (2, 1.6, 1.5, 2, "above the first"),
            (2, 0.74, 0.4, 1, "below the first"),
            (1, 0.02, 4.0, 2, "a burst"),
            (2, 0.0, 0.0, 1, "idle after the burst"),
            (1, 0.0, 0.0, 1, "one core stays"),
        ] {
            let load = Load { cores, limit: 3, utilisation, load_factor };
            assert_eq!(policy.cores_wanted(&load), wanted, "{why}");
        }
    }

    #[test]
    fn the_floor_and_the_threshold_can_be_set() {
        let mut policy = ScaleWithLoad::default().at_least(2).growing_at(1.0);
        let load = |busy| Load { cores: 2, limit: 4, utilisation: 2.0 * busy, load_factor: busy };
        assert_eq!([0.0, 1.0, 0.0, 0.0].map(|busy| policy.cores_wanted(&load(busy))), [2, 3, 2, 2]);
    }
}
