//! The figures that operators size a cache by, and the scans of their tools.

use std::time::Duration;

use crate::cache::{Cache, MIB, set};

#[test]
fn ages_tell_how_long_items_last() {
    let mut cache = Cache::new(3, 8 * MIB, true);
    for second in 0..100 {
        cache.fill(&format!("{second}:"), 200, 1000, 0);
        cache.wait(Duration::from_secs(1));
    }
    cache.ask(&set("rare", 50, 0));
    cache.wait(Duration::from_secs(3));
    let lifetime = cache.stat("", "curr_items") / 200;
    assert!((30..40).contains(&lifetime));
    for (group, name, expected) in
        [("", "eviction_age", lifetime + 3), ("items", "items:4:evicted_time", lifetime)]
    {
        let seconds = cache.stat(group, name);
        assert!(seconds.abs_diff(expected) <= 3, "{name} is {seconds} and not {expected}");
    }
    assert!((lifetime..=lifetime + 8).contains(&cache.stat("items", "items:4:age")));
    assert_eq!(cache.stat("items", "items:1:age"), 3);
}

#[test]
fn hits_are_counted_by_class() {
    let mut cache = Cache::new(2, 8 * MIB, true);
    cache.ask(&(set("large", 1000, 0) + "set n 0 0 1\r\n5\r\n"));
    cache.ask("get large large n\r\nmg large v\r\nincr n 1\r\nincr n 1\r\ndecr n 1\r\n");
    cache.ask("touch large 0\r\ngat 0 n\r\ndelete large\r\n");
    for (name, small, large) in [
        ("get_hits", 1, 3),
        ("incr_hits", 2, 0),
        ("decr_hits", 1, 0),
        ("touch_hits", 1, 1),
        ("delete_hits", 0, 1),
    ] {
        let by_class = [1, 4].map(|class| cache.stat("slabs", &format!("{class}:{name}")));
        assert_eq!((by_class, cache.stat("", name)), ([small, large], small + large), "{name}");
    }
    (0..50).for_each(|_| _ = cache.simulation.connect());
    assert!((51..200).contains(&cache.stat("", "connection_structures")));
}

/// Gives the turns that the cache is busy for, and the replies. Each turn takes a millisecond.
fn scan(cache: &mut Cache, request: &str, leave: fn(&mut tessera_sim::Wire)) -> (usize, String) {
    let (simulation, mut turns) = (&mut cache.simulation, 0);
    let id = simulation.connect();
    simulation.wire(id).send(request.as_bytes());
    while simulation.is_runnable(0) {
        simulation.turn(0, |bytes| bytes);
        (turns, simulation.now_ns) = (turns + 1, simulation.now_ns + 1_000_000);
        if turns == 3 {
            leave(simulation.wire(id));
        }
    }
    (turns, String::from_utf8(simulation.wire(id).replies.clone()).unwrap())
}

#[test]
fn a_scan_reads_no_more_than_it_has_to() {
    let mut cache = Cache::new(1, 64 * MIB, true);
    cache.fill("key", 200_000, 1, 0);
    cache.fill("rare", 1, 1000, 0);
    let (whole_turns, whole) = scan(&mut cache, "stats cachedump 4 0\r\n", |_| {});
    assert!(whole_turns > 300 && whole.starts_with("ITEM rare0 "));

    let (turns, reply) = scan(&mut cache, "stats cachedump 9 0\r\n", |_| {});
    assert!(turns < 10 && reply == "END\r\n", "an empty class took {turns} turns");
    let (turns, _) = scan(&mut cache, "stats cachedump 4 0\r\n", |wire| wire.reset());
    assert!(turns < 70, "it went on for {turns} turns without a client");
    let (_, reply) = scan(&mut cache, "stats cachedump 4 0\r\n", |wire| wire.half_close());
    assert!(reply.lines().filter(|line| !line.is_empty()).eq(whole.lines()), "{reply}");
}
