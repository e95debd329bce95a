//! Where partitions lie while several reactors may use them: each behind a lock. That is always in
//! the shared modes. In shared-nothing it is while the owner lends them.

use std::sync::MutexGuard;

use crossbeam::utils::CachePadded;
use tessera_steering::{BorrowLock, ReactorId, Released};
use tessera_store::{EvictionSummary, Now, Partition, PartitionId};

use super::EvictionHints;

/// A queue's size is published again when it has changed by about a block.
const PUBLISHED_BYTES_SHIFT: u32 = 14;

pub(crate) struct SharedPartitions {
    slots: Box<[CachePadded<BorrowLock<Slot>>]>,
    /// By partition, so that choosing one to evict from takes no lock.
    hints: EvictionHints,
}

struct Slot {
    /// `None` while a reactor has it in its partition table: the lock's holder, or an owner that
    /// does not lend.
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
        let slots = partitions.into_iter().map(|one| BorrowLock::new(slot(one)).into()).collect();
        Self { slots, hints }
    }

    /// Only for a caller that holds no other lock, so there can be no deadlock.
    #[inline]
    pub fn lock(&self, id: PartitionId) -> PartitionGuard<'_> {
        PartitionGuard { id, all: self, slot: self.slots[id.index()].lock() }
    }

    /// Whatever this gives, a borrower must ask [`Self::waiting_owner`] when it has let go.
    #[inline]
    pub fn try_borrow(&self, id: PartitionId) -> Option<PartitionGuard<'_>> {
        Some(PartitionGuard { id, all: self, slot: self.slots[id.index()].try_borrow()? })
    }

    /// After `None`, the owner is woken when the partition is back: by the borrower, or by a later
    /// call that adds it to `to_wake`.
    #[inline]
    pub fn try_own(
        &self,
        id: PartitionId,
        owner: ReactorId,
        to_wake: &mut Vec<ReactorId>,
    ) -> Option<PartitionGuard<'_>> {
        let slot = self.slots[id.index()].try_own(owner.0, || to_wake.push(owner))?;
        Some(PartitionGuard { id, all: self, slot })
    }

    #[inline]
    pub fn waiting_owner(&self, id: PartitionId, released: &Released) -> Option<ReactorId> {
        self.slots[id.index()].waiting_owner(released).map(ReactorId)
    }

    pub fn eviction_summary(&self, id: PartitionId, flush_epoch: u32) -> EvictionSummary {
        self.hints.read(id.index(), flush_epoch)
    }
}

impl PartitionGuard<'_> {
    /// `None` if its owner keeps it.
    #[inline]
    pub fn take(&mut self, flush_epoch: u32) -> Option<Box<Partition>> {
        let mut partition = self.slot.partition.take()?;
        if is_later(flush_epoch, self.slot.flush_epoch) {
            self.slot.flush_epoch = flush_epoch;
            partition.flush();
        }
        partition.follow_changes();
        Some(partition)
    }

    #[inline]
    pub fn put(&mut self, partition: Box<Partition>) {
        self.slot.partition = Some(partition);
    }

    /// Like [`Self::take`], for an owner that will keep it. `None` if it has seen a flush that the
    /// owner has not, which would then flush it a second time.
    pub fn keep(&mut self, flush_epoch: u32) -> Option<Box<Partition>> {
        if is_later(self.slot.flush_epoch, flush_epoch) { None } else { self.take(flush_epoch) }
    }

    /// Undoes [`Self::keep`].
    pub fn lend(&mut self, partition: Box<Partition>, flush_epoch: u32) {
        *self.slot = Slot { partition: Some(partition), flush_epoch };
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

/// Reactors read the epoch at different moments, and it wraps around.
#[inline]
fn is_later(epoch: u32, than: u32) -> bool {
    (epoch.wrapping_sub(than) as i32) > 0
}
