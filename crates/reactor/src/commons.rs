//! Where partitions lie when a group of reactors shares them: each behind a lock.

use std::sync::{Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_store::{EvictionSummary, Now, Partition, PartitionId};

use crate::board::Board;

/// A queue's size is shown again when it has changed by about a block.
const SHOWN_BYTES_SHIFT: u32 = 14;

pub(crate) struct Commons {
    slots: Box<[CachePadded<Mutex<Slot>>]>,
    /// By partition, so that choosing one to evict from takes no lock.
    standings: Board,
}

struct Slot {
    /// `None` while the lock's holder has it at hand.
    partition: Option<Box<Partition>>,
    flush_epoch: u32,
}

pub(crate) struct Lock<'a> {
    pub id: PartitionId,
    commons: &'a Commons,
    slot: MutexGuard<'a, Slot>,
}

impl Commons {
    /// They are in the order of their ids.
    pub fn new(partitions: Vec<Partition>) -> Self {
        let standings = Board::new(partitions.len());
        let slot = |partition| Slot { partition: Some(Box::new(partition)), flush_epoch: 0 };
        let slots = partitions.into_iter().map(|one| CachePadded::new(slot(one).into())).collect();
        Self { slots, standings }
    }

    /// Only for a caller that holds no other, so there can be no deadlock.
    #[inline]
    pub fn lock(&self, id: PartitionId) -> Lock<'_> {
        let slot = self.slots[id.index()].lock().expect("a panic ends the process");
        Lock { id, commons: self, slot }
    }

    #[inline]
    pub fn try_lock(&self, id: PartitionId) -> Option<Lock<'_>> {
        Some(Lock { id, commons: self, slot: self.slots[id.index()].try_lock().ok()? })
    }

    pub fn eviction_summary(&self, id: PartitionId, flush_epoch: u32) -> EvictionSummary {
        self.standings.read(id.index(), flush_epoch)
    }
}

impl Lock<'_> {
    /// It must come back through [`Self::put`].
    #[inline]
    pub fn take(&mut self, flush_epoch: u32) -> Box<Partition> {
        let mut partition = self.slot.partition.take().expect("each holder puts it back");
        // Another reactor may have been here with a later epoch than the caller has read.
        if (flush_epoch.wrapping_sub(self.slot.flush_epoch) as i32) > 0 {
            self.slot.flush_epoch = flush_epoch;
            partition.flush();
        }
        partition
    }

    #[inline]
    pub fn put(&mut self, partition: Box<Partition>) {
        self.slot.partition = Some(partition);
    }

    /// After [`Self::put`]. True if there was news.
    pub fn show_standing(&self, now: Now) -> bool {
        let (Slot { partition, flush_epoch }, board) = (&*self.slot, &self.commons.standings);
        let summary = partition.as_ref().expect("it was put back").eviction_summary(now);
        let rough = |summary: EvictionSummary| EvictionSummary {
            queue_bytes: summary.queue_bytes.map(|bytes| bytes.div_ceil(1 << SHOWN_BYTES_SHIFT)),
            ..summary
        };
        let is_news = board.flush_epoch(self.id.index()) != *flush_epoch
            || rough(summary) != rough(board.read(self.id.index(), *flush_epoch));
        if is_news {
            board.show(self.id.index(), summary, *flush_epoch);
        }
        is_news
    }
}
