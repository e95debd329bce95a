//! The end of the log, where entries are appended. One lock guards it.
//!
//! When the buffers are full, the writer is blocked, and eviction waits for the disk. If the disk
//! then does nothing for the timeout, it is bypassed until it takes entries again.

mod buffers;
mod space;

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use self::buffers::WriteBuffers;
pub(crate) use self::space::Filled;
use self::space::Space;
use crate::counters::Counter;
use crate::entry::{self, NewEntry};
use crate::flash::{Flash, Options};
use crate::geometry::BLOCK_BYTES;
use crate::io::Io;
use crate::location::Location;

/// Why a value was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Try again when [`Flash::must_wait`] no longer holds.
    Blocked,
    /// The disk has stalled or failed, or no segment could hold the value.
    Bypassed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The value is leaving memory.
    Spill,
    /// Compaction is moving it.
    Rescue,
}

pub(crate) struct Writer {
    pub space: Space,
    pub buffers: WriteBuffers,
    /// Somebody is compacting the victim.
    pub is_compacting: bool,
    /// Since when eviction has been waiting, with no sign of life from the disk.
    blocked_since_ns: Option<u64>,
    is_stalled: bool,
    /// After a failed write, the disk is left alone until then.
    failed_until_ns: Option<u64>,
}

impl Writer {
    pub fn new(options: &Options) -> Self {
        Self {
            space: Space::new(options.geometry.segments()),
            buffers: WriteBuffers::new(options.write_budget_bytes + options.buffer_bytes),
            is_compacting: false,
            blocked_since_ns: None,
            is_stalled: false,
            failed_until_ns: None,
        }
    }

