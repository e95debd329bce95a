use std::time::Duration;

use crate::shared::MILLISECOND_NS;

const SECOND_NS: u64 = 1000 * MILLISECOND_NS;

/// The time at the start of this turn. Its Unix time is derived from the monotonic clock.
pub(crate) struct Clock {
    pub ns: u64,
    pub unix_seconds: u32,
    pub next_second_ns: u64,
}

impl Clock {
    pub fn new(started: Duration) -> Self {
        let next_second_ns = SECOND_NS - u64::from(started.subsec_nanos());
        Self { ns: 0, unix_seconds: started.as_secs() as u32, next_second_ns }
    }

    /// Within the second.
    pub fn microseconds(&self) -> u64 {
        (SECOND_NS - (self.next_second_ns - self.ns)) / 1000
    }

    /// If a new second has begun, gives the one of the last turn.
    #[inline]
    pub fn advance(&mut self, now_ns: u64) -> Option<u32> {
        self.ns = now_ns;
        let seconds = now_ns.checked_sub(self.next_second_ns)? / SECOND_NS + 1;
        self.unix_seconds += seconds as u32;
        self.next_second_ns += seconds * SECOND_NS;
        Some(self.unix_seconds - seconds as u32)
    }
}
