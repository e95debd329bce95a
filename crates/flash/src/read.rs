//! Reading one value.

use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::buffer::Buffer;
use crate::counters::Counter;
use crate::entry;
use crate::flash::Flash;
use crate::io::{Data, Io};
use crate::location::{Location, SegmentId};

/// One read may take so many times the timeout, as long as others finish meanwhile.
const PATIENCE: u64 = 10;
const SMALL_VALUE_BYTES: usize = 64 << 10;
/// Those who wait for buffers ask more often than this.
const WAIT_ENDS_NS: u64 = 10_000_000;

/// A value that is to be read. Its segment is not written over meanwhile, even if it is freed.
pub struct PinnedEntry {
    flash: Arc<Flash>,
    location: Location,
    key: Box<[u8]>,
    generation: u32,
}

/// Whether there is memory for a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Read,
    /// Nobody is told when buffers come free.
    Wait,
    /// The disk has the buffers, and may never give them back.
    Miss,
}

pub enum Lookup {
    /// The value was still in a write buffer, or it is known that it cannot be had.
    Done(Option<ReadValue>),
    /// Bring this back to [`PinnedEntry::finish_read`].
    Pending(Io),
}

/// A value whose checksum was right.
pub struct ReadValue {
    buffer: Buffer,
    range: Range<usize>,
}

/// Whether the disk answers reads.
#[derive(Default)]
pub(crate) struct ReadHealth {
    in_flight: AtomicUsize,
    finished_ns: AtomicU64,
    /// A read has timed out, and none has finished since.
    is_stalled: AtomicBool,
    /// Reads that have timed out, and whose end the disk has not reported.
    abandoned: AtomicUsize,
    /// When an awaited read last had to wait for buffers.
    waited_ns: AtomicU64,
    /// The same for any read.
    short_ns: AtomicU64,
    /// Of all reads, whatever resets the counters.
    bytes: AtomicU64,
}

impl ReadHealth {
    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }
}

impl Flash {
    pub fn pin(self: &Arc<Self>, key: &[u8], location: Location) -> PinnedEntry {
        let generation = self.segments.pin(location.segment.slot);
        PinnedEntry { flash: Arc::clone(self), location, key: key.into(), generation }
    }

    /// The memory of the values that are being read, or have been and are still in use.
    pub fn read_buffer_bytes(&self) -> usize {
        self.read_buffers.held_bytes()
    }

    /// For a read that somebody is waiting for. A small one needs no budget.
    pub fn admit_read(&self, value_bytes: usize, now_ns: u64) -> Admission {
        if value_bytes < SMALL_VALUE_BYTES
            || self.read_buffer_bytes() < self.options.read_budget_bytes
        {
            Admission::Read
        } else if self.read_health.abandoned.load(Relaxed) > 0 {
            Admission::Miss
        } else {
            let latest_ns = self.read_health.waited_ns.swap(now_ns, Relaxed);
            self.counters.add(Counter::ReadWaits, (now_ns > latest_ns + WAIT_ENDS_NS).into());
            self.record_read_shortage(now_ns);
            Admission::Wait
        }
    }

    /// Reading ahead takes at most half of the budget, so it never holds up an awaited read.
    pub fn may_read_ahead(&self, value_bytes: usize) -> bool {
        self.read_buffer_bytes() + value_bytes <= self.options.read_budget_bytes / 2
    }

    pub fn record_read_shortage(&self, now_ns: u64) {
        self.read_health.short_ns.store(now_ns, Relaxed);
    }

    pub fn is_read_shortage_after(&self, since_ns: u64) -> bool {
        self.read_health.short_ns.load(Relaxed) > since_ns
    }

    /// Counts the bytes that have been read, in 32nds of the memory. It wraps around.
    pub fn read_clock(&self) -> u8 {
        (self.read_health.bytes.load(Relaxed) / self.options.read_tick_bytes as u64) as u8
    }

    /// Whether to give up on a read that began then. If so, further reads fail at once until the
    /// disk has finished one, and its own end is for [`PinnedEntry::finish_abandoned_read`].
    pub fn times_out(&self, began_ns: u64, now_ns: u64) -> bool {
        let (health, timeout_ns) = (&self.read_health, self.options.timeout_ns);
        let is_silent = now_ns >= began_ns.max(health.finished_ns.load(Relaxed)) + timeout_ns;
        if is_silent && !health.is_stalled.swap(true, Relaxed) {
            self.counters.add_fault(
                Counter::Stalls,
                format_args!("the flash disk answers no reads, so they are misses until it does"),
            );
        }
        let is_over = is_silent || now_ns >= began_ns + PATIENCE * timeout_ns;
        health.abandoned.fetch_add(is_over.into(), Relaxed);
        is_over
    }

