//! Each thread takes the next frame, and puts its items into their partitions.
//!
//! A frame's checksum is known only after that, since it may be too large to hold twice. So any
//! error empties the cache again.

use std::io::{BufRead, BufReader};
use std::num::NonZeroU16;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tessera_flash::{Flash, Location, NotResumed};
use tessera_store::{
    Contents, Hasher, Key, KeyHash, Liveness, NewItem, Now, Partition, Pool, ValueBuilder,
};

use crate::clocks::ClockOffset;
use crate::frame::{self, Frame, Frames, ReadAt, field};
use crate::header::FileHeader;
use crate::record::{self, SavedItem};
use crate::restorer::{Restorer, WriteFlash};
use crate::workers::lock;
use crate::{Clocks, LoadError, Workers};

const BUFFER_BYTES: usize = 64 << 10;
const PREFETCHED_AT_ONCE: usize = 16;
/// Values above this fraction of the budget come one at a time, or together they could evict all.
const OVERSIZED_DIVISOR: usize = 256;

/// Counts of items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub kept: u64,
    /// Includes those that were flushed.
    pub expired: u64,
    pub too_large: u64,
    pub without_room: u64,
    /// Their values were on flash, and are not there now.
    pub lost: u64,
    /// Why that is, if the cache has flash and could use none of them.
    pub not_resumed: Option<NotResumed>,
    pub downtime: Duration,
}

/// Whether an item with so many key bytes, these flags and so many value bytes is allowed.
type Fits<'a> = &'a (dyn Fn(usize, u32, usize) -> bool + Sync);

/// The cache that a file is loaded into.
pub struct Destination<'a> {
    /// It must be empty, and is so again after an error.
    pub contents: &'a mut Contents,
    pub fits: Fits<'a>,
    /// For values that have to leave memory, if the cache has flash.
    pub write_flash: WriteFlash<'a>,
}

pub fn load<S: ReadAt + ?Sized>(
    source: &S,
    clocks: Clocks,
    Destination { contents, fits, write_flash }: Destination<'_>,
    workers: &Workers<'_>,
) -> Result<Loaded, LoadError> {
    let (header, frames) = FileHeader::read(source)?;
    let (clock_offset, unix_seconds) = (clocks.offset_from(&header.clocks), clocks.unix_seconds());
    let flush_at = header.pending_flush.map(|at| clock_offset.apply(at));
    // Ids that are still to be given out would count as recent writes.
    contents.start_cas_at(header.cas_limit);
    let flash = contents.pool.flash().cloned();
    flash.iter().for_each(|flash| flash.begin_loading());
    let resumed =
        flash.as_ref().zip(header.flash.as_ref()).map(|(flash, saved)| flash.resume(saved));
    let Contents { pool, hasher, partitions, nodes, .. } = contents;
    let loader = Loader {
        partitions: NonZeroU16::new(partitions.len() as u16).expect("a cache has a partition"),
        restorer: Restorer::new(pool, partitions, nodes, unix_seconds, write_flash),
        resumed: flash.as_deref().filter(|_| resumed == Some(Ok(()))),
        frames: Mutex::new(Some(frames)),
        oversized: Mutex::new(()),
        started: pool.now(unix_seconds),
        counts: LoadCounts::default(),
        hasher: *hasher,
        pool,
        clock_offset,
        flush_at,
        fits,
    };
    let share_done = || lock(&loader.frames).as_ref().map_or(1.0, Frames::share_done);
    let outcome = workers.run(|_| loader.work(), share_done);
    loader.restorer.finish();
    let LoadCounts { announced, read, expired, too_large, lost } = loader.counts;
    let [announced, read, expired, too_large, lost] =
        [announced, read, expired, too_large, lost].map(AtomicU64::into_inner);
    let is_whole = (announced == read).then_some(()).ok_or(LoadError::Damaged("items are missing"));
    let outcome = outcome.and(is_whole).inspect_err(|_| contents.clear());

    contents.start_cas_at(header.cas_limit);
    contents.partitions.iter_mut().for_each(|partition| partition.reset_counts());
    flash.iter().for_each(|flash| flash.finish_loading());
    outcome?;
    contents.pending_flush = flush_at.filter(|&at| at > unix_seconds);
    let kept = contents.partitions.iter().map(|one| one.counts().total().items).sum();
    let (without_room, downtime) =
        (read - kept - expired - too_large - lost, clocks.since(&header.clocks));
    let not_resumed = resumed.and_then(Result::err);
    Ok(Loaded { kept, expired, too_large, without_room, lost, not_resumed, downtime })
}

