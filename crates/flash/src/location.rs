//! Where a value lies on disk.

use crate::entry;

/// One filling of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentId {
    /// The segment's place on disk.
    pub slot: u16,
    /// Counts all fillings from 1, so it tells this one from earlier ones in the same place.
    pub sequence: u32,
}

/// No two values ever have the same, so it is also a value's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub(crate) segment: SegmentId,
    /// Of the entry, within the segment.
    pub(crate) offset: u32,
    pub(crate) value_bytes: u32,
}

impl Location {
    pub const BYTES: usize = 14;

    pub fn value_bytes(self) -> usize {
        self.value_bytes as usize
    }

    /// Rises with the time of the write.
    pub fn sequence(self) -> u32 {
        self.segment.sequence
    }

    /// What the value takes on disk, with its key and head.
    pub fn entry_bytes(self, key_bytes: usize) -> usize {
        entry::bytes(key_bytes, self.value_bytes())
    }

    /// This is part of the restart file's format.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.segment.sequence.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.offset.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.value_bytes.to_le_bytes());
        bytes[12..].copy_from_slice(&self.segment.slot.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let slot = u16::from_le_bytes([bytes[12], bytes[13]]);
        let [sequence, offset, value_bytes] = [0, 4, 8].map(|at| entry::word_at(bytes, at));
        Self { segment: SegmentId { slot, sequence }, offset, value_bytes }
    }
}

impl SegmentId {
    /// Sequence numbers begin at 1. The number above this one means "never" to the store.
    pub(crate) const MAX_SEQUENCE: u32 = u32::MAX - 1;
}
