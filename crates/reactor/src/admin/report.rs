//! The `stats` groups, under memcached's names.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Reply, StatsGroup, StatsWriter, Style, dump};
use tessera_store::{ClassCounts, ItemCounts, SIMULATED_SIZES, SizeClass, SizingEstimate};

use super::flash;
use super::hot_keys::HotKeys;
use super::namespaces::{self, NamespaceReading};
use super::snapshot::Snapshot;
use crate::shard::{CacheCounter, CacheCounters, ClassCounter, PrefixCounts};
use crate::shared::{CoreGrant, Shared, VERSION, WallClock};
use crate::turn::{Clock, Counter, Counters, Durations};

/// Under the names that `stats` gives them.
pub type Figures = Vec<(&'static str, i64)>;

/// The server's figures at one moment, for a monitor within the process.
pub struct Reading {
    pub general: Figures,
    pub reactors: Vec<Figures>,
    pub durations: Durations,
    pub warm_state: &'static str,
    pub namespaces: Vec<NamespaceReading>,
    /// `None` if other sizes are not simulated.
    pub sizing: Option<SizingEstimate>,
}

pub(super) struct Report<'a> {
    shared: &'a Shared,
    clock: &'a Clock,
    snapshots: &'a [Snapshot],
    hot_keys: &'a HotKeys,
    counters: Counters,
    cache: CacheCounters,
    items: ItemCounts,
}

impl<'a> Report<'a> {
    pub fn new(
        shared: &'a Shared,
        clock: &'a Clock,
        snapshots: &'a [Snapshot],
        hot_keys: &'a HotKeys,
    ) -> Self {
        let (counters, cache, items) = Default::default();
        let mut report = Self { shared, clock, snapshots, hot_keys, counters, cache, items };
        for snapshot in snapshots {
            report.counters += snapshot.counters;
            report.cache += &snapshot.shard.counters;
            report.items += &snapshot.shard.items;
        }
        report
    }

    pub fn write(&self, group: StatsGroup, style: Style, out: &mut Vec<u8>) {
        let mut writer = StatsWriter::new(out, style);
        match group {
            StatsGroup::Reset => return Reply::Reset.write(out, style),
            StatsGroup::General => self.general(&mut writer),
            StatsGroup::Settings => self.settings(&mut writer),
            StatsGroup::Items => self.items(&mut writer),
            StatsGroup::Slabs => self.slabs(&mut writer),
            StatsGroup::Prefixes => self.prefixes(&mut writer),
            StatsGroup::Reactors => self.reactors(&mut writer),
            StatsGroup::HotKeys(ranking) => self.hot_keys.write(ranking, &mut writer),
            StatsGroup::Namespaces => {
                namespaces::write(&self.shared.pool, self.snapshots, &mut writer);
            }
            StatsGroup::Sizing => self.sizing(&mut writer),
            StatsGroup::Flash => self.segments(&mut writer),
        }
        writer.finish();
    }

    pub fn reading(&self) -> Reading {
        let mut durations = Durations::default();
        for snapshot in self.snapshots {
            durations.requests += snapshot.durations.requests;
            durations.turns += snapshot.durations.turns;
        }
        let general = self.general_figures().map(|(name, value)| (name, value as i64));
        Reading {
            general: general.chain([("total_malloced", self.used_bytes() as i64)]).collect(),
            reactors: self.snapshots.iter().map(|one| self.reactor_figures(one)).collect(),
            durations,
            warm_state: self.shared.pool.warming().state().name(),
            namespaces: namespaces::readings(&self.shared.pool, self.snapshots),
            sizing: self.shared.pool.sizing_estimate(self.clock.unix_seconds),
        }
    }

    fn general(&self, out: &mut StatsWriter<'_>) {
        let Shared { options, process, .. } = self.shared;
        out.stat("pid", process.id());
        out.stat("uptime", u64::from(self.clock.unix_seconds) - options.started.as_secs());
        out.stat("time", WallClock::read(&**process).at(self.clock.unix_seconds));
        out.stat("version", VERSION);
        out.stat("pointer_size", usize::BITS);
        out.stat("warm_state", self.shared.pool.warming().state().name());
        for (name, time) in ["rusage_user", "rusage_system"].into_iter().zip(process.cpu_time()) {
            out.stat(name, format_args!("{}.{:06}", time.as_secs(), time.subsec_micros()));
        }
        self.general_figures().for_each(|(name, value)| out.stat(name, value));
    }

