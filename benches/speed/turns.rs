//! How long one turn takes while the store does its bulk work, in thread CPU time.

use std::time::Duration;

use nix::time::ClockId;
use tessera_load::Latencies;
use tessera_load::report::{Table, number, whole};
use tessera_reactor::{Namespace, Options};
use tessera_sim::{Simulation, StandaloneReactor};

use crate::report::Report;
use crate::{Bench, ITEMS, Result, pin};

const REQUESTS_PER_TURN: u64 = 16;
const TARGET_US: f64 = 200.0;
const SECOND_NS: u64 = 1_000_000_000;
/// Enough to fill 1 GiB.
const OVERFLOWING_ITEMS: u64 = 5 * ITEMS;

struct TimedReactor {
    reactor: StandaloneReactor,
    next_key: u64,
    turns: Latencies,
}

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut simulation =
        Simulation::new(Options { memory_bytes: 1 << 30, ..tessera_sim::options(1) });
    simulation.connect();
    let admission = simulation.admission();
    let control = admission.control_handle();
    pin(&[bench.server_cpu])?;
    // As in the server. It sleeps for good once the cache is full.
    std::thread::spawn(move || admission.keep_memory_warm());
    pin(&[bench.client_cpu])?;
    let reactor = simulation.into_standalone().remove(0);
    let timed = &mut TimedReactor { reactor, next_key: 0, turns: Latencies::default() };
    let mut report = Report::default();
    let mut table =
        Table::new(["While the store", "Turns measured", "p50, µs", "p99.9, µs", "Longest, µs"]);
    let mut add_row = |name: &str, timed: &mut TimedReactor| {
        let turns = std::mem::take(&mut timed.turns);
        let [p50, tail, max] =
            [50.0, 99.9, 100.0].map(|p| turns.percentile_us(p).unwrap_or(f64::NAN));
        report.target(format!("{name}: p99.9 is under {TARGET_US} µs"), tail < TARGET_US);
        table.push([name.into(), whole(turns.count()), number(p50), number(tail), number(max)]);
    };

    timed.insert(3 * ITEMS, 0)?;
    timed.expect("evictions 0")?;
    add_row("Grows its index", timed);

    timed.insert(OVERFLOWING_ITEMS, 0)?;
    timed.turns = Latencies::default();
    timed.insert(3 * ITEMS, 0)?;
    timed.expect("evictions 0").err().ok_or("nothing was evicted")?;
    add_row("Evicts", timed);

    // One reactor needs no waking, since it is given its turns here.
    let namespaces = [Namespace { prefix: b"0"[..].into(), reserve_bytes: 0 }];
    for namespaces in [&namespaces[..], &[]] {
        _ = control.set_namespaces(namespaces);
        timed.turn(b"")?;
        timed.read_until_idle()?;
    }
    add_row("Counts its items for new namespaces", timed);

    timed.turn(b"flush_prefix 0\r\n")?;
    timed.read_until_idle()?;
    timed.expect("curr_items 0")?;
    add_row("Frees all items after `flush_prefix`", timed);
    timed.insert(OVERFLOWING_ITEMS, 0)?;

    // A flush takes few turns, so it takes several for a percentile.
    let mut flushes = Latencies::default();
    for _ in 0..5 {
        timed.turns = Latencies::default();
        timed.turn(b"flush_all\r\n")?;
        timed.read_until_idle()?;
        flushes.add(&timed.turns);
        timed.expect("curr_items 0")?;
        timed.insert(OVERFLOWING_ITEMS, 60)?;
    }
    timed.turns = flushes;
    add_row("Frees all items after `flush_all`", timed);

    timed.reactor.now_ns += 61 * SECOND_NS;
    timed.read_until_idle()?;
    timed.expect("curr_items 0")?;
    add_row("Frees items that all expired at once", timed);

    report.table("turns", table, Vec::new());
    Ok(report)
}

impl TimedReactor {
    fn turn(&mut self, requests: &[u8]) -> Result<()> {
        let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        self.reactor.wires[0].replies.clear();
        self.reactor.wires[0].send(requests);
        let before = cpu_time()?;
        self.reactor.turn();
        self.turns.record((cpu_time()? - before).as_nanos() as u64, 1);
        Ok(())
    }

    fn insert(&mut self, items: u64, ttl_seconds: u32) -> Result<()> {
        for _ in 0..items / REQUESTS_PER_TURN {
            let keys = self.next_key..self.next_key + REQUESTS_PER_TURN;
            self.next_key = keys.end;
            let sets = keys.map(|id| format!("set {id:030} 0 {ttl_seconds} 200\r\n{id:0200}\r\n"));
            self.turn(sets.collect::<String>().as_bytes())?;
            while self.reactor.is_runnable() {
                self.turn(b"")?;
            }
        }
        Ok(())
    }

    /// Asks for keys in each turn, for as long as the reactor has work of its own.
    fn read_until_idle(&mut self) -> Result<()> {
        while self.reactor.is_runnable() {
            let ids = (0..REQUESTS_PER_TURN).map(|_| self.next_key - fastrand::u64(..ITEMS));
            self.turn(ids.map(|id| format!("get {id:030}\r\n")).collect::<String>().as_bytes())?;
        }
        Ok(())
    }

    fn expect(&mut self, stat: &str) -> Result<()> {
        self.reactor.wires[0].replies.clear();
        self.reactor.wires[0].send(b"stats\r\n");
        while self.reactor.is_runnable() {
            self.reactor.turn();
        }
        let stats = String::from_utf8_lossy(&self.reactor.wires[0].replies);
        if stats.contains(&format!("STAT {stat}\r\n")) {
            Ok(())
        } else {
            Err(format!("no {stat}").into())
        }
    }
}
