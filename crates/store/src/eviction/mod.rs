//! What eviction takes next.
//!
//! Both policies are S3-FIFO (Yang et al., SOSP 2023). They differ in how much memory probation
//! gets, and in how they treat recent writes.

mod feedback;
mod protection;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

pub(crate) use self::feedback::Feedback;
pub(crate) use self::protection::Protection;
use crate::log::Queue;
use crate::pool::{Now, Pool};
use crate::summary::EvictionSummary;

/// Of the limit. Users are promised 45%, and the rest is for writes that are counted late.
const PROTECTED_PERCENT: u64 = 46;
/// Of the limit. It exceeds what is protected, so that the oldest item on probation may go.
const MIN_PROBATION_PERCENT: u64 = 48;
/// Of the limit. Reads that follow a write this closely say little about later ones, so they do not
/// count as hits, as in 2Q (Johnson and Shasha, VLDB 1994). That measured 4% fewer misses.
const CORRELATED_PERCENT: u64 = 10;
/// Of the pool's capacity.
const MAX_PROBATION_PERCENT: u64 = 95;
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
    fn turnovers_per_cycle(self) -> u64 {
        match self {
            Self::Balanced => 2,
            Self::Frequency => 4,
        }
    }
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
        let ([probation_bytes, main_bytes], eviction) = (all.queue_bytes, self.eviction());
        if main_bytes == 0 {
            return (probation_bytes > 0).then_some(Queue::Probation);
        }
        let target_bytes = match eviction {
            Eviction::Balanced => self.balanced_probation_bytes(),
            Eviction::Frequency => {
                (probation_bytes + main_bytes) * FREQUENCY_PROBATION_PERCENT / 100
            }
        };
        Some(if probation_bytes > target_bytes { Queue::Probation } else { Queue::Main })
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
        probation_bytes > self.balanced_probation_bytes() / 8 * 9
            || cycle_ticks.is_none_or(|ticks| ticks > self.capacity_blocks() as u64)
    }

    fn balanced_probation_bytes(&self) -> u64 {
        let extra_bytes = self.eviction.extra_probation_bytes.load(Relaxed);
        self.min_probation_bytes() + extra_bytes.min(self.max_extra_probation_bytes())
    }

    fn correlated_bytes(&self) -> u64 {
        self.share_of_limit(CORRELATED_PERCENT)
    }

    /// An item is protected until this much has been written after it.
    fn protected_bytes(&self) -> u64 {
        self.share_of_limit(PROTECTED_PERCENT)
    }

    fn min_probation_bytes(&self) -> u64 {
        self.share_of_limit(MIN_PROBATION_PERCENT)
    }

    fn max_extra_probation_bytes(&self) -> u64 {
        let most_bytes = self.capacity_bytes() as u64 / 100 * MAX_PROBATION_PERCENT;
        most_bytes.saturating_sub(self.min_probation_bytes())
    }

    /// It is less if items cannot have even two thirds of the limit, since eviction must always
    /// find something to take.
    fn share_of_limit(&self, percent: u64) -> u64 {
        let available_bytes =
            self.capacity_bytes().saturating_sub(self.transit_bytes() + self.cold_bytes());
        self.limit_bytes().min(available_bytes / 2 * 3) as u64 * percent / 100
    }
}
