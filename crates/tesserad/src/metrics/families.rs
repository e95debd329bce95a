//! Every metric. The cache's are figures of `stats`, so the two cannot disagree.

use std::time::Duration;

use tessera_host::Host;
use tessera_reactor::{Figures, NamespaceReading, Reading, SIMULATED_SIZES, VERSION};

use super::exposition::Exposition;
use crate::os::process;

/// A metric, its help, and the stats that it is made of: with a label each, if there are several.
type Family = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

/// Only a server with flash has these.
#[rustfmt::skip]
const FLASH: &[Family] = &[
    ("tessera_flash_limit_bytes", "The size of all segments.", &[("", "extstore_limit_maxbytes")]),
    ("tessera_flash_used_bytes", "Live values on flash, with their keys.",
        &[("", "extstore_bytes_used")]),
    ("tessera_flash_dead_bytes", "What full segments hold beyond that.",
        &[("", "extstore_bytes_fragmented")]),
    ("tessera_flash_items", "Items whose value is on flash.", &[("", "extstore_objects_used")]),
    ("tessera_flash_gets_total", "Requests that needed a value from flash.", &[("", "get_extstore")]),
    ("tessera_flash_misses_total", "Those that did not get it.", &[("", "miss_from_extstore")]),
    ("tessera_flash_recaches_total", "Values that have gone back into memory.",
        &[("", "recache_from_extstore")]),
    ("tessera_flash_read_bytes_total", "What requests have read.", &[("", "extstore_bytes_read")]),
    ("tessera_flash_written_bytes_total", "What the disk was given, compaction included.",
        &[("", "flash_disk_bytes_written")]),
    ("tessera_flash_rescues_total", "Values that compaction has moved.",
        &[("", "extstore_compact_rescues")]),
    ("tessera_flash_evictions_total", "Items that were dropped from flash, or lost there.",
        &[("", "extstore_objects_evicted")]),
    ("tessera_flash_write_waits_total", "Times that eviction had to wait for the disk.",
        &[("", "flash_write_waits")]),
    ("tessera_flash_read_waits_total", "Times that reads of large values began to wait for buffers.",
        &[("", "flash_read_waits")]),
    ("tessera_flash_faults_total", "Times that the disk has failed.", &[
        ("kind=\"read\"", "flash_read_errors"),
        ("kind=\"write\"", "flash_write_errors"),
        ("kind=\"checksum\"", "badcrc_from_extstore"),
        ("kind=\"stall\"", "flash_stalls"),
    ]),
    ("tessera_flash_bypassed", "1 while the disk is bypassed.", &[("", "flash_is_bypassed")]),
    ("tessera_flash_queued_operations", "Reads and writes under way.", &[("", "extstore_io_queue")]),
];

