//! Entries between their arrival and the disk. Each lies whole in one buffer, which is one write.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::space::Filled;
use crate::buffer::{Buffer, Buffers};
use crate::flash::Flash;
use crate::geometry::BLOCK_BYTES;
use crate::io::{Data, Io};
use crate::location::{Location, SegmentId};

pub(crate) struct WriteBuffers {
    supply: Arc<Buffers>,
    filling: Option<Filling>,
    /// The oldest first.
    sealed: Vec<Sealed>,
}

struct Filling {
    segment: SegmentId,
    offset: usize,
    buffer: Buffer,
    len: usize,
}

struct Sealed {
    segment: SegmentId,
    offset: usize,
    buffer: Arc<Buffer>,
    is_handed_out: bool,
}

impl WriteBuffers {
    pub fn new(max_spare_bytes: usize) -> Self {
        Self { supply: Buffers::new(max_spare_bytes), filling: None, sealed: Vec::new() }
    }

    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    pub fn has_room_for(&self, entry_bytes: usize) -> bool {
        self.filling.as_ref().is_some_and(|one| one.len + entry_bytes <= one.buffer.len())
    }

    pub fn held_bytes(&self) -> usize {
        self.supply.held_bytes()
    }

    pub fn sealed_count(&self) -> usize {
        self.sealed.len()
    }

    /// Starts a buffer at the end of the open segment.
    pub fn begin(&mut self, open: &Filled, capacity: usize, flash: &Flash) {
        flash.segments.buffers(open.id.slot).fetch_add(1, SeqCst);
        let buffer = self.supply.take(capacity);
        self.filling = Some(Filling { segment: open.id, offset: open.end, buffer, len: 0 });
    }

    /// Gives the entry's offset in the open segment, and the room for it.
    pub fn push(&mut self, entry_bytes: usize, open: &mut Filled) -> (usize, &mut [u8]) {
        let Filling { offset, buffer, len, .. } = self.filling.as_mut().expect("it has begun");
        let start = std::mem::replace(len, *len + entry_bytes);
        open.end = *offset + len.next_multiple_of(BLOCK_BYTES);
        open.entry_bytes += entry_bytes;
        (*offset + start, &mut buffer[start..*len])
    }

    /// False if no buffer was filling.
    pub fn seal(&mut self) -> bool {
        let Some(Filling { segment, offset, mut buffer, len }) = self.filling.take() else {
            return false;
        };
        buffer.truncate(len.next_multiple_of(BLOCK_BYTES));
        buffer[len..].fill(0);
        self.sealed.push(Sealed {
            segment,
            offset,
            buffer: Arc::new(buffer),
            is_handed_out: false,
        });
        true
    }

    /// The writes that nobody has been given yet, or with `again` all that have not finished.
    pub fn hand_out(&mut self, again: bool, flash: &Flash) -> Vec<Io> {
        let wanted = self.sealed.iter_mut().filter(|one| again || !one.is_handed_out);
        let to_io = |one: &mut Sealed| {
            one.is_handed_out = true;
            flash.io(one.segment, one.offset, Data::Write(Arc::clone(&one.buffer)))
        };
        wanted.map(to_io).collect()
    }

    pub fn finish(&mut self, place: (SegmentId, usize), flash: &Flash) {
        for _ in self.sealed.extract_if(.., |one| (one.segment, one.offset) == place) {
            flash.segments.buffers(place.0.slot).fetch_sub(1, SeqCst);
        }
    }

    /// From the entry's start to the end of its buffer, unless that has been written.
    pub fn find(&self, location: Location) -> Option<&[u8]> {
        let filling =
            self.filling.iter().map(|one| (one.segment, one.offset, &one.buffer[..one.len]));
        let sealed = self.sealed.iter().map(|one| (one.segment, one.offset, &one.buffer[..]));
        let mut own = filling.chain(sealed).filter(|(segment, ..)| *segment == location.segment);
        own.find_map(|(_, offset, bytes)| {
            bytes
                .get((location.offset as usize).checked_sub(offset)?..)
                .filter(|rest| !rest.is_empty())
        })
    }
}
