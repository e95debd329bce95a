//! The one memory budget. Logs, index pages and large values all take their blocks from here.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard};

use crossbeam::utils::CachePadded;

use crate::block::{Arena, Block, Node, PrefaultRange};
use crate::eviction::SharedEviction;
use crate::free_list::{FreeList, prefer_node};
use crate::quota::Quota;
use crate::transit::Transit;

const MIN_BLOCK_BYTES: usize = 4 << 10;
/// A block is the unit of eviction and of index growth, so this bounds the longest step.
pub(crate) const MAX_BLOCK_BYTES: usize = 16 << 10;
/// With this many each, the partitions' half-filled blocks waste about 1% of the budget.
const BLOCKS_PER_PARTITION: usize = 256;
/// With fewer, half-filled blocks would leave little of the budget for items.
const MIN_BLOCKS_PER_PARTITION: usize = 8;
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

/// The memory that a failed write needs. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoRoom {
    pub blocks: usize,
    /// Of what items may take in a cache that must not evict.
    pub quota_bytes: usize,
}

impl NoRoom {
    pub fn blocks(blocks: usize) -> Self {
        Self { blocks, quota_bytes: 0 }
    }
}

/// The two clocks of the store.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub unix_seconds: u32,
    /// Blocks handed out so far, but for those that eviction moves items to. Ages are measured on
    /// this, so that they compare across partitions at any rate of writing.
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
    /// In blocks. Written under the lock of the free list.
    capacity: AtomicUsize,
    /// The capacity less the reserve, and written with it.
    writable: AtomicUsize,
    /// What the capacity follows: at once when it rises, and step by step when it falls.
    limit_bytes: AtomicUsize,
    buffer_bytes: usize,
    full_reserve: usize,
    partitions: usize,
    evictions: bool,
    supply: CachePadded<Supply>,
    pub(crate) eviction: SharedEviction,
    pub(crate) quota: CachePadded<Quota>,
    pub(crate) transit: CachePadded<Transit>,
    pub(crate) replicas: CachePadded<AtomicUsize>,
}

#[derive(Default)]
struct Supply {
    free_list: Mutex<FreeList>,
    needs_prefault: Condvar,
    /// Written under the lock, read without it.
    used: AtomicUsize,
    /// The used blocks and those on the free list. Written and read like `used`.
    held: AtomicUsize,
    tick: AtomicU64,
    failed_mappings: AtomicU64,
    /// The kernel refused the latest mapping.
    is_mapping_refused: AtomicBool,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Self {
        let even_share = options.limit_bytes / (options.partitions * BLOCKS_PER_PARTITION);
        let pool = Self {
            block_bytes: 1 << even_share.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES).ilog2(),
            capacity: AtomicUsize::new(0),
            writable: AtomicUsize::new(0),
            limit_bytes: AtomicUsize::new(0),
            buffer_bytes: usize::from(options.evictions) * options.owners * OWNER_OVERHEAD_BYTES,
            // A partition's first move to the main queue opens a block there for good.
            full_reserve: options.owners * RESERVE_PER_OWNER + options.partitions,
            partitions: options.partitions,
            evictions: options.evictions,
            supply: CachePadded::default(),
            eviction: SharedEviction::default(),
            quota: Quota::new(options.partitions).into(),
            transit: CachePadded::default(),
            replicas: CachePadded::default(),
        };
        pool.set_limit(options.limit_bytes);
        pool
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

    pub(crate) fn capacity_bytes(&self) -> usize {
        self.capacity_blocks() * self.block_bytes
    }

    #[inline]
    pub(crate) fn writable_blocks(&self) -> usize {
        self.writable.load(Relaxed)
    }

