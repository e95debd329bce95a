//! Measures what connections ask for, and picks those that the scheduler is to review.

use super::Arrival;
use super::connection::Usage;
use crate::shared::{MILLISECOND_NS, Options, WINDOW_NS};

pub(crate) const REVIEW_EVERY_NS: u64 = 100 * MILLISECOND_NS;
/// How long a connection stays after a move.
const STAY_NS: u64 = 500 * MILLISECOND_NS;
/// So that the cost does not grow with the connections. Busy ones come first, and get the reviews.
const REVIEWS_PER_WINDOW: u32 = 32;

pub(super) struct UsageMeter {
    /// False if the scheduler never moves a connection.
    is_on: bool,
    churn: bool,
    /// Numbers the windows, and wraps around.
    window: u32,
    counts: ReadCounts,
    reviews_left: u32,
}

/// Over one window.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReadCounts {
    pub reads: u64,
    /// The connections that those were from.
    pub connections: u32,
}

impl UsageMeter {
    pub fn new(options: &Options) -> Self {
        Self {
            is_on: options.schedules_connections(),
            churn: options.scheduling.churn,
            window: 0,
            counts: ReadCounts::default(),
            reviews_left: REVIEWS_PER_WINDOW,
        }
    }

    #[inline(always)]
    pub fn add_read(&mut self, usage: &mut Usage, bytes: usize) {
        if self.is_on {
            self.counts.reads += 1;
            self.counts.connections += u32::from(usage.add_read(bytes, self.window));
        }
    }

    pub fn windows_since_read(&self, usage: &Usage) -> u32 {
        usage.windows_since_read(self.window)
    }

    pub fn end_window(&mut self) -> ReadCounts {
        (self.window, self.reviews_left) = (self.window.wrapping_add(1), REVIEWS_PER_WINDOW);
        std::mem::take(&mut self.counts)
    }

    pub fn first_review_ns(&self, arrival: Arrival, now_ns: u64) -> u64 {
        match arrival {
            _ if !self.is_on => Usage::NEVER,
            _ if self.churn => 0,
            Arrival::New => now_ns + REVIEW_EVERY_NS,
            Arrival::Moved | Arrival::Stolen => now_ns + STAY_NS,
        }
    }

    /// Whether an active connection is to be reviewed now.
    #[inline(always)]
    pub fn begin_review(&mut self, usage: &mut Usage, now_ns: u64) -> bool {
        usage.review_ns <= now_ns && (self.churn || self.take_review(usage, now_ns))
    }

    #[cold]
    fn take_review(&mut self, usage: &mut Usage, now_ns: u64) -> bool {
        let has_one_left = self.reviews_left > 0;
        self.reviews_left -= u32::from(has_one_left);
        usage.review_ns = now_ns + if has_one_left { REVIEW_EVERY_NS } else { WINDOW_NS };
        has_one_left
    }
}
