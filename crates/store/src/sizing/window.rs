//! The gets of the last hour, real and simulated, and the miss ratios that follow from them.

use super::{REAL_SIZE, SIZES, SizingEstimate};

const MINUTES: usize = 60;

#[derive(Clone, Copy, Default)]
pub(super) struct Gets {
    pub real: u64,
    pub real_misses: u64,
    pub sampled: u64,
    /// By size. Each sampled miss counts for as many as it stands for.
    pub misses: [f64; SIZES],
}

pub(super) struct Window {
    /// Unix seconds.
    started_at: u32,
    /// Each with its minute since the start.
    minutes: Box<[(u32, Gets); MINUTES]>,
}

impl Window {
    pub fn starting_at(unix_seconds: u32) -> Self {
        Self { started_at: unix_seconds, minutes: [Default::default(); MINUTES].into() }
    }

    pub fn add(&mut self, gets: Gets, unix_seconds: u32) {
        let minute = unix_seconds.saturating_sub(self.started_at) / 60;
        let slot = &mut self.minutes[minute as usize % MINUTES];
        if slot.0 != minute {
            *slot = (minute, Gets::default());
        }
        slot.1.add(&gets);
    }

    /// It leaves the figures of the sample itself at zero.
    pub fn estimate(&self, unix_seconds: u32) -> SizingEstimate {
        let seconds = unix_seconds.saturating_sub(self.started_at);
        let first_minute = (seconds / 60).saturating_sub(MINUTES as u32 - 1);
        let mut all = Gets::default();
        self.minutes.iter().filter(|slot| slot.0 >= first_minute).for_each(|slot| all.add(&slot.1));
        SizingEstimate {
            miss_ratios: all.miss_ratios(),
            window_seconds: seconds - first_minute * 60,
            gets: all.real,
            sampled_gets: all.sampled,
            ..SizingEstimate::default()
        }
    }
}

impl Gets {
    fn add(&mut self, other: &Self) {
        self.real += other.real;
        self.real_misses += other.real_misses;
        self.sampled += other.sampled;
        self.misses.iter_mut().zip(other.misses).for_each(|(sum, misses)| *sum += misses);
    }

    /// The real size's misses are known exactly, and the sample's luck is much the same at every
    /// size. So the miniatures say only how the others differ from it.
    fn miss_ratios(&self) -> [f64; SIZES] {
        let (real, simulated) = (self.real_misses as f64, self.misses[REAL_SIZE]);
        self.misses.map(|misses| {
            let misses = match misses < simulated {
                true => real * misses / simulated,
                false => real + misses - simulated,
            };
            (misses / self.real.max(1) as f64).min(1.0)
        })
    }
}
