//! Keeps the items of a namespace that holds less than its reserve.
//!
//! They take the usual way through the queues. One that eviction would drop moves to the reserved
//! queue instead, where eviction does not look. That queue is reviewed in the background, and an
//! item whose namespace has outgrown its reserve then goes back to the main queue.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use crate::hash::KeyHash;
use crate::liveness::Liveness;
use crate::log::{Address, BlockId, Queue};
use crate::partition::Partition;
use crate::pool::Now;
use crate::record::{Head, Header};

/// Of the pool. Reserves stay below this, unless the kernel has refused much of the budget.
const MAX_QUEUED_EIGHTHS: usize = 7;

#[derive(Default)]
pub(crate) struct ReservedQueue {
    /// What the pool has been told of its size.
    reported_bytes: usize,
    /// How many of its blocks may have been kept for reserves that have changed since.
    outdated_blocks: usize,
}

impl ReservedQueue {
    pub(super) fn invalidate(&mut self, blocks: usize) {
        self.outdated_blocks = blocks;
    }
}

impl Partition {
    /// The number of a record's namespace, which is zero if there are none.
    #[inline(always)]
    pub(crate) fn namespace_of(&self, record: Head<'_>) -> usize {
        let Some(census) = &self.census else { return 0 };
        census.number_of(record.key())
    }

    /// Whether the record's value is in memory, and its namespace holds less than its reserve.
    #[inline(always)]
    pub(crate) fn is_reserved(&self, header: Header, namespace: usize) -> bool {
        let Some(census) = &self.census else { return false };
        let share = &census.shares[namespace];
        let held_bytes = || census.namespaces.held_bytes[namespace].load(Relaxed);
        share.kept_bytes > 0
            && held_bytes() + share.unreported_bytes() < share.kept_bytes
            && !header.is_stub()
            && self.pool.evictions_allowed()
            && self.pool.reserved_queue_bytes() / MAX_QUEUED_EIGHTHS
                < self.pool.capacity_bytes() / 8
    }

    /// For a reserved record that eviction has met in `block`. False if it has to go all the same.
    #[cold]
    pub(crate) fn set_aside(
        &mut self,
        at: Address,
        hash: KeyHash,
        block: BlockId,
        now: Now,
    ) -> bool {
        // With no block to copy it to, its own changes queue, or eviction would meet it for ever.
        self.relocate(at, hash, Queue::Reserved, 0, now).is_ok() || self.log.reserve(block)
    }

    /// Lets the policy know how much memory is left for the other queues.
    pub(crate) fn report_reserved(&mut self) {
        let bytes = self.log.queue_bytes(Queue::Reserved);
        let before = std::mem::replace(&mut self.reserved.reported_bytes, bytes);
        if before != bytes {
            self.pool.namespaces.queued_bytes.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_reserved_review_due(&self, now: Now) -> bool {
        let Some(tick) = self.log.oldest_tick(Queue::Reserved) else {
            return self.reserved.reported_bytes > 0;
        };
        let is_counting = self.census.as_ref().is_some_and(|one| one.namespaces.is_counting());
        let is_due = self.reserved.outdated_blocks > 0
            || self.pool.reserve_bytes() == 0
            || self.pool.is_overdue_in_main(tick, now);
        (is_due && !is_counting && self.pool.used_blocks() < self.pool.capacity_blocks())
            || self.reserved.reported_bytes != self.log.queue_bytes(Queue::Reserved)
    }

    /// Empties the oldest block of the reserved queue. Returns the bytes gained.
    pub(crate) fn review_reserved(&mut self, now: Now) -> usize {
        self.report_reserved();
        let oldest = self.log.oldest(Queue::Reserved);
        let Some(block) = oldest.filter(|_| self.is_reserved_review_due(now)) else { return 0 };
        let (mut records, mut hashes, mut gained_bytes) = (ArrayVec::new(), ArrayVec::new(), 0);
        self.log.close(block);
        if self.log.holds(block) {
            self.log.live_records(block, None, &mut records);
        }
        self.hash_and_prefetch(&records, &mut hashes);
        for (&address, &hash) in records.iter().zip(&hashes) {
            let head = self.log.head(address);
            if !Liveness::of(head, now, self).is_live() {
                gained_bytes += self.drop_dead(address, hash, now);
                continue;
            }
            let is_reserved = self.is_reserved(head.header, self.namespace_of(head));
            let queue = if is_reserved { Queue::Reserved } else { Queue::Main };
            if self.relocate(address, hash, queue, head.header.hits(), now).is_err() {
                return gained_bytes;
            }
        }
        self.reserved.outdated_blocks = self.reserved.outdated_blocks.saturating_sub(1);
        self.report_reserved();
        gained_bytes
    }
}
