//! Empties a segment by reading it from start to end, and writing its live values again.
//!
//! Only the store knows which values are live, so the caller asks it about each [`Survivor`]. A
//! compaction is a plain value, which can be sent to whichever thread has the key's partition.

use std::io;
use std::iter::once;
use std::sync::Arc;

use crate::buffer::Buffer;
use crate::counters::Counter;
use crate::entry::{self, HEAD_BYTES};
use crate::flash::Flash;
use crate::geometry::BLOCK_BYTES;
use crate::io::Io;
use crate::location::Location;
use crate::writer::{Filled, Purpose, Refusal};

pub struct Compaction {
    flash: Arc<Flash>,
    victim: Filled,
    /// Where the next entry starts.
    cursor: usize,
    /// The next read must cover so much from there.
    needed_bytes: usize,
    /// The cursor is looking for the next entry after some damage.
    is_astray: bool,
    /// What was last read, and its offset in the segment.
    chunk: Option<(Buffer, usize)>,
}

/// An entry in the chunk that was last read. Its item may have left the cache.
#[derive(Clone, Copy)]
pub struct Survivor {
    pub location: Location,
    key_bytes: usize,
}

impl Compaction {
    pub(crate) fn new(flash: Arc<Flash>, victim: Filled) -> Self {
        Self {
            flash,
            victim,
            cursor: BLOCK_BYTES,
            needed_bytes: HEAD_BYTES,
            is_astray: false,
            chunk: None,
        }
    }

    /// Call when the survivors of the last read are dealt with. After `None`, call [`Self::finish`].
    pub fn next_read(&mut self) -> Option<Io> {
        let Self { flash, victim, cursor, needed_bytes, chunk, .. } = self;
        *chunk = None;
        let has_live = flash.segments.live_bytes(victim.id).is_some_and(|bytes| bytes > 0);
        let end = victim.end.min(*cursor + flash.options.buffer_bytes.max(*needed_bytes));
        (has_live && *cursor + HEAD_BYTES <= end).then(|| flash.begin_read(victim.id, *cursor..end))
    }

    pub fn finish_read(&mut self, io: Io, moved: io::Result<usize>, now_ns: u64) -> Vec<Survivor> {
        let (start, end) = (io.place.1, io.place.1 + io.bytes().len());
        self.flash.writer().record_progress();
        self.needed_bytes = HEAD_BYTES;
        if !self.flash.end_read(&io, moved, now_ns) {
            (self.cursor, self.is_astray) = (end, true);
            return Vec::new();
        }
        let (buffer, mut survivors) = (io.into_read_buffer(), Vec::new());
        while self.cursor + HEAD_BYTES <= end {
            let rest = &buffer[self.cursor - start..];
            let Some(found) = self.entry_at_cursor(rest) else {
                let is_padding = rest[0] == 0;
                if !is_padding && !std::mem::replace(&mut self.is_astray, true) {
                    self.flash.report_damage(self.victim.id, self.cursor);
                }
                self.cursor += 1;
                continue;
            };
            self.is_astray = false;
            let entry_bytes = found.location.entry_bytes(found.key_bytes);
            if self.cursor + entry_bytes > end {
                self.needed_bytes = entry_bytes;
                break;
            }
            survivors.push(found);
            self.cursor += entry_bytes;
        }
        self.chunk = Some((buffer, start));
        survivors
    }

    /// It has not been checked yet, so it may be wrong.
    pub fn key(&self, survivor: Survivor) -> &[u8] {
        &self.entry(survivor)[HEAD_BYTES..][..survivor.key_bytes]
    }

    /// Writes a value again whose item still refers to it. That item is then to refer to the new
    /// location, and release the old. After [`Refusal::Bypassed`], the value is lost.
    pub fn rescue(&self, survivor: Survivor) -> Result<Location, Refusal> {
        let (flash, entry, key) = (&self.flash, self.entry(survivor), self.key(survivor));
        let rescued = if entry::is_intact(entry, key, survivor.location, flash.salt()) {
            flash.append_for(Purpose::Rescue, key, once(&entry[HEAD_BYTES + key.len()..]))
        } else {
            flash.report_damage(survivor.location.segment, survivor.location.offset as usize);
            Err(Refusal::Bypassed)
        };
        match rescued {
            Ok(_) => flash.count(Counter::Rescues),
            Err(Refusal::Bypassed) => flash.count(Counter::LostInCompaction),
            Err(Refusal::Blocked) => {}
        }
        rescued
    }

    /// Frees the segment. Any value that has not been rescued is gone.
    pub fn finish(self) {
        let mut writer = self.flash.writer();
        writer.is_compacting = false;
        writer.space.finish_compaction(&self.flash);
        writer.try_unblock(&self.flash);
        writer.announce_work(&self.flash);
    }

    fn entry_at_cursor(&self, bytes: &[u8]) -> Option<Survivor> {
        let (location, key_bytes) = entry::read_head(bytes, self.victim.id, self.cursor as u32)?;
        let is_entry = self.cursor + location.entry_bytes(key_bytes) <= self.victim.end
            && entry::has_stamp(bytes, location, key_bytes, self.flash.salt());
        is_entry.then_some(Survivor { location, key_bytes })
    }

    fn entry(&self, Survivor { location, key_bytes }: Survivor) -> &[u8] {
        let (buffer, start) = self.chunk.as_ref().expect("a survivor comes from the last read");
        &buffer[location.offset as usize - start..][..location.entry_bytes(key_bytes)]
    }
}
