//! The shard's figures for `stats`.

use tessera_store::{ItemCounts, Partition, SizeClass};

use super::cache::Cache;
use super::{CacheCounters, PrefixCounts};
use crate::turn::Turn;

#[derive(Default)]
pub(crate) struct ShardSnapshot {
    pub counters: CacheCounters,
    pub items: ItemCounts,
    /// Among those, the ones whose value is on flash.
    pub stubs: u64,
    pub index_bytes: usize,
    pub partitions: usize,
    pub lends: bool,
    pub eviction_age: u32,
    /// By size class. Zero unless they were asked for.
    pub ages: [u32; SizeClass::COUNT],
    /// Empty unless they were asked for.
    pub prefixes: PrefixCounts,
}

impl ShardSnapshot {
    pub(super) fn take(
        cache: &mut Cache,
        with_ages: bool,
        with_prefixes: bool,
        turn: &Turn,
    ) -> Self {
        let now = cache.catch_up(turn);
        let mut snapshot = Self {
            lends: cache.shared.lenders.contains(turn.id()),
            counters: cache.executor.counters.clone(),
            prefixes: if with_prefixes { cache.observer.prefixes.clone() } else { <_>::default() },
            ..Self::default()
        };
        cache.table.each(now, |partition| {
            snapshot.items += partition.counts();
            snapshot.index_bytes += partition.index_bytes();
            snapshot.stubs += partition.stubs();
            snapshot.partitions += 1;
            snapshot.eviction_age = snapshot.eviction_age.max(partition.eviction_age(now));
            let ages = if with_ages { partition.ages(now) } else { Default::default() };
            snapshot.ages.iter_mut().zip(ages).for_each(|(most, age)| *most = age.max(*most));
        });
        snapshot
    }
}

pub(super) fn reset(cache: &mut Cache, turn: &Turn) {
    let now = cache.catch_up(turn);
    cache.executor.counters = CacheCounters::default();
    cache.observer.prefixes.clear();
    cache.table.each(now, Partition::reset_counts);
}
