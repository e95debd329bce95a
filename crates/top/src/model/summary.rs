//! What the general `stats` say. The names of the fields are those of the JSON report.

use serde::Serialize;

use super::stats::{Interval, Stats};
use crate::units::fraction;

/// memcached has no more slab classes than this.
const SLAB_CLASSES: u32 = 64;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub version: Option<String>,
    pub uptime_seconds: Option<u64>,
    pub connections: Option<u64>,
    pub items: Option<u64>,
    pub item_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub evictions: Option<u64>,
    pub writes_refused_for_memory: Option<u64>,
    pub eviction_age_seconds: Option<u64>,
    pub prefix_flushes_pending: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    pub requests_per_second: f64,
    pub gets_per_second: f64,
    pub sets_per_second: Option<f64>,
    pub hit_ratio: Option<f64>,
    pub evictions_per_second: Option<f64>,
    pub received_bytes_per_second: Option<f64>,
    pub sent_bytes_per_second: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Flash {
    pub limit_bytes: u64,
    pub used_bytes: Option<u64>,
    pub items: Option<u64>,
    pub reads_per_second: Option<f64>,
    pub read_bytes_per_second: Option<f64>,
    pub written_bytes_per_second: Option<f64>,
    pub evictions_per_second: Option<f64>,
    pub is_bypassed: bool,
}

impl Summary {
    /// `classes` is the reply to `stats items`.
    pub fn new(stats: &Stats, classes: Option<&Stats>) -> Self {
        Self {
            version: stats.text("version"),
            uptime_seconds: stats.count("uptime"),
            connections: stats.count("curr_connections"),
            items: stats.count("curr_items"),
            item_bytes: stats.count("bytes"),
            limit_bytes: stats.count("limit_maxbytes"),
            evictions: stats.count("evictions"),
            writes_refused_for_memory: stats.count("store_no_memory"),
            eviction_age_seconds: stats.count("eviction_age").or_else(|| tail_age(classes?)),
            prefix_flushes_pending: stats.count("prefix_flushes_pending"),
        }
    }
}

/// memcached evicts from each slab class by itself, so take the class that has evicted most. Until
/// one has, this is the age of the oldest item, as in Tessera.
fn tail_age(classes: &Stats) -> Option<u64> {
    let field = |class, name| classes.count(&format!("items:{class}:{name}"));
    let all = (1..=SLAB_CLASSES)
        .filter_map(|class| Some((field(class, "evicted")?, field(class, "age")?)));
    all.max().map(|(_, age)| age)
}

impl Rates {
    pub fn new(interval: Interval<'_>) -> Option<Self> {
        const OTHER_REQUESTS: [&str; 8] = [
            "cmd_set",
            "cmd_touch",
            "delete_hits",
            "delete_misses",
            "incr_hits",
            "incr_misses",
            "decr_hits",
            "decr_misses",
        ];
        let gets = interval.rate("cmd_get")?;
        let others =
            OTHER_REQUESTS.iter().filter(|name| interval.after.stats.count(name).is_some());
        let others: Option<f64> = others.map(|name| interval.rate(name)).sum();
        Some(Self {
            requests_per_second: gets + others?,
            gets_per_second: gets,
            sets_per_second: interval.rate("cmd_set"),
            hit_ratio: interval.rate("get_hits").and_then(|hits| fraction(hits, gets)),
            evictions_per_second: interval.rate("evictions"),
            received_bytes_per_second: interval.rate("bytes_read"),
            sent_bytes_per_second: interval.rate("bytes_written"),
        })
    }
}

impl Flash {
    pub fn new(stats: &Stats, interval: Option<Interval<'_>>) -> Option<Self> {
        let rate = |name| interval?.rate(name);
        Some(Self {
            limit_bytes: stats.count("extstore_limit_maxbytes")?,
            used_bytes: stats.count("extstore_bytes_used"),
            items: stats.count("extstore_objects_used"),
            reads_per_second: rate("extstore_objects_read"),
            read_bytes_per_second: rate("extstore_bytes_read"),
            written_bytes_per_second: rate("extstore_bytes_written"),
            evictions_per_second: rate("extstore_objects_evicted"),
            is_bypassed: stats.count("flash_is_bypassed") == Some(1),
        })
    }
}
