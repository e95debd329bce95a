//! Where partitions lie when a group of reactors shares them: each behind a lock.

use std::sync::{Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_store::{EvictionSummary, Now, Partition, PartitionId};

use super::EvictionHints;

/// A queue's size is published again when it has changed by about a block.
const PUBLISHED_BYTES_SHIFT: u32 = 14;

pub(crate) struct SharedPartitions {
    slots: Box<[CachePadded<Mutex<Slot>>]>,
    /// By partition, so that choosing one to evict from takes no lock.
    hints: EvictionHints,
}

struct Slot {
    /// `None` while the lock's holder has it in its partition table.
    partition: Option<Box<Partition>>,
    flush_epoch: u32,
}

pub(crate) struct PartitionGuard<'a> {
    pub id: PartitionId,
    all: &'a SharedPartitions,
    slot: MutexGuard<'a, Slot>,
}

impl SharedPartitions {
    /// They are in the order of their ids.
    pub fn new(partitions: Vec<Partition>) -> Self {
        let hints = EvictionHints::new(partitions.len());
        let slot = |partition| Slot { partition: Some(Box::new(partition)), flush_epoch: 0 };
        let slots = partitions.into_iter().map(|one| CachePadded::new(slot(one).into())).collect();
        Self { slots, hints }
    }

    /// Only for a caller that holds no other lock, so there can be no deadlock.
    #[inline]
    pub fn lock(&self, id: PartitionId) -> PartitionGuard<'_> {
        let slot = self.slots[id.index()].lock().expect("a panic ends the process");
        PartitionGuard { id, all: self, slot }
    }

    #[inline]
    pub fn try_lock(&self, id: PartitionId) -> Option<PartitionGuard<'_>> {
        Some(PartitionGuard { id, all: self, slot: self.slots[id.index()].try_lock().ok()? })
    }

    pub fn eviction_summary(&self, id: PartitionId, flush_epoch: u32) -> EvictionSummary {
        self.hints.read(id.index(), flush_epoch)
    }
}

impl PartitionGuard<'_> {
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

    /// Call after [`Self::put`]. True if the hint has changed.
    pub fn publish_hint(&self, now: Now) -> bool {
        let (Slot { partition, flush_epoch }, hints) = (&*self.slot, &self.all.hints);
        let summary = partition.as_ref().expect("it was put back").eviction_summary(now);
        let rough = |summary: EvictionSummary| EvictionSummary {
            queue_bytes: summary
                .queue_bytes
                .map(|bytes| bytes.div_ceil(1 << PUBLISHED_BYTES_SHIFT)),
            ..summary
        };
        let has_changed = hints.flush_epoch(self.id.index()) != *flush_epoch
            || rough(summary) != rough(hints.read(self.id.index(), *flush_epoch));
        if has_changed {
            hints.publish(self.id.index(), summary, *flush_epoch);
        }
        has_changed
    }
}
