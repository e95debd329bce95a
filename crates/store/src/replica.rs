//! Replicas of hot items, which other threads read without the partition.
//!
//! Whatever changes or removes an item first invalidates its replica, and a reader checks that flag
//! for each read. So a replica is never read after a change that anybody could have seen.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use crate::block::Block;
use crate::entry::{Item, Value};
use crate::hash::{Key, KeyHash};
use crate::liveness::Liveness;
use crate::partition::Partition;
use crate::pool::{Now, Pool, Purpose};
use crate::record::{Head, Marks};

/// Each replica takes a block, and together they take at most this fraction of the budget.
const BUDGET_DIVISOR: usize = 64;
/// Without evictions they take from what is left over for compaction.
const BUDGET_DIVISOR_WITHOUT_EVICTIONS: usize = 256;
const MAX_REPLICAS: usize = 256;
/// Each write to the partition looks through the tracked keys.
const MAX_TRACKED_KEYS: usize = 32;
/// To be replicated, an item may have changed this often in this second and the last, plus once for
/// every [`REQUESTS_PER_CHANGE`] requests for a replica. Reactors make such a request with one in
/// 32 of the reads that they send here.
const FREE_CHANGES: u32 = 8;
const REQUESTS_PER_CHANGE: u32 = 8;

/// Only its flag and what it knows of flushes change, and rarely, so each reader's CPU keeps it in its own cache.
pub struct Replica {
    is_invalidated: AtomicBool,
    /// The latest flush epoch in which the item was seen in its partition.
    flush_epoch: AtomicU32,
    /// The latest prefix flush that is known to have spared the item.
    prefix_flush: AtomicU64,
    /// Holds the record. `None` only while it is dropped.
    block: Option<Block>,
    pool: Arc<Pool>,
}

/// The keys of one partition that have a replica, or for which one was lately requested.
#[derive(Default)]
pub(crate) struct ReplicaTracker(Vec<TrackedKey>);

struct TrackedKey {
    hash: KeyHash,
    replica: Weak<Replica>,
    /// In the last second, and in this one.
    changes: [u32; 2],
    requests: [u32; 2],
}

impl Replica {
    /// `None` once the item has changed or left, or is no longer live. `flush_epoch` is the
    /// reader's.
    #[inline]
    pub fn item(&self, now: Now, flush_epoch: u32) -> Option<Item<'_>> {
        let head = self.head();
        if self.prefix_flush.load(SeqCst) != self.pool.prefix_flushes.latest() {
            self.follow_prefix_flushes();
        }
        let is_current = !self.is_invalidated.load(SeqCst)
            && Liveness::of_replica(head, self.flush_epoch.load(Relaxed), now, flush_epoch)
                .is_live();
        let value = &head.bytes[head.header.head_bytes()..head.header.record_bytes()];
        is_current.then_some(Item { head, value: Value { blob: None, inline: [value, &[]] } })
    }

    /// This comes before the test of the flag. A flush leaves the tree only after its items have
    /// been removed, which sets that flag.
    #[cold]
    fn follow_prefix_flushes(&self) {
        let (followed, tree) = (self.prefix_flush.load(SeqCst), self.pool.prefix_flushes.tree());
        if !Liveness::of_copy(self.head().key(), followed, &tree.prefixes).is_live() {
            self.is_invalidated.store(true, SeqCst);
        }
        self.prefix_flush.fetch_max(tree.latest, SeqCst);
    }

    /// A shared partition may have been flushed by another reactor than the one that made the
    /// replica, which then gave it an epoch that was already over. Only the partition's user calls
    /// this, so there is one writer.
    fn advance_epoch(&self, flush_epoch: u32) {
        if flush_epoch.wrapping_sub(self.flush_epoch.load(Relaxed)) as i32 > 0 {
            self.flush_epoch.store(flush_epoch, Relaxed);
        }
    }

    #[inline]
    fn head(&self) -> Head<'_> {
        Head::new(self.block.as_ref().expect("it has its block until it is dropped"))
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.pool.release(self.block.take());
        self.pool.replicas.fetch_sub(1, Relaxed);
    }
}

