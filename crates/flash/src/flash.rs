//! The tier as its users see it.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam::utils::CachePadded;

use crate::buffer::Buffers;
use crate::compaction::Compaction;
use crate::counters::{Counter, Counters};
use crate::entry::NewEntry;
use crate::geometry::{BLOCK_BYTES, Geometry};
use crate::io::{Data, Io};
use crate::location::{Location, SegmentId};
use crate::read::ReadHealth;
use crate::segments::Segments;
use crate::tuning::{SharedTuning, Tuning};
use crate::writer::{Purpose, Refusal, Writer};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    pub geometry: Geometry,
    pub tuning: Tuning,
    /// The usual size of a write.
    pub buffer_bytes: usize,
    /// No further write buffer is begun while they take this much.
    pub write_budget_bytes: usize,
    /// The same for the buffers of large values that are being read or sent.
    pub read_budget_bytes: usize,
    /// Of the read clock.
    pub read_tick_bytes: usize,
    /// Of the offset and the length of a read.
    pub read_alignment: usize,
    /// A disk that does nothing for this long is bypassed.
    pub timeout_ns: u64,
    /// The random number in this run's labels.
    pub run: u64,
    /// The one that all the files had at the start, if they agree.
    pub previous_run: Option<u64>,
    /// For tests: each value goes to disk at once, and segments are compacted all the time.
    pub churn: bool,
}

impl Options {
    /// The buffers come on top of `memory_bytes`, and take under a sixth of it unless it is small.
    pub fn new(geometry: Geometry, memory_bytes: usize, run: u64) -> Self {
        let buffer_bytes = 1 << (memory_bytes / 128).clamp(64 * KIB, MIB).ilog2();
        Self {
            geometry,
            tuning: Tuning::default(),
            buffer_bytes,
            write_budget_bytes: (memory_bytes / 40).clamp(3 * buffer_bytes, 32 * MIB),
            read_budget_bytes: (memory_bytes / 16).max(4 * buffer_bytes),
            read_tick_bytes: (memory_bytes / 32).max(2 * buffer_bytes),
            read_alignment: BLOCK_BYTES,
            timeout_ns: 1_000_000_000,
            run,
            previous_run: None,
            churn: false,
        }
    }

    /// Lets a few of the largest values be read at once, so that one slow client holds up nobody.
    pub fn for_values_up_to(self, max_bytes: usize) -> Self {
        let read_budget_bytes = 4 * max_bytes.min(self.read_budget_bytes);
        Self { read_budget_bytes: read_budget_bytes.max(self.read_budget_bytes), ..self }
    }

    /// For tests: see [`Self::churn`].
    pub fn churning(self) -> Self {
        Self {
            tuning: Tuning { item_age: Some(0), item_bytes: 0, ..self.tuning },
            churn: true,
            ..self
        }
    }

    /// With the spares, and without the values that are larger than a buffer.
    pub fn most_buffer_bytes(&self) -> usize {
        self.write_budget_bytes
            + 2 * self.buffer_bytes
            + self.read_budget_bytes
            + self.spare_read_bytes()
    }

    fn spare_read_bytes(&self) -> usize {
        self.read_tick_bytes.min(32 * MIB)
    }
}

pub struct Flash {
    pub(crate) options: Options,
    pub(crate) segments: Segments,
    pub(crate) counters: CachePadded<Counters>,
    pub(crate) read_buffers: Arc<Buffers>,
    pub(crate) read_health: CachePadded<ReadHealth>,
    /// Of the run that began the log.
    pub(crate) salt: AtomicU64,
    /// The sequence number of the segment that was last dropped for being the oldest.
    pub(crate) evicted_through: AtomicU32,
    /// There is a write or a compaction that nobody has taken yet.
    pub(crate) has_work: AtomicBool,
    /// A value has been refused for now. It changes only under the writer's lock.
    pub(crate) is_blocked: AtomicBool,
    tuning: SharedTuning,
    writer: CachePadded<Mutex<Writer>>,
}

/// How full the files are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub free_segments: usize,
    pub live_bytes: u64,
    /// What the full segments hold beyond their live bytes.
    pub dead_bytes: u64,
    /// Reads and writes that are under way.
    pub queued_operations: usize,
    pub is_bypassed: bool,
}

impl Flash {
    pub fn new(options: Options) -> Self {
        let flash = Self {
            segments: Segments::new(options.geometry.segments()),
            counters: CachePadded::default(),
            read_buffers: Buffers::new(options.spare_read_bytes()),
            read_health: CachePadded::default(),
            salt: options.run.into(),
            evicted_through: 0.into(),
            has_work: false.into(),
            is_blocked: false.into(),
            tuning: SharedTuning::default(),
            writer: Mutex::new(Writer::new(&options)).into(),
            options,
        };
        flash.set_tuning(flash.options.tuning);
        flash
    }

    /// As it was made. The tuning may have changed since.
    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn geometry(&self) -> &Geometry {
        &self.options.geometry
    }

    #[inline]
    pub fn tuning(&self) -> Tuning {
        self.tuning.get()
    }

