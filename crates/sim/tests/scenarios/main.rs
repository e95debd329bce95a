//! Behaviour that depends on time or on memory running out, played in virtual time.

mod cache;
mod elastic;
mod priorities;
mod scheduling;
mod skew;

use std::time::Duration;

use crate::cache::{Cache, MIB, set};

const NO_MEMORY: &str = "SERVER_ERROR out of memory storing object\r\n";

#[test]
fn a_scan_does_not_push_out_what_is_in_use() {
    let mut cache = Cache::new(3, 8 * MIB, true);
    cache.fill("hot", 2000, 1000, 0);
    assert_eq!(cache.hits("hot", 2000), 2000);
    assert_eq!(cache.fill("scan", 40_000, 1000, 0), 40_000);
    assert_eq!(cache.hits("hot", 2000), 2000);
}

#[test]
fn expired_items_make_room_before_live_ones_are_evicted() {
    let mut cache = Cache::new(3, 8 * MIB, true);
    cache.fill("old", 3000, 1000, 0);
    cache.fill("brief", 3500, 1000, 2);
    cache.wait(Duration::from_secs(2));
    cache.fill("new", 3500, 1000, 0);
    assert_eq!(cache.stat("", "evictions"), 0);
    assert_eq!(cache.stat("", "expired_unfetched"), 3500);
    assert_eq!(cache.hits("old", 3000), 3000);
}

#[test]
fn memory_follows_the_workload_when_sizes_change() {
    let mut cache = Cache::new(4, 16 * MIB, true);
    for bytes in [10, 4000, 300, 100_000, 50] {
        let count = 40 * MIB / (bytes + 40);
        assert_eq!(cache.fill(&format!("{bytes}:"), count, bytes, 0), count);
        let held = cache.stat("", "bytes") + cache.stat("", "hash_bytes");
        assert!((13 * MIB..=15 * MIB).contains(&held), "{held} bytes at values of {bytes}");
        assert!(cache.stat("", "curr_items") * (bytes + 40) > 12 * MIB, "values of {bytes}");
    }
}

#[test]
fn one_item_may_take_half_of_a_tiny_cache() {
    let mut cache = Cache::new(4, 2 * MIB, true);
    for round in 0..8 {
        cache.fill("small", 20_000, 100, 0);
        let key = format!("large{round}");
        assert_eq!(cache.ask(&set(&key, MIB - 100, 0)), "STORED\r\n");
        assert!(cache.ask(&format!("get {key}\r\n")).len() > MIB - 100);
    }
}

#[test]
fn without_evictions_full_is_server_wide_and_nothing_is_lost() {
    let mut cache = Cache::new(3, 4 * MIB, false);
    let stored = cache.fill("a", 5000, 1000, 0);
    assert!((3700..4100).contains(&stored), "{stored}");
    assert_eq!(cache.hits("a", 5000), stored);
    assert_eq!(cache.ask(&set("large", 500_000, 0)), NO_MEMORY);

    let deletes: String = (0..1000).map(|number| format!("delete a{}\r\n", number * 3)).collect();
    cache.ask(&deletes);
    assert_eq!(cache.ask(&set("large", 500_000, 0)), "STORED\r\n");
    assert_eq!(cache.ask("flush_all\r\n"), "OK\r\n");
    assert_eq!(cache.fill("b", 3700, 1000, 0), 3700);
    assert_eq!(cache.stat("", "evictions"), 0);
}

#[test]
fn a_delayed_flush_takes_what_was_stored_until_its_time() {
    let mut cache = Cache::new(3, 8 * MIB, true);
    cache.ask("flush_all 10\r\n");
    cache.wait(Duration::from_secs(9));
    cache.fill("before", 100, 10, 0);
    assert_eq!(cache.hits("before", 100), 100);
    cache.wait(Duration::from_secs(1));
    assert_eq!(cache.stat("slabs", "total_malloced"), 0);
    cache.fill("after", 100, 10, 0);
    assert_eq!([cache.hits("before", 100), cache.hits("after", 100)], [0, 100]);
}

#[test]
fn a_client_that_never_reads_is_no_longer_read_from() {
    let mut cache = Cache::new(2, 8 * MIB, true);
    cache.fill("key", 2, 1000, 0);
    let requests = "get key0\r\nget key1\r\n".repeat(100_000);
    let stalled = cache.stall(requests.as_bytes());
    assert!(cache.stat("", "cmd_get") < 100);
    assert!(cache.simulation.wire(stalled).backlog_bytes() > requests.len() - (64 << 10));

    cache.wait(Duration::from_secs(60));
    assert!(!cache.simulation.wire(stalled).is_closed_by_server(), "it harms nobody");
}

