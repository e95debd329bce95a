//! The sampled keys that some miniature holds or has a ghost of.

use std::ops::{Index, IndexMut};

use super::SIZES;
use super::miniature::{Place, State};
use crate::hash::KeyHash;
use crate::record::Expiry;

pub(super) type KeyId = u16;
pub(super) const NO_KEY: KeyId = KeyId::MAX;

#[derive(Clone, Copy)]
pub(super) struct SampledKey {
    pub hash: KeyHash,
    /// What its item takes, with its share of the index.
    pub bytes: u32,
    pub expiry: Expiry,
    /// By size. Apart from the places, so that one test covers all sizes.
    pub states: [State; SIZES],
    pub places: [Place; SIZES],
    /// Its last write followed a miss.
    pub was_refilled: bool,
    /// Since that write.
    pub reads: u8,
    /// In its bucket, or among the free ones.
    next: KeyId,
}

const _: () = assert!(size_of::<SampledKey>() == 56);

/// A hash table with chains. It never grows or rehashes, so no step is long.
pub(super) struct SampledKeys {
    keys: Vec<SampledKey>,
    buckets: Box<[KeyId]>,
    first_free: KeyId,
    len: usize,
}

impl SampledKeys {
    pub fn new(capacity: usize) -> Self {
        let buckets = vec![NO_KEY; capacity.next_power_of_two()].into();
        Self { keys: Vec::with_capacity(capacity), buckets, first_free: NO_KEY, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.keys.capacity()
    }

    /// No id is as high.
    pub fn id_limit(&self) -> KeyId {
        self.keys.len() as KeyId
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash) -> Option<KeyId> {
        let mut id = self.buckets[self.bucket(hash)];
        loop {
            let key = self.keys.get(usize::from(id))?;
            if key.hash == hash {
                return Some(id);
            }
            id = key.next;
        }
    }

    /// The key is in no miniature yet. `None` if the table is full.
    #[inline]
    pub fn add(&mut self, hash: KeyHash) -> Option<KeyId> {
        let bucket = self.bucket(hash);
        let key = SampledKey {
            hash,
            bytes: 0,
            expiry: Expiry::NEVER,
            states: [State::ABSENT; SIZES],
            places: [Place::default(); SIZES],
            was_refilled: false,
            reads: 0,
            next: self.buckets[bucket],
        };
        let mut id = self.first_free;
        if let Some(free) = self.keys.get_mut(usize::from(id)) {
            self.first_free = std::mem::replace(free, key).next;
        } else if self.keys.len() < self.capacity() {
            id = self.id_limit();
            self.keys.push(key);
        } else {
            return None;
        }
        (self.buckets[bucket], self.len) = (id, self.len + 1);
        Some(id)
    }

    /// Call when a key has left a miniature.
    #[inline(always)]
    pub fn remove_if_absent(&mut self, id: KeyId) {
        if self[id].is_absent() {
            self.remove(id);
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.buckets.fill(NO_KEY);
        (self.first_free, self.len) = (NO_KEY, 0);
    }

    fn remove(&mut self, id: KeyId) {
        let (bucket, next) = (self.bucket(self[id].hash), self[id].next);
        let mut before = self.buckets[bucket];
        if before == id {
            self.buckets[bucket] = next;
        } else {
            while self[before].next != id {
                before = self[before].next;
            }
            self[before].next = next;
        }
        self[id].next = std::mem::replace(&mut self.first_free, id);
        self.len -= 1;
    }

    #[inline(always)]
    fn bucket(&self, hash: KeyHash) -> usize {
        hash.high_bits() as usize & (self.buckets.len() - 1)
    }
}

impl SampledKey {
    /// That is true of a free entry too.
    #[inline(always)]
    pub fn is_absent(&self) -> bool {
        self.states == [State::ABSENT; SIZES]
    }
}

impl Index<KeyId> for SampledKeys {
    type Output = SampledKey;

    #[inline(always)]
    fn index(&self, id: KeyId) -> &SampledKey {
        &self.keys[usize::from(id)]
    }
}

impl IndexMut<KeyId> for SampledKeys {
    #[inline(always)]
    fn index_mut(&mut self, id: KeyId) -> &mut SampledKey {
        &mut self.keys[usize::from(id)]
    }
}
