//! What a partition holds and has dropped, by item size.

use std::ops::AddAssign;

/// Items whose size lies between two powers of two. Monitors see these as slab classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band(u8);

impl Band {
    const SMALLEST_BITS: u32 = 7;
    /// From 128 bytes to 2 GiB.
    pub const COUNT: usize = 25;

    #[inline]
    pub fn for_item(key_bytes: usize, value_bytes: usize) -> Self {
        let bits = (crate::record::FIXED_BYTES + key_bytes + value_bytes - 1).ilog2() + 1;
        Self((bits.saturating_sub(Self::SMALLEST_BITS) as u8).min(Self::COUNT as u8 - 1))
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
    pub fn class(self) -> u8 {
        self.0 + 1
    }

    pub fn max_item_bytes(self) -> u64 {
        1 << (u32::from(self.0) + Self::SMALLEST_BITS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BandTally {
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

impl AddAssign for BandTally {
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
pub struct Tally([BandTally; Band::COUNT]);

impl Tally {
    pub fn band(&self, band: Band) -> BandTally {
        self.0[band.index()]
    }

    pub fn total(&self) -> BandTally {
        let mut total = BandTally::default();
        self.0.iter().for_each(|&band| total += band);
        total
    }

    pub(crate) fn item_bytes(&self) -> u64 {
        self.0.iter().map(|band| band.bytes).sum()
    }

    #[inline]
    pub(crate) fn add(&mut self, band: Band, item_bytes: usize, unix_seconds: u32) {
        let band = &mut self.0[band.index()];
        if band.items == 0 {
            band.filled_at = unix_seconds;
        }
        band.items += 1;
        band.bytes += item_bytes as u64;
    }

    /// Gives the band's figures, for the caller to note why the item left.
    #[inline]
    pub(crate) fn remove(&mut self, band: Band, item_bytes: usize) -> &mut BandTally {
        let band = &mut self.0[band.index()];
        band.items -= 1;
        band.bytes -= item_bytes as u64;
        band
    }

    /// As in memcached, flushed items count as expired.
    pub(crate) fn forget_items(&mut self) {
        for band in &mut self.0 {
            (band.expired, band.items, band.bytes) = (band.expired + band.items, 0, 0);
        }
    }

    pub(crate) fn forget_history(&mut self) {
        for band in &mut self.0 {
            let BandTally { items, bytes, filled_at, .. } = *band;
            *band = BandTally { items, bytes, filled_at, ..BandTally::default() };
        }
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(band, other)| *band += other);
    }
}
