//! `flush_prefix`: what it costs, when its memory comes back, and its bound. The seeded simulation
//! checks what clients see of it.

use std::time::Duration;

use tessera_reactor::{Features, MAX_PENDING_FLUSHES, Options, SteeringMode};

use crate::cache::{Cache, MIB, set};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn it_takes_earlier_items_with_the_prefix_and_no_others() {
    let mut cache = Cache::new(3, 16 * MIB, true);
    for prefix in ["user:1:", "user:12:", "user:", "other:"] {
        cache.fill(prefix, 10, 10, 0);
    }
    cache.ask("ms user:1:chosen 1 E18446744073709551615\r\nv\r\n");
    let replies = cache.ask(&format!(
        "flush_prefix user:1\r\nmg user:1:chosen\r\nappend user:1:0 0 0 1\r\nv\r\n{}",
        set("user:1:9", 10, 0)
    ));
    assert_eq!(replies, "OK\r\nEN\r\nNOT_STORED\r\nSTORED\r\n");
    for _ in ["at once", "after the sweep"] {
        let hits = ["user:1:", "user:12:", "user:", "other:"].map(|one| cache.hits(one, 10));
        assert_eq!(hits, [1, 0, 9, 10]);
        assert_eq!(cache.ask("lru_crawler mgdump all\r\n").matches("mg ").count(), 20);
        cache.wait(2 * SECOND);
    }
    assert_eq!([cache.stat("", "curr_items"), cache.stat("", "prefix_flushes_pending")], [20, 0]);
}

#[test]
fn bad_and_forbidden_commands_flush_nothing() {
    let mut cache = Cache::new(1, 8 * MIB, true);
    cache.fill("k", 1, 1, 0);
    for (words, reply) in [
        (String::new(), "CLIENT_ERROR prefix is empty\r\n"),
        ("  noreply".into(), ""),
        ("k".repeat(251), "CLIENT_ERROR prefix is longer than a key\r\n"),
        ("k 10".into(), "CLIENT_ERROR usage: flush_prefix <prefix> [noreply]\r\n"),
        ("k".repeat(250), "OK\r\n"),
    ] {
        assert_eq!(cache.ask(&format!("flush_prefix {words}\r\n")), reply);
    }
    assert_eq!(cache.hits("k", 1), 1);

    let features = Features { flush_all: false, ..Features::default() };
    let mut cache = Cache::with(Options { features, ..tessera_sim::options(1) });
    cache.fill("k", 1, 1, 0);
    assert_eq!(cache.ask("flush_prefix k\r\n"), "CLIENT_ERROR flush_prefix not allowed\r\n");
    assert_eq!(cache.hits("k", 1), 1);
}

#[test]
fn it_is_answered_before_any_item_is_looked_at() {
    let mut cache = Cache::new(1, 64 * MIB, true);
    cache.fill("k", 200_000, 10, 0);
    cache.simulation.wire(cache.wire).send(b"flush_prefix k\r\nstats\r\n");
    (0..3).for_each(|_| cache.simulation.turn(0, |bytes| bytes));
    let replies = String::from_utf8(cache.simulation.wire(cache.wire).replies.clone()).unwrap();
    let items = replies.split_once("curr_items ").unwrap().1.lines().next().unwrap();
    assert!(replies.starts_with("OK\r\n") && items.parse::<u32>().unwrap() > 198_000, "{replies}");
    cache.wait(Duration::from_millis(1));
    assert_eq!(cache.stat("slabs", "total_malloced"), 0);
}

#[test]
fn its_memory_is_used_before_anything_is_evicted_or_refused() {
    for (reactors, evictions) in [(1, true), (3, true), (1, false), (3, false)] {
        let mut cache = Cache::new(reactors, 16 * MIB, evictions);
        cache.fill("kept", 6000, 1000, 0);
        cache.fill("round0:", 6000, 1000, 0);
        // They come faster than passes begin by themselves.
        for round in 1..10 {
            let sets = (0..6000).map(|number| set(&format!("round{round}:{number}"), 1000, 0));
            let flush = format!("flush_prefix round{}\r\n", round - 1);
            let replies = cache.ask(&(flush + &sets.collect::<String>()))
                + &cache.wait(Duration::from_millis(100));
            assert_eq!(replies.matches("STORED").count(), 6000, "{reactors}, {evictions}");
        }
        assert_eq!(cache.stat("", "evictions"), 0, "{reactors} reactors");
    }
}

#[test]
fn a_thousand_a_second_never_wait() {
    let mut cache = Cache::new(2, 64 * MIB, true);
    cache.fill("user:", 40_000, 10, 0);
    for number in 0..20_000 {
        let key = format!("user:{}", 20_000 + number);
        assert_eq!(cache.ask(&format!("flush_prefix {key}\r\nget {key}\r\n")), "OK\r\nEND\r\n");
        cache.wait(Duration::from_millis(1));
    }
    assert!(cache.stat("", "prefix_flushes_pending") < 2500);
    assert_eq!(cache.hits("user:", 40_000), 20_000);
}

#[test]
fn a_saturated_reactor_with_long_turns_keeps_up_too() {
    let mut cache = Cache::with(Options { memory_bytes: 128 * MIB, ..tessera_sim::options(1) });
    cache.fill("k", 100_000, 1000, 0);
    let readers = [(); 4].map(|()| cache.simulation.connect());
    // At one block a turn, a sweep would take over a minute.
    for turn in 0..2500 {
        let flushes = (0..10).map(|number| format!("flush_prefix {turn}:{number}\r\n"));
        cache.simulation.wire(cache.wire).send(String::from_iter(flushes).as_bytes());
        readers.iter().for_each(|&one| cache.simulation.wire(one).send(&b"mg k\r\n".repeat(100)));
        cache.simulation.turn(0, |bytes| bytes);
        cache.simulation.now_ns += 10_000_000;
    }
    let answered = cache.simulation.wire(cache.wire).replies.len() / "OK\r\n".len();
    assert!(answered >= 24_980, "only {answered} of 25,000 were answered in time");
}

#[test]
fn beyond_the_bound_the_sender_waits_and_none_is_forgotten() {
    let options = Options { steering: SteeringMode::Adaptive, ..tessera_sim::options(2) };
    let (mut cache, count) = (Cache::with(options), MAX_PENDING_FLUSHES as usize + 1000);
    let keys = || (0..count).map(|number| format!("k{number:05}"));
    cache.ask(&keys().map(|key| set(&key, 1, 0)).collect::<String>());
    // A partition that cannot be swept keeps every flush pending.
    let control = cache.simulation.admission().control_handle();
    let give_back = control.borrow_partition(3).unwrap();
    let flushes: String = keys().map(|key| format!("flush_prefix {key}\r\n")).collect();
    let answered = (cache.ask(&flushes) + &cache.wait(3 * SECOND)).matches("OK").count();
    assert_eq!(answered as u64, MAX_PENDING_FLUSHES);

    let other = cache.simulation.connect();
    cache.simulation.wire(other).send(b"version\r\n");
    assert_eq!(cache.wait(SECOND), "");
    assert!(cache.simulation.wire(other).replies.starts_with(b"VERSION"));

    cache.simulation.wake_any(give_back());
    assert_eq!(cache.wait(2 * SECOND).matches("OK").count(), 1000);
    assert_eq!(cache.ask("lru_crawler mgdump all\r\n"), "OK\r\nEN\r\n");
}
