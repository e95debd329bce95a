//! The copies that one reactor reads from.

use std::sync::Arc;

use tessera_store::{KeyHash, Replica};

use crate::lanes::Marks;

const MAX_COPIES: usize = 128;
const FILTER_WORDS: usize = 64;

/// A copy as its owner sends it.
pub(crate) struct Lent {
    pub hash: KeyHash,
    pub replica: Arc<Replica>,
}

pub(crate) struct Copies {
    /// A bit for each hash, so that other keys pay one test.
    filter: [u64; FILTER_WORDS],
    /// Each with the requests that were under way when it came. A read must not overtake those.
    held: Vec<(Lent, Marks)>,
}

impl Copies {
    pub fn new() -> Self {
        Self { filter: [0; FILTER_WORDS], held: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    #[inline(always)]
    pub fn may_hold(&self, hash: KeyHash) -> bool {
        let (word, bit) = place(hash);
        self.filter[word] & bit != 0
    }

    #[inline]
    pub fn find(&self, hash: KeyHash) -> Option<&(Lent, Marks)> {
        self.held.iter().find(|(lent, _)| lent.hash == hash)
    }

    pub fn add(&mut self, lent: Lent, under_way: Marks) {
        if self.held.len() < MAX_COPIES && self.find(lent.hash).is_none() {
            let (word, bit) = place(lent.hash);
            self.filter[word] |= bit;
            self.held.push((lent, under_way));
        }
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Lent) -> bool) {
        self.held.retain(|(lent, _)| is_kept(lent));
        self.filter = [0; FILTER_WORDS];
        for (word, bit) in self.held.iter().map(|(lent, _)| place(lent.hash)) {
            self.filter[word] |= bit;
        }
    }

    /// For a request that goes to the owner. Later reads have to follow it there.
    #[inline]
    pub fn remove(&mut self, hash: KeyHash) {
        if self.may_hold(hash) && self.find(hash).is_some() {
            self.retain(|lent| lent.hash != hash);
        }
    }
}

#[inline(always)]
fn place(hash: KeyHash) -> (usize, u64) {
    (hash.low_bits() / 64 % FILTER_WORDS, 1 << (hash.low_bits() % 64))
}
