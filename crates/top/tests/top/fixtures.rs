//! Replies of typical servers, for the snapshots and the mocks alike.

use std::time::{Duration, Instant};

use tessera_top::model::{self, Absent, Prefixes, Reading, Sample, Server, Stats, TimedStats};

/// The names and values of a group after some seconds, or `None` if the server lacks the group.
pub type Replies = fn(&str, u64) -> Option<String>;

pub const HOSTILE_KEYS: [&str; 5] = [
    "%1B%5B2J%1B%5D0%3Btitle%07",
    "raw\x1b[31m\x07\u{9b}\x7f",
    "%22%7D%2C%5C%0D%0AEND",
    "%FF%FE%00%E2%80%AE%25",
    "%zz%",
];

pub fn memcached(group: &str, second: u64) -> Option<String> {
    let gets = 40_000 * second + 3000 * (second % 7);
    Some(match group {
        "" => format!(
            "pid 7,uptime {},version 1.6.45,curr_connections 48,curr_items 1000000,bytes 1000000000,\
             limit_maxbytes 1073741824,cmd_get {gets},get_hits {},cmd_set {},evictions {},\
             bytes_read {},bytes_written {}",
            90_000 + second,
            gets / 100 * 88,
            gets / 10,
            gets / 50,
            gets * 130,
            gets * 900
        ),
        "items" => "items:1:age 9000,items:1:evicted 2,items:9:age 700,items:9:evicted 50".into(),
        _ => return None,
    })
}

pub fn tessera(group: &str, second: u64) -> Option<String> {
    let hot = |order: [usize; 2]| {
        let keys = [("config%3Aflags", 9000, 120), ("page%3A%2Fhome", 200, 90_000)];
        let lines = (1..).zip(order.map(|index| keys[index])).map(|(n, (key, reads, bytes))| {
            format!(
                "{n}:key {key},{n}:reads_per_second {reads},{n}:writes_per_second 1,{n}:copies 2,\
                 {n}:value_bytes {bytes},{n}:bytes_per_second {},",
                reads * bytes
            )
        });
        lines.collect()
    };
    Some(match group {
        "" => format!(
            "{},version 1.6.45-tessera-0.1.0,eviction_age {},prefix_flushes_pending 0,\
             extstore_limit_maxbytes 8589934592,extstore_bytes_used 30000000,\
             extstore_objects_used 90000,extstore_objects_read {second}00,\
             extstore_bytes_read {second}000000,extstore_bytes_written {second}00000,\
             extstore_objects_evicted 0,flash_is_bypassed 0",
            memcached("", second)?,
            600 + second * 10
        ),
        "reactors" => String::from_iter([(0, 1, 62), (1, 1, 35), (2, 0, 0)].map(|(n, active, busy)| {
            let load = busy * second;
            format!(
                "reactor{n}_active {active},reactor{n}_busy_us {load}0000,reactor{n}_run_queue_us {load}00,\
                 reactor{n}_executed {},reactor{n}_connections {},reactor{n}_partitions {},",
                load * 450, active * 24, active * 32
            )
        })),
        "sizing" => "status on,miss_ratio_0.5x 0.21,miss_ratio_1x 0.12,miss_ratio_2x 0.07,\
                     miss_ratio_4x 0.05,window_seconds 600,sampled_gets 24000"
            .into(),
        "hotkeys" => hot([0, 1]),
        "hotkeys bytes" => hot([1, 0]),
        "bigkeys" => "1:key report%3A2026,1:value_bytes 1000000,1:idle_seconds 4000,\
                      2:key page%3A%2Fhome,2:value_bytes 90000,2:idle_seconds 0"
            .into(),
        "namespaces" => format!(
            "counting 0,1:prefix session:,1:reserve 268435456,1:items 500000,1:bytes 200000000,\
             1:flash_bytes 0,1:hits {second}9900,1:misses {second}00,1:writes {second}0,1:evictions 0,\
             other:items 500000,other:bytes 800000000,other:flash_bytes 30000000,\
             other:hits {second}000,other:misses {second}00,other:writes {second}00,other:evictions {second}0"
        ),
        _ => return None,
    })
}

/// Every text is an attack on the terminal, and every number is out of range.
pub fn hostile(group: &str, second: u64) -> Option<String> {
    let max = u64::MAX;
    let list = (1..).zip(HOSTILE_KEYS).map(|(n, key)| {
        format!(
            "{n}:key {key},{n}:prefix {key},{n}:items {max},{n}:bytes {max},{n}:value_bytes {max},\
             {n}:reads_per_second NaN,{n}:writes_per_second -1,{n}:bytes_per_second 1e19,{n}:idle_seconds {max},"
        )
    });
    Some(match group {
        "" => format!(
            "uptime {max},version \x1b[5m\u{202e},curr_items {max},bytes 0,cmd_get {second},get_hits {max}"
        ),
        "sizing" => "status on,miss_ratio_0.5x inf,miss_ratio_1x 7".into(),
        _ => list.collect(),
    })
}

pub fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').filter_map(|pair| pair.split_once(' '))
}

pub fn stats(list: &str) -> Stats {
    let mut stats = Stats::default();
    pairs(list).for_each(|(name, value)| stats.insert(name.as_bytes(), value.as_bytes()));
    stats
}

/// The key and the size of an item of the dump.
pub fn item(index: u64) -> (String, u32) {
    let hash = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    match index % 10 {
        0..5 => (format!(":1:session:{hash:x}"), 400),
        5..8 => (format!(":1:user:{index}:profile"), 700),
        8 => (format!(":1:page/{index}.html"), 5000),
        _ => (format!("{hash:x}"), 100),
    }
}

pub fn reading(replies: Replies, second: u64, at: Instant) -> Reading {
    let group = |name| replies(name, second).map(|list| TimedStats { stats: stats(&list), at });
    let names = ["items", "reactors", "sizing", "hotkeys", "hotkeys bytes", "namespaces"];
    let groups = names.map(|name| (name, group(name).ok_or(Absent::Unsupported))).into();
    Reading { general: group("").unwrap(), groups }
}

pub fn unread(name: &str) -> Server {
    Server::new(&name.parse().unwrap(), Duration::from_secs(1))
}

/// A server that has been watched for 20 seconds until `now`.
pub fn server(name: &str, replies: Replies, now: Instant) -> Server {
    let mut server = unread(name);
    for second in 1..=20 {
        server.record(reading(replies, second, now - Duration::from_secs(20 - second)));
    }
    let mut items = Vec::from_iter((0..1000).map(item).map(|(key, size)| (key.into(), size)));
    if replies("", 0) == hostile("", 0) {
        items = Vec::from_iter((0..9).map(|id| (format!("\x1b[2J\"*:{id}").into(), u32::MAX)));
    }
    let general = stats(&replies("", 20).unwrap());
    server.prefixes = Ok(Prefixes::estimate(&Sample { items, is_complete: false }, &general));
    server.big_keys = replies("bigkeys", 20)
        .map(|list| model::big_keys(&stats(&list)))
        .ok_or(Absent::Unsupported);
    server
}

/// Far enough ahead to be counted back from on a machine that has just booted.
pub fn now() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}
