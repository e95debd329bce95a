//! A cache that must not evict.

use std::time::Duration;

use tessera_reactor::Options;

use crate::cache::{Cache, MIB, set};

const NO_MEMORY: &str = "SERVER_ERROR out of memory storing object\r\n";
const SIZES: [(usize, usize); 6] =
    [(8, 20), (200, 20), (8, 1000), (8, 3000), (8, 10_000), (8, 150_000)];

/// All its items are of one size.
struct Full {
    cache: Cache,
    key_bytes: usize,
    value_bytes: usize,
    items: usize,
}

impl Full {
    fn new(reactors: u16, (key_bytes, value_bytes): (usize, usize)) -> Self {
        let options = tessera_sim::options(reactors);
        let cache = Cache::with(Options { memory_bytes: 16 * MIB, evictions: false, ..options });
        let mut full = Self { cache, key_bytes, value_bytes, items: 0 };
        while full.store('a', full.items..full.items + 1, value_bytes) == 1 {
            full.items += 1;
        }
        full
    }

    fn store(&mut self, prefix: char, numbers: impl Iterator<Item = usize>, bytes: usize) -> usize {
        let width = self.key_bytes;
        let sets = numbers.map(|one| set(&format!("{prefix}{one:0width$}"), bytes, 0));
        self.cache.ask(&String::from_iter(sets)).matches("STORED").count()
    }

    fn delete(&mut self, numbers: impl Iterator<Item = usize>) -> usize {
        let width = self.key_bytes;
        let deletes = numbers.map(|one| format!("delete a{one:0width$}\r\n"));
        self.cache.ask(&String::from_iter(deletes)).matches("DELETED").count()
    }
}

fn each_full_cache(check: impl Fn(Full, String)) {
    for (reactors, sizes) in [1, 3].into_iter().cycle().zip(SIZES) {
        check(Full::new(reactors, sizes), format!("{sizes:?} with {reactors} reactors"));
    }
}

#[test]
fn each_delete_frees_memory_for_exactly_one_item_of_its_size() {
    each_full_cache(|mut full, case| {
        assert_eq!(full.store('b', 0..200, full.value_bytes), 0, "{case}");
        // Enough rounds to use up all memory that was spare.
        for (round, prefix) in ('c'..='r').enumerate() {
            let deleted = full.delete((round..full.items).step_by(100));
            assert_eq!(full.store(prefix, 0..deleted + 20, full.value_bytes), deleted, "{case}");
        }
        assert_eq!(full.cache.stat("", "curr_items"), full.items, "{case}");
    });
}

#[test]
fn a_value_that_is_no_larger_can_always_be_overwritten() {
    each_full_cache(|mut full, case| {
        for bytes in [full.value_bytes, full.value_bytes - 1] {
            let keys = (0..full.items).step_by(3);
            assert_eq!(full.store('a', keys.clone(), bytes), keys.len(), "{case}");
        }
        assert_eq!(full.cache.stat("", "evictions"), 0);
    });
}

#[test]
fn expired_items_free_memory_and_refusals_are_counted_by_class() {
    let mut cache = Cache::new(3, 4 * MIB, false);
    let stored = cache.fill("a", 5000, 1000, 5);
    assert_eq!(cache.ask(&set("large", 500_000, 0)), NO_MEMORY);
    assert_eq!(cache.stat("items", "items:4:outofmemory"), 5000 - stored);
    assert_eq!(cache.stat("items", "items:13:outofmemory"), 1);
    cache.wait(Duration::from_secs(5));
    assert_eq!(cache.fill("b", 5000, 1000, 0), stored);
}

#[test]
fn without_evictions_full_is_server_wide_and_nothing_is_lost() {
    let mut cache = Cache::new(3, 4 * MIB, false);
    let stored = cache.fill("a", 5000, 1000, 0);
    assert!((3600..4100).contains(&stored), "{stored}");
    assert_eq!(cache.hits("a", 5000), stored);
    assert_eq!(cache.ask(&set("large", 500_000, 0)), NO_MEMORY);

    let deletes: String = (0..1000).map(|number| format!("delete a{}\r\n", number * 3)).collect();
    cache.ask(&deletes);
    assert_eq!(cache.ask(&set("large", 500_000, 0)), "STORED\r\n");
    assert_eq!(cache.ask("flush_all\r\n"), "OK\r\n");
    assert_eq!(cache.fill("b", 3600, 1000, 0), 3600);
    assert_eq!(cache.stat("", "evictions"), 0);
}

#[test]
fn a_cache_above_a_lowered_limit_refuses_writes_until_enough_is_deleted() {
    let mut full = Full::new(1, (8, 1000));
    assert_eq!(full.cache.ask("cache_memlimit 8\r\n"), "OK\r\n");
    for tenth in 0..6 {
        assert_eq!(full.cache.ask(&set("new", 1000, 0)), NO_MEMORY);
        full.delete((tenth..full.items).step_by(10));
    }
    assert_eq!(full.store('b', 0..1000, 1000), 1000);
    assert!(full.cache.stat("slabs", "total_malloced") <= 8 * MIB);
}

#[test]
fn memory_is_reserved_to_replace_the_largest_item_while_that_lives() {
    let mut full = Full::new(3, (8, 1000));
    full.delete(0..1000);
    assert_eq!(full.cache.ask(&set("large", 400_000, 0)), "STORED\r\n");
    let grows =
        |bytes| (full.cache.ask(&set("large", bytes, 0).repeat(2))).matches("STORED").count();
    let stored = Vec::from_iter((400_000..900_000).step_by(50_000).map(grows));
    assert!(stored.contains(&0) && !stored.contains(&1), "{stored:?}");

    full.cache.ask("delete large\r\n");
    assert_eq!(full.store('b', 0..2000, 1000), 1000);
}
