//! A moving average that knows how sure it is.
//!
//! A fixed weight is either too slow for a real change or too noisy for a small difference. This
//! one remembers more for as long as the level holds, and starts afresh when it does not.

const MAX_SAMPLES: f64 = 256.0;
/// The weights of a sample in the quick average that detects a change, and in the variance.
const RECENT_WEIGHT: f64 = 1.0 / 4.0;
const VARIANCE_WEIGHT: f64 = 1.0 / 16.0;
/// In standard deviations of one sample: four of the quick average.
const CHANGE: f64 = 1.5;
/// The variance, as times the mean of the smaller of two squared steps, if noise is normal.
const VARIANCE_PER_STEP: f64 = 1.376;
/// A new level has a variance of its own, not yet known. So its first sample is taken to be off by
/// this many times its size, the second by a quarter of that, and so on. That outlasts a spike.
const FIRST_ERROR: f64 = 2.0;
/// How far off a predicted shift may be, as a share of it.
const SHIFT_ERROR: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Average {
    mean: f64,
    /// How many the mean is worth.
    samples: f64,
    /// Samples since the level changed.
    age: f64,
    recent: f64,
    /// The quick average was far off last time too.
    is_suspect: bool,
    last: f64,
    /// The latest differences between successive samples, the earlier first.
    steps: [f64; 2],
    /// Of one sample.
    variance: f64,
}

impl Average {
    /// As if it had always been this.
    pub fn steady(mean: f64) -> Self {
        let (samples, age) = (1.0, MAX_SAMPLES);
        Self {
            mean,
            samples,
            age,
            recent: mean,
            is_suspect: false,
            last: mean,
            steps: [0.0; 2],
            variance: 0.0,
        }
    }

    pub fn mean(&self) -> f64 {
        self.mean
    }

    pub(crate) fn add(&mut self, sample: f64) {
        let step = (sample - std::mem::replace(&mut self.last, sample)).abs();
        // A change makes one or two large steps, and noise makes many.
        let lesser = step.min(self.steps[0]);
        self.steps = [self.steps[1], step];
        self.variance += (lesser * lesser * VARIANCE_PER_STEP - self.variance) * VARIANCE_WEIGHT;
        self.recent += (sample - self.recent) * RECENT_WEIGHT;
        (self.samples, self.age) = (MAX_SAMPLES.min(self.samples + 1.0), self.age + 1.0);
        self.mean += (sample - self.mean) / self.samples;
        let is_far_off = (self.recent - self.mean).abs() > CHANGE * self.variance.sqrt();
        if std::mem::replace(&mut self.is_suspect, is_far_off) && is_far_off {
            *self = Self {
                age: 1.0,
                steps: self.steps,
                variance: self.variance,
                ..Self::steady(sample)
            };
        }
    }

    /// For a change that is known before samples show it.
    pub(crate) fn shift(&mut self, by: f64) {
        for level in [&mut self.mean, &mut self.recent, &mut self.last] {
            *level = (*level + by).max(0.0);
        }
        let error_squared = self.variance / self.samples + (by * SHIFT_ERROR).powi(2);
        if error_squared > 0.0 {
            self.samples = (self.variance / error_squared).max(1.0);
        }
    }

    /// In another unit, and from another zero.
    pub(crate) fn scaled(&self, factor: f64, offset: f64) -> Self {
        let (mean, variance) = (self.mean * factor + offset, self.variance * factor * factor);
        Self { samples: self.samples, age: self.age, variance, ..Self::steady(mean) }
    }

    /// By how much it is above the other at least, with so many standard errors to spare.
    pub(crate) fn lead_over(&self, other: &Self, errors: f64) -> f64 {
        self.mean - other.mean - errors * (self.error_squared() + other.error_squared()).sqrt()
    }

    fn error_squared(&self) -> f64 {
        self.variance / self.samples + (self.mean * FIRST_ERROR / self.age.powi(2)).powi(2)
    }
}

impl Default for Average {
    fn default() -> Self {
        Self::steady(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples after which the first seems to lead. Each has a standard deviation of 3.
    fn leads(levels: impl Fn(usize) -> [f64; 2]) -> Vec<usize> {
        let (mut rng, mut pair) = (fastrand::Rng::with_seed(1), [Average::default(); 2]);
        let mut noise = || 3.0 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
        let sample = |&number: &usize| {
            pair.iter_mut().zip(levels(number)).for_each(|(one, level)| one.add(level + noise()));
            pair[0].lead_over(&pair[1], 2.5) > 0.0
        };
        (0..2000).filter(sample).collect()
    }

    #[test]
    fn noise_alone_is_seldom_a_lead() {
        assert!(leads(|_| [100.0; 2]).len() < 40);
    }

    #[test]
    fn a_small_lead_shows_in_time_and_a_large_one_at_once() {
        assert!(leads(|_| [101.5, 100.0]).len() > 1500);
        let leads = leads(|number| [if number < 1000 { 90.0 } else { 150.0 }, 100.0]);
        assert!((1000..1008).contains(&leads[0]), "{}", leads[0]);
    }
}
