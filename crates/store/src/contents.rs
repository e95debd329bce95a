//! A whole cache while no reactor has it: before the server starts, and after it has stopped.

use std::num::NonZeroU16;
use std::sync::Arc;

use tessera_flash::Location;

use crate::block::Node;
use crate::entry::{Item, NewItem};
use crate::eviction::Protection;
use crate::hash::{Hasher, Key, KeyHash, PartitionId};
use crate::liveness::Liveness;
use crate::log::Queue;
use crate::partition::Partition;
use crate::pool::{NoRoom, Now, Pool};
use crate::record::Marks;

pub struct Contents {
    pub pool: Arc<Pool>,
    pub hasher: Hasher,
    /// By id.
    pub partitions: Vec<Partition>,
    /// By partition: where its memory should come from.
    pub nodes: Vec<Node>,
    /// The Unix second of a flush that is still to come.
    pub pending_flush: Option<u32>,
}

/// What eviction knows of an item. It is saved and restored with the item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvictionState {
    pub queue: Queue,
    /// Since eviction last kept it. No more than three count.
    pub hits: u8,
    /// The Unix second in which it was last written or used.
    pub used_at: u32,
}

impl EvictionState {
    #[inline]
    pub(crate) fn of(item: Item<'_>, queue: Queue, now: Now) -> Self {
        let used_at = now.unix_seconds.saturating_sub(item.idle_seconds(now));
        // A smaller cache should keep these too, though their reads have come too soon to count.
        let was_read = queue == Queue::Probation && item.marks().contains(Marks::FETCHED);
        // The next cache finds out for itself what it has to keep.
        let queue = if queue == Queue::Reserved { Queue::Main } else { queue };
        Self { queue, hits: item.head.header.hits().max(was_read.into()), used_at }
    }
}

impl Contents {
    /// With a partition for each of `nodes`.
    pub fn empty(pool: Arc<Pool>, hasher: Hasher, nodes: Vec<Node>) -> Self {
        let count = NonZeroU16::new(nodes.len() as u16).expect("a cache has a partition");
        let partition = |id| Partition::new(PartitionId(id), count, Arc::clone(&pool), hasher);
        let partitions = (0..count.get()).map(partition).collect();
        Self { pool, hasher, partitions, nodes, pending_flush: None }
    }

    /// No id that was given out is as high.
    pub fn cas_limit(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.next_serial).max().unwrap_or(0)
    }

    pub fn start_cas_at(&mut self, least: u64) {
        for (partition, serial) in self.partitions.iter_mut().zip(least.max(1)..) {
            partition.next_serial = serial;
            partition.protection = Protection::starting_at(serial);
        }
    }

    /// Drops every item, and gives the memory back to the pool.
    pub fn clear(&mut self) {
        for partition in &mut self.partitions {
            partition.flush();
            while !partition.garbage.is_empty() {
                partition.run_maintenance(self.pool.now(0));
            }
        }
    }
}

impl Partition {
    /// The live items of a queue.
    pub fn oldest_first(
        &self,
        queue: Queue,
        now: Now,
    ) -> impl Iterator<Item = (Item<'_>, EvictionState)> {
        let items = self.log.oldest_first(queue).map(|address| self.item_at(address));
        let live = items.filter(move |item| Liveness::of(item.head, now, self).is_live());
        live.map(move |item| (item, EvictionState::of(item, queue, now)))
    }

    /// Stores an item at the young end of its queue, as it was in another cache.
    pub fn restore(
        &mut self,
        key: Key<'_>,
        item: NewItem<'_>,
        eviction: EvictionState,
        now: Now,
    ) -> Result<(), NoRoom> {
        self.entry(key, now).write_with(item, Some(eviction), None).map(drop)
    }

    /// The same for an item without a value, which flash has adopted at `location`.
    pub fn restore_stub(
        &mut self,
        key: Key<'_>,
        (item, location): (NewItem<'_>, Location),
        eviction: EvictionState,
        now: Now,
    ) -> Result<(), NoRoom> {
        let eviction = EvictionState { queue: Queue::Cold, ..eviction };
        let mut entry = self.entry(key, now);
        // Only a file that was tampered with has a key twice.
        if entry.address().is_some() {
            entry.remove();
            entry = self.entry(key, now);
        }
        entry.write_with(item, Some(eviction), Some(location)).map(drop)
    }

    /// For a key that is about to be restored.
    pub fn prefetch(&self, hash: KeyHash) {
        self.index.prefetch(hash);
    }
}
