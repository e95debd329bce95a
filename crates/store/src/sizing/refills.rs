//! Learns whether clients write an item after they have missed it, and how soon.
//!
//! A cache of another size would get other requests. A larger one would be spared the write that
//! follows a miss, and a smaller one would get a write that the real cache never sees.

use arrayvec::ArrayVec;

use super::keys::SampledKey;
use crate::hash::KeyHash;

const REMEMBERED_MISSES: usize = 1024;
/// The counts are halved when they come to this, so that they follow the workload.
const MAX_MISSES: u32 = 1024;
/// In sampled gets. So many imagined refills can be under way.
const MAX_DELAY: usize = 64;

pub(super) struct Refills {
    /// Counts sampled gets.
    clock: u64,
    /// Parts of the hashes of keys that have lately been missed, and the clock's low bits then.
    missed: Box<[(u32, u32); REMEMBERED_MISSES]>,
    misses: u32,
    refills: u32,
    /// From the miss to the write, for the latest real refill. Gets in between miss as well.
    delay: u64,
    /// The refills that only a miniature would get, and when.
    imagined: ArrayVec<(KeyHash, u64), { MAX_DELAY + 1 }>,
}

impl Default for Refills {
    fn default() -> Self {
        let (missed, imagined) = ([(0, 0); REMEMBERED_MISSES].into(), ArrayVec::new());
        Self { clock: 0, missed, misses: 0, refills: 0, delay: 0, imagined }
    }
}

impl Refills {
    /// Call before each sampled get, and then [`Self::take_due`] if it gives true.
    #[inline(always)]
    pub fn tick(&mut self) -> bool {
        self.clock += 1;
        !self.imagined.is_empty()
    }

    pub fn take_due(&mut self) -> Option<KeyHash> {
        let place = self.imagined.iter().position(|&(_, due)| due < self.clock)?;
        Some(self.imagined.swap_remove(place).0)
    }

    /// For a get that the real cache has missed.
    #[inline]
    pub fn add_miss(&mut self, hash: KeyHash) {
        if self.slot(hash).0 != hash.high_bits() {
            *self.slot(hash) = (hash.high_bits(), self.clock as u32);
            self.misses += 1;
        }
        if self.misses >= MAX_MISSES {
            (self.misses, self.refills) = (self.misses / 2, self.refills / 2);
        }
    }

    /// True if the write follows a miss.
    #[inline]
    pub fn add_write(&mut self, hash: KeyHash) -> bool {
        let is_refill = self.slot(hash).0 == hash.high_bits();
        if is_refill {
            let (_, missed_at) = std::mem::take(self.slot(hash));
            self.delay =
                u64::from((self.clock as u32).wrapping_sub(missed_at)).min(MAX_DELAY as u64);
            self.refills += 1;
        }
        is_refill
    }

    /// For a get that only a miniature has missed. Its client may or may not write the item.
    pub fn imagine(&mut self, key: &SampledKey) {
        let nearly_all = self.refills * 10 > self.misses * 9;
        // An item that is read only once, such as a job's result, cannot usually be made again.
        if key.was_refilled || nearly_all || (key.reads > 1 && self.refills * 2 >= self.misses) {
            self.imagined.push((key.hash, self.clock + self.delay));
        }
    }

    #[inline(always)]
    fn slot(&mut self, hash: KeyHash) -> &mut (u32, u32) {
        &mut self.missed[hash.high_bits() as usize % REMEMBERED_MISSES]
    }
}