    fn general_figures(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let Shared { options, process, connection_counts, pool, watchers, nearest, .. } =
            self.shared;
        let (count, cache) = (|counter| self.counters[counter], |counter| self.cache[counter]);
        let (total, items) = (|counter| self.cache.total(counter), self.items.total());
        let connections = connection_counts.open.load(Relaxed);
        let slots: usize = self.snapshots.iter().map(|one| one.connection_slots).sum();
        let own = [
            ("max_connections", options.max_connections),
            ("curr_connections", connections),
            ("total_connections", count(Counter::TotalConnections)),
            ("rejected_connections", connection_counts.rejected.load(Relaxed)),
            ("connection_structures", connections.max(slots as u64)),
            ("stalled_kicks", count(Counter::StalledKicks)),
            ("warm_source_items", pool.warming().source_items.load(Relaxed)),
            ("warm_items", pool.warming().stored_items.load(Relaxed)),
            ("warm_fetches", pool.warming().awaited_keys.load(Relaxed)),
            ("cmd_get", self.cache.gets()[0]),
            ("cmd_set", total(ClassCounter::CmdSet)),
            ("cmd_flush", count(Counter::CmdFlush)),
            ("cmd_flush_prefix", count(Counter::CmdFlushPrefix)),
            ("prefix_flushes_pending", pool.pending_prefix_flushes()),
            ("cmd_touch", total(ClassCounter::TouchHits) + cache(CacheCounter::TouchMisses)),
            ("cmd_meta", cache(CacheCounter::CmdMeta)),
            ("get_hits", total(ClassCounter::GetHits)),
            ("get_misses", cache(CacheCounter::GetMisses)),
            ("get_expired", cache(CacheCounter::GetExpired)),
            ("get_flushed", cache(CacheCounter::GetFlushed)),
            ("delete_misses", cache(CacheCounter::DeleteMisses)),
            ("delete_hits", total(ClassCounter::DeleteHits)),
            ("incr_misses", cache(CacheCounter::IncrMisses)),
            ("incr_hits", total(ClassCounter::IncrHits)),
            ("decr_misses", cache(CacheCounter::DecrMisses)),
            ("decr_hits", total(ClassCounter::DecrHits)),
            ("cas_misses", cache(CacheCounter::CasMisses)),
            ("cas_hits", total(ClassCounter::CasHits)),
            ("cas_badval", total(ClassCounter::CasBadval)),
            ("touch_hits", total(ClassCounter::TouchHits)),
            ("touch_misses", cache(CacheCounter::TouchMisses)),
            ("store_too_large", cache(CacheCounter::StoreTooLarge)),
            ("store_no_memory", cache(CacheCounter::StoreNoMemory)),
            ("auth_cmds", count(Counter::AuthCmds)),
            ("auth_errors", count(Counter::AuthErrors)),
            ("idle_kicks", count(Counter::IdleKicks)),
            ("ssl_proto_errors", count(Counter::TlsErrors)),
            ("bytes_read", count(Counter::BytesRead)),
            ("bytes_written", count(Counter::BytesWritten)),
            ("limit_maxbytes", pool.limit_bytes() as u64),
            ("threads", self.snapshots.len() as u64),
            ("conn_yields", count(Counter::ConnYields)),
            ("hash_bytes", self.snapshots.iter().map(|one| one.shard.index_bytes as u64).sum()),
            ("bytes", items.bytes),
            ("curr_items", items.items),
            ("total_items", cache(CacheCounter::TotalItems)),
            ("expired_unfetched", items.expired_unfetched),
            ("evicted_unfetched", items.evicted_unfetched),
            ("evictions", items.evicted),
            ("reclaimed", items.expired),
            ("eviction_age", self.longest(|snapshot| snapshot.shard.eviction_age)),
            ("malloc_fails", pool.failed_mappings()),
        ];
        let stubs = self.snapshots.iter().map(|one| one.shard.stubs).sum();
        let of_flash = pool.flash().map(|one| {
            flash::figures(one, stubs).into_iter().chain(flash::ALWAYS_ZERO.map(|name| (name, 0)))
        });
        let others =
            watchers.stats().into_iter().chain(nearest.stats()).chain(process.other_stats());
        own.into_iter().chain(others).chain(of_flash.into_iter().flatten())
    }

    fn segments(&self, out: &mut StatsWriter<'_>) {
        self.shared.pool.flash().inspect(|one| flash::write_segments(one, out));
    }