    #[inline]
    pub(crate) fn partitions(&self) -> usize {
        self.partitions
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    /// The lowest that leaves a working cache. The size of a block was chosen for the first.
    pub fn least_limit_bytes(&self) -> usize {
        self.partitions * MIN_BLOCKS_PER_PARTITION * self.block_bytes
    }

    /// A lower limit takes effect through [`Self::follow_limit`].
    pub fn set_limit(&self, limit_bytes: usize) {
        let _free_list = self.free_list();
        self.limit_bytes.store(limit_bytes, Relaxed);
        self.set_capacity(self.capacity_blocks().max(self.limit_blocks()));
        self.supply.needs_prefault.notify_one();
    }

    /// One step down to the limit, which leaves `keep_free` blocks for writes to go on with. True
    /// until it is reached, for which the caller has to evict.
    ///
    /// If the kernel has refused memory, it is asked again.
    pub fn follow_limit(&self, keep_free: usize) -> bool {
        const DISCARDS_PER_STEP: usize = 16;
        // Every reactor calls this regularly, and the limit seldom changes.
        if self.is_at_limit() {
            return false;
        }
        let mut free_list = self.free_list();
        let (limit, used) = (self.limit_blocks(), self.used_blocks());
        let reserve = self.capacity_blocks() - self.writable_blocks();
        let needed = if self.evictions { used + reserve + keep_free } else { 0 };
        let capacity = self.capacity_blocks().min(needed).max(limit);
        self.set_capacity(capacity);
        let surplus = free_list.free_blocks().saturating_sub(capacity.saturating_sub(used));
        (0..surplus.min(DISCARDS_PER_STEP)).for_each(|_| free_list.discard_one());
        self.supply.held.store(used + free_list.free_blocks(), Relaxed);
        capacity > limit || surplus > DISCARDS_PER_STEP
    }

    /// Whether the capacity is what the limit says, and no block beyond it is held.
    fn is_at_limit(&self) -> bool {
        let limit = self.limit_blocks();
        self.capacity_blocks() == limit && self.supply.held.load(Relaxed) <= limit
    }

    /// How often the kernel has refused memory that the limit allows.
    pub fn failed_mappings(&self) -> u64 {
        self.supply.failed_mappings.load(Relaxed)
    }

    pub(crate) fn is_mapping_refused(&self) -> bool {
        self.supply.is_mapping_refused.load(Relaxed)
    }

    /// For the holder of the free list's lock.
    fn set_capacity(&self, blocks: usize) {
        // Every batch of every reactor reads these.
        if blocks != self.capacity_blocks() {
            self.capacity.store(blocks, Relaxed);
            self.writable.store(blocks - self.full_reserve.min(blocks / 8), Relaxed);
        }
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

    /// Runs on a thread of its own, and takes the page faults of a growing cache before a writer
    /// meets them. A fault on a huge page takes from a tenth of a millisecond to several.
    pub fn run_prefaulter(&self) -> ! {
        loop {
            let budget_bytes = || self.capacity_bytes();
            let is_behind = |arena: &&mut Arena| arena.needs_prefault(budget_bytes());
            let is_idle = |free_list: &mut FreeList| free_list.arenas().find(is_behind).is_none();
            let range = {
                let free_list = self.supply.needs_prefault.wait_while(self.free_list(), is_idle);
                let mut free_list = free_list.expect(NEVER_POISONED);
                free_list
                    .arenas()
                    .find(is_behind)
                    .map(|arena| arena.next_prefault_range(budget_bytes()))
            };
            range.into_iter().flatten().for_each(PrefaultRange::make_resident);
        }
    }

    fn allocate(&self, arena: &mut Arena) -> io::Result<Block> {
        let budget_bytes = self.capacity_bytes();
        let was_ahead = !arena.needs_prefault(budget_bytes);
        let block = arena.allocate(self.block_bytes, budget_bytes)?;
        if was_ahead && arena.needs_prefault(budget_bytes) {
            self.supply.needs_prefault.notify_one();
        }
        if self.supply.is_mapping_refused.swap(false, Relaxed) {
            tracing::info!("the kernel grants memory again");
        }
        Ok(block)
    }

    /// What we have is the budget, until [`Self::follow_limit`] is next called.
    #[cold]
    fn record_failed_mapping(&self, cause: &io::Error, held_blocks: usize) {
        self.set_capacity(held_blocks);
        self.supply.held.store(held_blocks, Relaxed);
        self.supply.failed_mappings.fetch_add(1, Relaxed);
        if !self.supply.is_mapping_refused.swap(true, Relaxed) {
            tracing::warn!(
                "the cache stays at {} of its {} MiB, because the kernel refuses more: {cause}; \
                 raise `ulimit -v` and `ulimit -d`, or lower -m",
                self.capacity_bytes() >> 20,
                self.limit_bytes() >> 20,
            );
        }
    }

    fn limit_blocks(&self) -> usize {
        let limit_bytes = self.limit_bytes();
        let own_bytes = limit_bytes - self.buffer_bytes.min(limit_bytes / 10);
        own_bytes / (self.block_bytes + BLOCK_OVERHEAD_BYTES)
    }

    pub fn used_blocks(&self) -> usize {
        self.supply.used.load(Relaxed)
    }

    /// The blocks that writes may still take.
    #[inline]
    pub fn free_blocks(&self) -> usize {
        self.writable_blocks().saturating_sub(self.used_blocks())
    }

    /// Whether the write would succeed now.
    pub fn has_room(&self, lack: NoRoom) -> bool {
        self.free_blocks() >= lack.blocks && self.has_quota(lack.quota_bytes)
    }

    #[inline]
    pub fn evictions_allowed(&self) -> bool {
        self.evictions
    }

    #[inline]
    pub fn now(&self, unix_seconds: u32) -> Now {
        Now { unix_seconds, tick: self.supply.tick.load(Relaxed) }
    }

    pub(crate) fn take(&self, purpose: Purpose) -> Result<Block, NoRoom> {
        let mut taken = None;
        self.take_many(1, purpose, |block| taken = Some(block))?;
        taken.ok_or(NoRoom::blocks(1))
    }

    /// Hands over all of `count` blocks or none. They hold whatever their last user left.
    pub(crate) fn take_many(
        &self,
        count: usize,
        purpose: Purpose,
        receive: impl FnMut(Block),
    ) -> Result<(), NoRoom> {
        let no_room = NoRoom::blocks(count);
        let mut free_list = self.free_list();
        let used = self.used_blocks() + count;
        let most = if purpose == Purpose::Write { &self.writable } else { &self.capacity };
        // A cache that must not evict may be above a lowered limit, and can only compact its way down.
        let is_compaction = purpose == Purpose::Reclaim && !self.evictions;
        if used > most.load(Relaxed) && !is_compaction {
            return Err(no_room);
        }
        let unused_blocks = self.capacity_blocks().saturating_sub(self.used_blocks());
        let taken = free_list.take(count, unused_blocks, |arena| self.allocate(arena));
        if let Err(cause) = taken.map(|blocks| blocks.for_each(receive)) {
            self.record_failed_mapping(&cause, self.used_blocks() + free_list.free_blocks());
            return Err(no_room);
        }
        self.supply.held.store(used + free_list.free_blocks(), Relaxed);
        self.supply.used.store(used, Relaxed);
        if purpose == Purpose::Write || is_compaction {
            self.supply.tick.store(self.supply.tick.load(Relaxed) + count as u64, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn release(&self, blocks: impl IntoIterator<Item = Block>) {
        let mut free_list = self.free_list();
        let released = blocks.into_iter().map(|block| free_list.put(block)).count();
        self.supply.used.store(self.used_blocks() - released, Relaxed);
    }

    fn free_list(&self) -> MutexGuard<'_, FreeList> {
        self.supply.free_list.lock().expect(NEVER_POISONED)
    }
}

const NEVER_POISONED: &str = "nothing panics while it holds the pool";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_limit_is_followed_until_no_block_beyond_it_is_held() {
        for evictions in [true, false] {
            let pool = Pool::new(PoolOptions {
                limit_bytes: 2 << 20,
                partitions: 1,
                owners: 1,
                evictions,
            });
            let blocks = Vec::from_iter(std::iter::from_fn(|| pool.take(Purpose::Write).ok()));
            assert!(pool.is_at_limit());

            // Without evictions the capacity falls at once, and blocks come free only later.
            pool.set_limit(1 << 20);
            assert_eq!(pool.follow_limit(0), evictions);
            pool.release(blocks);
            assert!(!pool.is_at_limit());
            while pool.follow_limit(0) {}
            assert!(pool.is_at_limit());
            assert_eq!(pool.free_list().free_blocks(), pool.limit_blocks());
        }
    }
}
