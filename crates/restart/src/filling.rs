//! The partitions while several threads fill them. If the items do not all fit, the cache's own
//! policy chooses among them, under `-M` too.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use tessera_store::{NoRoom, Partition, Pool, Pressure, Source, prefer_node};

use crate::workers::lock;

pub struct Filling<'a> {
    pool: &'a Pool,
    partitions: Vec<Mutex<&'a mut Partition>>,
    nodes: &'a [Option<u16>],
    unix_seconds: u32,
    /// Keys are spread evenly, so partitions can simply take turns.
    next_victim: AtomicUsize,
}

impl<'a> Filling<'a> {
    pub fn new(
        pool: &'a Pool,
        partitions: &'a mut [Partition],
        nodes: &'a [Option<u16>],
        unix_seconds: u32,
    ) -> Self {
        let partitions = partitions.iter_mut().map(Mutex::new).collect();
        Self { pool, partitions, nodes, unix_seconds, next_victim: 0.into() }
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
    pub fn make_room(&self, lack: NoRoom) -> bool {
        let count = self.partitions.len();
        let mut victim = self.next_victim.load(Relaxed);
        let (mut found_empty, now) = (0, self.pool.now(self.unix_seconds));
        while self.pool.free_blocks() < lack.blocks {
            if found_empty == count {
                return false;
            }
            victim = (victim + 1) % count;
            self.next_victim.store(victim, Relaxed);
            let mut partition = self.lock(victim);
            let queue = partition.standing(now).queue_to_evict();
            found_empty = if queue.is_some() { 0 } else { found_empty + 1 };
            queue.map(|queue| {
                partition.reclaim(Source::Oldest(queue), Pressure::Normal.into(), now)
            });
        }
        true
    }
}
