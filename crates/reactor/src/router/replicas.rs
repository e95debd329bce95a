//! The replicas of hot items that this reactor reads from, without asking their owners.

use std::sync::Arc;

use tessera_store::{KeyHash, Replica};

use super::lanes::Watermark;

const MAX_REPLICAS: usize = 128;
const FILTER_WORDS: usize = 64;

pub(super) struct Replicas {
    /// A bit for each hash, so that other keys pay one test.
    filter: [u64; FILTER_WORDS],
    held: Vec<HeldReplica>,
}

pub(super) struct HeldReplica {
    pub hash: KeyHash,
    pub replica: Arc<Replica>,
    /// By priority: the requests that were under way when it came. A read must not overtake those.
    pub under_way: [Watermark; 2],
}

impl Replicas {
    pub fn new() -> Self {
        Self { filter: [0; FILTER_WORDS], held: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    #[inline(always)]
    pub fn may_hold(&self, hash: KeyHash) -> bool {
        let (word, bit) = filter_bit(hash);
        self.filter[word] & bit != 0
    }

    #[inline]
    pub fn find(&self, hash: KeyHash) -> Option<&HeldReplica> {
        self.held.iter().find(|held| held.hash == hash)
    }

    #[cold]
    pub fn add(&mut self, new: HeldReplica) {
        if self.held.len() < MAX_REPLICAS && self.find(new.hash).is_none() {
            let (word, bit) = filter_bit(new.hash);
            self.filter[word] |= bit;
            self.held.push(new);
        }
    }

    pub fn retain(&mut self, is_kept: impl FnMut(&HeldReplica) -> bool) {
        self.held.retain(is_kept);
        self.filter = [0; FILTER_WORDS];
        for (word, bit) in self.held.iter().map(|held| filter_bit(held.hash)) {
            self.filter[word] |= bit;
        }
    }

    /// For a request that goes to the owner. Later reads have to follow it there.
    #[inline]
    pub fn remove(&mut self, hash: KeyHash) {
        if self.may_hold(hash) && self.find(hash).is_some() {
            self.retain(|held| held.hash != hash);
        }
    }
}

#[inline(always)]
fn filter_bit(hash: KeyHash) -> (usize, u64) {
    (hash.low_bits() / 64 % FILTER_WORDS, 1 << (hash.low_bits() % 64))
}
