//! Copies of hot items, which other threads read without the partition.
//!
//! Whatever changes or removes an item first withdraws its copy, and a reader looks at that flag
//! for each read. So a copy is never read after a change that anybody could have seen.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};

use crate::block::Block;
use crate::entry::{Item, Value};
use crate::hash::{Key, KeyHash};
use crate::liveness::Liveness;
use crate::partition::Partition;
use crate::pool::{Now, Pool, Purpose};
use crate::record::{Head, Marks};

/// Each takes a block, and together they take at most this fraction of the budget.
const BUDGET_DIVISOR: usize = 64;
/// Without evictions they take from what is left over for compaction.
const BUDGET_DIVISOR_WITHOUT_EVICTIONS: usize = 256;
const MAX_REPLICAS: usize = 256;
/// Each write to the partition looks through them.
const MAX_ACCOUNTS: usize = 32;
/// In this second and the last, an item that is lent may have changed this often, and once more
/// for each few times that it was asked for. Reactors ask with one in 32 reads that they send here.
const FREE_CHANGES: u32 = 8;
const ASKS_PER_CHANGE: u32 = 8;

/// Only its flag and its epoch change, and rarely, so each reader's CPU keeps it in its own cache.
pub struct Replica {
    is_withdrawn: AtomicBool,
    /// The latest in which the item was seen in its partition.
    flush_epoch: AtomicU32,
    /// Holds the record. `None` only while it is dropped.
    block: Option<Block>,
    pool: Arc<Pool>,
}

/// The keys of one partition that are lent, or were lately asked for.
#[derive(Default)]
pub(crate) struct Accounts(Vec<Account>);

struct Account {
    hash: KeyHash,
    replica: Weak<Replica>,
    /// In the last second, and in this one.
    changes: [u32; 2],
    asks: [u32; 2],
}

impl Replica {
    /// `None` once the item has changed or left, or is no longer live. `flush_epoch` is the
    /// reader's.
    #[inline]
    pub fn item(&self, now: Now, flush_epoch: u32) -> Option<Item<'_>> {
        let head = self.head();
        let is_current = !self.is_withdrawn.load(SeqCst)
            && Liveness::of_replica(head, self.flush_epoch.load(Relaxed), now, flush_epoch)
                .is_live();
        let value = &head.bytes[head.header.head_bytes()..head.header.record_bytes()];
        is_current.then_some(Item { head, value: Value { blob: None, inline: [value, &[]] } })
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

impl Accounts {
    /// Call before the item under `hash` changes.
    #[inline(always)]
    pub fn withdraw(&mut self, hash: KeyHash) {
        if let Some(account) = self.0.iter_mut().find(|account| account.hash == hash) {
            account.withdraw();
        }
    }

    pub fn withdraw_all(&mut self) {
        self.0.iter_mut().for_each(Account::withdraw);
    }

    #[inline]
    pub fn is_replicated(&self, hash: KeyHash) -> bool {
        self.0.iter().any(|account| account.hash == hash && account.replica.strong_count() > 0)
    }

    fn open(&mut self, hash: KeyHash) -> Option<&mut Account> {
        if self.0.len() < MAX_ACCOUNTS && self.0.iter().all(|account| account.hash != hash) {
            self.0.push(Account { hash, replica: Weak::new(), changes: [0; 2], asks: [0; 2] });
        }
        self.0.iter_mut().find(|account| account.hash == hash)
    }
}

impl Account {
    #[cold]
    fn withdraw(&mut self) {
        if let Some(replica) = std::mem::take(&mut self.replica).upgrade() {
            replica.is_withdrawn.store(true, SeqCst);
        }
        self.changes[1] += 1;
    }
}

impl Partition {
    /// A copy of an item that has been read, lies wholly in its record, and seldom changes.
    /// `is_forced` waives the last. The partition must have followed every flush up to
    /// `flush_epoch`.
    pub fn replicate(
        &mut self,
        key: Key<'_>,
        is_forced: bool,
        flush_epoch: u32,
    ) -> Option<Arc<Replica>> {
        let (_, address) = self.index.find(key.hash, |at| self.log.head(at).key() == key.bytes)?;
        let (head, pool) = (self.log.head(address), &self.pool);
        if head.header.has_blob() || !head.header.marks().contains(Marks::FETCHED) {
            return None;
        }
        let account = self.accounts.open(key.hash)?;
        account.asks[1] += 1;
        if let Some(replica) = account.replica.upgrade() {
            replica.advance_epoch(flush_epoch);
            return (replica.head().key() == key.bytes).then_some(replica);
        }
        let [changes, asks] = [account.changes, account.asks].map(|[last, this]| last + this);
        let is_steady = is_forced || changes <= FREE_CHANGES + asks / ASKS_PER_CHANGE;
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
            is_withdrawn: false.into(),
            flush_epoch: flush_epoch.into(),
            block: Some(block),
            pool: Arc::clone(pool),
        };
        let replica = Arc::new(replica);
        account.replica = Arc::downgrade(&replica);
        Some(replica)
    }

    /// Call once a second. A lent item counts as used, since its readers do not come here.
    pub fn review_replicas(&mut self, now: Now) {
        let mut replicas = Vec::new();
        self.accounts.0.retain_mut(|account| {
            let replica = account.replica.upgrade();
            let is_needed = account.asks[1] > 0 || replica.is_some();
            (account.changes, account.asks) = ([account.changes[1], 0], [account.asks[1], 0]);
            replicas.extend(replica.map(|replica| (account.hash, replica)));
            is_needed
        });
        for (hash, replica) in replicas {
            self.entry(Key { bytes: replica.head().key(), hash }, now).note_use(Marks::FETCHED);
        }
    }
}
