//! Memory by key prefix, estimated from a sample. The names of the fields of [`Prefixes`] are those
//! of the JSON report.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Stats, patterns};

#[derive(Debug, Default)]
pub struct Sample {
    /// Keys, and the sizes of their items.
    pub items: Vec<(Vec<u8>, u32)>,
    /// The dump ended, so this is the whole cache.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prefixes {
    pub sampled_keys: u64,
    pub is_complete: bool,
    pub includes_flash: bool,
    pub item_bytes: u64,
    pub unaccounted_bytes: u64,
    pub list: Vec<Prefix>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prefix {
    pub pattern: String,
    pub sampled_keys: u64,
    pub items: u64,
    pub item_bytes: u64,
}

impl Prefixes {
    /// `stats` is the reply to the general command at the time of the sample.
    pub fn estimate(sample: &Sample, stats: &Stats) -> Self {
        let sampled_keys = sample.items.len() as u64;
        let items = stats.count("curr_items").filter(|_| !sample.is_complete).unwrap_or(0);
        let scale = (items as f64 / sampled_keys.max(1) as f64).max(1.0);
        let sampled_bytes = sample.items.iter().map(|&(_, bytes)| u64::from(bytes)).sum();
        // The sizes in Tessera's dump include values on flash, which `bytes` leaves out. memcached's
        // dump gives only what stays in memory.
        let is_tessera = stats.text("version").is_some_and(|version| version.contains("-tessera-"));
        let flash_bytes = stats.count("extstore_bytes_used").filter(|_| is_tessera);
        let memory_bytes = stats.count("bytes").unwrap_or(0);
        let item_bytes = memory_bytes.saturating_add(flash_bytes.unwrap_or(0)).max(sampled_bytes);

        let groups = patterns::group(&sample.items);
        let sizes = Vec::from_iter(groups.values().map(Vec::as_slice));
        let estimates = scale_up(&sizes, scale, item_bytes as f64);
        let mut list =
            Vec::from_iter(groups.iter().zip(estimates).map(|((pattern, sizes), bytes)| Prefix {
                pattern: pattern.clone(),
                sampled_keys: sizes.len() as u64,
                items: (sizes.len() as f64 * scale).round() as u64,
                item_bytes: bytes as u64,
            }));
        list.sort_by_key(|prefix| Reverse(prefix.item_bytes));
        let unaccounted_bytes =
            list.iter().fold(item_bytes, |left, prefix| left.saturating_sub(prefix.item_bytes));
        Self {
            sampled_keys,
            is_complete: sample.is_complete,
            includes_flash: flash_bytes.is_some(),
            item_bytes,
            unaccounted_bytes,
            list,
        }
    }
}

/// The bytes of each group in the whole cache.
///
/// A sample that happens to hold a rare, large item gives more than the cache has. The excess comes
/// off the groups in proportion to the variance of their estimates, so mostly off that item's. A
/// shortfall is left as it is, since nothing says to whom it belongs.
fn scale_up(groups: &[&[u32]], scale: f64, total_bytes: f64) -> Vec<f64> {
    let sum =
        |sizes: &[u32], power| sizes.iter().map(|&size| f64::from(size).powi(power)).sum::<f64>();
    let excess = groups.iter().map(|sizes| sum(sizes, 1) * scale).sum::<f64>() - total_bytes;
    let variance = groups.iter().map(|sizes| sum(sizes, 2)).sum::<f64>().max(1.0);
    let estimates = Vec::from_iter(groups.iter().map(|sizes| {
        (sum(sizes, 1) * scale - excess.max(0.0) * sum(sizes, 2) / variance).max(sum(sizes, 1))
    }));
    let shrink = (total_bytes / estimates.iter().sum::<f64>().max(1.0)).min(1.0);
    estimates.into_iter().map(|bytes| bytes * shrink).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cache has 100,000 items of 100 bytes, and five of a million.
    fn estimate(large: &[&str]) -> Prefixes {
        let mut items = Vec::from_iter(large.iter().map(|&key| (key.into(), 1_000_000)));
        items.extend((0..1000).map(|id| (format!("user:{id}").into(), 100)));
        let mut stats = Stats::default();
        stats.insert(b"curr_items", b"100005");
        stats.insert(b"bytes", b"15000000");
        Prefixes::estimate(&Sample { items, is_complete: false }, &stats)
    }

    #[test]
    fn large_items_that_the_sample_misses_are_blamed_on_nobody() {
        let prefixes = estimate(&[]);
        assert_eq!(prefixes.list[0].item_bytes / 100_000, 100);
        assert_eq!((prefixes.unaccounted_bytes + 1000) / 100_000, 50);
    }

    #[test]
    fn values_on_flash_count_where_the_dump_includes_them() {
        for (version, size, total) in
            [("1.6.45-tessera-0.1.0", 1000, 1_000_000), ("1.6.45", 100, 100_000)]
        {
            let mut stats = Stats::default();
            stats.insert(b"version", version.as_bytes());
            stats.insert(b"curr_items", b"1000");
            stats.insert(b"bytes", b"100000");
            stats.insert(b"extstore_bytes_used", b"900000");
            let items = Vec::from_iter((0..100).map(|id| (format!("user:{id}").into(), size)));
            let prefixes = Prefixes::estimate(&Sample { items, is_complete: false }, &stats);
            assert_eq!(
                (prefixes.list[0].item_bytes, prefixes.item_bytes),
                (total, total),
                "{version}"
            );
        }
    }

    #[test]
    fn a_large_item_in_the_sample_does_not_crowd_out_the_others() {
        let list = estimate(&["report:7"]).list;
        let megabytes = |prefix: &Prefix| (prefix.item_bytes as f64 / 1e6).round();
        let rows = Vec::from_iter(list.iter().map(|prefix| (&*prefix.pattern, megabytes(prefix))));
        assert_eq!(rows, [("user:*", 10.0), ("report:*", 5.0)]);
    }
}
