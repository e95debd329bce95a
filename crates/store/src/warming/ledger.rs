//! What a partition knows of the keys that it has no item for, while the cache is warming.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use super::TOMBSTONE_BYTES;
use crate::hash::{Key, KeyHash};
use crate::liveness::Liveness;
use crate::log::Address;
use crate::partition::{Partition, RemovalCause};
use crate::pool::Now;
use crate::prefix_tree::PrefixTree;

/// In all partitions. Forgetting one only costs another question.
const MAX_ABSENT: usize = 256 << 10;
const MIN_ABSENT_PER_PARTITION: usize = 1 << 10;

/// It holds hashes. If two keys share one, which is all but impossible, that costs a miss.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Removed here, so the source's version is void.
    tombstones: HashSet<KeyHash>,
    /// So are its versions of all keys with these prefixes.
    pub(crate) flushed: PrefixTree,
    /// The source has said that it lacks these.
    absent: HashSet<KeyHash>,
    asked: HashSet<KeyHash>,
    /// The threads that wait for any of those.
    waiters: Vec<u16>,
    /// A record with a lower serial number needs no tombstone: the source has given it up.
    spared_below: u64,
}

/// What a request will do with its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Use,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The partition has the truth about the key.
    Known,
    /// The caller must ask the source.
    Unknown,
    /// The source has been asked.
    Awaited,
}

impl Ledger {
    pub(super) fn new(spared_below: u64) -> Self {
        Self { spared_below, ..Self::default() }
    }
}

impl Partition {
    /// Unless the key is known, `waiter` is among those that its arrival will give.
    pub fn check_presence(
        &mut self,
        key: Key<'_>,
        intent: Intent,
        waiter: u16,
        now: Now,
    ) -> Presence {
        if self.knows(key, now) {
            if intent == Intent::Remove {
                self.void_at_source(key, now);
            }
            return Presence::Known;
        }
        let ledger = self.ledger.as_mut().expect("without one, it knows every key");
        if !ledger.waiters.contains(&waiter) {
            ledger.waiters.push(waiter);
        }
        if !ledger.asked.insert(key.hash) {
            return Presence::Awaited;
        }
        self.pool.warming.awaited_keys.fetch_add(1, Relaxed);
        Presence::Unknown
    }

    /// For a request that leaves its key without an item. If it has one, removing that does this.
    pub fn void_at_source(&mut self, key: Key<'_>, now: Now) {
        if self.peek(key, now).is_none() {
            self.add_tombstone(key.hash);
        }
    }

    /// Frees the ledger once warming has ended.
    pub fn review_warming(&mut self) {
        self.ledger.take_if(|_| !self.pool.warming.is_running());
    }

    /// Whether the source's word on this key no longer matters.
    pub(super) fn knows(&self, key: Key<'_>, now: Now) -> bool {
        let Some(ledger) = self.ledger.as_ref().filter(|_| self.pool.warming.is_running()) else {
            return true;
        };
        self.peek(key, now).is_some()
            || !Liveness::of_copy(key.bytes, 0, &ledger.flushed).is_live()
            || [&ledger.tombstones, &ledger.absent]
                .iter()
                .any(|keys| !keys.is_empty() && keys.contains(&key.hash))
    }

    pub(super) fn record_absence(&mut self, hash: KeyHash) {
        let most = (MAX_ABSENT / self.pool.partitions()).max(MIN_ABSENT_PER_PARTITION);
        if let Some(Ledger { absent, .. }) = self.ledger.as_deref_mut() {
            if absent.len() >= most {
                absent.clear();
            }
            absent.insert(hash);
        }
    }

    pub(super) fn record_answer(&mut self, hash: KeyHash, to_wake: &mut Vec<u16>) {
        if let Some(Ledger { asked, waiters, .. }) = self.ledger.as_deref_mut()
            && !asked.is_empty()
            && asked.remove(&hash)
        {
            to_wake.append(waiters);
        }
    }

    #[cold]
    pub(crate) fn record_removal(&mut self, hash: KeyHash, address: Address, cause: RemovalCause) {
        if matches!(cause, RemovalCause::Evicted { .. }) {
            self.pool.warming.dropped_items.fetch_add(1, Relaxed);
        }
        if cause == RemovalCause::Flushed {
            return;
        }
        let serial = self.log.head(address).serial();
        if self.ledger.as_ref().is_some_and(|ledger| serial >= ledger.spared_below) {
            self.add_tombstone(hash);
        }
    }

    fn add_tombstone(&mut self, hash: KeyHash) {
        self.review_warming();
        if self.ledger.as_mut().is_some_and(|ledger| ledger.tombstones.insert(hash)) {
            self.pool.count_tombstones_of(TOMBSTONE_BYTES);
        }
    }
}