    fn settings(&self, out: &mut StatsWriter<'_>) {
        let Shared { options, pool, counts_prefixes, crawler_is_on, .. } = self.shared;
        let features = &options.features;
        out.stat("maxbytes", pool.limit_bytes());
        out.stat("maxconns", options.max_connections);
        out.stat("verbosity", self.shared.process.verbosity());
        out.stat("evictions", if options.evictions { "on" } else { "off" });
        out.stat("eviction_policy", pool.eviction().name());
        out.stat("num_threads", self.snapshots.len());
        out.stat("item_size_max", options.max_item_bytes);
        out.stat("idle_timeout", features.idle_timeout_seconds);
        out.stat("watcher_logbuf_size", features.watcher_buffer_bytes);
        out.stat("stat_key_prefix", char::from(features.prefix_delimiter));
        out.stat("client_flags_size", size_of::<u32>());
        for (name, is_on) in [
            ("cas_enabled", features.cas),
            ("flush_enabled", features.flush_all),
            ("dump_enabled", features.dumps),
            ("shutdown_command", features.shutdown),
            ("track_sizes", features.stats_sizes),
            ("detail_enabled", counts_prefixes.load(Relaxed)),
            ("lru_crawler", crawler_is_on.load(Relaxed)),
            ("partition_rebalance", options.rebalance),
            ("partition_hot_keys", options.hot_keys),
            ("scheduler_stealing", options.scheduling.stealing),
        ] {
            out.stat(name, if is_on { "yes" } else { "no" });
        }
        out.stat("partition_mode", options.partition_mode.name());
        out.stat("partition_count", options.partitions);
        out.stat("scheduler_policy", options.scheduling.policy.name());
        out.stat("scheduler_rtshare", options.scheduling.rtshare);
        out.stat("scheduler_rtfreq", options.scheduling.rtfreq);
        out.stat("cores_min", options.min_reactors());
        out.stat("cores_max", self.snapshots.len());
        out.stat("num_napi_ids", options.scheduling.napi_ids);
        pool.flash().inspect(|one| flash::write_settings(one, out));
        for (name, value) in self.shared.process.other_settings() {
            out.stat(name, value);
        }
    }

    fn items(&self, out: &mut StatsWriter<'_>) {
        for (class, size_class) in self.classes() {
            let counts = self.items.size_class(size_class);
            let refusals = self.cache[(size_class, ClassCounter::OutOfMemory)];
            if counts == ClassCounts::default() && refusals == 0 {
                continue;
            }
            for (name, value) in [
                ("number", counts.items),
                ("age", self.longest(|snapshot| snapshot.shard.ages[size_class.index()])),
                ("mem_requested", counts.bytes),
                ("evicted", counts.evicted),
                ("evicted_nonzero", counts.evicted_with_expiry),
                ("evicted_time", counts.last_eviction.1.into()),
                ("outofmemory", refusals),
                ("reclaimed", counts.expired),
                ("expired_unfetched", counts.expired_unfetched),
                ("evicted_unfetched", counts.evicted_unfetched),
            ] {
                out.stat(format_args!("items:{class}:{name}"), value);
            }
        }
    }

    fn slabs(&self, out: &mut StatsWriter<'_>) {
        const PAGE_BYTES: u64 = 1 << 20;
        for (class, size_class) in self.classes() {
            let (counts, count) =
                (self.items.size_class(size_class), |counter| self.cache[(size_class, counter)]);
            for (name, value) in [
                ("chunk_size", size_class.max_item_bytes()),
                ("chunks_per_page", PAGE_BYTES.div_ceil(size_class.max_item_bytes())),
                ("total_pages", counts.bytes.div_ceil(PAGE_BYTES)),
                ("total_chunks", counts.items),
                ("used_chunks", counts.items),
                // Free memory belongs to no class.
                ("free_chunks", 0),
                ("free_chunks_end", 0),
                ("get_hits", count(ClassCounter::GetHits)),
                ("cmd_set", count(ClassCounter::CmdSet)),
                ("delete_hits", count(ClassCounter::DeleteHits)),
                ("incr_hits", count(ClassCounter::IncrHits)),
                ("decr_hits", count(ClassCounter::DecrHits)),
                ("cas_hits", count(ClassCounter::CasHits)),
                ("cas_badval", count(ClassCounter::CasBadval)),
                ("touch_hits", count(ClassCounter::TouchHits)),
            ] {
                out.stat(format_args!("{class}:{name}"), value);
            }
        }
        out.stat("active_slabs", self.classes().count());
        out.stat("total_malloced", self.used_bytes());
    }

