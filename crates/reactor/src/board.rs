//! Where each reactor, or each shared partition, shows what memory it could give up. Only eviction
//! reads this, and it needs no more than a hint, so a notice's fields may be of different moments.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crossbeam::utils::CachePadded;
use tessera_store::EvictionSummary;

pub(crate) struct Board(Box<[CachePadded<Notice>]>);

#[derive(Default)]
struct Notice {
    flush_epoch: AtomicU32,
    has_slack: AtomicBool,
    queue_bytes: [AtomicU64; 2],
    oldest_tick: [AtomicU64; 2],
}

impl Board {
    pub fn new(notices: usize) -> Self {
        let board = Self((0..notices).map(|_| CachePadded::default()).collect());
        (0..notices).for_each(|number| board.show(number, EvictionSummary::default(), 0));
        board
    }

    pub fn flush_epoch(&self, number: usize) -> u32 {
        self.0[number].flush_epoch.load(Relaxed)
    }

    pub fn show(&self, number: usize, summary: EvictionSummary, flush_epoch: u32) {
        let notice = &self.0[number];
        notice.flush_epoch.store(flush_epoch, Relaxed);
        notice.has_slack.store(summary.has_slack, Relaxed);
        for queue in 0..2 {
            notice.queue_bytes[queue].store(summary.queue_bytes[queue], Relaxed);
            notice.oldest_tick[queue].store(summary.oldest_tick[queue], Relaxed);
        }
    }

    /// A reactor that has slept through a flush has slack without knowing it.
    pub fn read(&self, number: usize, flush_epoch: u32) -> EvictionSummary {
        let notice = &self.0[number];
        let missed_flush = notice.flush_epoch.load(Relaxed) != flush_epoch;
        EvictionSummary {
            has_slack: missed_flush || notice.has_slack.load(Relaxed),
            queue_bytes: notice.queue_bytes.each_ref().map(|bytes| bytes.load(Relaxed)),
            oldest_tick: notice.oldest_tick.each_ref().map(|tick| tick.load(Relaxed)),
        }
    }
}
