//! The one memory budget. Logs, index pages and large values all take their blocks from here.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_flash::Flash;

use crate::block::{Block, Node, PrefaultRange};
use crate::eviction::SharedEviction;
use crate::namespaces::SharedNamespaces;
use crate::prefix_flush::PrefixFlushes;
use crate::quota::Quota;
use crate::sizing::Sizing;
use crate::supply::{Supply, prefer_node};
use crate::transit::Transit;
use crate::warming::Warming;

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
const SPARE_PER_OWNER: usize = 3;
const MAX_CACHE_BATCH: usize = 8;
/// The rough counts are off by no more than one block in so many.
const ROUGH_WITHIN: usize = 4096;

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
    /// Moving records in order to free a block. This may use the spare blocks.
    Reclaim,
}

pub struct Pool {
    block_bytes: usize,
    /// In blocks. Written under the lock of `resizing`.
    capacity: AtomicUsize,
    /// The capacity less the spare blocks, and written with it.
    writable: AtomicUsize,
    /// What the capacity follows: at once when it rises, and step by step when it falls.
    limit_bytes: AtomicUsize,
    buffer_bytes: usize,
    spare_blocks: usize,
    partitions: usize,
    owners: usize,
    evictions: bool,
    resizing: Mutex<()>,
    supply: Supply,
    exact: CachePadded<Counts>,
    /// Every batch reads these, so they follow the exact counts only in steps of `rough_step`.
    rough: CachePadded<Counts>,
    rough_step: usize,
    failed_mappings: AtomicU64,
    /// The kernel refused the latest mapping.
    is_mapping_refused: AtomicBool,
    pub(crate) eviction: SharedEviction,
    pub(crate) quota: CachePadded<Quota>,
    pub(crate) transit: CachePadded<Transit>,
    pub(crate) replicas: CachePadded<AtomicUsize>,
    pub(crate) flash: Option<Arc<Flash>>,
    /// In the cold queues of all partitions.
    pub(crate) cold_blocks: CachePadded<AtomicUsize>,
    pub(crate) warming: CachePadded<Warming>,
    /// Changes to the two below that have begun, and those that have been published.
    changes: CachePadded<[AtomicU64; 2]>,
    pub(crate) prefix_flushes: PrefixFlushes,
    pub(crate) namespaces: SharedNamespaces,
    pub(crate) sizing: Sizing,
}

#[derive(Default)]
struct Counts {
    used: AtomicUsize,
    tick: AtomicU64,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Self {
        Self::with_flash(options, None)
    }

