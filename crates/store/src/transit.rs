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

/// How a value is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Account {
    Unadmitted,
    Admitted,
    // These three have room of their own, so that other values cannot keep them out.
    Small,
    Favoured,
    /// Over half of the limit. Such values come one at a time.
    Outsize,
    Orphaned,
}

/// Blocks, by [`Account`].
#[derive(Default)]
pub(crate) struct Transit([AtomicUsize; Account::Orphaned as usize + 1]);

impl Transit {
    pub fn add(&self, account: Account, blocks: usize) {
        self.0[account as usize].fetch_add(blocks, Relaxed);
    }

    pub fn remove(&self, account: Account, blocks: usize) {
        self.0[account as usize].fetch_sub(blocks, Relaxed);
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
        self.bytes_in(Account::Orphaned)
    }

    /// Whether a value that has not been admitted may take more blocks.
    pub(crate) fn lets_in(&self, blocks: usize) -> bool {
        let held_bytes = self.bytes_in(Account::Unadmitted) + blocks * self.block_bytes();
        self.evictions_allowed()
            && held_bytes <= self.admission_limit_bytes() / 4
            && !self.has_too_many_orphans()
    }

    /// Whether an admitted value with so many blocks may go back to holding only those.
    pub(crate) fn lets_yield(&self, blocks: usize) -> bool {
        let held_bytes = self.bytes_in(Account::Unadmitted) + blocks * self.block_bytes();
        held_bytes <= self.transit_limit_bytes()
            && (self.evictions_allowed() || held_bytes <= self.expendable_bytes())
    }

    /// Where a value is to be counted from now on. `None` if it has to wait.
    pub(crate) fn admit(&self, value_bytes: usize, is_favoured: bool) -> Option<Account> {
        let (held_bytes, orphaned_bytes) = (self.transit_bytes(), self.orphaned_bytes());
        let is_alone = held_bytes == orphaned_bytes + self.bytes_in(Account::Unadmitted);
        let most_bytes = match self.evictions_allowed() {
            true => self.capacity_bytes() / 8 * 7,
            false => self.unclaimed_bytes(),
        };
        if self.has_too_many_orphans() || (!is_alone && held_bytes + value_bytes > most_bytes) {
            return None;
        }
        let (limit_bytes, extra_bytes) =
            (self.admission_limit_bytes(), self.transit_limit_bytes() / 8);
        let is_outsize = value_bytes > limit_bytes / 2;
        let accounts = [
            (Account::Outsize, is_outsize, 0),
            (Account::Admitted, !is_outsize, limit_bytes.saturating_sub(orphaned_bytes)),
            (Account::Small, value_bytes <= extra_bytes / 8, extra_bytes),
            (Account::Favoured, is_favoured && !is_outsize, extra_bytes),
        ];
        accounts.into_iter().find_map(|(account, is_eligible, room_bytes)| {
            let held_bytes = self.bytes_in(account);
            let fits = held_bytes == 0 || held_bytes + value_bytes <= room_bytes;
            (is_eligible && fits).then_some(account)
        })
    }

    /// It is higher while that takes nothing from the items.
    fn admission_limit_bytes(&self) -> usize {
        let limit_bytes = self.transit_limit_bytes();
        let is_roomy =
            self.used_blocks() * self.block_bytes() <= limit_bytes + self.transit_bytes();
        if is_roomy { 2 * limit_bytes } else { limit_bytes }
    }

    /// Each value that is stored may orphan another.
    fn has_too_many_orphans(&self) -> bool {
        self.orphaned_bytes() > 2 * self.transit_limit_bytes()
    }

    fn bytes_in(&self, account: Account) -> usize {
        self.transit.0[account as usize].load(Relaxed) * self.block_bytes()
    }
}
