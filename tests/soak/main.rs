//! Checked traffic for a long time, on a server to which everything else happens at once.
//!
//! `cargo test --release --test soak -- io-uring 1200` runs it on that driver for so many seconds.
//! With `flash` after that, every value is forced to disk.

mod bad_clients;
mod checker;
mod dialect;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::checker::{Checker, Counts};
use crate::dialect::Dialect;
use crate::support::{Client, FORCED_TO_FLASH, MOVING, RESIZING, Server, eventually};

const STEP: Duration = Duration::from_millis(100);
const STEPS_PER_FLUSH: u32 = 70;
const STEPS_PER_RELOAD: u32 = 20;
/// Of the resident memory, until the last third of the run.
const MAX_GROWTH: f64 = 1.1;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// An item that was stored before the nth flush began must be gone once that has ended.
#[derive(Default)]
pub struct Flushes {
    begun: AtomicU64,
    ended: AtomicU64,
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (Some(backend), Some(Ok(seconds))) =
        (arguments.first(), arguments.get(1).map(|one| one.parse()))
    else {
        eprintln!("Usage: cargo test --release --test soak -- io-uring|epoll SECONDS [flash]");
        std::process::exit(64);
    };
    // The other threads would go on to the end.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        HAS_FAILED.store(true, SeqCst);
    }));
    if let Some(driver) = support::driver_flags(backend, "the soak") {
        let has_flash = arguments.get(2).is_some_and(|word| word == "flash");
        soak(&driver, has_flash, Duration::from_secs(seconds));
    }
}

fn soak(driver: &str, has_flash: bool, length: Duration) {
    let config = tempfile::NamedTempFile::new().unwrap();
    configure(config.path(), 0);
    let flash = if has_flash { FORCED_TO_FLASH } else { "" };
    let churn_flags = format!("{MOVING} {RESIZING} {flash} --set partition.churn=true");
    let server =
        Server::start(&format!("{driver} {churn_flags} --config {}", config.path().display()));
    let (address, mut admin, flushes) = (server.address(0), server.connect(), &Flushes::default());
    admin.stats("");
    let (descriptors, end) = (server.descriptors(), Instant::now() + length);
    let goes_on = &|| Instant::now() < end && !HAS_FAILED.load(SeqCst);

    let (samples, counts) = std::thread::scope(|threads| {
        let dialects = [Dialect::Text, Dialect::Meta, Dialect::Binary].repeat(2);
        let checkers = Vec::from_iter((0..).zip(dialects).map(|(seed, dialect)| {
            threads.spawn(move || Checker::new(address, dialect, seed, flushes).run(goes_on))
        }));
        for bad_client in bad_clients::ALL {
            threads.spawn(move || bad_clients::repeat(bad_client, address, goes_on));
        }
        let samples = operate(&server, &mut admin, config.path(), flushes, goes_on);
        (samples, Vec::from_iter(checkers.into_iter().map(|one| one.join().unwrap())))
    });
    let total = |count: fn(&Counts) -> u64| counts.iter().map(count).sum::<u64>();
    let (hits, closes) = (total(|one| one.hits), total(|one| one.closes));
    println!(
        "{} requests, {hits} values checked, {} flushes",
        total(|one| one.requests),
        flushes.ended.load(SeqCst)
    );
    assert!(counts.iter().all(|one| one.hits > 100), "a client has checked next to nothing");

    let evicted = if has_flash { "extstore_objects_evicted" } else { "evictions" };
    let [evictions, kicks, connections] =
        [evicted, "stalled_kicks", "total_connections"].map(|name| admin.stat("", name));
    let [moves, migrations, parks] = ["partition_moves", "migrations", "parks"]
        .map(|name| admin.by_reactor(name).iter().sum::<i64>());
    println!(
        "{evictions} evictions, {moves} partition moves, {migrations} connection moves, {parks} parks"
    );
    println!(
        "{connections} connections, {kicks} closed as stalled, of which {closes} checked values"
    );
    assert!(evictions > 0 && closes <= kicks as u64);
    server.assert_churned(&churn_flags, 10);
    eventually("only our connection is left", || admin.stat("", "curr_connections") == 1);
    eventually("the descriptors are as at the start", || server.descriptors() == descriptors);

    let by_third = |figure: fn(&[f64]) -> f64| {
        let thirds = samples.chunks(samples.len().div_ceil(3));
        Vec::from_iter(thirds.map(|third| figure(third) / f64::from(1 << 20)))
    };
    let peaks = by_third(|third| third.iter().copied().fold(0.0, f64::max));
    let means = by_third(|third| third.iter().sum::<f64>() / third.len() as f64);
    println!("MiB in each third: peaks {peaks:.1?}, means {means:.1?}");
    println!("Descriptors before and after: {descriptors}");
    // With flash, values leave memory at once, and the peak swings with what is in transit.
    let growth = if has_flash { means[2] / means[1] } else { peaks[2] / peaks[0] };
    assert!(growth <= MAX_GROWTH, "memory has grown");
    assert!(server.stop(Signal::SIGTERM).success());
    println!("PASSED: {length:?} with {driver}");
}

/// Does what operators do. Gives the resident bytes at each step.
fn operate(
    server: &Server,
    admin: &mut Client,
    config: &Path,
    flushes: &Flushes,
    goes_on: &dyn Fn() -> bool,
) -> Vec<f64> {
    let step = |number: u32| {
        std::thread::sleep(STEP);
        if number.is_multiple_of(STEPS_PER_FLUSH) {
            flushes.begun.fetch_add(1, SeqCst);
            // A checker's keys begin with its number.
            let commands = match number.is_multiple_of(2 * STEPS_PER_FLUSH) {
                true => vec!["flush_all".into()],
                false => Vec::from_iter((0..10).map(|digit| format!("flush_prefix {digit}"))),
            };
            commands.iter().for_each(|command| assert_eq!(admin.ask(command), "OK"));
            flushes.ended.fetch_add(1, SeqCst);
        }
        if number.is_multiple_of(STEPS_PER_RELOAD) {
            let limit_bytes = configure(config, number / STEPS_PER_RELOAD);
            server.signal(Signal::SIGHUP);
            eventually("it has reloaded", || admin.stat("", "limit_maxbytes") == limit_bytes);
            admin.send("lru_crawler metadump all\r\n");
            while admin.raw_line() != "END\r\n" {}
        }
        let groups =
            ["", "items", "conns", "reactors", "hotkeys", "bigkeys", "namespaces", "sizing"];
        admin.stats(groups[number as usize % groups.len()]);
        server.resident_bytes("VmRSS")
    };
    (1..).take_while(|_| goes_on()).map(step).collect()
}

/// Gives the memory limit.
fn configure(path: &Path, round: u32) -> i64 {
    let (mebibytes, mode) = [(32, "adaptive"), (16, "eventfd")][round as usize % 2];
    let namespace = format!("namespace = {{ prefix = \"{}-\", reserve = 2 }}", round % 3);
    let text = format!("memory.limit = {mebibytes}\nsteering.mode = \"{mode}\"\n{namespace}\n");
    std::fs::write(path, text).unwrap();
    mebibytes << 20
}
