//! How many reactors the load needs, after Arachne (Qin et al., OSDI 2018, section 6.2).
//!
//! Queues show when there are too few. They do not show how it would be with one less, so the way
//! down goes by the utilisation at which each reactor was added.

use std::ops::RangeInclusive;

/// A few connections with deep pipelines keep their queue in the sockets, where it is not counted.
const SATURATED: f64 = 0.97;
/// A burst or a stall of the host can make a long queue on idle reactors. A level recorded then
/// would keep the new reactor for ever.
const MIN_UTILISATION: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// The mean queue length above which a reactor is added.
    pub load_factor: f64,
    /// How long the figures are averaged for.
    pub interval_ms: u32,
    /// By how much utilisation has to fall below a recorded level, in percent of one core.
    pub hysteresis: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { load_factor: 4.0, interval_ms: 40, hysteresis: 5 }
    }
}

/// Sums over the active reactors.
#[derive(Clone, Copy, Debug, Default)]
pub struct TotalLoad {
    /// In cores.
    pub utilisation: f64,
    pub queue_length: f64,
}

pub struct Estimator {
    tuning: Tuning,
    bounds: RangeInclusive<u16>,
    /// For each reactor that is wanted beyond the fewest: the utilisation when it was added.
    levels: Vec<f64>,
    /// Each sample times its length.
    sum: TotalLoad,
    observed_ms: f64,
}

impl Estimator {
    pub fn new(tuning: Tuning, bounds: RangeInclusive<u16>) -> Self {
        Self { tuning, bounds, levels: Vec::new(), sum: TotalLoad::default(), observed_ms: 0.0 }
    }

    pub fn wanted(&self) -> u16 {
        self.bounds.start() + self.levels.len() as u16
    }

    /// Forgets the interval so far.
    pub fn restart(&mut self) {
        (self.sum, self.observed_ms) = <_>::default();
    }

    /// `active` is less than what is wanted while no core is to be had.
    pub fn observe(&mut self, active: u16, sample: TotalLoad, length_ms: f64) {
        self.sum.utilisation += sample.utilisation * length_ms;
        self.sum.queue_length += sample.queue_length * length_ms;
        self.observed_ms += length_ms;
        if self.observed_ms >= self.tuning.interval_ms.into() {
            let TotalLoad { utilisation, queue_length } = self.sum;
            self.decide(active, utilisation / self.observed_ms, queue_length / self.observed_ms);
            self.restart();
        }
    }

    fn decide(&mut self, active: u16, utilisation: f64, queue_length: f64) {
        let [busy, load_factor] = [utilisation, queue_length].map(|sum| sum / f64::from(active));
        if busy > SATURATED || (busy > MIN_UTILISATION && load_factor > self.tuning.load_factor) {
            if self.wanted() == active && active < *self.bounds.end() {
                self.levels.push(utilisation);
            }
            return;
        }
        let hysteresis = f64::from(self.tuning.hysteresis) / 100.0;
        while self.levels.pop_if(|level| utilisation < *level - hysteresis).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is an interval's utilisation and queue length. At most `cores` are to be had.
    fn simulate(cores: u16, steps: &[(f64, f64)]) -> Vec<u16> {
        let tuning = Tuning { load_factor: 2.0, interval_ms: 40, hysteresis: 10 };
        let mut estimator = Estimator::new(tuning, 1..=4);
        let step = |&(utilisation, queue_length)| {
            let active = estimator.wanted().min(cores);
            (0..2).for_each(|_| {
                estimator.observe(active, TotalLoad { utilisation, queue_length }, 20.0)
            });
            estimator.wanted()
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn the_count_follows_the_load() {
        for (case, cores, steps, expected) in [
            ("short queues", 4, &[(0.9, 1.9), (0.0, 0.0)][..], &[1, 1][..]),
            ("a long queue", 4, &[(0.8, 2.1), (1.0, 2.1)], &[2, 2]),
            ("one deep pipeline", 4, &[(1.0, 1.0), (1.3, 1.3)], &[2, 2]),
            ("a burst", 4, &[(0.2, 50.0)], &[1]),
            ("hysteresis", 4, &[(0.8, 3.0), (0.75, 1.0), (0.65, 1.0)], &[2, 2, 1]),
            ("each step's level", 4, &[(0.8, 3.0), (1.7, 5.0), (1.5, 2.0)], &[2, 3, 2]),
            (
                "to the most, and back at once",
                4,
                &[(1.0, 9.0), (2.0, 9.0), (3.0, 9.0), (4.0, 9.0), (0.0, 0.0)],
                &[2, 3, 4, 4, 1],
            ),
            ("no core to be had", 1, &[(1.0, 9.0), (1.0, 9.0), (0.5, 1.0)], &[2, 2, 1]),
        ] {
            assert_eq!(simulate(cores, steps), expected, "{case}");
        }
    }

    #[test]
    fn half_an_interval_decides_nothing() {
        let mut estimator = Estimator::new(Tuning { interval_ms: 40, ..Tuning::default() }, 1..=2);
        for _ in 0..3 {
            estimator.observe(1, TotalLoad { utilisation: 1.0, queue_length: 9.0 }, 20.0);
            estimator.restart();
        }
        assert_eq!(estimator.wanted(), 1);
    }
}
