//! The one memory budget. Logs, index pages and large values all take their blocks from here.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard};

use crossbeam::utils::CachePadded;

use crate::block::{Block, Node, Quarry, Stretch};
use crate::shelf::{Shelf, prefer_node};

const MIN_BLOCK_BYTES: usize = 4 << 10;
/// A block is the unit of eviction and of index growth, so this bounds the longest step.
pub(crate) const MAX_BLOCK_BYTES: usize = 16 << 10;
/// With this many each, the partitions' half-filled blocks waste about 1% of the budget.
const BLOCKS_PER_PARTITION: usize = 256;
/// What a block's bookkeeping takes on the heap. It counts towards the budget too.
const BLOCK_OVERHEAD_BYTES: usize = 96;
/// So do an owner's buffers, up to a tenth of it. Not under `-M`, where that would refuse
/// writes that fit.
const OWNER_OVERHEAD_BYTES: usize = 1 << 20;
/// Emptying a block can fill this many others before it frees its own.
const RESERVE_PER_OWNER: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct PoolOptions {
    pub limit_bytes: usize,
    pub partitions: usize,
    /// How many threads may be reclaiming at once.
    pub owners: usize,
    /// False under `-M`.
    pub evictions: bool,
}

/// A write needs this many free blocks. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoRoom {
    pub blocks: usize,
}

/// The two clocks of the store.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub unix_seconds: u32,
    /// Blocks handed out so far. Ages are measured on this, so that they compare across
    /// partitions at any rate of writing.
    pub tick: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Write,
    /// Moving records in order to free a block. This may use the reserve.
    Reclaim,
}

pub struct Pool {
    block_bytes: usize,
    /// In blocks. Written under the lock of the stock.
    capacity: AtomicUsize,
    /// What the capacity follows: at once when it rises, and step by step when it falls.
    limit_bytes: AtomicUsize,
    buffer_bytes: usize,
    reserve: usize,
    evictions: bool,
    stock: CachePadded<Stock>,
    pub(crate) transit: CachePadded<Transit>,
    pub(crate) loans: CachePadded<AtomicUsize>,
}

#[derive(Default)]
struct Stock {
    shelf: Mutex<Shelf>,
    needs_warming: Condvar,
    /// Written under the lock, read without it.
    used: AtomicUsize,
    tick: AtomicU64,
}

