//! Namespaces: their figures, and what their reserves keep.

use std::time::Duration;

use fastrand::Rng;
use tessera_reactor::{Eviction, Namespace, Options};

use crate::cache::{Cache, MIB, set};

const MEMORY: usize = 16 * MIB;

fn namespaces(list: &[(&str, usize)]) -> Vec<Namespace> {
    let one = |&(prefix, reserve_bytes): &(&str, usize)| Namespace {
        prefix: prefix.as_bytes().into(),
        reserve_bytes,
    };
    list.iter().map(one).collect()
}

fn options(reactors: u16, list: &[(&str, usize)]) -> Options {
    Options { memory_bytes: MEMORY, namespaces: namespaces(list), ..tessera_sim::options(reactors) }
}

fn reload(cache: &mut Cache, list: &[(&str, usize)]) {
    let control = cache.simulation.admission().control_handle();
    cache.simulation.wake_any(control.set_namespaces(&namespaces(list)));
}

/// In pieces, so that no request is huge.
fn write(cache: &mut Cache, prefix: &str, total_bytes: usize, value_bytes: usize) {
    let count = (MIB / (value_bytes + 30)).max(1);
    for piece in 0..total_bytes / (count * (value_bytes + 30)) {
        let sets =
            (0..count).map(|number| set(&format!("{prefix}{piece}:{number}"), value_bytes, 0));
        let replies = cache.ask(&sets.collect::<String>()) + &cache.wait(Duration::from_millis(5));
        assert_eq!(replies, "STORED\r\n".repeat(count));
    }
}

/// `prefixes` are in the order of `stats namespaces`.
fn assert_agrees_with_dump(cache: &mut Cache, prefixes: &[&str]) {
    cache.wait(Duration::from_secs(6));
    let mut expected = vec![[0; 2]; prefixes.len() + 1];
    for line in cache.ask("lru_crawler metadump all\r\n").lines().filter(|one| one.contains('=')) {
        let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name)).unwrap();
        let number = prefixes.iter().rposition(|prefix| field("key=").starts_with(prefix));
        let [items, bytes] = &mut expected[number.map_or(0, |number| number + 1)];
        (*items, *bytes) = (*items + 1, *bytes + field("size=").parse::<usize>().unwrap());
    }
    assert_eq!(cache.stat("namespaces", "counting"), 0);
    for (number, expected) in expected.into_iter().enumerate() {
        let name = if number == 0 { "other".into() } else { number.to_string() };
        let mut stat = |figure| cache.stat("namespaces", &format!("{name}:{figure}"));
        assert_eq!([stat("items"), stat("bytes") + stat("flash_bytes")], expected, "{name}");
        assert!(expected[0] > 0, "{name} is empty");
    }
}

#[test]
fn the_figures_agree_with_a_dump_through_evictions_and_reloads() {
    for flash in [None, Some(tessera_sim::flash(64, 128 << 10, 4 * MIB))] {
        let lists: [&[_]; 2] = [&[("a", 0), ("ab", MIB), ("c", 0)], &[("ab", 0), ("b", MIB / 2)]];
        let mut cache =
            Cache::with(Options { memory_bytes: 4 * MIB, flash, ..options(3, lists[0]) });
        let mut rng = Rng::with_seed(1);
        for round in 1..5 {
            let mut request = || {
                let key =
                    format!("{}{}", ["a", "ab", "b", "c", "d"][rng.usize(..5)], rng.u16(..3000));
                match rng.u8(..40) {
                    0 => set(&key, 20_000, 0),
                    1 => set(&key, 100, 2),
                    2 => format!("delete {key}\r\n"),
                    3 => format!("append {key} 0 0 1\r\nv\r\n"),
                    4 => format!("md {key} I E77\r\n"),
                    5 => format!("flush_prefix {key}\r\n"),
                    6..20 => format!("get {key}\r\n"),
                    _ => set(&key, rng.usize(..1500), 0),
                }
            };
            let [before, after] =
                [(); 2].map(|()| (0..5000).map(|_| request()).collect::<String>());
            cache.ask(&before);
            // The count runs beside these requests.
            reload(&mut cache, lists[round % 2]);
            cache.ask(&after);
            let prefixes = Vec::from_iter(lists[round % 2].iter().map(|one| one.0));
            assert_agrees_with_dump(&mut cache, &prefixes);
        }
    }
}

