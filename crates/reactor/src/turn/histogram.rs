use std::ops::AddAssign;

/// Durations, counted by the first bound that they do not exceed.
#[derive(Clone, Copy, Default)]
pub struct Histogram {
    /// The last is for those beyond all bounds.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub sum_ns: u128,
}

impl Histogram {
    pub const BOUNDS_US: [u64; 17] = [
        2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000,
        250_000, 1_000_000,
    ];

    pub(crate) fn add(&mut self, duration_ns: u64, times: u64) {
        self.counts[Self::BOUNDS_US.partition_point(|&us| us * 1000 < duration_ns)] += times;
        self.sum_ns += u128::from(duration_ns) * u128::from(times);
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count);
        self.sum_ns += other.sum_ns;
    }
}