/// Blocks of large values that no partition holds, and that eviction therefore cannot free.
#[derive(Default)]
pub(crate) struct Transit {
    arriving: AtomicUsize,
    /// Arriving values that would take over half of the limit. They come one at a time, beside it.
    arriving_outsize: AtomicUsize,
    pub orphaned: AtomicUsize,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Self {
        let even_share = options.limit_bytes / (options.partitions * BLOCKS_PER_PARTITION);
        let block_bytes = 1 << even_share.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES).ilog2();
        let buffer_bytes = usize::from(options.evictions) * options.owners * OWNER_OVERHEAD_BYTES;
        let capacity = blocks_within(options.limit_bytes, block_bytes, buffer_bytes);
        Self {
            block_bytes,
            capacity: AtomicUsize::new(capacity),
            limit_bytes: AtomicUsize::new(options.limit_bytes),
            // A partition's first move to the main queue opens a block there for good.
            reserve: (options.owners * RESERVE_PER_OWNER + options.partitions).min(capacity / 8),
            buffer_bytes,
            evictions: options.evictions,
            stock: CachePadded::default(),
            transit: CachePadded::default(),
            loans: CachePadded::default(),
        }
    }

    #[inline]
    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// The longest value that lies wholly in its record. The rest of a block is for the key.
    #[inline]
    pub fn max_inline_bytes(&self) -> usize {
        self.block_bytes - self.block_bytes / 8
    }

    pub fn capacity_blocks(&self) -> usize {
        self.capacity.load(Relaxed)
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    /// A lower limit takes effect through [`Self::shrink`].
    pub fn set_limit(&self, limit_bytes: usize) {
        let _shelf = self.shelf();
        self.limit_bytes.store(limit_bytes, Relaxed);
        self.capacity.fetch_max(self.limit_blocks(), Relaxed);
        self.stock.needs_warming.notify_one();
    }

    /// One step down to the limit, which leaves `keep_free` blocks for writes to go on with. True
    /// until it is reached, for which the caller has to evict.
    pub fn shrink(&self, keep_free: usize) -> bool {
        const DISCARDS_PER_STEP: usize = 16;
        let mut shelf = self.shelf();
        let (limit, used) = (self.limit_blocks(), self.used_blocks());
        let needed = if self.evictions { used + self.reserve + keep_free } else { 0 };
        let capacity = self.capacity_blocks().min(needed.max(limit));
        self.capacity.store(capacity, Relaxed);
        let surplus = shelf.free_blocks().saturating_sub(capacity.saturating_sub(used));
        (0..surplus.min(DISCARDS_PER_STEP)).for_each(|_| shelf.discard_one());
        capacity > limit || surplus > DISCARDS_PER_STEP
    }

    /// Makes the whole budget resident, an equal share on each of `nodes`.
    pub fn preallocate(&self, nodes: &[Node]) {
        let mut blocks = Vec::new();
        for &node in nodes {
            prefer_node(node);
            let share = 0..self.capacity_blocks().div_ceil(nodes.len());
            blocks.extend(share.map_while(|_| self.take(Purpose::Reclaim).ok()));
        }
        prefer_node(None);
        blocks.iter_mut().for_each(|block| block.fill(0));
        self.release(blocks);
    }

    /// For a thread of its own: takes the page faults of a growing cache before a writer meets
    /// them. A huge page's takes from a tenth of a millisecond to several.
    pub fn keep_warm(&self) -> ! {
        loop {
            let budget_bytes = || self.capacity_blocks() * self.block_bytes;
            let is_cold = |quarry: &&mut Quarry| quarry.needs_warming(budget_bytes());
            let is_warm = |shelf: &mut Shelf| shelf.quarries().find(is_cold).is_none();
            let stretch = {
                let shelf = self.stock.needs_warming.wait_while(self.shelf(), is_warm);
                let mut shelf = shelf.expect(NEVER_POISONED);
                shelf.quarries().find(is_cold).map(|quarry| quarry.next_cold(budget_bytes()))
            };
            stretch.into_iter().flatten().for_each(Stretch::make_resident);
        }
    }

    fn cut(&self, quarry: &mut Quarry) -> Option<Block> {
        let budget_bytes = self.capacity_blocks() * self.block_bytes;
        let was_warm = !quarry.needs_warming(budget_bytes);
        let block = quarry.cut(self.block_bytes, budget_bytes).ok();
        if was_warm && quarry.needs_warming(budget_bytes) {
            self.stock.needs_warming.notify_one();
        }
        block
    }

    fn limit_blocks(&self) -> usize {
        blocks_within(self.limit_bytes(), self.block_bytes, self.buffer_bytes)
    }

    pub fn used_blocks(&self) -> usize {
        self.stock.used.load(Relaxed)
    }

    /// The blocks that writes may still take.
    #[inline]
    pub fn free_blocks(&self) -> usize {
        self.capacity_blocks().saturating_sub(self.reserve + self.used_blocks())
    }

    pub fn evictions_allowed(&self) -> bool {
        self.evictions
    }

    #[inline]
    pub fn now(&self, unix_seconds: u32) -> Now {
        Now { unix_seconds, tick: self.stock.tick.load(Relaxed) }
    }

    /// What large values outside the cache should stay under.
    pub fn transit_limit_bytes(&self) -> usize {
        self.capacity_blocks() / 4 * self.block_bytes
    }

    /// Whether a large value may start to arrive.
    pub fn admits(&self, value_bytes: usize) -> bool {
        let (limit_bytes, arriving) =
            (self.transit_limit_bytes(), self.transit.arriving.load(Relaxed));
        if self.is_outsize(value_bytes) {
            return self.transit.arriving_outsize.load(Relaxed) == 0;
        }
        // The smaller ones have a little more, so that the larger ones cannot keep them out.
        let extra_bytes = if value_bytes <= limit_bytes / 64 { limit_bytes / 8 } else { 0 };
        let held_bytes = arriving * self.block_bytes + self.orphaned_bytes();
        arriving == 0 || held_bytes + value_bytes <= limit_bytes + extra_bytes
    }

    pub(crate) fn is_outsize(&self, value_bytes: usize) -> bool {
        value_bytes > self.transit_limit_bytes() / 2
    }

    pub(crate) fn arriving(&self, is_outsize: bool) -> &AtomicUsize {
        if is_outsize { &self.transit.arriving_outsize } else { &self.transit.arriving }
    }

    /// Bytes of values that are arriving, or that only an unfinished send keeps alive.
    pub fn transit_bytes(&self) -> usize {
        let arriving = self.arriving(false).load(Relaxed) + self.arriving(true).load(Relaxed);
        arriving * self.block_bytes + self.orphaned_bytes()
    }

    /// Bytes of values that only an unfinished send keeps alive.
    pub fn orphaned_bytes(&self) -> usize {
        self.transit.orphaned.load(Relaxed) * self.block_bytes
    }

    pub(crate) fn take(&self, purpose: Purpose) -> Result<Block, NoRoom> {
        let mut taken = None;
        self.take_many(1, purpose, |block| taken = Some(block))?;
        taken.ok_or(NoRoom { blocks: 1 })
    }

    /// Hands over all of `count` blocks or none. They hold whatever their last user left.
    pub(crate) fn take_many(
        &self,
        count: usize,
        purpose: Purpose,
        receive: impl FnMut(Block),
    ) -> Result<(), NoRoom> {
        let no_room = NoRoom { blocks: count };
        let mut shelf = self.shelf();
        let used = self.used_blocks() + count;
        let kept = if purpose == Purpose::Write { self.reserve } else { 0 };
        if used + kept > self.capacity_blocks() {
            return Err(no_room);
        }
        let unused_blocks = self.capacity_blocks() - self.used_blocks();
        let taken = shelf.take(count, unused_blocks, |quarry| self.cut(quarry));
        if taken.map(|blocks| blocks.for_each(receive)).is_none() {
            // The kernel grants less than the budget, so what we have is the budget.
            self.capacity.store(self.used_blocks() + shelf.free_blocks(), Relaxed);
            return Err(no_room);
        }
        self.stock.used.store(used, Relaxed);
        self.stock.tick.store(self.stock.tick.load(Relaxed) + count as u64, Relaxed);
        Ok(())
    }

    pub(crate) fn release(&self, blocks: impl IntoIterator<Item = Block>) {
        let mut shelf = self.shelf();
        let released = blocks.into_iter().map(|block| shelf.put(block)).count();
        self.stock.used.store(self.used_blocks() - released, Relaxed);
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.stock.shelf.lock().expect(NEVER_POISONED)
    }
}

fn blocks_within(limit_bytes: usize, block_bytes: usize, buffer_bytes: usize) -> usize {
    (limit_bytes - buffer_bytes.min(limit_bytes / 10)) / (block_bytes + BLOCK_OVERHEAD_BYTES)
}

const NEVER_POISONED: &str = "nothing panics while it holds the pool";
