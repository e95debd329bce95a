//! Finding the keys that fill the network and the memory.

use std::time::Duration;

use tessera_reactor::{Features, Options};

use crate::cache::{Cache, MIB, set};

#[test]
fn a_large_value_that_is_seldom_read_leads_by_bytes() {
    let mut cache = Cache::new(3, 64 * MIB, true);
    cache.fill("background", 20_000, 100, 0);
    cache.ask(&(set("large", 600_000, 0) + &set("small", 10, 0) + &set("touched", 900_000, 0)));
    for round in 0..250 {
        let background =
            (0..400).map(|one| format!("get background{}\r\n", round % 50 * 400 + one));
        let others = "get small\r\n".repeat(100) + &"touch touched 0\r\n".repeat(30);
        cache.ask(&(background.collect::<String>() + &others + "get large\r\n"));
        let wait_ns = 10_000_000 - cache.simulation.now_ns % 10_000_000;
        cache.wait(Duration::from_nanos(wait_ns));
    }
    assert!(cache.ask("stats hotkeys\r\n").starts_with("STAT 1:key small\r\n"));
    assert_eq!(cache.stat("hotkeys", "1:value_bytes"), 10);
    assert!((80_000..120_000).contains(&cache.stat("hotkeys", "1:bytes_per_second")));
    assert!(cache.ask("stats hotkeys bytes\r\n").starts_with("STAT 1:key large\r\n"));
    assert_eq!(cache.stat("hotkeys bytes", "1:value_bytes"), 600_000);
    assert!((95..=105).contains(&cache.stat("hotkeys bytes", "1:reads_per_second")));
    assert!((57_000_000..63_000_000).contains(&cache.stat("hotkeys bytes", "1:bytes_per_second")));
    assert!(cache.stat("hotkeys bytes", "2:bytes_per_second") < 1_000_000);
}

#[test]
fn it_is_found_even_if_it_is_read_less_than_once_a_second() {
    let mut cache = Cache::new(2, 64 * MIB, true);
    cache.ask(&(set("large", 600_000, 0) + &set("small", 50, 0)));
    for second in 0..30 {
        cache.ask(&("get small\r\n".repeat(600) + ["get large\r\n", "", ""][second % 3]));
        cache.wait(Duration::from_secs(1));
    }
    assert!(cache.ask("stats hotkeys bytes\r\n").starts_with("STAT 1:key large\r\n"));
    assert!((180_000..250_000).contains(&cache.stat("hotkeys bytes", "1:bytes_per_second")));
    cache.wait(Duration::from_secs(12));
    assert_eq!(cache.ask("stats hotkeys bytes\r\n"), "END\r\n");
}

#[test]
fn the_largest_items_are_listed_in_order_wherever_their_values_are() {
    for flash in [None, Some(tessera_sim::flash(512, 128 << 10, 8 * MIB).churning())] {
        let mut cache = Cache::with(Options { flash, ..tessera_sim::options(3) });
        assert_eq!(cache.ask("stats bigkeys\r\n"), "END\r\n");
        cache.fill("small", 20_000, 100, 0);
        for number in 1..=50 {
            cache.ask(&set(&format!("big{number}"), number * 1000, 0));
        }
        cache
            .ask(&(set("flushed", 70_000, 0) + &set("a\x1b[2J", 60_000, 0) + "flush_prefix f\r\n"));
        let stats = cache.ask("stats bigkeys\r\n");
        let keys = Vec::from_iter(stats.lines().filter_map(|line| line.split(":key ").nth(1)));
        assert_eq!(keys[0], "a%1B[2J");
        assert_eq!(keys[1..], Vec::from_iter((20..=50).rev().map(|number| format!("big{number}"))));
        assert_eq!(cache.stat("bigkeys", "32:value_bytes"), 20_000);
    }
}

#[test]
fn without_dumps_no_protocol_shows_a_key() {
    let features = Features { dumps: false, ..Features::default() };
    let mut cache = Cache::with(Options { features, ..tessera_sim::options(1) });
    cache.fill("secret", 1, 100, 0);
    for group in ["bigkeys", "hotkeys", "hotkeys bytes"] {
        assert!(cache.ask(&format!("stats {group}\r\n")).starts_with("CLIENT_ERROR"));
        let (binary, mut packet) = (cache.simulation.connect(), vec![0; 24]);
        (packet[0], packet[1]) = (0x80, 0x10);
        (packet[3], packet[11]) = (group.len() as u8, group.len() as u8);
        cache.simulation.wire(binary).send(&[&packet, group.as_bytes()].concat());
        cache.simulation.settle();
        let reply = &cache.simulation.wire(binary).replies;
        assert_eq!(
            (&reply[..2], reply[7], &reply[24..]),
            (&[0x81, 0x10][..], 1, &b"Not found"[..])
        );
    }
}
