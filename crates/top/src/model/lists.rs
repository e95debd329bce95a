//! The replies that list reactors, keys and namespaces. The names of the fields are those of the
//! JSON report.

use serde::Serialize;

use super::stats::{Interval, Stats};
use crate::units::fraction;

#[derive(Clone, Debug, Serialize)]
pub struct Reactor {
    pub number: u32,
    pub is_active: bool,
    pub busy_ratio: Option<f64>,
    pub cpu_wait_ratio: Option<f64>,
    pub operations_per_second: Option<f64>,
    pub connections: Option<u64>,
    pub partitions: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HotKey {
    pub key: String,
    pub reads_per_second: Option<f64>,
    pub writes_per_second: Option<f64>,
    pub copies: Option<u64>,
    pub value_bytes: Option<u64>,
    pub bytes_per_second: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BigKey {
    pub key: String,
    pub value_bytes: Option<u64>,
    pub idle_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Namespaces {
    pub is_counting: bool,
    pub list: Vec<Namespace>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Namespace {
    /// `None` for the keys that are in no namespace.
    pub prefix: Option<String>,
    pub reserve_bytes: Option<u64>,
    pub items: u64,
    pub item_bytes: Option<u64>,
    pub flash_bytes: Option<u64>,
    pub gets_per_second: Option<f64>,
    pub hit_ratio: Option<f64>,
    pub writes_per_second: Option<f64>,
    pub evictions_per_second: Option<f64>,
}

pub fn reactors(stats: &Stats, interval: Option<Interval<'_>>) -> Vec<Reactor> {
    Vec::from_iter((0..).map_while(|number| {
        let count = |name| stats.count(&format!("reactor{number}_{name}"));
        let rate = |name| interval?.rate(&format!("reactor{number}_{name}"));
        Some(Reactor {
            number,
            is_active: count("active")? != 0,
            busy_ratio: rate("busy_us").and_then(|micros| fraction(micros, 1e6)),
            cpu_wait_ratio: rate("run_queue_us").and_then(|micros| fraction(micros, 1e6)),
            operations_per_second: rate("executed"),
            connections: count("connections"),
            partitions: count("partitions"),
        })
    }))
}

pub fn hot_keys(stats: &Stats) -> Vec<HotKey> {
    Vec::from_iter((1..).map_while(|rank: u32| {
        let field = |name| format!("{rank}:{name}");
        Some(HotKey {
            key: stats.key(&field("key"))?,
            reads_per_second: stats.number(&field("reads_per_second")),
            writes_per_second: stats.number(&field("writes_per_second")),
            copies: stats.count(&field("copies")),
            value_bytes: stats.count(&field("value_bytes")),
            bytes_per_second: stats.number(&field("bytes_per_second")),
        })
    }))
}

pub fn big_keys(stats: &Stats) -> Vec<BigKey> {
    Vec::from_iter((1..).map_while(|rank: u32| {
        Some(BigKey {
            key: stats.key(&format!("{rank}:key"))?,
            value_bytes: stats.count(&format!("{rank}:value_bytes")),
            idle_seconds: stats.count(&format!("{rank}:idle_seconds")),
        })
    }))
}

pub fn namespaces(stats: &Stats, interval: Option<Interval<'_>>) -> Namespaces {
    let prefixes = |stats: &Stats| {
        Vec::from_iter((1..).map_while(|number: u32| stats.key(&format!("{number}:prefix"))))
    };
    // A reload may give a number to another prefix, whose counters are not to be compared.
    let interval = interval.filter(|interval| prefixes(&interval.before.stats) == prefixes(stats));
    let one = |id: &str| {
        let count = |name| stats.count(&format!("{id}:{name}"));
        let rate = |name| interval?.rate(&format!("{id}:{name}"));
        let gets = rate("hits").zip(rate("misses")).map(|(hits, misses)| hits + misses);
        Some(Namespace {
            prefix: stats.key(&format!("{id}:prefix")),
            reserve_bytes: count("reserve").filter(|&bytes| bytes > 0),
            items: count("items")?,
            item_bytes: count("bytes"),
            flash_bytes: count("flash_bytes"),
            gets_per_second: gets,
            hit_ratio: rate("hits").zip(gets).and_then(|(hits, gets)| fraction(hits, gets)),
            writes_per_second: rate("writes"),
            evictions_per_second: rate("evictions"),
        })
    };
    let list =
        (1..).map_while(|number: u32| one(&number.to_string())).chain(one("other")).collect();
    Namespaces { is_counting: stats.count("counting") == Some(1), list }
}
