//! `stats sizing`, against caches that really have those sizes.

use std::time::Duration;

use fastrand::Rng;
use tessera_reactor::{Eviction, Options, SIMULATED_SIZES};

use crate::cache::{Cache, MIB, set};

const MEMORY: usize = 8 * MIB;
const TOLERANCE: f64 = 0.02;

/// Gets keys in bursts, and sets those that miss.
fn look_aside(cache: &mut Cache, keys: &[u32], value_bytes: usize, exptime: u32) {
    for burst in keys.chunks(50) {
        let gets: String = burst.iter().map(|key| format!("mg {key}\r\n")).collect();
        let replies = cache.ask(&gets);
        let missed = burst.iter().zip(replies.lines()).filter(|(_, reply)| *reply == "EN");
        cache.ask(
            &missed.map(|(key, _)| set(&key.to_string(), value_bytes, exptime)).collect::<String>(),
        );
        cache.wait(Duration::from_millis(5));
    }
}

fn zipf(keys: u32, exponent: f64, requests: usize) -> Vec<u32> {
    let (mut rng, power) = (Rng::with_seed(1), 1.0 - exponent);
    let draw = |_| (1.0 + rng.f64() * (f64::from(keys).powf(power) - 1.0)).powf(1.0 / power) as u32;
    (0..requests).map(draw).collect()
}

fn estimates(cache: &mut Cache) -> [f64; 4] {
    let stats = cache.ask("stats sizing\r\n");
    SIMULATED_SIZES.map(|size| {
        let (_, rest) = stats.split_once(&format!("STAT miss_ratio_{size}x ")).unwrap();
        rest.lines().next().unwrap().parse().unwrap()
    })
}

fn assert_accurate(eviction: Eviction, play: impl Fn(&mut Cache)) {
    let mut caches = SIMULATED_SIZES.map(|size| {
        let memory_bytes = (MEMORY as f64 * size) as usize;
        let mut cache = Cache::with(Options { memory_bytes, eviction, ..tessera_sim::options(1) });
        play(&mut cache);
        cache
    });
    let real = (caches.each_mut())
        .map(|cache| cache.stat("", "get_misses") as f64 / cache.stat("", "cmd_get") as f64);
    let estimates = estimates(&mut caches[1]);
    let is_close = real.iter().zip(estimates).all(|(real, one)| (real - one).abs() < TOLERANCE);
    assert!(is_close, "{estimates:?} against {real:?}");
    assert!(real[0] - real[3] > 4.0 * TOLERANCE, "the size hardly matters: {real:?}");
}

#[test]
fn it_predicts_look_aside_reads_under_both_policies() {
    let keys = zipf(200_000, 0.9, 300_000);
    for eviction in [Eviction::Balanced, Eviction::Frequency] {
        assert_accurate(eviction, |cache| look_aside(cache, &keys, 500, 0));
    }
}

#[test]
fn it_knows_that_memory_does_not_bring_back_what_has_expired_or_was_flushed() {
    let keys = zipf(40_000, 0.7, 100_000);
    assert_accurate(Eviction::Balanced, |cache| {
        look_aside(cache, &keys, 1000, 5);
        cache.ask("flush_all\r\n");
        look_aside(cache, &keys, 1000, 0);
    });
    let mut cache = Cache::new(2, MEMORY, true);
    cache.fill("k", 4000, 100, 0);
    cache.ask("flush_prefix k1\r\n");
    assert_eq!(cache.hits("k", 4000), 4000 - 1111);
    let [.., real, _, larger] = estimates(&mut cache);
    assert!(real > 0.27 && larger == real, "{real}, {larger}");
}

#[test]
fn it_predicts_items_that_are_written_first_and_read_once() {
    assert_accurate(Eviction::Balanced, |cache| {
        let mut rng = Rng::with_seed(1);
        for first in (0..150_000_u32).step_by(50) {
            // A session is read after a delay of up to three times the memory.
            let mut request = |number: u32| {
                let earlier = number.checked_sub(rng.u32(..48_000));
                set(&number.to_string(), 500, 0)
                    + &earlier
                        .filter(|one| one % 2 == 0)
                        .map_or(String::new(), |one| format!("mg {one}\r\n"))
            };
            cache.ask(&(first..first + 50).map(&mut request).collect::<String>());
        }
    });
}

#[test]
fn it_covers_the_last_hour_or_what_followed_a_reset() {
    let mut cache = Cache::new(2, MEMORY, true);
    assert_eq!(estimates(&mut cache), [0.0; 4]);
    cache.hits("k", 1000);
    cache.wait(Duration::from_secs(1800));
    cache.fill("k", 1000, 10, 0);
    cache.hits("k", 1000);
    assert_eq!(estimates(&mut cache)[1], 0.5);
    cache.wait(Duration::from_secs(1900));
    assert_eq!((estimates(&mut cache), cache.stat("sizing", "gets")), ([0.0; 4], 1000));
    assert!((3540..3600).contains(&cache.stat("sizing", "window_seconds")));
    cache.hits("k", 10);
    cache.ask("stats reset\r\n");
    cache.hits("absent", 2000);
    assert_eq!((estimates(&mut cache), cache.stat("sizing", "gets")), ([1.0; 4], 2000));
}

#[test]
fn it_says_when_it_has_no_estimate() {
    let flash = Some(tessera_sim::flash(64, 128 << 10, MEMORY));
    for (options, status) in [
        (Options { sizing: false, ..tessera_sim::options(1) }, "off"),
        (Options { evictions: false, ..tessera_sim::options(1) }, "unsupported"),
        (Options { flash, ..tessera_sim::options(1) }, "unsupported"),
    ] {
        let reply = Cache::with(options).ask("stats sizing\r\n");
        assert_eq!(reply, format!("STAT status {status}\r\nEND\r\n"));
    }
}