#[test]
fn events_count_for_the_longest_prefix_and_outlast_a_reload() {
    let mut cache = Cache::with(options(2, &[(":1:", 0), (":1:session", 0)]));
    cache.fill(":1:session", 3, 10, 0);
    cache.fill(":1:view", 5, 10, 0);
    assert_eq!(
        [cache.hits(":1:session", 4), cache.hits(":1:view", 7), cache.hits("x", 9)],
        [3, 5, 0]
    );
    reload(&mut cache, &[(":1:", 0), (":1:session", 0), ("!", 0)]);
    write(&mut cache, "!", 3 * MEMORY, 1000);
    let mut events = |name: &str| {
        ["hits", "misses", "writes", "evictions"]
            .map(|event| cache.stat("namespaces", &format!("{name}:{event}")))
    };
    let all = ["1", "2", "3", "other"].map(&mut events);
    assert_eq!(
        all[1..].iter().map(|one| &one[..3]).collect::<Vec<_>>(),
        [[5, 2, 5], [3, 1, 3], [0, 9, 0]]
    );
    assert_eq!(all.iter().map(|one| one[3]).sum::<usize>(), cache.stat("", "evictions"));
    cache.ask("stats reset\r\n");
    assert_eq!(["hits", "writes"].map(|one| cache.stat("namespaces", &format!("2:{one}"))), [0; 2]);
}

#[test]
fn a_reserve_keeps_unread_items_through_ten_times_the_memory() {
    let flash = || Some(tessera_sim::flash(64, 128 << 10, MEMORY));
    for (reactors, eviction, flash, own_bytes, other_bytes) in [
        (1, Eviction::Balanced, None, 1000, 1000),
        (4, Eviction::Balanced, None, 50, 1_000_000),
        (2, Eviction::Balanced, None, 100_000, 300),
        (3, Eviction::Frequency, None, 1000, 5000),
        (2, Eviction::Balanced, flash(), 1000, 5000),
    ] {
        let mut cache = Cache::with(Options {
            eviction,
            flash,
            ..options(reactors, &[("session:", MEMORY / 2)])
        });
        write(&mut cache, "earlier", MEMORY, other_bytes);
        let count = MEMORY / 2 / (own_bytes + 34);
        assert_eq!(cache.fill("session:", count, own_bytes, 0), count);
        write(&mut cache, "batch", 10 * MEMORY, other_bytes);
        assert_eq!(cache.hits("session:", count), count, "{own_bytes} beside {other_bytes} bytes");
        assert_eq!(cache.stat("namespaces", "1:evictions"), 0);
    }
}

#[test]
fn the_others_have_what_a_reserve_does_not_use_and_get_their_time_in_it() {
    for held_bytes in [0, MEMORY / 4, MEMORY / 2] {
        let mut cache = Cache::with(options(2, &[("session:", MEMORY / 2)]));
        cache.fill("session:", held_bytes / 1030, 1000, 0);
        write(&mut cache, "earlier", 2 * MEMORY, 1000);
        let left_bytes = MEMORY - held_bytes;
        assert!(cache.stat("namespaces", "other:bytes") > left_bytes - MEMORY / 5);
        for round in 0..3 {
            let count = left_bytes * 45 / 100 / 1030;
            cache.fill(&format!("new{round}:"), count, 1000, 0);
            assert_eq!(cache.hits(&format!("new{round}:"), count), count, "beside {held_bytes}");
        }
    }
}

#[test]
fn what_exceeds_a_reserve_is_evicted_and_so_is_the_rest_once_it_is_gone() {
    let mut cache = Cache::with(options(2, &[("session:", 4 * MIB)]));
    write(&mut cache, "session:", 2 * MEMORY, 1000);
    write(&mut cache, "batch", 8 * MEMORY, 1000);
    let held_bytes = cache.stat("namespaces", "1:bytes");
    assert!((4 * MIB - 2000..4 * MIB + MIB / 4).contains(&held_bytes), "{held_bytes}");
    assert_eq!(cache.ask("cache_memlimit 8\r\n"), "OK\r\n");
    reload(&mut cache, &[("session:", 5 * MIB)]);
    assert!(cache.ask("cache_memlimit 9\r\n").starts_with("MEMLIMIT_ADJUST_FAILED"));
    reload(&mut cache, &[("session:", 0)]);
    write(&mut cache, "later", 8 * MEMORY, 1000);
    assert_eq!(cache.stat("namespaces", "1:items"), 0);
}

#[test]
fn a_value_that_cannot_fit_beside_the_reserves_is_refused() {
    let options = options(2, &[("session:", MEMORY / 2)]);
    let mut cache = Cache::with(Options { max_item_bytes: MEMORY / 2, ..options });
    cache.fill("session:", 8000, 1000, 0);
    let reply = cache.ask(&set("huge", MEMORY / 2 - 100, 0)) + &cache.wait(Duration::from_secs(10));
    assert_eq!(reply, "SERVER_ERROR out of memory storing object\r\n");
    assert_eq!([cache.hits("session:", 8000), cache.fill("small", 1000, 1000, 0)], [8000, 1000]);
}
