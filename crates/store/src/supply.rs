//! Where free blocks lie, and where new ones come from.
//!
//! Each reactor has a small cache of free blocks, so that one which evicts as it writes meets no
//! other. The caches exchange batches with a shared free list. Only growing, under a lock of its
//! own, makes system calls. A thread gets blocks of its own NUMA node, unless that would take more
//! memory than the budget while another node's lie free.

use std::cell::Cell;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};

use crossbeam::utils::CachePadded;

use crate::block::{Arena, Block, Node, PrefaultRange};

thread_local! {
    static NODE: Cell<Node> = const { Cell::new(None) };
    static CACHE: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Where the blocks that this thread takes from now on should lie. `None` is anywhere.
pub fn prefer_node(node: Node) {
    NODE.set(node);
}

/// Gives this thread the cache of free blocks that belongs to one of the pool's owners.
pub fn use_block_cache(owner: usize) {
    CACHE.set(owner);
}

pub(crate) struct Supply {
    block_bytes: usize,
    /// A cache takes this many at once, and holds at most twice as many.
    batch: usize,
    caches: Box<[CachePadded<Mutex<Vec<Block>>>]>,
    free_list: CachePadded<Mutex<FreeList>>,
    growth: CachePadded<Mutex<Growth>>,
    needs_prefault: Condvar,
    /// The blocks that are in use or free. It is written under the lock of `growth`.
    held: AtomicUsize,
}

/// By node.
#[derive(Default)]
struct FreeList(Vec<(Node, Vec<Block>)>);

#[derive(Default)]
struct Growth {
    /// One for each node.
    arenas: Vec<Arena>,
    /// Beyond the capacity, and no longer resident.
    discarded: Vec<Block>,
}

impl Supply {
    pub fn new(block_bytes: usize, owners: usize, batch: usize) -> Self {
        Self {
            block_bytes,
            batch,
            caches: (0..owners).map(|_| CachePadded::default()).collect(),
            free_list: CachePadded::default(),
            growth: CachePadded::default(),
            needs_prefault: Condvar::new(),
            held: AtomicUsize::new(0),
        }
    }

    pub fn held_blocks(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Hands over `count` blocks, or none if the kernel refuses memory. Gives whether it has grown.
    #[inline]
    pub fn take(
        &self,
        count: usize,
        capacity: usize,
        receive: impl FnMut(Block),
    ) -> io::Result<bool> {
        self.with_cache(|cache, batch| {
            let has_grown = cache.len() < count && self.refill(cache, count, batch, capacity)?;
            cache.drain(cache.len() - count..).for_each(receive);
            Ok(has_grown)
        })
    }

    /// Gives how many they were.
    #[inline]
    pub fn put(&self, blocks: impl IntoIterator<Item = Block>) -> usize {
        self.with_cache(|cache, _| {
            let (node, before) = (NODE.get(), cache.len());
            cache.extend(blocks);
            let count = cache.len() - before;
            if cache[before..].iter().any(|block| block.node() != node) {
                lock(&self.free_list).put(cache.extract_if(.., |block| block.node() != node));
            }
            count
        })
    }

    /// Gives the pages of up to `count` free blocks back to the kernel.
    pub fn discard(&self, count: usize) {
        let mut blocks = Vec::new();
        self.take_any_free(&mut blocks, count);
        blocks.iter_mut().for_each(Block::discard);
        let mut growth = lock(&self.growth);
        self.held.fetch_sub(blocks.len(), Relaxed);
        growth.discarded.append(&mut blocks);
    }

    /// Call when the budget has grown.
    pub fn review_prefaults(&self) {
        drop(lock(&self.growth));
        self.needs_prefault.notify_one();
    }

    /// Waits until there are pages whose faults are worth taking now.
    pub fn await_prefault_range(&self, budget_bytes: impl Fn() -> usize) -> Option<PrefaultRange> {
        let is_idle = |growth: &mut Growth| {
            !growth.arenas.iter().any(|arena| arena.needs_prefault(budget_bytes()))
        };
        let mut growth =
            self.needs_prefault.wait_while(lock(&self.growth), is_idle).expect(NEVER_POISONED);
        let budget_bytes = budget_bytes();
        let arena = growth.arenas.iter_mut().find(|arena| arena.needs_prefault(budget_bytes))?;
        arena.next_prefault_range(budget_bytes).ok()
    }

    /// `work` is also given the size of a batch, which is zero for a thread that has no cache.
    #[inline(always)]
    fn with_cache<T>(&self, work: impl FnOnce(&mut Vec<Block>, usize) -> T) -> T {
        let (mut guard, mut none) = (self.caches.get(CACHE.get()).map(|one| lock(one)), Vec::new());
        let (cache, batch) = guard.as_deref_mut().map_or((&mut none, 0), |one| (one, self.batch));
        let outcome = work(cache, batch);
        if cache.len() > 2 * batch {
            lock(&self.free_list).put(cache.drain(..cache.len() - batch));
        }
        outcome
    }

    /// Brings the cache to `count` blocks, and to a batch more where those are easy to get.
    #[inline(never)]
    fn refill(
        &self,
        cache: &mut Vec<Block>,
        count: usize,
        batch: usize,
        capacity: usize,
    ) -> io::Result<bool> {
        move_blocks(lock(&self.free_list).of(NODE.get()), cache, count + batch);
        let mut has_grown = false;
        if cache.len() < count && self.held_blocks() < capacity {
            has_grown = self.grow(cache, count + batch, capacity, capacity).is_ok();
        }
        self.take_any_free(cache, count);
        if cache.len() < count {
            // Either the kernel has refused, or the free blocks were on their way between two places.
            self.grow(cache, count, usize::MAX, capacity)?;
        }
        Ok(has_grown)
    }

    /// Brings `blocks` to `count`, as far as any node or any cache that is not in use has them.
    fn take_any_free(&self, blocks: &mut Vec<Block>, count: usize) {
        if blocks.len() < count {
            lock(&self.free_list)
                .0
                .iter_mut()
                .for_each(|(_, free)| move_blocks(free, blocks, count));
        }
        let mut caches = self.caches.iter().filter_map(|cache| cache.try_lock().ok());
        while blocks.len() < count
            && let Some(mut cache) = caches.next()
        {
            move_blocks(&mut cache, blocks, count);
        }
    }

    fn grow(
        &self,
        cache: &mut Vec<Block>,
        count: usize,
        max_held: usize,
        capacity: usize,
    ) -> io::Result<()> {
        let (mut growth, node, budget_bytes) =
            (lock(&self.growth), NODE.get(), capacity * self.block_bytes);
        let Growth { arenas, discarded } = &mut *growth;
        let known = arenas.iter().position(|arena| arena.node() == node);
        let place = known.unwrap_or(arenas.len());
        arenas.extend(known.is_none().then(|| Arena::new(node)));
        let arena = &mut arenas[place];
        let was_ahead = !arena.needs_prefault(budget_bytes);
        while cache.len() < count && self.held_blocks() < max_held {
            cache.push(
                discarded
                    .pop()
                    .map_or_else(|| arena.allocate(self.block_bytes, budget_bytes), Ok)?,
            );
            self.held.fetch_add(1, Relaxed);
        }
        let has_fallen_behind = was_ahead && arena.needs_prefault(budget_bytes);
        drop(growth);
        if has_fallen_behind {
            self.needs_prefault.notify_one();
        }
        Ok(())
    }
}

impl FreeList {
    fn of(&mut self, node: Node) -> &mut Vec<Block> {
        let known = self.0.iter().position(|(other, _)| *other == node);
        let place = known.unwrap_or(self.0.len());
        self.0.extend(known.is_none().then(|| (node, Vec::new())));
        &mut self.0[place].1
    }

    fn put(&mut self, blocks: impl Iterator<Item = Block>) {
        blocks.for_each(|block| self.of(block.node()).push(block));
    }
}

/// Brings `to` up to `count`, as far as `from` lasts. The latest go first, since they may still be
/// in the CPU's cache.
fn move_blocks(from: &mut Vec<Block>, to: &mut Vec<Block>, count: usize) {
    let moved = count.saturating_sub(to.len()).min(from.len());
    to.extend(from.drain(from.len() - moved..));
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(NEVER_POISONED)
}

const NEVER_POISONED: &str = "nothing panics while it holds free blocks";

#[cfg(test)]
mod tests {
    use super::*;

    fn take(supply: &Supply, count: usize, capacity: usize) -> Vec<Block> {
        let mut blocks = Vec::new();
        supply.take(count, capacity, |block| blocks.push(block)).unwrap();
        blocks
    }

    #[test]
    fn a_thread_gets_its_own_nodes_blocks_until_the_budget_is_resident() {
        let supply = Supply::new(4096, 1, 1);
        let take_and_return = |node, count| {
            prefer_node(Some(node));
            let blocks = take(&supply, count, 4);
            let nodes = Vec::from_iter(blocks.iter().flat_map(Block::node));
            supply.put(blocks);
            (nodes, supply.held_blocks())
        };
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 2));
        assert_eq!(take_and_return(1, 3), (vec![1, 1, 0], 4));
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 4));
    }

    #[test]
    fn blocks_in_an_idle_owners_cache_are_not_lost_to_the_others() {
        let supply = Supply::new(4096, 2, 4);
        use_block_cache(0);
        supply.put(take(&supply, 8, 8));
        use_block_cache(1);
        assert_eq!((take(&supply, 8, 8).len(), supply.held_blocks()), (8, 8));
    }

    #[test]
    fn an_owner_that_frees_as_it_writes_needs_no_shared_lock() {
        let supply = Supply::new(4096, 2, 4);
        use_block_cache(0);
        let mut blocks = take(&supply, 20, 20);
        let _held = (lock(&supply.free_list), lock(&supply.growth));
        for _ in 0..100 {
            assert_eq!(supply.put(blocks.drain(..2)), 2);
            blocks.extend(take(&supply, 2, 20));
        }
    }
}
