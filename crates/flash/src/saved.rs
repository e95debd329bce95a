//! What a restart file says about the flash files. `docs/restart.md` has the format.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::flash::Flash;
use crate::geometry::BLOCK_BYTES;
use crate::io::Io;
use crate::location::{Location, SegmentId};
use crate::writer::Filled;

/// Why the values that were on flash cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotResumed {
    /// The files are new, or another run has written to them since.
    OtherContents,
    /// Their number, their sizes or the size of a segment has changed.
    OtherGeometry,
    Damaged,
}

impl Flash {
    /// The writes that have not finished, including those that are under way. They must be done
    /// and synced before the state is saved.
    pub fn unfinished_writes(&self) -> Vec<Io> {
        let mut writer = self.writer();
        writer.buffers.seal();
        writer.buffers.hand_out(true, self)
    }

    pub fn save(&self) -> Vec<u8> {
        let space = &self.writer().space;
        let mut filled = Vec::from_iter(space.victim.iter().chain(&space.full).chain(&space.open));
        filled.retain(|one| self.segments.live_bytes(one.id).is_some());
        filled.sort_by_key(|one| one.id.sequence.wrapping_sub(space.next_sequence));
        let mut words = vec![self.options.run, self.salt(), space.next_sequence.into()];
        words.extend(self.shape());
        for Filled { id, end, entry_bytes } in filled {
            words.extend([id.slot.into(), id.sequence.into(), *end as u64, *entry_bytes as u64]);
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// Until [`Self::finish_loading`], only free segments are written, and none is compacted.
    pub fn begin_loading(&self) {
        self.writer().space.is_loading = true;
    }

    /// Whether a load is under way, and flash has any of its values.
    pub fn is_loading_values(&self) -> bool {
        let space = &self.writer().space;
        space.is_loading && (space.open.is_some() || !space.full.is_empty())
    }

    /// For a tier that has begun loading and taken no value yet. Each value that is to stay must
    /// then be adopted.
    pub fn resume(&self, saved: &[u8]) -> Result<(), NotResumed> {
        let (words, []) = saved.as_chunks() else { return Err(NotResumed::Damaged) };
        let words = Vec::from_iter(words.iter().map(|word| u64::from_le_bytes(*word)));
        let (&[run, salt, next_sequence], rest) =
            words.split_first_chunk().ok_or(NotResumed::Damaged)?;
        let rest = rest.strip_prefix(&self.shape()[..]).ok_or(NotResumed::OtherGeometry)?;
        if Some(run) != self.options.previous_run {
            return Err(NotResumed::OtherContents);
        }
        let next_sequence = sequence(next_sequence).ok_or(NotResumed::Damaged)?;
        let (segments, []) = rest.as_chunks() else { return Err(NotResumed::Damaged) };
        let mut used = HashSet::new();
        let parse = |words| self.parse_segment(words).filter(|one| used.insert(one.id.slot));
        let full = Option::from_iter(segments.iter().map(parse)).ok_or(NotResumed::Damaged)?;

        let space = &mut self.writer().space;
        (space.full, space.next_sequence) = (full, next_sequence);
        space.free.retain(|slot| !used.contains(slot));
        space.full.iter().for_each(|one| self.segments.open(one.id));
        let oldest = space.full.front().map_or(next_sequence, |one| one.id.sequence);
        self.evicted_through.store(oldest - 1, SeqCst);
        self.salt.store(salt, Relaxed);
        Ok(())
    }

    /// Counts a saved value as live. False if there cannot be such a value.
    pub fn adopt(&self, location: Location, key_bytes: usize) -> bool {
        let (entry_bytes, offset) = (location.entry_bytes(key_bytes), location.offset as usize);
        let is_possible = usize::from(location.segment.slot) < self.geometry().segments()
            && location.sequence() > 0
            && offset >= BLOCK_BYTES
            && offset + entry_bytes <= self.geometry().segment_bytes()
            && self.holds(location);
        if is_possible {
            self.segments.add_live(location.segment, entry_bytes);
        }
        is_possible
    }

    pub fn finish_loading(&self) {
        let mut writer = self.writer();
        writer.space.is_loading = false;
        writer.begin_second(0, self);
    }

    /// The size of a segment, the number of files, and their sizes.
    fn shape(&self) -> Vec<u64> {
        let (geometry, files) = (self.geometry(), self.geometry().file_bytes());
        [&[geometry.segment_bytes() as u64, files.len() as u64], files].concat()
    }

    fn parse_segment(&self, &[slot, number, end, entry_bytes]: &[u64; 4]) -> Option<Filled> {
        let is_possible = slot < self.geometry().segments() as u64
            && end <= self.geometry().segment_bytes() as u64
            && end.is_multiple_of(BLOCK_BYTES as u64)
            && entry_bytes <= end;
        let id = SegmentId { slot: slot as u16, sequence: sequence(number)? };
        is_possible.then_some(Filled { id, end: end as usize, entry_bytes: entry_bytes as usize })
    }
}

fn sequence(word: u64) -> Option<u32> {
    u32::try_from(word).ok().filter(|sequence| (1..=SegmentId::MAX_SEQUENCE).contains(sequence))
}
