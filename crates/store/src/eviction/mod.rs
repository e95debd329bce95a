//! What eviction takes next.
//!
//! Both policies are S3-FIFO (Yang et al., SOSP 2023). They differ in how much memory probation
//! gets, and in how they treat recent writes.

mod feedback;
mod protection;
mod shares;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

pub(crate) use self::feedback::Feedback;
pub(crate) use self::protection::Protection;
pub(crate) use self::shares::QueueShares;
use crate::log::Queue;
use crate::pool::{Now, Pool};
use crate::summary::EvictionSummary;

/// Of all item memory.
const FREQUENCY_PROBATION_PERCENT: u64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Eviction {
    /// Recent writes are protected, and probation has about half of the memory or more.
    #[default]
    Balanced,
    /// Probation has a tenth of the memory.
    Frequency,
}

impl Eviction {
    pub const NAMED: &[(&str, Self)] =
        &[("balanced", Self::Balanced), ("frequency", Self::Frequency)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// The main queue goes round at least once while the pool turns over so many times. Otherwise
    /// its idle items would stay for as long as no others are promoted.
    pub(crate) fn turnovers_per_cycle(self) -> u64 {
        match self {
            Self::Balanced => 2,
            Self::Frequency => 4,
        }
    }

    /// `balanced_bytes` gives what probation is to have under that policy.
    #[inline(always)]
    pub(crate) fn queue_to_evict(
        self,
        [probation_bytes, main_bytes]: [u64; 2],
        balanced_bytes: impl FnOnce() -> u64,
    ) -> Option<Queue> {
        if main_bytes == 0 {
            return (probation_bytes > 0).then_some(Queue::Probation);
        }
        let target_bytes = match self {
            Self::Balanced => balanced_bytes(),
            Self::Frequency => (probation_bytes + main_bytes) * FREQUENCY_PROBATION_PERCENT / 100,
        };
        Some(if probation_bytes > target_bytes { Queue::Probation } else { Queue::Main })
    }

    /// Only feedback has a use for the main queue's ghosts, and they take the others' slots.
    #[inline(always)]
    pub(crate) fn leaves_ghost(self, queue: Queue) -> bool {
        queue == Queue::Probation || self == Self::Balanced
    }
}

/// The hits with which an item at the old end of a queue joins the main queue, if it has earned
/// that. A slow cycle counts for some of the quick ones that an idle item would have missed.
#[inline(always)]
pub(crate) fn hits_in_main(queue: Queue, hits: u8, is_slow_cycle: bool) -> Option<u8> {
    match queue {
        Queue::Probation if hits > 0 => Some(0),
        Queue::Main if hits > 0 => Some(if is_slow_cycle { hits / 2 } else { hits - 1 }),
        _ => None,
    }
}

/// Whether probation is so large that the main queue must be small.
#[inline(always)]
pub(crate) fn is_far_above(probation_bytes: u64, target_bytes: u64) -> bool {
    probation_bytes > target_bytes / 8 * 9
}

/// What all partitions have in common, so that they evict like one cache.
#[derive(Default)]
pub(crate) struct SharedEviction {
    favours_frequency: AtomicBool,
    /// What ghosts have added to probation's least size.
    extra_probation_bytes: CachePadded<AtomicU64>,
    /// The clock of protection: the size of all items ever written.
    written_bytes: CachePadded<AtomicU64>,
}

impl Pool {
    #[inline]
    pub fn eviction(&self) -> Eviction {
        let favours_frequency = self.eviction.favours_frequency.load(Relaxed);
        if favours_frequency { Eviction::Frequency } else { Eviction::Balanced }
    }

    pub fn set_eviction(&self, eviction: Eviction) {
        self.eviction.favours_frequency.store(eviction == Eviction::Frequency, Relaxed);
    }

    /// `all` is the summary of the whole server.
    pub fn queue_to_evict(&self, all: &EvictionSummary) -> Option<Queue> {
        self.eviction().queue_to_evict(all.queue_bytes, || self.balanced_probation_bytes())
    }

    /// Whether the main queue is to have a turn even if it is small.
    pub fn is_main_overdue(&self, summary: &EvictionSummary, now: Now) -> bool {
        self.is_overdue_in_main(summary.oldest_tick[Queue::Main as usize], now)
    }

    /// Whether a block that joined the main queue at this tick has waited too long for its turn.
    pub(crate) fn is_overdue_in_main(&self, tick: u64, now: Now) -> bool {
        let cycle_ticks = self.eviction().turnovers_per_cycle() * self.capacity_blocks() as u64;
        now.tick.saturating_sub(tick) > cycle_ticks
    }

    /// Whether a partition's main queue has room for items that were read only soon after their
    /// write. It has while it is small, or goes round slowly.
    pub(crate) fn main_has_room(&self, own: &EvictionSummary, now: Now) -> bool {
        let probation_bytes = own.queue_bytes[Queue::Probation as usize] * self.partitions() as u64;
        let cycle_ticks = now.tick.checked_sub(own.oldest_tick[Queue::Main as usize]);
        is_far_above(probation_bytes, self.balanced_probation_bytes())
            || cycle_ticks.is_none_or(|ticks| ticks > self.capacity_blocks() as u64)
    }

    fn balanced_probation_bytes(&self) -> u64 {
        self.shares().probation_bytes(self.eviction.extra_probation_bytes.load(Relaxed))
    }
}
