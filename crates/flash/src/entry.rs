//! How a value lies on disk.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | length of the key, which is never zero, so that padding is no entry |
//! | 4 | length of the value |
//! | 4 | stamp: a checksum of the salt, the location and the key's length |
//! | 4 | checksum of the key and the value, XORed with the stamp |
//! | 1 to 255 | key |
//! | the rest | value |
//!
//! So an entry is valid only in the place and the filling that it was written for. Whatever an
//! earlier filling or another server has left there fails the check.

use crate::location::{Location, SegmentId};

pub(crate) const HEAD_BYTES: usize = 13;

pub(crate) fn bytes(key_bytes: usize, value_bytes: usize) -> usize {
    HEAD_BYTES + key_bytes + value_bytes
}

pub(crate) fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("the caller has checked the length"))
}

/// An entry that is yet to be given its place.
pub(crate) struct NewEntry<'a, V> {
    pub key: &'a [u8],
    pub value_bytes: usize,
    value: V,
    checksum: u32,
}

impl<'a, V: Iterator<Item = &'a [u8]> + Clone> NewEntry<'a, V> {
    pub fn new(key: &'a [u8], value: V) -> Self {
        let (mut checksum, mut value_bytes) = (crc32fast::Hasher::new(), 0);
        checksum.update(key);
        for part in value.clone() {
            checksum.update(part);
            value_bytes += part.len();
        }
        Self { key, value_bytes, value, checksum: checksum.finalize() }
    }

    pub fn write(self, location: Location, salt: u64, mut out: &mut [u8]) {
        let stamp = stamp(salt, location, self.key.len());
        let mut push = |part: &[u8]| {
            out.split_off_mut(..part.len()).expect("it was measured").copy_from_slice(part);
        };
        push(&[self.key.len() as u8]);
        [location.value_bytes, stamp, self.checksum ^ stamp]
            .into_iter()
            .for_each(|word| push(&word.to_le_bytes()));
        push(self.key);
        self.value.for_each(push);
    }
}

/// The location and the key's length that the head at the start of `bytes` claims.
pub(crate) fn read_head(
    bytes: &[u8],
    segment: SegmentId,
    offset: u32,
) -> Option<(Location, usize)> {
    let head = bytes.get(..HEAD_BYTES).filter(|head| head[0] > 0)?;
    Some((Location { segment, offset, value_bytes: word_at(head, 1) }, head[0].into()))
}

/// Whether that claim is true.
pub(crate) fn has_stamp(head: &[u8], location: Location, key_bytes: usize, salt: u64) -> bool {
    word_at(head, 5) == stamp(salt, location, key_bytes)
}

/// Whether `entry` is exactly what was written to this location for this key.
pub(crate) fn is_intact(entry: &[u8], key: &[u8], location: Location, salt: u64) -> bool {
    entry.len() == location.entry_bytes(key.len())
        && read_head(entry, location.segment, location.offset) == Some((location, key.len()))
        && has_stamp(entry, location, key.len(), salt)
        && entry[HEAD_BYTES..].starts_with(key)
        && crc32fast::hash(&entry[HEAD_BYTES..]) == word_at(entry, 5) ^ word_at(entry, 9)
}

fn stamp(salt: u64, location: Location, key_bytes: usize) -> u32 {
    let mut stamped = [key_bytes as u8; size_of::<u64>() + Location::BYTES + 1];
    stamped[..8].copy_from_slice(&salt.to_le_bytes());
    stamped[8..][..Location::BYTES].copy_from_slice(&location.to_bytes());
    crc32fast::hash(&stamped)
}