#[test]
fn half_sent_values_give_way_to_one_that_is_sent_whole() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.fill("small", 10_000, 1000, 0);
    let request = set("stalled", 1_000_000, 0);
    (0..400).for_each(|_| _ = cache.stall(&request.as_bytes()[..500_000]));
    assert_eq!(cache.hits("small", 10_000), 10_000, "they hold no more than a quarter");

    let reply = cache.ask(&set("whole", 1_000_000, 0)) + &cache.wait(Duration::from_millis(600));
    assert_eq!(reply, "STORED\r\n", "it need not wait for all who came before");
    assert!(cache.stat("", "stalled_kicks") > 0);
}

#[test]
fn stalled_readers_cannot_keep_replaced_values_alive_without_limit() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.fill("small", 8000, 1000, 0);
    for _ in 0..40 {
        let reply = cache.ask(&set("large", 1_000_000, 0)) + &cache.wait(Duration::from_secs(1));
        assert_eq!(reply, "STORED\r\n");
        cache.stall(b"get large\r\n");
    }
    assert!((33..40).contains(&cache.stat("", "stalled_kicks")));
    assert_eq!(cache.hits("small", 8000), 8000);
}

#[test]
fn a_trickle_does_not_keep_other_values_out() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    let request = set("slow", 1_000_000, 0);
    let slow = [(); 4].map(|()| cache.stall(&request.as_bytes()[..100]));
    assert_eq!(cache.ask(&set("modest", 50_000, 0)), "STORED\r\n");

    let mut reply = cache.ask(&set("whole", 900_000, 0));
    for _ in 0..6 {
        slow.iter().for_each(|&id| cache.simulation.wire(id).send(&[b'v'; 20_000]));
        reply += &cache.wait(Duration::from_millis(100));
    }
    assert_eq!(reply, "STORED\r\n");
}

#[test]
fn replies_that_suddenly_grow_cannot_pile_up() {
    let mut cache = Cache::new(1, 64 * MIB, true);
    cache.ask(&set("v", 14_000, 0));
    let request = format!("get{}{}\r\n", " miss".repeat(150), " v".repeat(128));
    (0..100).for_each(|_| _ = cache.stall(request.as_bytes()));
    assert!(cache.stat("", "get_hits") * 14_000 < 16 * MIB);
    cache.wait(Duration::from_secs(1));
    assert!(
        (1..10).contains(&cache.stat("", "stalled_kicks")),
        "only those far beyond their credit"
    );
}

#[test]
fn large_stats_that_nobody_reads_cannot_pile_up() {
    let mut cache = Cache::new(2, 16 * MIB, true);
    cache.ask("stats detail on\r\n");
    cache.ask(&(0..4000).map(|number| format!("get {number:0240}:\r\n")).collect::<String>());
    let stalled: Vec<_> = (0..50).map(|_| cache.stall(b"stats detail dump\r\n")).collect();
    let served =
        stalled.iter().filter(|&&id| cache.simulation.wire(id).replies.starts_with(b"PREFIX"));
    assert!((2..8).contains(&served.count()));
    cache.wait(Duration::from_secs(1));
    assert_eq!(cache.ask("stats detail dump\r\n").matches("PREFIX").count(), 4000);
}

#[test]
fn an_append_that_cannot_fit_evicts_nothing() {
    let mut cache = Cache::new(4, 2 * MIB, true);
    cache.fill("small", 3000, 100, 0);
    cache.ask(&set("large", 1_000_000, 0));
    assert_eq!(cache.ask("append large 0 0 1\r\nv\r\n"), "NOT_STORED\r\n");
    assert_eq!(cache.stat("", "curr_items"), 3001);
}

#[test]
fn small_requests_allocate_nothing_in_the_steady_state() {
    let mut cache = Cache::new(2, 4 * MIB, true);
    let round = |first: usize| -> String {
        let pair = |number| set(&format!("{number:08}"), 200, 0) + &format!("get {number:08}\r\n");
        (first..first + 16).map(pair).collect()
    };
    let rounds: Vec<_> = (0..8000).map(|number| round(number * 16)).collect();
    let mut play = |rounds: &[String]| {
        for requests in rounds {
            cache.simulation.wire(cache.wire).send(requests.as_bytes());
            cache.simulation.settle();
            cache.simulation.wire(cache.wire).replies.clear();
        }
    };
    play(&rounds[..6000]);
    let allocations = allocation_counter::measure(|| play(&rounds[6000..])).count_total;
    // Tables of blocks still grow now and then, and notes about eviction come in chunks.
    assert!(allocations < 64, "{allocations} allocations for 64,000 requests");
}
