//! What a partition holds and has dropped, by item size.

use std::ops::AddAssign;

/// Items whose size lies between two powers of two. Monitors see these as slab classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass(u8);

impl SizeClass {
    const SMALLEST_BITS: u32 = 7;
    /// From 128 bytes to 2 GiB.
    pub const COUNT: usize = 25;

    #[inline]
    pub fn for_item(key_bytes: usize, value_bytes: usize) -> Self {
        // No item has 2 GiB. The two masks let the compiler see that the result is in range.
        let last_byte = (crate::record::FIXED_BYTES + key_bytes + value_bytes - 1) as u32;
        let bits = (last_byte & i32::MAX as u32 | ((1 << Self::SMALLEST_BITS) - 1)).ilog2() + 1;
        Self((bits - Self::SMALLEST_BITS) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its number as a slab class, from 1.
    #[inline]
    pub fn number(self) -> u8 {
        self.0 + 1
    }

    pub fn max_item_bytes(self) -> u64 {
        1 << (u32::from(self.0) + Self::SMALLEST_BITS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassCounts {
    pub items: u64,
    /// Records and their blobs.
    pub bytes: u64,
    pub evicted: u64,
    pub evicted_with_expiry: u64,
    pub evicted_unfetched: u64,
    pub expired: u64,
    pub expired_unfetched: u64,
    /// The Unix second of its latest eviction, and for how many seconds that item had been idle.
    pub last_eviction: (u32, u32),
    /// The Unix second since which it has had items. A sum leaves it out.
    pub(crate) filled_at: u32,
}

impl AddAssign for ClassCounts {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.bytes += other.bytes;
        self.evicted += other.evicted;
        self.evicted_with_expiry += other.evicted_with_expiry;
        self.evicted_unfetched += other.evicted_unfetched;
        self.expired += other.expired;
        self.expired_unfetched += other.expired_unfetched;
        self.last_eviction = self.last_eviction.max(other.last_eviction);
    }
}

#[derive(Clone, Debug, Default)]
pub struct ItemCounts([ClassCounts; SizeClass::COUNT]);

impl ItemCounts {
    pub fn size_class(&self, size_class: SizeClass) -> ClassCounts {
        self.0[size_class.index()]
    }

    pub fn total(&self) -> ClassCounts {
        let mut total = ClassCounts::default();
        self.0.iter().for_each(|&counts| total += counts);
        total
    }

    pub(crate) fn item_bytes(&self) -> u64 {
        self.0.iter().map(|counts| counts.bytes).sum()
    }

    #[inline]
    pub(crate) fn add(&mut self, size_class: SizeClass, item_bytes: usize, unix_seconds: u32) {
        let counts = &mut self.0[size_class.index()];
        if counts.items == 0 {
            counts.filled_at = unix_seconds;
        }
        counts.items += 1;
        counts.bytes += item_bytes as u64;
    }

    /// Returns the class's counts, for the caller to record why the item left.
    #[inline]
    pub(crate) fn remove(&mut self, size_class: SizeClass, item_bytes: usize) -> &mut ClassCounts {
        let counts = &mut self.0[size_class.index()];
        counts.items -= 1;
        counts.bytes -= item_bytes as u64;
        counts
    }

    /// As in memcached, flushed items count as expired.
    pub(crate) fn count_flush(&mut self) {
        for counts in &mut self.0 {
            (counts.expired, counts.items, counts.bytes) = (counts.expired + counts.items, 0, 0);
        }
    }

    pub(crate) fn reset_events(&mut self) {
        for counts in &mut self.0 {
            let ClassCounts { items, bytes, filled_at, .. } = *counts;
            *counts = ClassCounts { items, bytes, filled_at, ..ClassCounts::default() };
        }
    }
}

impl AddAssign<&Self> for ItemCounts {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(counts, other)| *counts += other);
    }
}
