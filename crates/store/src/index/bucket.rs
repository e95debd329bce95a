//! One cache line of the index.
//!
//! A vacant slot can remember the key that was evicted from it. These ghosts are S3-FIFO's third
//! queue: they take no memory of their own, and lie in the line that an insert loads anyway.

use bytemuck::{Pod, Zeroable};

use crate::cpu;
use crate::hash::KeyHash;
use crate::log::{Address, Queue};

pub(crate) const SLOTS: usize = 12;
const ALL_SLOTS: u16 = (1 << SLOTS) - 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Bucket {
    tags: [u8; SLOTS],
    occupied: u16,
    /// Entries that found this bucket full and lie further on. At zero, a search ends here.
    pub overflowed: u16,
    /// An address where occupied. Elsewhere a ghost, or zero.
    words: [u32; SLOTS],
}

const _: () = assert!(size_of::<Bucket>() == cpu::CACHE_LINE_BYTES);

// A ghost's word has the clock in its upper 24 bits, then these two, then more of the hash.
const LEFT_MAIN: u32 = 1 << 7;
const WAS_MISSED: u32 = 1 << 6;
const CHECK: u32 = WAS_MISSED - 1;

/// Counts evictions.
#[derive(Clone, Copy, Default)]
pub(crate) struct GhostClock(u32);

impl GhostClock {
    fn age_of(self, word: u32) -> u32 {
        if word == 0 { u32::MAX } else { self.0.wrapping_sub(word & !0xff) >> 8 }
    }
}

impl Bucket {
    /// The occupied slots that may hold this key.
    #[inline(always)]
    pub fn candidates(&self, hash: KeyHash) -> Slots {
        Slots(self.tagged(hash) & self.occupied)
    }

    /// Each with its slot.
    pub fn entries(&self) -> impl Iterator<Item = (usize, Address)> {
        Slots(self.occupied).map(|slot| (slot, self.address(slot)))
    }

    #[inline(always)]
    pub fn address(&self, slot: usize) -> Address {
        Address(self.words[slot])
    }

    #[inline]
    pub fn set_address(&mut self, slot: usize, address: Address) {
        self.words[slot] = address.0;
    }

    /// Takes the slot of the oldest ghost. False if the bucket is full.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, address: Address, clock: GhostClock) -> bool {
        // An age with the slot in its lowest bits, and a bit that tells it from none.
        let mut oldest = 0;
        for slot in Slots(!self.occupied & ALL_SLOTS) {
            let word = self.words[slot];
            if word == 0 {
                oldest = 0x10 | slot as u32;
                break;
            }
            oldest = oldest.max(clock.0.wrapping_sub(word & !0xff) | 0x10 | slot as u32);
        }
        if oldest == 0 {
            return false;
        }
        let slot = oldest as usize & 0xf;
        self.tags[slot] = hash.tag();
        self.words[slot] = address.0;
        self.occupied |= 1 << slot;
        true
    }

    #[inline]
    pub fn vacate(&mut self, slot: usize) {
        self.occupied &= !(1 << slot);
        self.words[slot] = 0;
    }

    /// Remembers the key that has just left `slot`.
    #[inline]
    pub fn leave_ghost(
        &mut self,
        slot: usize,
        hash: KeyHash,
        queue: Queue,
        clock: &mut GhostClock,
    ) {
        clock.0 = clock.0.wrapping_add(1 << 8);
        let left = if queue == Queue::Main { LEFT_MAIN } else { 0 };
        self.words[slot] = clock.0 | left | u32::from(hash.ghost_check()) & CHECK;
    }

    /// The slot of a ghost that this key left here within the last `window` evictions.
    #[inline]
    pub fn find_ghost(&self, hash: KeyHash, clock: GhostClock, window: u32) -> Option<usize> {
        Slots(self.tagged(hash) & !self.occupied & ALL_SLOTS).find(|&slot| {
            let word = self.words[slot];
            (word ^ u32::from(hash.ghost_check())) & CHECK == 0 && clock.age_of(word) <= window
        })
    }

    /// Returns the queue that the ghost's item left, but only the first time.
    pub fn miss_ghost(&mut self, slot: usize) -> Option<Queue> {
        let word = self.words[slot];
        self.words[slot] |= WAS_MISSED;
        let queue = if word & LEFT_MAIN == 0 { Queue::Probation } else { Queue::Main };
        (word & WAS_MISSED == 0).then_some(queue)
    }

    #[inline(always)]
    fn tagged(&self, hash: KeyHash) -> u16 {
        let quarters: &[[u8; 16]; 4] = bytemuck::cast_ref(self);
        cpu::matching_bytes(&quarters[0], hash.tag())
    }
}

pub(crate) struct Slots(u16);

impl Iterator for Slots {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(slot)
    }
}
