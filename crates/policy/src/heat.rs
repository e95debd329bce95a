//! Which keys are too hot for one reactor.

/// Fewer may be chance.
const MIN_READS: u64 = 6;
/// A key is hot if it alone adds this fraction of a reactor's mean load to its owner.
const LOAD_DIVISOR: u64 = 16;
const MIN_READS_PER_WRITE: u64 = 16;

/// Samples of one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heat {
    pub reads: u32,
    pub writes: u32,
}

impl std::ops::Add for Heat {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { reads: self.reads + other.reads, writes: self.writes + other.writes }
    }
}

/// `samples` counts those of all keys.
pub fn deserves_replica(heat: Heat, samples: u32, reactors: usize) -> bool {
    let [reads, writes, samples] = [heat.reads, heat.writes, samples].map(u64::from);
    reactors > 1
        && reads >= MIN_READS.max(writes * MIN_READS_PER_WRITE)
        && reads * LOAD_DIVISOR * reactors as u64 >= samples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_means_often_read_seldom_written_and_a_large_share_of_the_load() {
        for (reads, writes, samples, reactors, expected) in [
            (100, 0, 1000, 2, true),
            (100, 0, 1000, 1, false),
            (5, 0, 5, 8, false),
            (100, 6, 1000, 2, true),
            (100, 7, 1000, 2, false),
            (10, 0, 1000, 2, false),
            (10, 0, 1000, 8, true),
        ] {
            let heat = Heat { reads, writes };
            assert_eq!(deserves_replica(heat, samples, reactors), expected, "{heat:?}, {reactors}");
        }
    }
}
