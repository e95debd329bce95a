//! Item memory: records appended to blocks, which are kept in queues by age.
//!
//! There are no size classes. A value may run on into the next block, so hardly a byte is lost at
//! a block's end. A record dies in place, and a block is freed once no live record touches it.

mod stubs;
mod sweeps;
mod victims;
mod waste;

use std::sync::Arc;

use self::sweeps::SweepSchedule;
use self::waste::WasteList;
use crate::block::Block;
use crate::cpu::{self, Span};
use crate::pool::{MAX_BLOCK_BYTES, NoRoom, Now, Pool, Purpose};
use crate::record::{Expiry, FIXED_BYTES, Head, Header};

/// A block's own records, and the one that runs into it.
pub(crate) const MAX_RECORDS_PER_BLOCK: usize = MAX_BLOCK_BYTES / FIXED_BYTES + 1;

/// A record's place in its partition: block number, then offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub u32);

/// A block's number within its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockId(u32);

impl BlockId {
    #[inline(always)]
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// The two queues of S3-FIFO, and two for items that have left them without being evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// New items. Those that are not used while in it go no further.
    Probation,
    Main,
    /// Stubs, and items that are too small for flash.
    Cold,
    /// Items that their namespace's reserve keeps.
    Reserved,
}

impl Queue {
    /// Those of S3-FIFO.
    pub const BOTH: [Self; 2] = [Self::Probation, Self::Main];
    /// The order in which a smaller cache should give their items up.
    pub const OLDEST_FIRST: [Self; 4] = [Self::Cold, Self::Main, Self::Reserved, Self::Probation];
}

#[derive(Default)]
struct QueueEnds {
    oldest: Option<BlockId>,
    newest: Option<BlockId>,
    /// The newest block, while it takes records.
    open: Option<BlockId>,
    blocks: usize,
    /// Its blocks, and the blobs of their records.
    bytes: usize,
    /// At the ends of those that are no longer open.
    padding_bytes: usize,
}

struct BlockInfo {
    queue: Queue,
    older: Option<BlockId>,
    newer: Option<BlockId>,
    opened_tick: u64,
    /// A Unix second.
    opened_at: u32,
    /// Where its own records start and end.
    start: u16,
    end: u16,
    /// What emptying it would copy: a record that crosses blocks counts whole in both.
    live_bytes: u32,
    blob_bytes: u32,
    /// Where its last record goes on, if that is live and crosses.
    continued_in: BlockId,
    /// The live record that runs into it.
    continues: Option<Address>,
}

pub(crate) struct Log {
    pool: Arc<Pool>,
    offset_bits: u32,
    offset_mask: u32,
    /// Apart from `info`, because reads need only this.
    blocks: Vec<Option<Block>>,
    info: Vec<BlockInfo>,
    unused_ids: Vec<BlockId>,
    queues: [QueueEnds; 4],
    waste: WasteList,
    /// By the Unix second.
    sweeps: SweepSchedule,
    /// By the sequence numbers of segments on flash.
    stub_sweeps: SweepSchedule,
    sample_cursor: usize,
    generation: u32,
}