    /// A read of whole sectors that covers this range of the segment.
    pub(crate) fn begin_read(&self, segment: SegmentId, range: Range<usize>) -> Io {
        let alignment = self.options.read_alignment;
        let (start, end) =
            (range.start / alignment * alignment, range.end.next_multiple_of(alignment));
        self.read_health.in_flight.fetch_add(1, Relaxed);
        self.io(segment, start, Data::Read(self.read_buffers.take(end - start)))
    }

    /// False if it has failed.
    pub(crate) fn end_read(&self, io: &Io, moved: io::Result<usize>, now_ns: u64) -> bool {
        let health = &self.read_health;
        health.in_flight.fetch_sub(1, Relaxed);
        health.finished_ns.store(now_ns, Relaxed);
        health.is_stalled.store(false, Relaxed);
        let log = |cause: &io::Error| {
            let message = format_args!("cannot read flash file {}: {cause}", io.file + 1);
            self.counters.add_fault(Counter::ReadErrors, message);
        };
        io.check(moved).inspect_err(log).is_ok()
    }

    pub(crate) fn report_damage(&self, segment: SegmentId, offset: usize) {
        let (file, offset) = self.geometry().locate(segment.slot, offset);
        self.counters.add_fault(
            Counter::BadChecksums,
            format_args!("flash file {} is damaged at byte {offset}; an item is lost", file + 1),
        );
    }
}

impl PinnedEntry {
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn location(&self) -> Location {
        self.location
    }

    pub fn look_up(&self) -> Lookup {
        let Self { flash, location, .. } = self;
        if flash.segments.buffers(location.segment.slot).load(SeqCst) > 0
            && let Some(value) = self.copy_from_write_buffer()
        {
            return Lookup::Done(Some(value));
        }
        if flash.read_health.is_stalled() || !flash.segments.is_on_disk(location.segment) {
            return Lookup::Done(None);
        }
        Lookup::Pending(flash.begin_read(location.segment, self.range()))
    }

    /// After `None`, no lookup finds the item.
    pub fn finish_read(&self, io: Io, moved: io::Result<usize>, now_ns: u64) -> Option<ReadValue> {
        let Self { flash, location, key, .. } = self;
        let has_arrived = flash.end_read(&io, moved, now_ns);
        let start = location.offset as usize - io.place.1;
        let entry = &io.bytes()[start..][..self.range().len()];
        if has_arrived && entry::is_intact(entry, key, *location, flash.salt()) {
            return Some(self.value_in(io.into_read_buffer(), start));
        }
        if has_arrived && flash.holds(*location) {
            flash.report_damage(location.segment, location.offset as usize);
        }
        self.give_up();
        None
    }

    pub fn finish_abandoned_read(&self, io: Io, moved: io::Result<usize>, now_ns: u64) {
        self.finish_read(io, moved, now_ns);
        self.flash.read_health.abandoned.fetch_sub(1, Relaxed);
    }

    /// From now on, no lookup finds the item.
    pub fn give_up(&self) {
        self.flash.mark_damaged(self.location.segment, self.range());
    }

    fn copy_from_write_buffer(&self) -> Option<ReadValue> {
        let mut buffer = self.flash.read_buffers.take(self.range().len());
        let writer = self.flash.writer();
        let entry = writer.buffers.find(self.location)?.get(..buffer.len())?;
        buffer.copy_from_slice(entry);
        drop(writer);
        Some(self.value_in(buffer, 0))
    }

    fn value_in(&self, buffer: Buffer, entry_start: usize) -> ReadValue {
        let entry_bytes = self.range().len();
        self.flash.counters.add(Counter::ObjectsRead, 1);
        self.flash.counters.add(Counter::BytesRead, entry_bytes);
        self.flash.read_health.bytes.fetch_add(entry_bytes as u64, Relaxed);
        let end = entry_start + entry_bytes;
        ReadValue { buffer, range: end - self.location.value_bytes()..end }
    }

    /// Of the entry, within its segment.
    fn range(&self) -> Range<usize> {
        let start = self.location.offset as usize;
        start..start + self.location.entry_bytes(self.key.len())
    }
}

impl Drop for PinnedEntry {
    fn drop(&mut self) {
        self.flash.segments.unpin(self.location.segment.slot, self.generation);
    }
}

impl Deref for ReadValue {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}
