//! Large values that no partition holds, and that eviction therefore cannot free: those that are
//! arriving, and those that have left the cache while a send keeps them alive.
//!
//! An arriving value first takes blocks as its bytes come, so a client that is slow holds only
//! what it has sent. That share is small, since such values could all stop halfway. Beyond it, a
//! value has to be admitted, and then counts at its full length, so it can always finish. One
//! that is slow may have to give that up again, and keep only what it has.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::pool::Pool;

/// The part of the transit budget that a value counts against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransitClass {
    Unadmitted,
    Admitted,
    // These three have room of their own, so that other values cannot keep them out.
    Small,
    Favoured,
    /// Over half of the limit. Such values come one at a time.
    Oversized,
    Orphaned,
}

/// Blocks, by [`TransitClass`].
#[derive(Default)]
pub(crate) struct Transit([AtomicUsize; TransitClass::Orphaned as usize + 1]);

impl Transit {
    pub fn add(&self, class: TransitClass, blocks: usize) {
        self.0[class as usize].fetch_add(blocks, Relaxed);
    }

    pub fn remove(&self, class: TransitClass, blocks: usize) {
        self.0[class as usize].fetch_sub(blocks, Relaxed);
    }
}

impl Pool {
    /// What values in transit may take from the items of a full cache.
    pub fn transit_limit_bytes(&self) -> usize {
        self.capacity_blocks() / 4 * self.block_bytes()
    }

    pub fn transit_bytes(&self) -> usize {
        self.transit.0.iter().map(|blocks| blocks.load(Relaxed)).sum::<usize>() * self.block_bytes()
    }

    /// Bytes of values that only an unfinished send keeps alive.
    pub fn orphaned_bytes(&self) -> usize {
        self.bytes_in(TransitClass::Orphaned)
    }

    /// Whether a value that has not been admitted may take more blocks.
    pub(crate) fn allows_unadmitted(&self, blocks: usize) -> bool {
        let held_bytes = self.bytes_in(TransitClass::Unadmitted) + blocks * self.block_bytes();
        self.evictions_allowed()
            && held_bytes <= self.admission_limit_bytes() / 4
            && !self.has_too_many_orphans()
    }

    /// Whether an admitted value with so many blocks may go back to holding only those.
    pub(crate) fn allows_yield(&self, blocks: usize) -> bool {
        let held_bytes = self.bytes_in(TransitClass::Unadmitted) + blocks * self.block_bytes();
        held_bytes <= self.transit_limit_bytes()
            && (self.evictions_allowed() || held_bytes <= self.expendable_bytes())
    }

    /// Where a value is to be counted from now on. `None` if it has to wait.
    pub(crate) fn admit(&self, value_bytes: usize, is_favoured: bool) -> Option<TransitClass> {
        let (held_bytes, orphaned_bytes) = (self.transit_bytes(), self.orphaned_bytes());
        let is_alone = held_bytes == orphaned_bytes + self.bytes_in(TransitClass::Unadmitted);
        let most_bytes = match self.evictions_allowed() {
            true => self.capacity_bytes() / 8 * 7,
            false => self.unclaimed_bytes(),
        };
        if self.has_too_many_orphans() || (!is_alone && held_bytes + value_bytes > most_bytes) {
            return None;
        }
        let (limit_bytes, extra_bytes) =
            (self.admission_limit_bytes(), self.transit_limit_bytes() / 8);
        let is_oversized = value_bytes > limit_bytes / 2;
        let classes = [
            (TransitClass::Oversized, is_oversized, 0),
            (TransitClass::Admitted, !is_oversized, limit_bytes.saturating_sub(orphaned_bytes)),
            (TransitClass::Small, value_bytes <= extra_bytes / 8, extra_bytes),
            (TransitClass::Favoured, is_favoured && !is_oversized, extra_bytes),
        ];
        classes.into_iter().find_map(|(class, is_eligible, room_bytes)| {
            let held_bytes = self.bytes_in(class);
            let fits = held_bytes == 0 || held_bytes + value_bytes <= room_bytes;
            (is_eligible && fits).then_some(class)
        })
    }

    /// It is higher while that takes nothing from the items.
    fn admission_limit_bytes(&self) -> usize {
        let limit_bytes = self.transit_limit_bytes();
        let is_mostly_empty =
            self.used_blocks() * self.block_bytes() <= limit_bytes + self.transit_bytes();
        if is_mostly_empty { 2 * limit_bytes } else { limit_bytes }
    }

    /// Each value that is stored may orphan another.
    fn has_too_many_orphans(&self) -> bool {
        self.orphaned_bytes() > 2 * self.transit_limit_bytes()
    }

    fn bytes_in(&self, class: TransitClass) -> usize {
        self.transit.0[class as usize].load(Relaxed) * self.block_bytes()
    }
}