impl Log {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            offset_bits: pool.block_bytes().ilog2(),
            offset_mask: pool.block_bytes() as u32 - 1,
            blocks: Vec::new(),
            info: Vec::new(),
            unused_ids: Vec::new(),
            queues: Default::default(),
            waste: WasteList::new(&pool),
            sweeps: SweepSchedule::new(),
            stub_sweeps: SweepSchedule::new(),
            sample_cursor: 0,
            generation: 0,
            pool,
        }
    }

    #[inline(always)]
    pub fn head(&self, address: Address) -> Head<'_> {
        let (id, offset) = self.locate(address);
        Head::new(&self.block(id)[offset..])
    }

    #[inline(always)]
    pub fn head_mut(&mut self, address: Address) -> &mut [u8] {
        let (id, offset) = self.locate(address);
        &mut self.block_mut(id)[offset..]
    }

    /// The record's bytes from `from` on. The second part is empty unless it crosses blocks.
    #[inline(always)]
    pub fn parts<'a>(&'a self, address: Address, head: Head<'a>, from: usize) -> [&'a [u8]; 2] {
        let end = head.header.record_bytes();
        if end <= head.bytes.len() {
            return [&head.bytes[from..end], &[]];
        }
        let next = self.info[self.locate(address).0.index()].continued_in;
        [&head.bytes[from..], &self.block(next)[..end - head.bytes.len()]]
    }

    /// Writes into a record from `from` on, which lies within its head or right after it.
    #[inline(always)]
    pub fn write(&mut self, address: Address, from: usize, bytes: &[u8]) {
        let room = &mut self.head_mut(address)[from..];
        let (here, beyond) = bytes.split_at(bytes.len().min(room.len()));
        room[..here.len()].copy_from_slice(here);
        if !beyond.is_empty() {
            let next = self.info[self.locate(address).0.index()].continued_in;
            self.block_mut(next)[..beyond.len()].copy_from_slice(beyond);
        }
    }

    #[inline(always)]
    pub fn span(&self, address: Address, bytes: usize) -> Span {
        let (id, offset) = self.locate(address);
        Span::new(self.block(id).as_ptr().wrapping_add(offset), bytes)
    }

    /// For a few records whose keys are about to be read.
    #[inline]
    pub fn prefetch_heads(&self, addresses: impl Iterator<Item = Address> + Clone) {
        const USUAL_HEAD_BYTES: usize = FIXED_BYTES + 32;
        addresses.clone().for_each(|address| self.prefetch_block_entry(address));
        addresses.for_each(|address| self.span(address, USUAL_HEAD_BYTES).prefetch());
    }

    /// Rises whenever a record dies. While it stays the same, every live record stays where it is.
    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// What [`Self::span`] has to read first.
    #[inline(always)]
    pub fn prefetch_block_entry(&self, address: Address) {
        cpu::prefetch(self.blocks.as_ptr().wrapping_add(self.locate(address).0.index()).cast());
    }

    /// Finds room for a record at the young end of a queue. The caller writes it.
    #[inline]
    pub fn append(
        &mut self,
        queue: Queue,
        header: Header,
        blob_bytes: usize,
        purpose: Purpose,
        now: Now,
    ) -> Result<Address, NoRoom> {
        let (block_bytes, record_bytes) = (self.pool.block_bytes(), header.record_bytes());
        let usable = self.queues[queue as usize].open.filter(|&open| {
            usize::from(self.info[open.index()].end) + header.head_bytes() <= block_bytes
                && !self.is_overdue(open, purpose, now)
        });
        let id = match usable {
            Some(open) => open,
            None => self.open_block(queue, purpose, now)?,
        };
        let offset = usize::from(self.info[id.index()].end);
        let address = Address(id.0 << self.offset_bits | offset as u32);
        if offset + record_bytes > block_bytes {
            let next = self.open_block(queue, purpose, now)?;
            // That took the rest of the block for padding.
            self.queues[queue as usize].padding_bytes -= block_bytes - offset;
            let info = &mut self.info[next.index()];
            info.start = (offset + record_bytes - block_bytes) as u16;
            info.end = info.start;
            info.live_bytes = record_bytes as u32;
            info.continues = Some(address);
            self.info[id.index()].continued_in = next;
        }
        let info = &mut self.info[id.index()];
        // In the main queue, a record must not be due for its next turn as soon as it has had one.
        if offset == 0 || queue == Queue::Main {
            (info.opened_tick, info.opened_at) = (now.tick, now.unix_seconds);
        }
        info.end = block_bytes.min(offset + record_bytes) as u16;
        info.live_bytes += record_bytes as u32;
        info.blob_bytes += blob_bytes as u32;
        self.queues[queue as usize].bytes += blob_bytes;
        Ok(address)
    }

    /// Marks a record dead, and frees the blocks that this leaves empty.
    #[inline]
    pub fn kill(&mut self, address: Address, header: Header, blob_bytes: usize) {
        header.dead().write(self.head_mut(address));
        self.generation = self.generation.wrapping_add(1);
        let (id, offset) = self.locate(address);
        let info = &mut self.info[id.index()];
        info.blob_bytes -= blob_bytes as u32;
        self.queues[info.queue as usize].bytes -= blob_bytes;
        let crosses = offset + header.record_bytes() > self.pool.block_bytes();
        let next = info.continued_in;
        self.subtract_live_bytes(id, header.record_bytes());
        if crosses {
            self.info[next.index()].continues = None;
            self.subtract_live_bytes(next, header.record_bytes());
        }
    }

    #[inline]
    pub fn queue_of(&self, address: Address) -> Queue {
        self.info[self.locate(address).0.index()].queue
    }

    /// Stops appending to a block that is about to be emptied.
    pub fn close(&mut self, id: BlockId) {
        let queue = &mut self.queues[self.info[id.index()].queue as usize];
        if queue.open == Some(id) {
            queue.open = None;
            self.on_closed(id);
        }
    }

    /// Moves a closed block to the reserved queue as it is. False if it may have stubs.
    #[cold]
    pub fn reserve(&mut self, id: BlockId) -> bool {
        let is_allowed = self.info[id.index()].queue != Queue::Cold;
        if is_allowed {
            self.dequeue(id);
            let (unused_bytes, info) = (self.unused_bytes(id), &mut self.info[id.index()]);
            let ends = &mut self.queues[Queue::Reserved as usize];
            // It goes first, since the newest block may be open.
            (info.queue, info.older, info.newer) = (Queue::Reserved, None, ends.oldest.replace(id));
            ends.bytes += self.pool.block_bytes() + info.blob_bytes as usize;
            (ends.blocks, ends.padding_bytes) =
                (ends.blocks + 1, ends.padding_bytes + unused_bytes);
            match info.newer {
                Some(newer) => self.info[newer.index()].older = Some(id),
                None => ends.newest = Some(id),
            }
        }
        is_allowed
    }

    pub fn holds(&self, id: BlockId) -> bool {
        self.blocks[id.index()].is_some()
    }

    pub fn oldest(&self, queue: Queue) -> Option<BlockId> {
        self.queues[queue as usize].oldest
    }

    pub fn oldest_tick(&self, queue: Queue) -> Option<u64> {
        self.oldest(queue).map(|id| self.opened_tick(id))
    }

    pub fn opened_tick(&self, id: BlockId) -> u64 {
        self.info[id.index()].opened_tick
    }

    /// Of the queue's oldest block that has a record.
    pub fn age_seconds(&self, queue: Queue, now: Now) -> u32 {
        let oldest = self.oldest(queue).map(|id| &self.info[id.index()]);
        let oldest = oldest.filter(|info| info.live_bytes > 0);
        oldest.map_or(0, |info| now.unix_seconds.saturating_sub(info.opened_at))
    }

    /// All records, live or dead, and the blobs of the live ones.
    pub fn filled_bytes(&self) -> usize {
        let filled = |ends: &QueueEnds| {
            ends.bytes - ends.padding_bytes - ends.open.map_or(0, |id| self.unused_bytes(id))
        };
        self.queues.iter().map(filled).sum()
    }

    pub fn queues_in_use(&self) -> usize {
        self.queues.iter().filter(|ends| ends.oldest.is_some()).count()
    }

    pub fn queue_bytes(&self, queue: Queue) -> usize {
        self.queues[queue as usize].bytes
    }

    pub fn queue_blocks(&self, queue: Queue) -> usize {
        self.queues[queue as usize].blocks
    }

    pub fn has_waste(&self) -> bool {
        !self.waste.is_empty()
    }

    #[inline]
    pub fn schedule_sweep(&mut self, address: Address, expiry: Expiry) {
        if expiry != Expiry::NEVER {
            self.sweeps.schedule(self.locate(address).0, expiry.0);
        }
    }

    pub fn sweeps(&self) -> &SweepSchedule {
        &self.sweeps
    }

    pub fn sweeps_mut(&mut self) -> &mut SweepSchedule {
        &mut self.sweeps
    }

    /// Forgets every record. The tables keep their memory, since returning it takes long.
    pub fn take_blocks(&mut self) -> impl Iterator<Item = Block> + use<> {
        // The stubs' values are released as their blocks are.
        let has_cold = self.oldest(Queue::Cold).is_some();
        let (info, pool) =
            (has_cold.then(|| std::mem::take(&mut self.info)), Arc::clone(&self.pool));
        self.info.clear();
        self.unused_ids.clear();
        self.queues = Default::default();
        self.waste.remove_all_blocks();
        self.sweeps.remove_all_blocks();
        self.stub_sweeps.remove_all_blocks();
        self.generation = self.generation.wrapping_add(1);
        std::mem::take(&mut self.blocks).into_iter().enumerate().filter_map(
            move |(number, block)| {
                let cold =
                    info.as_ref().map(|all| &all[number]).filter(|one| one.queue == Queue::Cold);
                block.inspect(|block| {
                    _ = cold.inspect(|info| stubs::release_all(block, info, &pool))
                })
            },
        )
    }

    /// A block is evicted whole, so its records should be of about one age and not outweigh it
    /// by far. Both can fail when most of what is written goes into blobs.
    #[inline(always)]
    fn is_overdue(&self, id: BlockId, purpose: Purpose, now: Now) -> bool {
        let (info, capacity) = (&self.info[id.index()], self.pool.capacity_blocks());
        let fresh_write = purpose == Purpose::Write && info.queue == Queue::Probation;
        let age = now.tick.saturating_sub(info.opened_tick);
        // Among many partitions, each needs time to fill a block.
        let is_old = age > 64 && age > (capacity / 32).max(2 * self.pool.partitions()) as u64;
        let is_heavy =
            (info.blob_bytes >> self.offset_bits) as usize >= (capacity / 64).clamp(8, 256);
        (fresh_write && info.end > 0 && is_old || is_heavy) && self.pool.evictions_allowed()
    }

    #[cold]
    fn open_block(&mut self, queue: Queue, purpose: Purpose, now: Now) -> Result<BlockId, NoRoom> {
        // Addresses have 32 bits. `Partition::MAX_BYTES` keeps partitions far below that.
        if self.unused_ids.is_empty() && self.blocks.len() >> (32 - self.offset_bits) != 0 {
            return Err(NoRoom::blocks(self.pool.free_blocks() + 1));
        }
        let block = self.pool.take(purpose)?;
        if queue == Queue::Cold {
            self.pool.count_cold_blocks(1);
        }
        let id = self.unused_ids.pop().unwrap_or(BlockId(self.blocks.len() as u32));
        let ends = &mut self.queues[queue as usize];
        let info = BlockInfo {
            queue,
            older: ends.newest.replace(id),
            newer: None,
            opened_tick: now.tick,
            opened_at: now.unix_seconds,
            start: 0,
            end: 0,
            live_bytes: 0,
            blob_bytes: 0,
            continued_in: id,
            continues: None,
        };
        match info.older {
            Some(older) => self.info[older.index()].newer = Some(id),
            None => ends.oldest = Some(id),
        }
        (ends.blocks, ends.bytes) = (ends.blocks + 1, ends.bytes + block.len());
        let closed = ends.open.replace(id);
        if id.index() == self.blocks.len() {
            self.blocks.push(Some(block));
            self.info.push(info);
            self.sweeps.add_block();
            self.waste.add_block();
        } else {
            self.blocks[id.index()] = Some(block);
            self.info[id.index()] = info;
        }
        if let Some(closed) = closed {
            self.on_closed(closed);
        }
        Ok(id)
    }

    /// For a block that has just ceased to be open.
    fn on_closed(&mut self, id: BlockId) {
        let unused_bytes = self.unused_bytes(id);
        self.queues[self.info[id.index()].queue as usize].padding_bytes += unused_bytes;
        self.subtract_live_bytes(id, 0);
    }

    fn unused_bytes(&self, id: BlockId) -> usize {
        self.pool.block_bytes() - usize::from(self.info[id.index()].end)
    }

    #[inline(always)]
    fn subtract_live_bytes(&mut self, id: BlockId, dead_bytes: usize) {
        let is_open = self.is_open(id);
        let info = &mut self.info[id.index()];
        info.live_bytes -= dead_bytes as u32;
        match (is_open, info.live_bytes) {
            // Kept, so that a key that comes and goes does not visit the pool each time.
            (true, 0) => (info.start, info.end) = (0, 0),
            (true, _) => {}
            (false, 0) => self.free(id),
            // Eviction works its way through the oldest block, and is about to finish it.
            (false, _) if info.older.is_none() && self.pool.evictions_allowed() => {}
            (false, _) => self.waste.consider(id, info),
        }
    }

    /// For a block that is closed.
    #[inline(always)]
    fn dequeue(&mut self, id: BlockId) {
        let BlockInfo { queue, older, newer, blob_bytes, .. } = self.info[id.index()];
        let unused_bytes = self.unused_bytes(id);
        let ends = &mut self.queues[queue as usize];
        ends.padding_bytes -= unused_bytes;
        match older {
            Some(older) => self.info[older.index()].newer = newer,
            None => ends.oldest = newer,
        }
        match newer {
            Some(newer) => self.info[newer.index()].older = older,
            None => ends.newest = older,
        }
        ends.bytes -= self.pool.block_bytes() + blob_bytes as usize;
        ends.blocks -= 1;
    }

    fn free(&mut self, id: BlockId) {
        self.dequeue(id);
        if self.info[id.index()].queue == Queue::Cold {
            self.pool.count_cold_blocks(-1);
        }
        self.sweeps.clear(id);
        self.unused_ids.push(id);
        self.pool.release(self.blocks[id.index()].take());
    }

    #[inline(always)]
    fn is_open(&self, id: BlockId) -> bool {
        self.queues[self.info[id.index()].queue as usize].open == Some(id)
    }

    #[inline(always)]
    fn locate(&self, address: Address) -> (BlockId, usize) {
        let offset = address.0 & self.offset_mask;
        (BlockId(address.0 >> self.offset_bits), offset as usize)
    }

    #[inline(always)]
    fn block(&self, id: BlockId) -> &[u8] {
        self.blocks[id.index()].as_ref().expect("a live record's block is held")
    }

    #[inline(always)]
    fn block_mut(&mut self, id: BlockId) -> &mut [u8] {
        self.blocks[id.index()].as_mut().expect("a live record's block is held")
    }
}
