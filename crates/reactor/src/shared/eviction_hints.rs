//! Where each reactor, or each shared partition, publishes what memory it could give up. Only
//! eviction reads this, and it needs no more than a hint, so the fields may be of different moments.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crossbeam::utils::CachePadded;
use tessera_store::EvictionSummary;

pub(crate) struct EvictionHints(Box<[CachePadded<Hint>]>);

#[derive(Default)]
struct Hint {
    flush_epoch: AtomicU32,
    has_slack: AtomicBool,
    has_stubs: AtomicBool,
    queue_bytes: [AtomicU64; 2],
    oldest_tick: [AtomicU64; 2],
}

impl EvictionHints {
    pub fn new(count: usize) -> Self {
        let hints = Self((0..count).map(|_| CachePadded::default()).collect());
        (0..count).for_each(|number| hints.publish(number, EvictionSummary::default(), 0));
        hints
    }

    pub fn flush_epoch(&self, number: usize) -> u32 {
        self.0[number].flush_epoch.load(Relaxed)
    }

    pub fn publish(&self, number: usize, summary: EvictionSummary, flush_epoch: u32) {
        let hint = &self.0[number];
        hint.flush_epoch.store(flush_epoch, Relaxed);
        hint.has_slack.store(summary.has_slack, Relaxed);
        hint.has_stubs.store(summary.has_stubs, Relaxed);
        for queue in 0..2 {
            hint.queue_bytes[queue].store(summary.queue_bytes[queue], Relaxed);
            hint.oldest_tick[queue].store(summary.oldest_tick[queue], Relaxed);
        }
    }

    /// A reactor that has slept through a flush has slack without knowing it.
    pub fn read(&self, number: usize, flush_epoch: u32) -> EvictionSummary {
        let hint = &self.0[number];
        let missed_flush = hint.flush_epoch.load(Relaxed) != flush_epoch;
        EvictionSummary {
            has_slack: missed_flush || hint.has_slack.load(Relaxed),
            has_stubs: hint.has_stubs.load(Relaxed),
            queue_bytes: hint.queue_bytes.each_ref().map(|bytes| bytes.load(Relaxed)),
            oldest_tick: hint.oldest_tick.each_ref().map(|tick| tick.load(Relaxed)),
        }
    }
}