    /// Flash needs evictions.
    pub fn with_flash(options: PoolOptions, flash: Option<Arc<Flash>>) -> Self {
        assert!(options.evictions || flash.is_none());
        let later_queues = 1 + usize::from(flash.is_some());
        let even_share = options.limit_bytes / (options.partitions * BLOCKS_PER_PARTITION);
        let block_bytes = 1 << even_share.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES).ilog2();
        let blocks = options.limit_bytes / block_bytes;
        // The caches together then hold only a part of what is kept free.
        let batch = (blocks / 512 / options.owners).clamp(1, MAX_CACHE_BATCH);
        let pool = Self {
            block_bytes,
            capacity: AtomicUsize::new(0),
            writable: AtomicUsize::new(0),
            limit_bytes: AtomicUsize::new(0),
            buffer_bytes: usize::from(options.evictions) * options.owners * OWNER_OVERHEAD_BYTES,
            // A partition's first move to the main or the cold queue opens a block there for good.
            spare_blocks: options.owners * SPARE_PER_OWNER + later_queues * options.partitions,
            partitions: options.partitions,
            owners: options.owners,
            evictions: options.evictions,
            resizing: Mutex::new(()),
            supply: Supply::new(block_bytes, options.owners, batch),
            exact: CachePadded::default(),
            rough: CachePadded::default(),
            rough_step: (blocks / ROUGH_WITHIN).clamp(1, options.owners),
            failed_mappings: AtomicU64::new(0),
            is_mapping_refused: AtomicBool::new(false),
            eviction: SharedEviction::default(),
            quota: Quota::new(options.partitions).into(),
            transit: CachePadded::default(),
            replicas: CachePadded::default(),
            flash,
            cold_blocks: CachePadded::default(),
            warming: CachePadded::default(),
            changes: CachePadded::default(),
            prefix_flushes: PrefixFlushes::new(options.partitions),
            namespaces: SharedNamespaces::default(),
            sizing: Sizing::default(),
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

    pub(crate) fn owners(&self) -> usize {
        self.owners
    }

    /// It rises with each prefix flush and each new set of namespaces. Partitions then have to
    /// [follow](crate::Partition::follow_changes).
    #[inline(always)]
    pub fn changes(&self) -> u64 {
        self.changes[0].load(SeqCst)
    }

    /// What a follower is to remember, from before it looks. It is below [`Self::changes`] while a
    /// change is being published, so that whoever may have missed that one looks again.
    pub fn settled_changes(&self) -> u64 {
        self.changes[1].load(SeqCst)
    }

    pub(crate) fn publish_change(&self, publish: impl FnOnce()) {
        self.changes[0].fetch_add(1, SeqCst);
        publish();
        self.changes[1].fetch_add(1, SeqCst);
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
        let _resizing = self.resizing();
        self.limit_bytes.store(limit_bytes, Relaxed);
        self.set_capacity(self.capacity_blocks().max(self.limit_blocks()));
        self.supply.review_prefaults();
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
        // One reactor at a time does, and the others go on serving.
        let Ok(_resizing) = self.resizing.try_lock() else { return false };
        let (limit, used) = (self.limit_blocks(), self.used_blocks());
        let spare = self.capacity_blocks() - self.writable_blocks();
        let needed = if self.evictions { used + spare + keep_free } else { 0 };
        let capacity = self.capacity_blocks().min(needed).max(limit);
        self.set_capacity(capacity);
        let surplus = self.supply.held_blocks().saturating_sub(capacity.max(used));
        self.supply.discard(surplus.min(DISCARDS_PER_STEP));
        capacity > limit || surplus > DISCARDS_PER_STEP
    }

    /// For a cache that will take no more items: gives some of its free memory back to the kernel.
    pub fn discard_free_blocks(&self) {
        const MOST_BYTES: usize = 4 << 20;
        let free_blocks = self.supply.held_blocks().saturating_sub(self.used_blocks());
        self.supply.discard(free_blocks.min(MOST_BYTES / self.block_bytes));
    }

    /// Whether the capacity is what the limit says, and no block beyond it is held.
    fn is_at_limit(&self) -> bool {
        let limit = self.limit_blocks();
        self.capacity_blocks() == limit && self.supply.held_blocks() <= limit
    }

    /// How often the kernel has refused memory that the limit allows.
    pub fn failed_mappings(&self) -> u64 {
        self.failed_mappings.load(Relaxed)
    }

    pub(crate) fn is_mapping_refused(&self) -> bool {
        self.is_mapping_refused.load(Relaxed)
    }

    /// For the holder of `resizing`.
    fn set_capacity(&self, blocks: usize) {
        // Every batch of every reactor reads these.
        if blocks != self.capacity_blocks() {
            self.capacity.store(blocks, Relaxed);
            self.writable.store(self.writable_of(blocks), Relaxed);
        }
    }

    /// Call when a reserve may have come or gone.
    pub(crate) fn review_capacity(&self) {
        let _resizing = self.resizing();
        self.writable.store(self.writable_of(self.capacity_blocks()), Relaxed);
    }

    pub(crate) fn writable_of(&self, blocks: usize) -> usize {
        let for_reserved_queues = usize::from(self.evictions && self.reserve_bytes() > 0);
        blocks - (self.spare_blocks + for_reserved_queues * self.partitions).min(blocks / 8)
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
            let range = self.supply.await_prefault_range(|| self.capacity_bytes());
            range.into_iter().for_each(PrefaultRange::make_resident);
        }
    }

