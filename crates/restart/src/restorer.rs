//! The partitions while several threads fill them. If the items do not all fit, the cache's own
//! policy chooses among them, under `-M` too.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard};

use tessera_flash::Io;
use tessera_store::{
    EvictionSummary, NoRoom, Partition, Pool, Pressure, ReclaimSource, prefer_node,
};

use crate::workers::lock;

/// Under another hash, the same items may take a few more blocks. A cache that must not evict gets
/// this fraction of its budget on top, so that it does not lose items to that.
const MARGIN_DIVISOR: usize = 16;

/// Writes to a flash file, and gives the bytes that it has written.
pub type WriteFlash<'a> = &'a (dyn Fn(&mut Io) -> std::io::Result<usize> + Sync);

pub struct Restorer<'a> {
    write_flash: WriteFlash<'a>,
    pool: &'a Pool,
    limit_bytes: usize,
    margin_blocks: usize,
    has_evicted: AtomicBool,
    partitions: Vec<Mutex<&'a mut Partition>>,
    nodes: &'a [Option<u16>],
    unix_seconds: u32,
    /// Keys are spread evenly, so partitions can simply take turns.
    next_victim: AtomicUsize,
}

impl<'a> Restorer<'a> {
    pub fn new(
        pool: &'a Pool,
        partitions: &'a mut [Partition],
        nodes: &'a [Option<u16>],
        unix_seconds: u32,
        write_flash: WriteFlash<'a>,
    ) -> Self {
        let partitions = partitions.iter_mut().map(Mutex::new).collect();
        let (limit_bytes, blocks) = (pool.limit_bytes(), pool.capacity_blocks());
        if !pool.evictions_allowed() {
            pool.set_limit(limit_bytes + limit_bytes / MARGIN_DIVISOR);
        }
        Self {
            margin_blocks: pool.capacity_blocks() - blocks,
            has_evicted: false.into(),
            next_victim: 0.into(),
            write_flash,
            pool,
            limit_bytes,
            partitions,
            nodes,
            unix_seconds,
        }
    }

    /// Takes the margin back. Items may stay in it only if none had to be evicted.
    pub fn finish(self) {
        let has_evicted = self.has_evicted.load(Relaxed);
        if has_evicted {
            self.make_room(NoRoom::blocks(self.margin_blocks));
        }
        self.pool.set_limit(self.limit_bytes);
        while self.margin_blocks > 0 && self.pool.follow_limit(0) {}
        self.evict_while(|| has_evicted && self.pool.is_over_quota());
    }

    /// What this thread allocates from now on is for that partition.
    pub fn prefer_node_of(&self, partition: usize) {
        prefer_node(self.nodes[partition]);
    }

    pub fn lock(&self, partition: usize) -> MutexGuard<'_, &'a mut Partition> {
        self.prefer_node_of(partition);
        lock(&self.partitions[partition])
    }

    /// For a caller that holds no partition. False if there is nothing left to evict.
    pub fn make_room(&self, needed: NoRoom) -> bool {
        self.evict_while(|| self.pool.free_blocks() < needed.blocks)
    }

    fn evict_while(&self, is_short: impl Fn() -> bool) -> bool {
        let count = self.partitions.len();
        let mut victim = self.next_victim.load(Relaxed);
        let (mut found_empty, now) = (0, self.pool.now(self.unix_seconds));
        while is_short() {
            if found_empty == count {
                return false;
            }
            self.has_evicted.store(true, Relaxed);
            victim = (victim + 1) % count;
            self.next_victim.store(victim, Relaxed);
            let mut partition = self.lock(victim);
            let summary = partition.eviction_summary(now);
            let source = match summary.has_slack && self.pool.flash().is_some() {
                true => Some(ReclaimSource::Slack),
                false => {
                    self.pool.queue_to_evict(&self.extrapolate(summary)).map(ReclaimSource::Oldest)
                }
            };
            found_empty = if source.is_some() { 0 } else { found_empty + 1 };
            source.map(|source| partition.reclaim(source, Pressure::Normal.into(), now));
            drop(partition);
            self.write_spilled();
        }
        true
    }

    fn write_spilled(&self) {
        let Some(flash) = self.pool.flash() else { return };
        // Nothing is compacted during a load.
        for mut io in flash.take_work().into_iter().flat_map(|(writes, _)| writes) {
            let moved = (self.write_flash)(&mut io);
            flash.finish_write(io, moved, 0);
        }
    }

    /// The summary of a cache that is divided between the queues as this partition is.
    fn extrapolate(&self, own: EvictionSummary) -> EvictionSummary {
        let used_bytes = self.pool.used_blocks() * self.pool.block_bytes();
        let all_bytes = used_bytes.saturating_sub(self.pool.cold_bytes()) as f64;
        let factor = all_bytes / own.queue_bytes.iter().sum::<u64>().max(1) as f64;
        EvictionSummary {
            queue_bytes: own.queue_bytes.map(|bytes| (bytes as f64 * factor) as u64),
            ..own
        }
    }
}
