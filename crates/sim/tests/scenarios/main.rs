//! Behaviour that depends on time or on memory running out, played in virtual time.

mod borrowing;
mod cache;
mod elastic;
mod eviction;
mod flash;
mod full;
mod heavy_keys;
mod monitors;
mod namespaces;
mod prefix_flush;
mod priorities;
mod scheduling;
mod sizing;
mod skew;
mod stalls;

use std::time::Duration;

use tessera_reactor::Options;

use crate::cache::{Cache, MIB, set};

#[test]
fn expired_items_free_memory_before_live_ones_are_evicted() {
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
    // Tables of blocks still grow now and then, and so does the queue of control messages.
    assert!(allocations < 64, "{allocations} allocations for 64,000 requests");
}

#[test]
fn an_absolute_time_is_judged_by_the_wall_clock_of_its_write() {
    for step_seconds in [-3600, 3600] {
        let mut cache = Cache::new(2, 8 * MIB, true);
        let before = cache.stat("", "time");
        cache.ask(&(set("relative", 1, 600) + &set("earlier", 1, before as u32 + 600)));
        cache.simulation.step_wall_clock(step_seconds);
        let now = cache.stat("", "time") as u32;
        assert_eq!(i64::from(now), before as i64 + step_seconds);

        let (soon, past) = (now + 600, now - 1);
        cache.ask(&(set("later", 1, soon) + &set("gone", 1, past) + &set("touched", 1, 0)));
        assert_eq!(cache.ask(&format!("mg touched T{soon} t\r\n")), "HD t600\r\n");
        let dump = cache.ask("lru_crawler metadump all\r\n");
        assert_eq!(dump.matches(&format!("exp={soon} la={now} ")).count(), 4, "{dump}");
        cache.ask(&(set("flushed", 1, 0) + &format!("flush_all {}\r\n", now + 700)));
        for (seconds, left) in [(599, 5), (1, 1), (100, 0)] {
            cache.wait(Duration::from_secs(seconds));
            let found = cache.ask("get relative earlier later gone touched flushed\r\n");
            assert_eq!(found.matches("VALUE").count(), left, "after a step of {step_seconds}");
        }
    }
}

#[test]
fn any_memory_limit_that_is_accepted_leaves_a_working_cache() {
    for reactors in [1, 8, 32] {
        let mut cache =
            Cache::with(Options { memory_bytes: 8192 * MIB, ..tessera_sim::options(reactors) });
        cache.fill("before", 40_000, 1000, 0);
        let accepts = |mib: &usize| cache.ask(&format!("cache_memlimit {mib}\r\n")) == "OK\r\n";
        let lowest_mib = (1..=32).find(accepts).expect("a small limit is accepted");
        cache.wait(Duration::from_secs(2));
        assert!(cache.stat("slabs", "total_malloced") <= lowest_mib * MIB);
        let count = lowest_mib * MIB / 4 / 1000;
        assert_eq!(cache.fill("after", count, 1000, 0), count);
        assert_eq!(cache.hits("after", count), count, "{reactors} reactors in {lowest_mib} MiB");
    }
}
