//! Writes the items in the order in which a smaller cache should give them up.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tessera_store::{Contents, EvictionState, Item, Now, Partition, Queue, Value};

use crate::header::FileHeader;
use crate::workers::lock;
use crate::{Clocks, Workers, frame, record};

const FRAME_BYTES: usize = 128 << 10;
/// Partitions take turns with so many items, which keeps the whole file roughly in order of age.
const ITEMS_PER_TURN: usize = 64;

/// Returns the number of items. The flash files, if there are any, must have had all their writes.
pub fn save(
    contents: &mut Contents,
    clocks: Clocks,
    out: &mut (impl Write + Send),
    workers: &Workers<'_>,
) -> io::Result<u64> {
    FileHeader::of(contents, clocks).write(out)?;
    let now = contents.pool.now(clocks.unix_seconds());
    let expected: u64 = contents.partitions.iter().map(|one| one.counts().total().items).sum();
    // A partition may be sent to a thread, but not shared with it.
    let partitions = Vec::from_iter(contents.partitions.iter_mut().map(Mutex::new));
    let (out, saved) = (Mutex::new(out), AtomicU64::new(0));
    let threads = workers.count;
    for has_hits in [false, true] {
        let work = |worker| {
            let own = Vec::from_iter(partitions.iter().skip(worker).step_by(threads).map(lock));
            let mut writer = FrameWriter { out: &out, saved: &saved, body: Vec::new(), items: 0 };
            for queue in Queue::OLDEST_FIRST {
                writer.add_all(own.iter().map(|one| &***one), queue, has_hits, now)?;
            }
            writer.end_frame(None)
        };
        workers.run(work, || saved.load(Relaxed) as f64 / expected.max(1) as f64)?;
    }
    let (mut out, count) = (lock(&out), saved.load(Relaxed).to_le_bytes());
    out.write_all(&frame::head(frame::END, [&count[..]]))?;
    out.write_all(&count)?;
    out.flush().map(|()| saved.load(Relaxed))
}

struct FrameWriter<'a, W> {
    out: &'a Mutex<W>,
    saved: &'a AtomicU64,
    body: Vec<u8>,
    items: u64,
}

impl<W: Write> FrameWriter<'_, W> {
    fn add_all<'p>(
        &mut self,
        partitions: impl Iterator<Item = &'p Partition>,
        queue: Queue,
        has_hits: bool,
        now: Now,
    ) -> io::Result<()> {
        let mut walks =
            Vec::from_iter(partitions.map(|one| one.oldest_first(queue, now).peekable()));
        while !walks.is_empty() {
            for walk in &mut walks {
                let turn = walk.take(ITEMS_PER_TURN);
                for (item, eviction) in turn.filter(|(_, eviction)| (eviction.hits > 0) == has_hits)
                {
                    self.add(item, eviction)?;
                }
            }
            walks.retain_mut(|walk| walk.peek().is_some());
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, item: Item<'_>, eviction: EvictionState) -> io::Result<()> {
        record::write(&item, eviction, &mut self.body);
        self.items += 1;
        if self.body.len() + item.value.bytes() > FRAME_BYTES {
            return self.end_frame(Some(item.value));
        }
        item.value.chunks().for_each(|chunk| self.body.extend_from_slice(chunk));
        Ok(())
    }

    /// The last value is written from where it lies, since it may be huge.
    fn end_frame(&mut self, last: Option<Value<'_>>) -> io::Result<()> {
        if self.items == 0 {
            return Ok(());
        }
        let parts = || [&self.body[..]].into_iter().chain(last.into_iter().flat_map(Value::chunks));
        let head = frame::head(frame::ITEMS, parts());
        let mut out = lock(self.out);
        [&head[..]].into_iter().chain(parts()).try_for_each(|part| out.write_all(part))?;
        self.saved.fetch_add(std::mem::take(&mut self.items), Relaxed);
        self.body.clear();
        Ok(())
    }
}
