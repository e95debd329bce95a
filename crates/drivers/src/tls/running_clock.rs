//! A clock that stands still while the process does, as under SIGSTOP or in a paused VM.

use std::time::{Duration, Instant};

/// Its owner reads the clock this often while it times anything. So a longer gap is a pause, of
/// which no more than this counts.
pub(super) const TICK_MS: u16 = 100;

pub(super) struct RunningClock {
    total: Duration,
    last_read: Instant,
}

impl RunningClock {
    pub fn new(now: Instant) -> Self {
        Self { total: Duration::ZERO, last_read: now }
    }

    pub fn advance(&mut self, now: Instant) -> Duration {
        let gap = now - std::mem::replace(&mut self.last_read, now);
        self.total += gap.min(Duration::from_millis(TICK_MS.into()));
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_as_one_tick() {
        let mut now = Instant::now();
        let mut clock = RunningClock::new(now);
        for (gap_ms, total_ms) in [(3, 3), (100, 103), (3_600_000, 203), (0, 203), (40, 243)] {
            now += Duration::from_millis(gap_ms);
            assert_eq!(clock.advance(now), Duration::from_millis(total_ms));
        }
    }
}
