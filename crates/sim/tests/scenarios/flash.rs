//! The flash tier: what it keeps, who waits for the disk, and what a bad disk costs.

use std::time::Duration;

use tessera_flash::{Data, Io};
use tessera_reactor::Options;
use tessera_sim::{Fault, WireId};

use crate::cache::{Cache, MIB, set};

const MOMENT: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

fn cache(memory_mib: usize, flash_mib: usize) -> Cache {
    let memory_bytes = memory_mib * MIB;
    let flash = Some(tessera_sim::flash(flash_mib / 2, 2 * MIB, memory_bytes));
    Cache::with(Options { memory_bytes, flash, ..tessera_sim::options(2) })
}

/// Its first items are on disk.
fn filled(count: usize, bytes: usize) -> Cache {
    let mut cache = cache(8, 128);
    fill(&mut cache, "k", count, bytes);
    cache
}

/// Unlike [`Cache::fill`], it gives writers the time to wait for the disk.
fn fill(cache: &mut Cache, prefix: &str, count: usize, bytes: usize) {
    let mut stored = cache.fill(prefix, count, bytes, 0);
    for _ in 0..1000 {
        if stored == count {
            return;
        }
        stored += cache.wait(MOMENT).matches("STORED").count();
    }
    panic!("only {stored} of {count} were stored");
}

fn is_read(io: &Io) -> bool {
    matches!(io.data, Data::Read(_))
}

fn held(cache: &Cache) -> usize {
    cache.simulation.held_disk_operations().len()
}

fn release_disk(cache: &mut Cache) {
    cache.simulation.holds_disk = |_| false;
    (0..held(cache)).for_each(|_| cache.simulation.finish_disk(0, None));
}

fn other_client(cache: &mut Cache, requests: &str) -> WireId {
    let wire = cache.simulation.connect();
    cache.simulation.wire(wire).send(requests.as_bytes());
    cache.simulation.pass(MOMENT);
    wire
}

fn replies(cache: &mut Cache, wire: WireId) -> String {
    String::from_utf8(std::mem::take(&mut cache.simulation.wire(wire).replies)).unwrap()
}

#[test]
fn five_times_the_memory_is_kept_with_little_overhead() {
    for bytes in [1000, 10_000, 1_000_000] {
        let count = 40 * MIB / bytes;
        let mut cache = filled(count, bytes);
        let [stubs, moved, written] =
            ["extstore_objects_used", "extstore_bytes_written", "flash_disk_bytes_written"]
                .map(|name| cache.stat("", name));
        assert!(stubs > count * 3 / 4 && written * 100 < moved * 103, "{written} for {moved}");
        assert_eq!((cache.hits("k", count), cache.stat("", "evictions")), (count, 0));
    }
}

#[test]
fn an_item_on_flash_takes_its_key_and_at_most_44_bytes() {
    let (mut cache, count) = (cache(64, 256), 200_000);
    cache.ask("extstore item_age 0\r\n");
    fill(&mut cache, "key:", count, 600);
    cache.wait(SECOND);
    assert_eq!(cache.stat("", "extstore_objects_used"), count);
    let key_bytes: usize = (0..count).map(|number| format!("key:{number}").len()).sum();
    let each = (cache.stat("slabs", "total_malloced") - key_bytes) as f64 / count as f64;
    assert!(each <= 44.0, "{each} bytes");
}

#[test]
fn only_a_request_for_the_value_reads_the_disk() {
    let mut cache = filled(3000, 5000);
    cache.simulation.holds_disk = is_read;
    for (request, reply) in [
        ("touch k0 100", "TOUCHED"),
        ("add k1 0 0 1\r\nv", "NOT_STORED"),
        ("delete k2", "DELETED"),
        ("mg k3 s f", "HD s5000 f0"),
        ("md k4 I", "HD"),
        ("replace k5 0 0 1\r\nv", "STORED"),
        ("cas k6 0 0 1 0\r\nv", "EXISTS"),
    ] {
        assert_eq!(cache.ask(&format!("{request}\r\n")), format!("{reply}\r\n"));
    }
    assert_eq!(cache.ask("lru_crawler metadump all\r\n").matches("key=").count(), 2999);
    assert_eq!((held(&cache), cache.stat("", "get_extstore")), (0, 0));
    assert_eq!((cache.ask("mg k4 v\r\n"), held(&cache)), (String::new(), 1));
    release_disk(&mut cache);
    assert!(cache.wait(MOMENT).starts_with("VA 5000 X W\r\nvvv"));
}