struct Loader<'a, S: ?Sized> {
    /// `None` after the last frame, or after an error.
    frames: Mutex<Option<Frames<'a, S>>>,
    restorer: Restorer<'a>,
    pool: &'a Arc<Pool>,
    /// `None` unless the values that were on flash are still there.
    resumed: Option<&'a Flash>,
    hasher: Hasher,
    partitions: NonZeroU16,
    oversized: Mutex<()>,
    clock_offset: ClockOffset,
    started: Now,
    /// The Unix second of a flush that was pending when the file was saved.
    flush_at: Option<u32>,
    fits: Fits<'a>,
    counts: LoadCounts,
}

#[derive(Default)]
struct LoadCounts {
    announced: AtomicU64,
    read: AtomicU64,
    expired: AtomicU64,
    too_large: AtomicU64,
    lost: AtomicU64,
}

/// Small items, gathered so that a partition is locked once for several.
#[derive(Default)]
struct SmallItems {
    keys_and_values: Vec<u8>,
    items: Vec<SmallItem>,
}

struct SmallItem {
    partition: usize,
    hash: KeyHash,
    record: SavedItem,
    start: usize,
}

impl<'a, S: ReadAt + ?Sized> Loader<'a, S> {
    fn work(&self) -> Result<(), LoadError> {
        let mut batch = SmallItems::default();
        let mut work = || {
            while let Some(frame) = self.next_frame()? {
                self.read_items(frame, &mut batch)?;
            }
            self.store(&mut batch);
            Ok(())
        };
        work().inspect_err(|_| *lock(&self.frames) = None)
    }

