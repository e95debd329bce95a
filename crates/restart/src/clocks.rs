//! How much time passed between saving and loading, whatever happened to the wall clock.

use std::time::Duration;

/// A reading of all clocks at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clocks {
    /// The Unix time that expiries go by. It differs from the wall clock if that has been stepped.
    pub cache: Duration,
    pub wall: Duration,
    /// Since the machine started, time asleep included.
    pub uptime: Duration,
    /// Tells one start of the machine from another. Zero if it is unknown.
    pub boot_id: u128,
}

/// Turns the Unix seconds of the cache that saved into those of the one that loads.
#[derive(Clone, Copy)]
pub(crate) struct ClockOffset(i64);

impl Clocks {
    pub(crate) fn unix_seconds(&self) -> u32 {
        self.cache.as_secs() as u32
    }

    pub(crate) fn since(&self, saved: &Self) -> Duration {
        let is_same_boot = self.boot_id != 0 && self.boot_id == saved.boot_id;
        let by_uptime = self.uptime.checked_sub(saved.uptime).filter(|_| is_same_boot);
        by_uptime.unwrap_or(self.wall.saturating_sub(saved.wall))
    }

    pub(crate) fn offset_from(&self, saved: &Self) -> ClockOffset {
        let expected = saved.cache + self.since(saved);
        ClockOffset((self.cache.as_secs_f64() - expected.as_secs_f64()).round() as i64)
    }
}

impl ClockOffset {
    /// The result is never `u32::MAX`, which stands for no expiry.
    pub fn apply(self, unix_seconds: u32) -> u32 {
        (i64::from(unix_seconds) + self.0).clamp(0, i64::from(u32::MAX - 1)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_of_a_lifetime_does_not_depend_on_the_wall_clock() {
        let clocks = |[cache, wall, uptime, boot_id]: [u64; 4]| {
            let [cache, wall, uptime] = [cache, wall, uptime].map(Duration::from_secs);
            Clocks { cache, wall, uptime, boot_id: boot_id.into() }
        };
        // An item has 100 seconds left, and the server is down for 30.
        for (case, saved, loaded, left) in [
            ("no step", [5000, 5000, 70, 1], [5030, 5030, 100, 1], 70),
            ("forward while down", [5000, 5000, 70, 1], [9030, 9030, 100, 1], 70),
            ("back while down", [5000, 5000, 70, 1], [1030, 1030, 100, 1], 70),
            ("forward while up", [5000, 9000, 70, 1], [9030, 9030, 100, 1], 70),
            ("the same, then a reboot", [5000, 9000, 70, 1], [9030, 9030, 900, 2], 70),
            ("an unknown boot", [5000, 5000, 70, 0], [5030, 5030, 900, 0], 70),
            ("back across a reboot", [5000, 5000, 70, 1], [1030, 1030, 5, 2], 100),
        ] {
            let (saved, loaded) = (clocks(saved), clocks(loaded));
            let expiry = loaded.offset_from(&saved).apply(saved.unix_seconds() + 100);
            assert_eq!(expiry - loaded.unix_seconds(), left, "{case}");
        }
    }
}
