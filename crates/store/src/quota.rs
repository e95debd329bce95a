//! What items may take of a cache that must not evict.
//!
//! Whether a block happens to be free depends on the key's partition and on where dead bytes lie.
//! So writes are judged by one sum of the live items' sizes instead, and enough of the pool is left
//! over that compaction can always find the blocks.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::hash::PartitionId;
use crate::partition::Partition;
use crate::pool::{NoRoom, Pool};
use crate::record::Header;

/// An item's part of an index that is as sparse as it gets.
const INDEX_BYTES_PER_ITEM: usize = 16;
/// Its first index page, its open block, and the one that compaction is working through.
const BLOCKS_PER_PARTITION: usize = 3;
/// This fraction of the pool is left over.
const SPARE_DIVISOR: usize = 32;
/// A partition with more dead bytes than this fraction is compacted. When the pool runs out, at
/// least one has.
const DEAD_DIVISOR: usize = 2 * SPARE_DIVISOR;

pub(crate) struct Quota {
    used_bytes: AtomicUsize,
    /// Of any item since the last flush. Room for one more is kept, since a value arrives before
    /// the one that it replaces leaves.
    largest_bytes: AtomicUsize,
    /// The same by partition, since each is flushed in its own time.
    largest_by_partition: Mutex<Box<[usize]>>,
}

/// One partition's.
pub(crate) struct Share {
    id: PartitionId,
    pub bytes: usize,
    largest_bytes: usize,
}

impl Quota {
    pub fn new(partitions: usize) -> Self {
        let largest_by_partition = Mutex::new(vec![0; partitions].into());
        Self { used_bytes: 0.into(), largest_bytes: 0.into(), largest_by_partition }
    }
}

impl Share {
    pub fn new(id: PartitionId) -> Self {
        Self { id, bytes: 0, largest_bytes: 0 }
    }
}

impl Pool {
    /// Whether items may take `bytes` more.
    pub(crate) fn has_quota(&self, bytes: usize) -> bool {
        bytes == 0 || self.quota.used_bytes.load(Relaxed) + bytes <= self.quota_bytes(bytes)
    }

    /// What values on their way in can have, at the least, without holding up other writes.
    pub(crate) fn unclaimed_bytes(&self) -> usize {
        self.claimable_bytes().saturating_sub(self.quota.used_bytes.load(Relaxed))
    }

    fn quota_bytes(&self, next_item_bytes: usize) -> usize {
        let largest_bytes = self.quota.largest_bytes.load(Relaxed).max(next_item_bytes);
        self.claimable_bytes().saturating_sub(largest_bytes.min(self.capacity_bytes() / 4))
    }

    fn claimable_bytes(&self) -> usize {
        let spare_blocks =
            self.capacity_blocks() / SPARE_DIVISOR + self.partitions() * BLOCKS_PER_PARTITION;
        self.writable_blocks().saturating_sub(spare_blocks) * self.block_bytes()
    }
}

impl Partition {
    /// What an item counts for: no less than it takes once its partition has been compacted.
    pub(crate) fn quota_of(&self, header: Header, blob_bytes: usize) -> usize {
        let block_bytes = self.pool.block_bytes();
        // A head never crosses blocks, so one that does not fit leaves the end of a block unused.
        let padding_bytes = (header.head_bytes() * header.record_bytes()).div_ceil(block_bytes);
        header.record_bytes()
            + blob_bytes.next_multiple_of(block_bytes)
            + padding_bytes
            + INDEX_BYTES_PER_ITEM
    }

    /// For an item that takes the place of one of `old_bytes`, if the quota has room.
    pub(crate) fn try_charge(&mut self, old_bytes: usize, new_bytes: usize) -> Result<(), NoRoom> {
        let (quota, quota_bytes) = (&self.pool.quota, new_bytes.saturating_sub(old_bytes));
        let most_bytes = self.pool.quota_bytes(quota_bytes);
        let charge =
            |used| Some(used + new_bytes - old_bytes).filter(|&sum| sum <= most_bytes.max(used));
        let charged = quota.used_bytes.fetch_update(Relaxed, Relaxed, charge);
        charged.map_err(|_| NoRoom { blocks: 0, quota_bytes })?;
        self.note_charge(old_bytes, new_bytes);
        Ok(())
    }

    /// The same, whether there is room or not.
    pub(crate) fn charge(&mut self, old_bytes: usize, new_bytes: usize) {
        self.pool.quota.used_bytes.fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        self.note_charge(old_bytes, new_bytes);
    }

    pub(crate) fn flush_quota(&mut self) {
        if self.quota.largest_bytes > 0 {
            self.charge(self.quota.bytes, 0);
            self.set_largest(0);
        }
    }

    /// Whether it is worth compacting as a whole, though no single block may be.
    pub(crate) fn has_scattered_waste(&self) -> bool {
        let (filled_bytes, block_bytes) = (self.log.filled_bytes(), self.pool.block_bytes());
        let dead_bytes = filled_bytes - self.tally.item_bytes() as usize;
        // Each queue's oldest block keeps what is left of the record that ran into it.
        dead_bytes > filled_bytes / DEAD_DIVISOR + self.log.queues_in_use() * block_bytes
    }

    fn note_charge(&mut self, old_bytes: usize, new_bytes: usize) {
        self.quota.bytes = self.quota.bytes + new_bytes - old_bytes;
        if new_bytes > self.quota.largest_bytes {
            self.set_largest(new_bytes);
        }
    }

    #[cold]
    fn set_largest(&mut self, bytes: usize) {
        let quota = &self.pool.quota;
        let mut all = quota.largest_by_partition.lock().expect("a panic ends the process");
        (all[self.quota.id.index()], self.quota.largest_bytes) = (bytes, bytes);
        quota.largest_bytes.store(all.iter().copied().max().unwrap_or(0), Relaxed);
    }
}