    fn next_frame(&self) -> Result<Option<Frame<'a, S>>, LoadError> {
        let mut shared = lock(&self.frames);
        let Some(mut frames) = shared.take() else { return Ok(None) };
        let mut frame = frames.next()?;
        match frame.kind {
            frame::ITEMS => {
                *shared = Some(frames);
                Ok(Some(frame))
            }
            frame::END if frames.is_at_end() && frame.unread_bytes() == size_of::<u64>() => {
                self.counts.announced.store(u64::from_le_bytes(field(&mut frame)?), Relaxed);
                frame.verify().map(|()| None)
            }
            _ => Err(LoadError::Damaged("a frame is out of place")),
        }
    }

    fn read_items(&self, frame: Frame<'a, S>, batch: &mut SmallItems) -> Result<(), LoadError> {
        let (mut unread_bytes, mut items) = (frame.unread_bytes(), 0);
        let mut body = BufReader::with_capacity(BUFFER_BYTES.min(unread_bytes), frame);
        while unread_bytes > 0 {
            let record = SavedItem::read(&mut body, unread_bytes, self.clock_offset)?;
            let SavedItem { key_bytes, value_bytes, .. } = record;
            unread_bytes -= record::FIXED_BYTES + key_bytes + value_bytes;
            items += 1;
            if let Some(count) = self.reason_to_skip(&record) {
                count.fetch_add(1, Relaxed);
                read_parts(&mut body, key_bytes + value_bytes, |_| {})?;
            } else if value_bytes > self.pool.max_inline_bytes() {
                self.store_large(record, &mut body)?;
            } else {
                let (start, bytes) = (batch.keys_and_values.len(), &mut batch.keys_and_values);
                read_parts(&mut body, key_bytes + value_bytes, |part| {
                    bytes.extend_from_slice(part)
                })?;
                let hash = self.hasher.hash(&bytes[start..][..key_bytes]);
                let partition = hash.partition(self.partitions).index();
                batch.items.push(SmallItem { partition, hash, record, start });
                if bytes.len() + batch.items.len() * size_of::<SmallItem>() >= 2 * BUFFER_BYTES {
                    self.store(batch);
                }
            }
        }
        self.counts.read.fetch_add(items, Relaxed);
        body.into_inner().verify()
    }

    fn reason_to_skip(&self, record: &SavedItem) -> Option<&AtomicU64> {
        if !Liveness::of_saved(&record.item(None, &[]), self.flush_at, self.started).is_live() {
            return Some(&self.counts.expired);
        }
        let fits =
            record.is_stub || (self.fits)(record.key_bytes, record.flags, record.value_bytes);
        (!fits).then_some(&self.counts.too_large)
    }

    fn store(&self, SmallItems { keys_and_values, items }: &mut SmallItems) {
        items.sort_by_key(|small| small.partition);
        let groups = items.chunk_by(|one, other| one.partition == other.partition);
        for few in groups.flat_map(|group| group.chunks(PREFETCHED_AT_ONCE)) {
            let each = few.iter().map(|SmallItem { hash, record, start, .. }| {
                let (key, rest) = keys_and_values[*start..].split_at(record.key_bytes);
                let item = record.item(None, &rest[..record.value_bytes]);
                (Key { bytes: key, hash: *hash }, item, record)
            });
            self.restore(few[0].partition, each);
        }
        items.clear();
        keys_and_values.clear();
    }

    fn store_large(&self, record: SavedItem, body: &mut impl BufRead) -> Result<(), LoadError> {
        let mut key = vec![0; record.key_bytes];
        body.read_exact(&mut key)?;
        let (key, value_bytes) = (self.hasher.key(&key), record.value_bytes);
        let partition = key.hash.partition(self.partitions).index();
        let is_oversized = value_bytes > self.pool.limit_bytes() / OVERSIZED_DIVISOR;
        let _alone = is_oversized.then(|| lock(&self.oversized));
        let mut builder = ValueBuilder::new(Arc::clone(self.pool), value_bytes, Vec::new());
        loop {
            self.restorer.prefer_node_of(partition);
            match builder.reserve(value_bytes) {
                Ok(()) => break,
                Err(needed) if self.restorer.make_room(needed) => {}
                Err(_) => return read_parts(body, value_bytes, |_| {}),
            }
        }
        read_parts(body, value_bytes, |part| builder.push(part))?;
        let (blob, tail) = builder.finish();
        self.restore(partition, [(key, record.item(blob.as_ref(), &tail), &record)].into_iter());
        Ok(())
    }

    fn restore<'i>(
        &self,
        id: usize,
        items: impl Iterator<Item = (Key<'i>, NewItem<'i>, &'i SavedItem)> + Clone,
    ) {
        let (mut partition, now) =
            (self.restorer.lock(id), self.pool.now(self.started.unix_seconds));
        items.clone().for_each(|(key, ..)| partition.prefetch(key.hash));
        for (key, item, record) in items {
            let Ok(location) = record.is_stub.then(|| self.adopt(key, item)).transpose() else {
                continue;
            };
            let restore = |partition: &mut Partition| match location {
                None => partition.restore(key, item, record.eviction, now),
                Some(location) => {
                    let stub = (NewItem { inline: &[], ..item }, location);
                    partition.restore_stub(key, stub, record.eviction, now)
                }
            };
            while let Err(needed) = restore(&mut partition) {
                drop(partition);
                let has_room = self.restorer.make_room(needed);
                partition = self.restorer.lock(id);
                if !has_room {
                    let adopted = self.resumed.zip(location);
                    adopted.inspect(|(flash, location)| flash.release(*location, key.bytes.len()));
                    break;
                }
            }
        }
    }

    /// For a stub, whose value is its location. An error has been counted.
    fn adopt(&self, key: Key<'_>, stub: NewItem<'_>) -> Result<Location, ()> {
        let location = Location::from_bytes(stub.inline.try_into().expect("it has been checked"));
        let count = match self.resumed {
            _ if !(self.fits)(key.bytes.len(), stub.flags, location.value_bytes()) => {
                &self.counts.too_large
            }
            Some(flash) if flash.adopt(location, key.bytes.len()) => return Ok(location),
            _ => &self.counts.lost,
        };
        count.fetch_add(1, Relaxed);
        Err(())
    }
}

/// Calls `visit` with the next `bytes`, in parts.
#[inline]
fn read_parts(
    from: &mut impl BufRead,
    mut bytes: usize,
    mut visit: impl FnMut(&[u8]),
) -> Result<(), LoadError> {
    while bytes > 0 {
        let buffered = from.fill_buf()?;
        let count = Some(buffered.len().min(bytes))
            .filter(|&count| count > 0)
            .ok_or(LoadError::Truncated)?;
        visit(&buffered[..count]);
        from.consume(count);
        bytes -= count;
    }
    Ok(())
}