    fn longest(&self, seconds: impl Fn(&Snapshot) -> u32) -> u64 {
        self.snapshots.iter().map(seconds).max().unwrap_or(0).into()
    }

    fn used_bytes(&self) -> usize {
        self.shared.pool.used_blocks() * self.shared.pool.block_bytes()
    }

    fn prefixes(&self, out: &mut StatsWriter<'_>) {
        let (mut all, mut lines) = (PrefixCounts::new(), Vec::new());
        for (prefix, counts) in self.snapshots.iter().flat_map(|snapshot| &snapshot.shard.prefixes)
        {
            let sums = all.entry(prefix.clone()).or_default();
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        for (prefix, [gets, hits, sets, deletes]) in all {
            let escaped = dump::is_unprintable(&prefix).then(|| dump::escaped(&prefix).to_string());
            lines.extend(
                [&b"PREFIX "[..], escaped.as_ref().map_or(&*prefix, String::as_bytes)].concat(),
            );
            let _ = write!(lines, " get {gets} hit {hits} set {sets} del {deletes}\r\n");
        }
        out.lines("detailed", &lines);
    }

    fn reactors(&self, out: &mut StatsWriter<'_>) {
        for snapshot in self.snapshots {
            for (name, value) in self.reactor_figures(snapshot) {
                out.stat(format_args!("reactor{}_{name}", snapshot.reactor), value);
            }
        }
    }

    fn reactor_figures(&self, snapshot: &Snapshot) -> Figures {
        let (id, count) = (snapshot.reactor, |counter| snapshot.counters[counter] as i64);
        let cpu = match self.shared.arbiter().map(|arbiter| arbiter.grant(id)) {
            None if self.shared.nearest.is_floating(id) => None,
            None => self.shared.options.reactor_cpus[id.index()],
            Some(CoreGrant::Granted { cpu }) => Some(cpu),
            Some(CoreGrant::None | CoreGrant::Recalled) => None,
        };
        vec![
            ("cpu", cpu.map_or(-1, |cpu| cpu as i64)),
            ("active", i64::from(snapshot.shard.partitions > 0)),
            ("connections", snapshot.connections as i64),
            ("partitions", snapshot.shard.partitions as i64),
            ("received", snapshot.counters.received() as i64),
            ("executed", count(Counter::Executed)),
            ("forwarded", count(Counter::Forwarded)),
            ("wakeups", count(Counter::Wakeups)),
            ("migrations", count(Counter::Migrations)),
            ("busy_us", count(Counter::BusyNs) / 1000),
            ("group", self.shared.options.reactor_groups[id.index()].into()),
            ("partition_moves", count(Counter::PartitionMoves)),
            ("copies", snapshot.replicas as i64),
            ("copy_reads", count(Counter::ReplicaReads)),
            ("ring_stalls", count(Counter::RingStalls)),
            ("steals", count(Counter::Steals)),
            ("parks", count(Counter::Parks)),
            ("parking_us", count(Counter::ParkingNs) / 1000),
            ("borrowed", count(Counter::Borrowed)),
            ("lending", snapshot.shard.lends.into()),
            ("spin_us", count(Counter::SpinNs) / 1000),
            ("run_queue_us", count(Counter::RunQueueNs) / 1000),
        ]
    }

    fn sizing(&self, out: &mut StatsWriter<'_>) {
        let Some(estimate) = self.shared.pool.sizing_estimate(self.clock.unix_seconds) else {
            return out
                .stat("status", if self.shared.options.sizing { "unsupported" } else { "off" });
        };
        out.stat("status", "on");
        for (size, ratio) in SIMULATED_SIZES.into_iter().zip(estimate.miss_ratios) {
            out.stat(format_args!("miss_ratio_{size}x"), format_args!("{ratio:.4}"));
        }
        out.stat("window_seconds", estimate.window_seconds);
        out.stat("gets", estimate.gets);
        out.stat("sampled_gets", estimate.sampled_gets);
        out.stat("sampled_keys", estimate.sampled_keys);
        out.stat("sample_rate", format_args!("{:.8}", estimate.sample_rate));
    }

    /// The size classes that have been used, numbered from 1 like slab classes.
    fn classes(&self) -> impl Iterator<Item = (u8, SizeClass)> {
        let is_used = |&size_class: &SizeClass| {
            self.items.size_class(size_class) != ClassCounts::default()
                || self.cache.has_any(size_class)
        };
        SizeClass::all().filter(is_used).map(|size_class| (size_class.number(), size_class))
    }
}