impl ReplicaTracker {
    /// Call before the item under `hash` changes.
    #[inline(always)]
    pub fn invalidate(&mut self, hash: KeyHash) {
        if let Some(tracked) = self.0.iter_mut().find(|tracked| tracked.hash == hash) {
            tracked.invalidate();
        }
    }

    pub fn invalidate_all(&mut self) {
        self.0.iter_mut().for_each(TrackedKey::invalidate);
    }

    #[inline]
    pub fn is_replicated(&self, hash: KeyHash) -> bool {
        self.0.iter().any(|tracked| tracked.hash == hash && tracked.replica.strong_count() > 0)
    }

    fn track(&mut self, hash: KeyHash) -> Option<&mut TrackedKey> {
        if self.0.len() < MAX_TRACKED_KEYS && self.0.iter().all(|tracked| tracked.hash != hash) {
            self.0.push(TrackedKey {
                hash,
                replica: Weak::new(),
                changes: [0; 2],
                requests: [0; 2],
            });
        }
        self.0.iter_mut().find(|tracked| tracked.hash == hash)
    }
}

impl TrackedKey {
    #[cold]
    fn invalidate(&mut self) {
        if let Some(replica) = std::mem::take(&mut self.replica).upgrade() {
            replica.is_invalidated.store(true, SeqCst);
        }
        self.changes[1] += 1;
    }
}

impl Partition {
    /// A replica of an item that has been read, lies wholly in its record, and seldom changes.
    /// `is_forced` waives the last condition. The partition must have followed every flush up to
    /// `flush_epoch`.
    pub fn replicate(
        &mut self,
        key: Key<'_>,
        is_forced: bool,
        flush_epoch: u32,
    ) -> Option<Arc<Replica>> {
        let (_, address) = self.index.find(key.hash, |at| self.log.head(at).key() == key.bytes)?;
        let (head, pool) = (self.log.head(address), &self.pool);
        let is_read = head.header.marks().contains(Marks::FETCHED);
        if !head.header.is_inline() || !is_read || self.sweeper.covers(head) {
            return None;
        }
        let tracked = self.replicas.track(key.hash)?;
        tracked.requests[1] += 1;
        if let Some(replica) = tracked.replica.upgrade() {
            replica.advance_epoch(flush_epoch);
            return (replica.head().key() == key.bytes).then_some(replica);
        }
        let [changes, requests] =
            [tracked.changes, tracked.requests].map(|[last, this]| last + this);
        let is_steady = is_forced || changes <= FREE_CHANGES + requests / REQUESTS_PER_CHANGE;
        let divisor = if pool.evictions_allowed() {
            BUDGET_DIVISOR
        } else {
            BUDGET_DIVISOR_WITHOUT_EVICTIONS
        };
        if !is_steady
            || pool.replicas.load(Relaxed) >= MAX_REPLICAS.min(pool.capacity_blocks() / divisor)
        {
            return None;
        }
        let mut block = pool.take(Purpose::Write).ok()?;
        pool.replicas.fetch_add(1, Relaxed);
        let [first, second] = self.log.parts(address, head, 0);
        block[..first.len()].copy_from_slice(first);
        block[first.len()..][..second.len()].copy_from_slice(second);
        let replica = Replica {
            is_invalidated: false.into(),
            flush_epoch: flush_epoch.into(),
            prefix_flush: self.sweeper.followed.into(),
            block: Some(block),
            pool: Arc::clone(pool),
        };
        let replica = Arc::new(replica);
        tracked.replica = Arc::downgrade(&replica);
        Some(replica)
    }

    /// Call once a second. A replicated item counts as used, since its readers do not come here.
    pub fn review_replicas(&mut self, now: Now) {
        let mut replicas = Vec::new();
        self.replicas.0.retain_mut(|tracked| {
            let replica = tracked.replica.upgrade();
            let is_needed = tracked.requests[1] > 0 || replica.is_some();
            (tracked.changes, tracked.requests) =
                ([tracked.changes[1], 0], [tracked.requests[1], 0]);
            replicas.extend(replica.map(|replica| (tracked.hash, replica)));
            is_needed
        });
        for (hash, replica) in replicas {
            self.entry(Key { bytes: replica.head().key(), hash }, now).record_use(Marks::FETCHED);
        }
    }
}