    pub fn append<'a>(
        &mut self,
        entry: NewEntry<'a, impl Iterator<Item = &'a [u8]> + Clone>,
        purpose: Purpose,
        flash: &Flash,
    ) -> Result<Location, Refusal> {
        let entry_bytes = entry::bytes(entry.key.len(), entry.value_bytes);
        self.make_room(entry_bytes, purpose, flash)?;
        let open = self.space.open.as_mut().expect("there is room");
        let (offset, room) = self.buffers.push(entry_bytes, open);
        let (offset, value_bytes) = (offset as u32, entry.value_bytes as u32);
        let location = Location { segment: open.id, offset, value_bytes };
        entry.write(location, flash.salt(), room);
        flash.segments.add_live(open.id, entry_bytes);
        flash.counters.add(Counter::ObjectsWritten, 1);
        flash.counters.add(Counter::BytesWritten, entry_bytes);
        self.record_progress();
        if flash.options.churn {
            flash.has_work.store(true, SeqCst);
        }
        Ok(location)
    }

    pub fn record_progress(&mut self) {
        self.blocked_since_ns = None;
    }

    pub fn is_bypassed(&self) -> bool {
        self.is_stalled || self.failed_until_ns.is_some()
    }

    pub fn must_wait(&mut self, now_ns: u64, flash: &Flash) -> bool {
        if self.try_unblock(flash) || self.is_bypassed() {
            return false;
        }
        let waited_ns = now_ns.saturating_sub(*self.blocked_since_ns.get_or_insert(now_ns));
        // A client that never reads its replies must not keep segments for ever.
        if waited_ns >= flash.options.timeout_ns / 2 && self.space.open.is_none() {
            flash.segments.void_pins();
        }
        self.is_stalled = waited_ns >= flash.options.timeout_ns;
        if self.is_stalled {
            flash.counters.add_fault(
                Counter::Stalls,
                format_args!("the flash disk takes no writes, so values are evicted until it does"),
            );
        }
        !self.is_stalled
    }

    pub fn finish_write(&mut self, io: Io, moved: io::Result<usize>, now_ns: u64, flash: &Flash) {
        let ((segment, offset), bytes) = (io.place, io.bytes().len());
        match io.check(moved) {
            Ok(()) => _ = flash.counters.add(Counter::DiskBytesWritten, bytes),
            Err(cause) => {
                flash.counters.add_fault(
                    Counter::WriteErrors,
                    format_args!("cannot write to flash file {}: {cause}", io.file + 1),
                );
                // Before the buffer goes, so that no reader is sent to the disk.
                flash.mark_damaged(segment, offset..offset + bytes);
                self.failed_until_ns = Some(now_ns + flash.options.timeout_ns);
            }
        }
        drop(io);
        self.buffers.finish((segment, offset), flash);
        self.record_progress();
        self.try_unblock(flash);
    }

    pub fn begin_second(&mut self, now_ns: u64, flash: &Flash) {
        self.failed_until_ns.take_if(|until_ns| *until_ns <= now_ns);
        self.space.review(flash);
        self.try_unblock(flash);
        self.announce_work(flash);
    }

    pub fn seal(&mut self, flash: &Flash) {
        if self.buffers.seal() {
            flash.has_work.store(true, SeqCst);
        }
    }

    pub fn announce_work(&self, flash: &Flash) {
        if self.space.victim.is_some() && !self.is_compacting {
            flash.has_work.store(true, SeqCst);
        }
    }

    /// True unless it stays blocked.
    pub fn try_unblock(&mut self, flash: &Flash) -> bool {
        let is_free = !flash.is_blocked.load(SeqCst) || self.is_ready(Purpose::Spill, flash);
        if is_free {
            flash.is_blocked.store(false, SeqCst);
            (self.blocked_since_ns, self.is_stalled) = (None, false);
        }
        is_free
    }

    fn make_room(&mut self, bytes: usize, purpose: Purpose, flash: &Flash) -> Result<(), Refusal> {
        let Options { geometry, buffer_bytes, .. } = &flash.options;
        if self.failed_until_ns.is_some() && purpose == Purpose::Rescue {
            // The value is safe where it is.
            return Err(Refusal::Blocked);
        }
        if self.failed_until_ns.is_some() || bytes > geometry.max_entry_bytes() {
            return Err(Refusal::Bypassed);
        }
        // Too much damage retires even the open segment.
        let is_retired =
            self.space.open.is_some_and(|open| flash.segments.live_bytes(open.id).is_none());
        if is_retired || !self.buffers.has_room_for(bytes) {
            self.seal(flash);
            let is_full = |open: Filled| open.end + bytes > geometry.segment_bytes();
            if is_retired || self.space.open.is_some_and(is_full) {
                self.space.close();
            }
        }
        if !self.is_ready(purpose, flash) {
            return Err(self.block(purpose, flash));
        }
        if let Some(open) = self.space.open.as_ref().filter(|_| !self.buffers.is_filling()) {
            let wanted = bytes.next_multiple_of(BLOCK_BYTES).max(*buffer_bytes);
            self.buffers.begin(open, wanted.min(geometry.segment_bytes() - open.end), flash);
        }
        Ok(())
    }

    fn is_ready(&mut self, purpose: Purpose, flash: &Flash) -> bool {
        let Options { write_budget_bytes, buffer_bytes, .. } = flash.options;
        // Compaction gets a buffer more, because new values may be waiting for it.
        let budget = write_budget_bytes + usize::from(purpose == Purpose::Rescue) * buffer_bytes;
        let has_buffer = self.buffers.is_filling() || self.buffers.held_bytes() < budget;
        let is_ready = has_buffer && self.space.ensure_open(purpose, flash);
        self.announce_work(flash);
        is_ready
    }

    fn block(&mut self, purpose: Purpose, flash: &Flash) -> Refusal {
        if purpose == Purpose::Rescue {
            return Refusal::Blocked;
        }
        // Only a write can unblock it then.
        let is_hopeless = self.space.is_loading && self.buffers.sealed_count() == 0;
        if self.is_stalled || is_hopeless {
            return Refusal::Bypassed;
        }
        if !flash.is_blocked.swap(true, SeqCst) {
            flash.counters.add(Counter::WriteWaits, 1);
        }
        Refusal::Blocked
    }
}