#[test]
fn a_slow_read_delays_only_its_own_connection_and_a_multiget_is_read_at_once() {
    let mut cache = filled(6000, 5000);
    cache.simulation.holds_disk = is_read;
    let keys = Vec::from_iter((0..20).map(|number| format!("k{number}")));
    let multiget = other_client(&mut cache, &format!("get {}\r\n", keys.join(" ")));
    let append = other_client(&mut cache, "append k40 0 0 1\r\n!\r\nmg k40 s\r\n");
    assert_eq!(held(&cache), 21);
    assert_eq!(cache.ask("get k5999\r\ndelete k0\r\n").matches("\r\n").count(), 4);
    assert_eq!(cache.fill("new", 100, 5000, 0), 100);

    (1..21).rev().for_each(|place| cache.simulation.finish_disk(place, None));
    cache.wait(MOMENT);
    assert_eq!(
        [multiget, append].map(|one| replies(&mut cache, one)),
        ["", "STORED\r\nHD s5001\r\n"]
    );
    release_disk(&mut cache);
    cache.wait(MOMENT);
    let found = replies(&mut cache, multiget);
    let found = found.lines().filter_map(|line| line.strip_prefix("VALUE ")?.split(' ').next());
    assert_eq!(Vec::from_iter(found), keys);
}

#[test]
fn writers_wait_for_the_disk_and_bypass_it_only_when_it_has_stalled_for_a_second() {
    let mut cache = filled(3000, 5000);
    cache.simulation.holds_disk = |io| !is_read(io);
    let sets: String = (0..3000).map(|number| set(&format!("new{number}"), 5000, 0)).collect();
    let writer = other_client(&mut cache, &sets);
    // A slow disk is not a stalled one.
    for _ in 0..4 {
        cache.wait(SECOND * 3 / 4);
        cache.simulation.finish_disk(0, None);
    }
    assert_eq!(cache.hits("k", 3000), 3000);
    assert!(replies(&mut cache, writer).matches("STORED").count() < 500);
    assert_eq!(["evictions", "flash_stalls"].map(|name| cache.stat("", name)), [0, 0]);

    cache.wait(SECOND + MOMENT);
    assert!(replies(&mut cache, writer).matches("STORED").count() > 2500);
    assert_eq!(["flash_stalls", "flash_is_bypassed"].map(|name| cache.stat("", name)), [1, 1]);
    assert_eq!(cache.stat("", "flash_bypassed"), cache.stat("", "evictions"));

    release_disk(&mut cache);
    fill(&mut cache, "later", 3000, 5000);
    assert_eq!((cache.hits("later", 3000), cache.stat("", "flash_is_bypassed")), (3000, 0));
}

#[test]
fn reads_of_a_stalled_disk_are_misses_and_lose_nothing() {
    let mut cache = filled(3000, 5000);
    cache.simulation.holds_disk = is_read;
    let append = other_client(&mut cache, "append k2 0 0 1\r\n!\r\n");
    assert_eq!(cache.ask("get k0\r\n"), "");
    assert_eq!(cache.wait(SECOND + 4 * MOMENT), "END\r\n");
    assert_eq!(replies(&mut cache, append), "NOT_STORED\r\n");
    assert_eq!((cache.ask("get k1\r\n").as_str(), held(&cache)), ("END\r\n", 2));
    release_disk(&mut cache);
    cache.wait(MOMENT);
    // All but the one that a client was told is not there.
    assert_eq!(cache.hits("k", 3000), 2999);
}

#[test]
fn a_value_that_cannot_be_read_is_gone_for_every_command() {
    let mut cache = filled(3000, 5000);
    cache.simulation.holds_disk = is_read;
    for (number, fault) in
        (100..).zip([Fault::Error, Fault::Short, Fault::Lie, Fault::Flip(20_000)])
    {
        cache.ask(&format!("get k{number}\r\n"));
        cache.simulation.finish_disk(0, Some(fault));
        assert_eq!(cache.wait(MOMENT), "END\r\n", "{fault:?}");
        assert_eq!(cache.ask(&format!("add k{number} 0 0 1\r\nv\r\n")), "STORED\r\n");
    }
    let figures = ["miss_from_extstore", "flash_read_errors", "badcrc_from_extstore"];
    assert_eq!(figures.map(|name| cache.stat("", name)), [4, 2, 2]);
}

#[test]
fn items_that_are_read_often_come_back_and_others_do_not() {
    let mut cache = filled(8000, 5000);
    (0..3).for_each(|_| assert_eq!(cache.hits("k", 6000), 6000));
    assert_eq!(cache.stat("", "recache_from_extstore"), 0);
    (0..4).for_each(|_| assert_eq!(cache.hits("k", 50), 50));
    let reads = cache.stat("", "get_extstore");
    assert_eq!((cache.hits("k", 50), cache.stat("", "get_extstore")), (50, reads));
}

#[test]
fn small_items_stay_while_large_ones_can_make_room() {
    let mut cache = cache(8, 128);
    fill(&mut cache, "first", 1000, 10_000);
    fill(&mut cache, "login", 10_000, 100);
    fill(&mut cache, "chunk", 5000, 10_000);
    assert_eq!((cache.hits("login", 10_000), cache.stat("", "evictions")), (10_000, 0));
}