#[rustfmt::skip]
const GENERAL: &[Family] = &[
    ("tessera_warm_source_items", "Items that the source had when warming began.",
        &[("", "warm_source_items")]),
    ("tessera_warm_items_total", "Items that have come from the source.", &[("", "warm_items")]),
    ("tessera_warm_fetches_total", "Keys that a request has had to wait for.",
        &[("", "warm_fetches")]),
    ("tessera_get_hits_total", "Keys that a read found.", &[("", "get_hits")]),
    ("tessera_get_misses_total", "Keys that a read did not find.", &[("", "get_misses")]),
    ("tessera_commands_total", "Commands, with each key of a multiget as one.", &[
        ("command=\"get\"", "cmd_get"),
        ("command=\"set\"", "cmd_set"),
        ("command=\"touch\"", "cmd_touch"),
        ("command=\"delete\"", "delete_hits+delete_misses"),
        ("command=\"incr\"", "incr_hits+incr_misses"),
        ("command=\"decr\"", "decr_hits+decr_misses"),
        ("command=\"flush\"", "cmd_flush"),
        ("command=\"flush_prefix\"", "cmd_flush_prefix"),
    ]),
    ("tessera_prefix_flushes_pending", "Prefix flushes whose items may still take memory.",
        &[("", "prefix_flushes_pending")]),
    ("tessera_refused_writes_total", "Writes that got an error.", &[
        ("reason=\"too_large\"", "store_too_large"),
        ("reason=\"no_memory\"", "store_no_memory"),
    ]),
    ("tessera_evictions_total", "Live items removed to free memory.", &[("", "evictions")]),
    ("tessera_eviction_age_seconds", "How long an item that is never read now lasts.",
        &[("", "eviction_age")]),
    ("tessera_expirations_total", "Expired items removed.", &[("", "reclaimed")]),
    ("tessera_items", "Items in the cache.", &[("", "curr_items")]),
    ("tessera_item_bytes", "The size of those items.", &[("", "bytes")]),
    ("tessera_index_bytes", "The size of the index.", &[("", "hash_bytes")]),
    ("tessera_memory_used_bytes", "How much of the budget is taken.", &[("", "total_malloced")]),
    ("tessera_memory_limit_bytes", "The budget, which -m sets.", &[("", "limit_maxbytes")]),
    ("tessera_mapping_failures_total", "Times that the kernel refused memory within the budget.",
        &[("", "malloc_fails")]),
    ("tessera_connections", "Clients that are connected.", &[("", "curr_connections")]),
    ("tessera_connections_limit", "The most that may be, which -c sets.",
        &[("", "max_connections")]),
    ("tessera_connections_accepted_total", "Clients let in.", &[("", "total_connections")]),
    ("tessera_connections_rejected_total", "Clients turned away at the limit.",
        &[("", "rejected_connections")]),
    ("tessera_connections_kicked_total", "Clients that the server closed.", &[
        ("reason=\"idle\"", "idle_kicks"),
        ("reason=\"stalled\"", "stalled_kicks"),
    ]),
    ("tessera_login_failures_total", "Logins that were refused.", &[("", "auth_errors")]),
    ("tessera_tls_handshake_failures_total", "TLS handshakes that failed.",
        &[("", "ssl_handshake_errors")]),
    ("tessera_received_bytes_total", "Bytes of requests.", &[("", "bytes_read")]),
    ("tessera_sent_bytes_total", "Bytes of replies.", &[("", "bytes_written")]),
];

/// A metric, its help, and its name in `stats reactors`.
#[rustfmt::skip]
const BY_REACTOR: &[(&str, &str, &str)] = &[
    ("tessera_reactor_cpu", "The CPU that it is pinned to, or -1.", "cpu"),
    ("tessera_reactor_active", "1, or 0 while it is parked.", "active"),
    ("tessera_reactor_connections", "Connections that it serves.", "connections"),
    ("tessera_reactor_partitions", "Partitions that it owns.", "partitions"),
    ("tessera_reactor_busy_seconds_total", "Time in turns that did work.", "busy_us"),
    ("tessera_reactor_spin_seconds_total", "Time in turns that found nothing.", "spin_us"),
    ("tessera_reactor_run_queue_seconds_total", "Time that it waited for a CPU.", "run_queue_us"),
    ("tessera_reactor_lending", "1 while others may borrow its partitions.", "lending"),
    ("tessera_reactor_received_total", "Operations on a key that it parsed.", "received"),
    ("tessera_reactor_executed_total", "Operations on a key that it carried out.", "executed"),
    ("tessera_reactor_forwarded_total", "Operations that it sent to a peer.", "forwarded"),
    ("tessera_reactor_borrowed_total", "Operations on a peer's partition.", "borrowed"),
    ("tessera_reactor_ring_stalls_total", "Batches that found a peer's ring full.", "ring_stalls"),
    ("tessera_reactor_wakeups_total", "Times that it woke a sleeping peer.", "wakeups"),
    ("tessera_reactor_partition_moves_total", "Partitions that it took over.", "partition_moves"),
    ("tessera_reactor_migrations_total", "Connections that it took over.", "migrations"),
    ("tessera_reactor_steals_total", "Those among them that it had asked for.", "steals"),
    ("tessera_reactor_parks_total", "Times that it was parked.", "parks"),
    ("tessera_reactor_parking_seconds_total", "What its handovers then took.", "parking_us"),
    ("tessera_reactor_copy_reads_total", "Reads that a hot key's replica answered.", "copy_reads"),
];