    /// What we have is the budget, until [`Self::follow_limit`] is next called.
    #[cold]
    fn record_failed_mapping(&self, cause: &io::Error) {
        let _resizing = self.resizing();
        self.set_capacity(self.supply.held_blocks());
        self.failed_mappings.fetch_add(1, Relaxed);
        if !self.is_mapping_refused.swap(true, Relaxed) {
            tracing::warn!(
                "the cache stays at {} of its {} MiB, because the kernel refuses more: {cause}; \
                 raise `ulimit -v` and `ulimit -d`, or lower -m",
                self.capacity_bytes() >> 20,
                self.limit_bytes() >> 20,
            );
        }
    }

    fn limit_blocks(&self) -> usize {
        self.blocks_within(self.limit_bytes())
    }

    pub(crate) fn blocks_within(&self, limit_bytes: usize) -> usize {
        let own_bytes = limit_bytes - self.buffer_bytes.min(limit_bytes / 10);
        own_bytes / (self.block_bytes + BLOCK_OVERHEAD_BYTES)
    }

    /// How many blocks writes have taken since the start.
    pub fn written_blocks(&self) -> u64 {
        self.exact.tick.load(Relaxed)
    }

    pub fn used_blocks(&self) -> usize {
        self.exact.used.load(Relaxed)
    }

    /// The blocks that writes may still take.
    #[inline]
    pub fn free_blocks(&self) -> usize {
        self.writable_blocks().saturating_sub(self.used_blocks())
    }

    /// The same, for callers that ask often and can bear a small error.
    #[inline]
    pub fn rough_free_blocks(&self) -> usize {
        self.writable_blocks().saturating_sub(self.rough.used.load(Relaxed))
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
        Now { unix_seconds, tick: self.rough.tick.load(Relaxed) }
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
        // A cache that must not evict may be above a lowered limit, and can only compact its way down.
        let is_compaction = purpose == Purpose::Reclaim && !self.evictions;
        let most = match purpose {
            Purpose::Write => self.writable_blocks(),
            Purpose::Reclaim if is_compaction => usize::MAX,
            Purpose::Reclaim => self.capacity_blocks(),
        };
        let add = |used| Some(used + count).filter(|&used| used <= most);
        let used = self.exact.used.fetch_update(Relaxed, Relaxed, add);
        let used = used.map_err(|_| NoRoom::blocks(count))? + count;
        match self.supply.take(count, self.capacity_blocks(), receive) {
            Ok(true)
                if self.is_mapping_refused() && self.is_mapping_refused.swap(false, Relaxed) =>
            {
                tracing::info!("the kernel grants memory again");
            }
            Ok(_) => {}
            Err(cause) => {
                self.exact.used.fetch_sub(count, Relaxed);
                self.record_failed_mapping(&cause);
                return Err(NoRoom::blocks(count));
            }
        }
        self.follow_roughly(used);
        if purpose == Purpose::Write || is_compaction {
            let tick = self.exact.tick.fetch_add(count as u64, Relaxed) + count as u64;
            if tick >= self.rough.tick.load(Relaxed) + self.rough_step as u64 {
                self.rough.tick.fetch_max(tick, Relaxed);
            }
        }
        Ok(())
    }

    pub(crate) fn release(&self, blocks: impl IntoIterator<Item = Block>) {
        if let count @ 1.. = self.supply.put(blocks) {
            self.follow_roughly(self.exact.used.fetch_sub(count, Relaxed) - count);
        }
    }

    #[inline]
    fn follow_roughly(&self, used: usize) {
        if used.abs_diff(self.rough.used.load(Relaxed)) >= self.rough_step {
            self.rough.used.store(used, Relaxed);
        }
    }

    fn resizing(&self) -> MutexGuard<'_, ()> {
        self.resizing.lock().expect("nothing panics while it resizes the pool")
    }
}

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
            assert_eq!(pool.supply.held_blocks(), pool.limit_blocks());
        }
    }
}
