//! One hash per key, with separate bits for each use.

use std::num::NonZeroU16;

use rapidhash::v3::{RapidSecrets, rapidhash_v3_nano_inline};

#[derive(Clone, Copy)]
pub struct Hasher(RapidSecrets);

impl Hasher {
    /// With a secret seed, clients cannot aim keys at one bucket or partition.
    pub fn new(seed: u64) -> Self {
        Self(RapidSecrets::seed(seed))
    }

    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash(rapidhash_v3_nano_inline::<true, false>(key, &self.0))
    }

    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        Key { bytes, hash: self.hash(bytes) }
    }
}

/// A key of 1 to 255 bytes, and its hash.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: KeyHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionId(pub u16);

impl PartitionId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// From the top: 16 bits for the partition, 24 for the index page, 8 for telling ghosts apart,
/// 8 for the tag and 8 for the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub fn partition(self, partitions: NonZeroU16) -> PartitionId {
        PartitionId((((self.0 >> 48) * u64::from(partitions.get())) >> 16) as u16)
    }

    /// For small tables outside the store.
    #[inline(always)]
    pub fn low_bits(self) -> usize {
        (self.0 as u16).into()
    }

    /// Whether the key is in a sample of `threshold` in 2^32.
    #[inline(always)]
    pub fn is_below(self, threshold: u32) -> bool {
        (self.0 as u32) < threshold
    }

    /// The bits that are still even within such a sample.
    #[inline(always)]
    pub(crate) fn high_bits(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// A fraction of 2^32 whose leading bits choose the index page.
    ///
    /// It is skewed on purpose, by x(2 + x)/3, to be twice as dense at 0 as at 1. With even hashes
    /// all pages would fill and split together, and the index would swing between full and half
    /// empty. This way they split in turn and its load stays level.
    #[inline(always)]
    pub(crate) fn page_path(self) -> u64 {
        let x = (self.0 >> 24) & 0xff_ffff;
        (x * ((2 << 24) + x) * (0x1_0000 / 3)) >> 32
    }

    #[inline(always)]
    pub(crate) fn ghost_check(self) -> u8 {
        (self.0 >> 16) as u8
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    pub(crate) fn bucket(self) -> usize {
        (self.0 as u8).into()
    }
}
