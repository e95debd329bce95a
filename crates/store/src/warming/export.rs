//! The source's side of an upgrade: a partition gives its items up one by one.

use std::num::NonZeroU16;
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::contents::EvictionState;
use crate::entry::Item;
use crate::hash::{Key, KeyHash, PartitionId};
use crate::index::Position;
use crate::liveness::Liveness;
use crate::log::{Address, Queue};
use crate::partition::{Partition, RemovalCause};
use crate::pool::Now;

impl Partition {
    /// Leaves an empty partition in its place.
    pub fn take(&mut self, id: PartitionId, partitions: NonZeroU16) -> Self {
        self.replicas.invalidate_all();
        let empty = Self::new(id, partitions, Arc::clone(&self.pool), self.hasher);
        std::mem::replace(self, empty)
    }

    /// The lowest is to be exported first. `None` once it has no item.
    pub fn export_rank(&self) -> Option<(usize, u64)> {
        let tick = |(place, &queue)| Some((place, self.log.oldest_tick(queue)?));
        Queue::OLDEST_FIRST.iter().enumerate().find_map(tick).filter(|_| self.index.len() > 0)
    }

    /// Removes up to a block of its oldest items, and shows the live ones first.
    pub fn export_oldest(&mut self, now: Now, mut show: impl FnMut(Item<'_>, EvictionState)) {
        let oldest = Queue::OLDEST_FIRST.into_iter().find_map(|queue| self.log.oldest(queue));
        let Some(block) = oldest.inspect(|&block| self.log.close(block)) else { return };
        if !self.log.holds(block) {
            return;
        }
        let (mut records, mut hashes) = (ArrayVec::new(), ArrayVec::new());
        self.log.live_records(block, Some(usize::MAX), &mut records);
        self.hash_and_prefetch(&records, &mut hashes);
        for (&address, &hash) in records.iter().zip(&hashes) {
            let found = self.index.find(hash, |at| at == address).expect("it is in the index");
            self.export_at(hash, found, now, &mut show);
        }
    }

    /// The same for one key.
    pub fn export(&mut self, key: Key<'_>, now: Now, show: impl FnMut(Item<'_>, EvictionState)) {
        if let Some(found) = self.index.find(key.hash, |at| self.log.head(at).key() == key.bytes) {
            self.export_at(key.hash, found, now, show);
        }
    }

    #[inline]
    fn export_at(
        &mut self,
        hash: KeyHash,
        (position, address): (Position, Address),
        now: Now,
        mut show: impl FnMut(Item<'_>, EvictionState),
    ) {
        let item = self.item_at(address);
        if Liveness::of(item.head, now, self).is_live() {
            show(item, EvictionState::of(item, self.log.queue_of(address), now));
        }
        self.unlink(hash, position, address, RemovalCause::Deleted, now);
    }
}