/// The same for `stats namespaces`.
#[rustfmt::skip]
const BY_NAMESPACE: &[(&str, &str, &str)] = &[
    ("tessera_namespace_items", "Its items.", "items"),
    ("tessera_namespace_item_bytes", "What they take in memory.", "bytes"),
    ("tessera_namespace_flash_bytes", "The size of their values on flash.", "flash_bytes"),
    ("tessera_namespace_reserve_bytes", "What it may hold without any eviction.", "reserve"),
    ("tessera_namespace_get_hits_total", "Its keys that a read found.", "hits"),
    ("tessera_namespace_get_misses_total", "Its keys that a read did not find.", "misses"),
    ("tessera_namespace_writes_total", "Items that were stored in it.", "writes"),
    ("tessera_namespace_evictions_total", "Its live items removed to free memory.", "evictions"),
];

/// What can be told without the reactors' help.
pub fn process(
    page: &mut Exposition,
    started: Duration,
    is_polling: bool,
    turning: impl Iterator<Item = bool>,
) {
    page.family("tessera_build_info", "The version.").sample(&format!("version=\"{VERSION}\""), 1);
    page.family("tessera_reactor_up", "1 if it has turned within the last 3 seconds.");
    for (reactor, is_turning) in turning.enumerate() {
        page.sample(&reactor_label(reactor), u8::from(is_turning));
    }
    page.family("tessera_polling", "1 if reactors never sleep, so that CPU time is not load.")
        .sample("", u8::from(is_polling));
    page.family("process_start_time_seconds", "The Unix time of the start.")
        .sample("", started.as_secs());
    page.family("process_cpu_seconds_total", "User and system CPU time.")
        .sample("", process::cpu_time().iter().sum::<Duration>().as_secs_f64());
    if let Some(bytes) = Host::new("/").resident_bytes() {
        page.family("process_resident_memory_bytes", "Resident memory.").sample("", bytes);
    }
}

pub fn cache(
    page: &mut Exposition,
    Reading { general, reactors, durations, warm_state, namespaces, sizing }: &Reading,
) {
    page.family("tessera_warm_state", "1 for the state that warming is in, and 0 for the others.");
    for state in ["off", "running", "done", "failed"] {
        page.sample(&format!("state=\"{state}\""), u8::from(state == *warm_state));
    }
    let has_flash = general.iter().any(|(name, _)| *name == "get_extstore");
    for (name, help, samples) in GENERAL.iter().chain(FLASH.iter().filter(|_| has_flash)) {
        page.family(name, help);
        for (labels, stats) in *samples {
            page.sample(labels, stats.split('+').map(|stat| find(general, stat)).sum::<f64>());
        }
    }
    for (name, help, stat) in BY_REACTOR {
        page.family(name, help);
        for (reactor, figures) in reactors.iter().enumerate() {
            page.sample(&reactor_label(reactor), find(figures, stat));
        }
    }
    for (name, help, stat) in BY_NAMESPACE.iter().filter(|_| !namespaces.is_empty()) {
        page.family(name, help);
        for NamespaceReading { prefix, figures } in namespaces {
            page.sample(&format!("prefix=\"{prefix}\""), find(figures, stat));
        }
    }
    if let Some(sizing) = sizing {
        let help = "The share of the last hour's gets that a cache of this size would have missed.";
        page.family("tessera_sizing_miss_ratio", help);
        for (size, ratio) in SIMULATED_SIZES.into_iter().zip(sizing.miss_ratios) {
            page.sample(&format!("size=\"{size}x\""), ratio);
        }
        page.family("tessera_sizing_sampled_gets", "The gets that this estimate rests on.")
            .sample("", sizing.sampled_gets);
    }
    let help = "From parsing a request to having its reply ready to send.";
    page.histogram("tessera_request_duration_seconds", help, &durations.requests);
    page.histogram("tessera_turn_duration_seconds", "Turns that did work.", &durations.turns);
}

/// In Prometheus's base units.
fn find(figures: &Figures, stat: &str) -> f64 {
    let found = figures.iter().find(|(name, _)| *name == stat);
    debug_assert!(found.is_some() || stat.starts_with("ssl_"), "only TLS may be off: {stat}");
    let value = found.map_or(0, |(_, value)| *value);
    value as f64 / if stat.ends_with("_us") { 1e6 } else { 1.0 }
}

fn reactor_label(reactor: usize) -> String {
    format!("reactor=\"{reactor}\"")
}
