//! The shard's figures for `stats`.

use tessera_store::{ItemCounts, Partition, SizeClass};

use super::cache::Cache;
use super::operations::Executor;
use super::{CacheCounters, HeavyKey, NamespaceFigures, PrefixCounts};
use crate::turn::Turn;

/// What a snapshot is to have beyond the figures that cost little.
#[derive(Clone, Copy)]
pub(crate) struct Extras {
    pub ages: bool,
    pub prefixes: bool,
    pub hot_keys: bool,
}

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
    pub namespaces: NamespaceFigures,
    /// By size class. This and the rest are [`Extras`].
    pub ages: [u32; SizeClass::COUNT],
    pub prefixes: PrefixCounts,
    pub heavy_keys: Vec<HeavyKey>,
}

impl ShardSnapshot {
    pub(super) fn take(cache: &mut Cache, extras: Extras, turn: &Turn) -> Self {
        let now = cache.catch_up(turn);
        let Executor { profiler, counters, .. } = &mut cache.executor;
        profiler.report_gets(counters, now);
        let mut snapshot = Self {
            namespaces: profiler.namespace_figures(),
            heavy_keys: if extras.hot_keys { profiler.heavy_keys(&turn.clock) } else { Vec::new() },
            lends: cache.shared.lenders.contains(turn.id()),
            counters: cache.executor.counters.clone(),
            prefixes: if extras.prefixes {
                cache.observer.prefixes.clone()
            } else {
                <_>::default()
            },
            ..Self::default()
        };
        cache.table.each(now, |partition| {
            snapshot.items += partition.counts();
            snapshot.index_bytes += partition.index_bytes();
            snapshot.stubs += partition.stubs();
            snapshot.partitions += 1;
            snapshot.eviction_age = snapshot.eviction_age.max(partition.eviction_age(now));
            snapshot.namespaces.add_partition(partition);
            let ages = if extras.ages { partition.ages(now) } else { Default::default() };
            snapshot.ages.iter_mut().zip(ages).for_each(|(most, age)| *most = age.max(*most));
        });
        snapshot
    }
}

pub(super) fn reset(cache: &mut Cache, turn: &Turn) {
    let now = cache.catch_up(turn);
    cache.executor.counters = CacheCounters::default();
    cache.executor.profiler.reset();
    cache.observer.prefixes.clear();
    cache.table.each(now, Partition::reset_counts);
}