#[test]
fn when_keys_fill_the_memory_the_oldest_go_and_new_items_keep_their_time() {
    let mut cache = cache(4, 256);
    fill(&mut cache, "old", 10_000, 500);
    fill(&mut cache, "k", 100_000, 500);
    assert_eq!(cache.hits("old", 10_000), 0);
    assert!(cache.stat("", "curr_items") > 45_000);
    let count = 4 * MIB * 45 / 100 / 130;
    fill(&mut cache, "small", count, 100);
    assert_eq!(cache.hits("small", count), count);
}

#[test]
fn a_large_value_is_stored_when_keys_fill_the_memory() {
    let (memory_bytes, mut options) = (4 * MIB, tessera_sim::options(2));
    options.max_item_bytes = 2 * MIB;
    let flash = Some(tessera_sim::flash(64, 4 * MIB, memory_bytes));
    let mut cache = Cache::with(Options { memory_bytes, flash, ..options });
    fill(&mut cache, "k", 100_000, 500);
    fill(&mut cache, "large", 3, 1_900_000);
    assert_eq!(cache.hits("large", 3), 3);
    assert!(cache.stat("", "curr_items") > 10_000);
}

#[test]
fn a_client_that_never_reads_holds_up_writers_only_once() {
    let mut cache = cache(8, 32);
    fill(&mut cache, "k", 2500, 10_000);
    let keys: String = (0..2500).step_by(10).map(|number| format!(" k{number}")).collect();
    cache.stall(format!("get{keys}\r\n").as_bytes());
    let sets: String = (0..8000).map(|number| set(&format!("new{number}"), 10_000, 0)).collect();
    let writer = other_client(&mut cache, &sets);
    cache.wait(SECOND * 3 / 2);
    assert_eq!(replies(&mut cache, writer).matches("STORED").count(), 8000);
    assert_eq!(cache.stat("", "flash_bypassed"), 0);
}

#[test]
fn a_full_disk_drops_its_oldest_values_and_their_items() {
    let mut cache = cache(8, 32);
    fill(&mut cache, "old", 1000, 10_000);
    fill(&mut cache, "k", 8000, 10_000);
    cache.wait(SECOND);
    let [items, dropped] =
        ["curr_items", "extstore_objects_evicted"].map(|name| cache.stat("", name));
    assert!(items > 3400 && items + dropped == 9000, "{items} and {dropped}");
    assert_eq!([cache.hits("old", 1000), cache.hits("k", 8000)], [0, items]);
}

#[test]
fn overwrites_on_a_disk_that_is_80_percent_full_lose_nothing() {
    let (mut cache, rng) = (cache(8, 128), &mut fastrand::Rng::with_seed(1));
    let count = (128 * MIB * 8 / 10 + 6 * MIB) / 10_020;
    fill(&mut cache, "k", count, 10_000);
    for _ in 0..300 {
        let sets: String =
            (0..100).map(|_| set(&format!("k{}", rng.usize(..count)), 10_000, 0)).collect();
        cache.simulation.wire(cache.wire).send(sets.as_bytes());
        cache.wait(MOMENT);
    }
    assert!(cache.stat("", "extstore_compact_rescues") > 10_000);
    assert_eq!(cache.hits("k", count), count);
}

#[test]
fn clients_that_never_read_hold_bounded_memory_and_are_closed_when_it_is_needed() {
    let mut cache = filled(200, 200_000);
    let gets: String = (0..100).map(|number| format!("get k{number}\r\n")).collect();
    let stuck = [(); 20].map(|()| cache.stall(gets.as_bytes()));
    // The read budget is 512 KiB.
    assert!(cache.stat("", "extstore_objects_read") <= 4);
    assert_eq!(cache.ask("get k100\r\n"), "");
    let found = cache.wait(20 * SECOND);
    assert!(found.starts_with("VALUE k100 0 200000\r\n"));
    assert!(cache.stat("", "flash_read_waits") > 0);
    assert!(stuck.iter().any(|&wire| cache.simulation.wire(wire).is_closed_by_server()));
}

#[test]
fn idle_values_go_to_flash_at_their_age_and_used_ones_stay() {
    let mut cache = cache(8, 32);
    assert_eq!(cache.ask("extstore item_age 3\r\nextstore max_sleep 5\r\n"), "OK\r\nOK\r\n");
    fill(&mut cache, "k", 100, 5000);
    for stubs in [0, 0, 90, 90] {
        assert_eq!(cache.hits("k", 10), 10);
        cache.wait(SECOND);
        assert_eq!(cache.stat("", "extstore_objects_used"), stubs);
    }
}
