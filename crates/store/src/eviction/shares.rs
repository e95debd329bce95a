//! How the balanced policy divides the memory.

use crate::pool::Pool;

/// Of the limit. Users are promised 45%, and the rest is for writes that are counted late.
const PROTECTED_PERCENT: u64 = 46;
/// Of the limit. It exceeds what is protected, so that the oldest item on probation may go.
const MIN_PROBATION_PERCENT: u64 = 48;
/// Of the limit. Reads that follow a write this closely say little about later ones, so they do not
/// count as hits, as in 2Q (Johnson and Shasha, VLDB 1994). That measured 4% fewer misses.
const CORRELATED_PERCENT: u64 = 10;
/// Of the capacity.
const MAX_PROBATION_PERCENT: u64 = 95;

/// Both leave out what reserves hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueShares {
    limit_bytes: u64,
    pub capacity_bytes: u64,
}

impl QueueShares {
    #[inline]
    pub fn correlated_bytes(self) -> u64 {
        self.limit_bytes * CORRELATED_PERCENT / 100
    }

    /// An item is protected until this much has been written after it.
    #[inline]
    pub fn protected_bytes(self) -> u64 {
        self.limit_bytes * PROTECTED_PERCENT / 100
    }

    /// `extra_bytes` is what ghosts have added to its least size.
    #[inline]
    pub fn probation_bytes(self, extra_bytes: u64) -> u64 {
        self.min_probation_bytes() + extra_bytes.min(self.max_extra_bytes())
    }

    /// Gives the extra bytes of a probation that is to grow by so many items.
    pub fn shift(self, extra_bytes: u64, items: i64, mean_item_bytes: u64) -> u64 {
        let change = items.saturating_mul(mean_item_bytes as i64);
        extra_bytes.saturating_add_signed(change).min(self.max_extra_bytes())
    }

    #[inline]
    fn min_probation_bytes(self) -> u64 {
        self.limit_bytes * MIN_PROBATION_PERCENT / 100
    }

    #[inline]
    fn max_extra_bytes(self) -> u64 {
        let most_bytes = self.capacity_bytes / 100 * MAX_PROBATION_PERCENT;
        most_bytes.saturating_sub(self.min_probation_bytes())
    }
}

impl Pool {
    #[inline]
    pub(super) fn shares(&self) -> QueueShares {
        let capacity_bytes = self.unreserved_bytes();
        let available_bytes =
            capacity_bytes.saturating_sub(self.transit_bytes() + self.cold_bytes());
        // The limit counts for less if items cannot have even two thirds of it, since eviction must
        // always find something to take.
        let limit_bytes = self.limit_bytes().saturating_sub(self.reserved_queue_bytes());
        let limit_bytes = limit_bytes.min(available_bytes / 2 * 3);
        QueueShares { limit_bytes: limit_bytes as u64, capacity_bytes: capacity_bytes as u64 }
    }

    /// For a miniature with `rate` of the keys of a cache that has another limit. Its capacity is
    /// what items and the index can really fill.
    pub(crate) fn shares_at(&self, limit_bytes: usize, rate: f64) -> QueueShares {
        let blocks = self.blocks_within(limit_bytes);
        // Eviction keeps some free, and each queue has a half-filled block at each end.
        let unfilled_blocks = (blocks / 256 + self.partitions()).min(blocks / 4);
        let capacity_bytes = (self.writable_of(blocks) - unfilled_blocks) * self.block_bytes();
        let [limit_bytes, capacity_bytes] =
            [limit_bytes, capacity_bytes].map(|bytes| (bytes as f64 * rate) as u64);
        QueueShares { limit_bytes, capacity_bytes }
    }
}
