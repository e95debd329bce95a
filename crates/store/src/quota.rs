//! What items may take of a cache that must not evict.
//!
//! Whether a block happens to be free depends on the key's partition and on where dead bytes lie.
//! So writes are judged by one sum of the live items' sizes instead, and enough of the pool is left
//! over that compaction can always find the blocks.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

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
    /// Of any live item. Room for one more is kept, since a value arrives before
    /// the one that it replaces leaves.
    largest_bytes: AtomicUsize,
    /// The same by partition, since each is flushed in its own time.
    largest_by_partition: Mutex<Box<[usize]>>,
}

/// One partition's part of the quota.
#[derive(Default)]
pub(crate) struct PartitionQuota {
    pub bytes: usize,
    /// How many items it has of each size in whole blocks. Smaller ones need no room kept.
    large_items: BTreeMap<usize, usize>,
}

impl Quota {
    pub fn new(partitions: usize) -> Self {
        let largest_by_partition = Mutex::new(vec![0; partitions].into());
        Self { used_bytes: 0.into(), largest_bytes: 0.into(), largest_by_partition }
    }
}

impl PartitionQuota {
    fn largest_bytes(&self) -> usize {
        self.large_items.last_key_value().map_or(0, |(&bytes, _)| bytes)
    }
}

impl Pool {
    /// Whether items may take `bytes` more.
    pub(crate) fn has_quota(&self, bytes: usize) -> bool {
        bytes == 0 || self.quota.used_bytes.load(Relaxed) + bytes <= self.quota_bytes()
    }

    /// Whether items take more than they may, as they can after a load or a cut of the limit.
    pub fn is_over_quota(&self) -> bool {
        self.quota.used_bytes.load(Relaxed) > self.quota_bytes()
    }

    /// What values on their way in can have, at the least, without holding up other writes.
    pub(crate) fn unclaimed_bytes(&self) -> usize {
        self.claimable_bytes().saturating_sub(self.quota.used_bytes.load(Relaxed))
    }

    /// What values that may never finish can have: a part of what is left over.
    pub(crate) fn expendable_bytes(&self) -> usize {
        self.capacity_bytes() / (2 * DEAD_DIVISOR)
    }

    fn quota_bytes(&self) -> usize {
        let kept_bytes = self.room_to_replace(self.quota.largest_bytes.load(Relaxed));
        self.claimable_bytes().saturating_sub(kept_bytes)
    }

    fn room_to_replace(&self, item_bytes: usize) -> usize {
        self.in_whole_blocks(item_bytes).min(self.capacity_bytes() / 4)
    }

    fn in_whole_blocks(&self, bytes: usize) -> usize {
        bytes & !(self.block_bytes() - 1)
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
        let (pool, growth_bytes) = (&self.pool, new_bytes.saturating_sub(old_bytes));
        let [kept_bytes, to_keep_bytes] = [pool.quota.largest_bytes.load(Relaxed), new_bytes]
            .map(|bytes| pool.room_to_replace(bytes));
        let quota_bytes = growth_bytes + to_keep_bytes.saturating_sub(kept_bytes);
        let most_bytes = pool.quota_bytes();
        let charge = |used: usize| {
            (quota_bytes == 0 || used + quota_bytes <= most_bytes)
                .then(|| used + new_bytes - old_bytes)
        };
        let charged = pool.quota.used_bytes.fetch_update(Relaxed, Relaxed, charge);
        charged.map_err(|_| NoRoom { blocks: 0, quota_bytes })?;
        self.record_charge(old_bytes, new_bytes);
        Ok(())
    }

    /// The same, whether there is room or not.
    pub(crate) fn charge(&mut self, old_bytes: usize, new_bytes: usize) {
        self.pool.quota.used_bytes.fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        self.record_charge(old_bytes, new_bytes);
    }

    pub(crate) fn flush_quota(&mut self) {
        if self.quota.bytes > 0 {
            self.pool.quota.used_bytes.fetch_sub(self.quota.bytes, Relaxed);
            self.quota = PartitionQuota::default();
            self.publish_largest();
        }
    }

    /// Whether it is worth compacting as a whole, though no single block may be.
    pub(crate) fn has_scattered_waste(&self) -> bool {
        let (filled_bytes, block_bytes) = (self.log.filled_bytes(), self.pool.block_bytes());
        let dead_bytes = filled_bytes - self.counts.item_bytes() as usize;
        // Each queue's oldest block keeps what is left of the record that ran into it.
        dead_bytes > filled_bytes / DEAD_DIVISOR + self.log.queues_in_use() * block_bytes
            && !self.pool.is_mapping_refused()
    }

    fn record_charge(&mut self, old_bytes: usize, new_bytes: usize) {
        self.quota.bytes = self.quota.bytes + new_bytes - old_bytes;
        let [old_size, new_size] =
            [old_bytes, new_bytes].map(|bytes| self.pool.in_whole_blocks(bytes));
        if old_size == new_size {
            return;
        }
        let (largest_bytes, large_items) =
            (self.quota.largest_bytes(), &mut self.quota.large_items);
        if new_size > 0 {
            *large_items.entry(new_size).or_default() += 1;
        }
        if let Some(count) = large_items.remove(&old_size).filter(|&count| count > 1) {
            large_items.insert(old_size, count - 1);
        }
        if self.quota.largest_bytes() != largest_bytes {
            self.publish_largest();
        }
    }

    fn publish_largest(&self) {
        let quota = &self.pool.quota;
        let mut all = quota.largest_by_partition.lock().expect("a panic ends the process");
        all[self.id.index()] = self.quota.largest_bytes();
        quota.largest_bytes.store(all.iter().copied().max().unwrap_or(0), Relaxed);
    }
}