    pub fn set_tuning(&self, tuning: Tuning) {
        self.tuning.set(tuning);
    }

    pub fn report_ignored(&self, setting: &str) {
        let message = format_args!("`extstore {setting}` is ignored: flash needs no such tuning");
        self.counters.add_fault(Counter::IgnoredCommands, message);
    }

    pub fn count(&self, counter: Counter) {
        self.counters.add(counter, 1);
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters.get(counter)
    }

    pub fn reset_counters(&self) {
        self.counters.reset();
    }

    pub fn usage(&self) -> Usage {
        let writer = self.writer();
        let live_bytes = |id| self.segments.live_bytes(id).unwrap_or(0);
        let full = writer.space.full.iter().chain(&writer.space.victim);
        let dead =
            full.map(|one| self.geometry().segment_bytes().saturating_sub(live_bytes(one.id)));
        Usage {
            free_segments: writer.space.free.len(),
            live_bytes: self.segment_states().map(|(_, bytes)| u64::from(bytes)).sum(),
            dead_bytes: dead.map(|bytes| bytes as u64).sum(),
            queued_operations: writer.buffers.sealed_count() + self.read_health.in_flight(),
            is_bypassed: writer.is_bypassed() || self.read_health.is_stalled(),
        }
    }

    /// The sequence number and the live bytes of each segment, which are zero if it is free.
    pub fn segment_states(&self) -> impl Iterator<Item = (u32, u32)> {
        self.segments.states()
    }
}

/// For the store.
impl Flash {
    /// Copies a value into the log. It counts as live until it is released.
    pub fn append<'a>(
        &self,
        key: &'a [u8],
        value: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<Location, Refusal> {
        self.append_for(Purpose::Spill, key, value)
    }

    /// Call when no item refers to the value any more.
    pub fn release(&self, location: Location, key_bytes: usize) {
        self.segments.remove_live(location.segment, location.entry_bytes(key_bytes));
    }

    /// False once the value has been dropped, or found damaged.
    #[inline]
    pub fn holds(&self, location: Location) -> bool {
        self.segments.holds(location)
    }

    /// The values with sequence numbers up to this one have been dropped.
    #[inline]
    pub fn evicted_through(&self) -> u32 {
        self.evicted_through.load(SeqCst)
    }

    /// Whether a value would probably be taken now.
    pub fn is_ready(&self) -> bool {
        !self.is_blocked.load(SeqCst) && !self.writer().is_bypassed()
    }
}

/// For whoever does the I/O.
impl Flash {
    /// Whether eviction is to wait for the disk. Nobody is told when that ends.
    #[inline]
    pub fn must_wait(&self, now_ns: u64) -> bool {
        self.is_blocked.load(SeqCst) && self.writer().must_wait(now_ns, self)
    }

    /// Call after appending. The caller must carry out what it is given.
    #[inline]
    pub fn take_work(self: &Arc<Self>) -> Option<(Vec<Io>, Option<Compaction>)> {
        (self.has_work.load(Relaxed) && self.has_work.swap(false, SeqCst)).then(|| {
            let mut writer = self.writer();
            if self.options.churn {
                writer.buffers.seal();
            }
            let victim = writer.space.victim.filter(|_| !writer.is_compacting);
            writer.is_compacting |= victim.is_some();
            let compaction = victim.map(|victim| Compaction::new(Arc::clone(self), victim));
            (writer.buffers.hand_out(false, self), compaction)
        })
    }

    pub fn finish_write(&self, io: Io, moved: io::Result<usize>, now_ns: u64) {
        self.writer().finish_write(io, moved, now_ns, self);
    }

    /// Call about once a second.
    pub fn begin_second(&self, now_ns: u64) {
        self.writer().begin_second(now_ns, self);
    }
}

impl Flash {
    pub(crate) fn append_for<'a>(
        &self,
        purpose: Purpose,
        key: &'a [u8],
        value: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<Location, Refusal> {
        // Outside the lock, since it reads the whole value.
        let entry = NewEntry::new(key, value);
        self.writer().append(entry, purpose, self)
    }

    pub(crate) fn salt(&self) -> u64 {
        self.salt.load(Relaxed)
    }

    pub(crate) fn io(&self, segment: SegmentId, offset: usize, data: Data) -> Io {
        let (file, file_offset) = self.geometry().locate(segment.slot, offset);
        Io { file, offset: file_offset, data, place: (segment, offset) }
    }

    /// Drops a segment's values, live or not.
    pub(crate) fn evict(&self, id: SegmentId) {
        if let Some(live_bytes) = self.segments.retire(id) {
            self.counters.add(Counter::SegmentsEvicted, 1);
            self.counters.add(Counter::BytesEvicted, live_bytes);
        }
    }

    pub(crate) fn mark_damaged(&self, id: SegmentId, range: Range<usize>) {
        if !self.segments.mark_damaged(id, range) {
            self.evict(id);
        }
    }

    pub(crate) fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().expect("nothing panics while it appends")
    }
}
