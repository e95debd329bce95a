//! A real server that grows from one reactor to two under load, and shrinks after it.

use std::time::{Duration, Instant};

use tessera_load::report::{Table, number, whole};
use tessera_load::{Clients, Limit, Session, Workload};

use crate::report::{Report, list};
use crate::servers::{CONNECTIONS, Server, ServerKind, clients};
use crate::{Bench, ITEMS, Result, gets};

const FLAGS: &str = "-m 1024 --set cores.elastic=true --set cores.min=1 --set cores.max=2";
const STEP: Duration = Duration::from_millis(20);
const LOADED: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const SHRINK_WITHIN: Duration = Duration::from_secs(2);

struct Cycle {
    growing: Duration,
    shrinking: Duration,
    parking_us: f64,
}

pub fn measure(bench: &Bench) -> Result<Report> {
    let (mut report, rounds) = (Report::default(), bench.rounds().div_ceil(8));
    let (mut table, mut notes) = (Table::new(["Time", "Driver", "In each cycle"]), Vec::new());
    for driver in ["io-uring", "epoll"] {
        let flags = format!("{FLAGS} --set io.backend={driver}");
        let server =
            bench.start_with(ServerKind::Tessera, &flags, &[bench.server_cpu, bench.client_cpu])?;
        let sleeping_clients = Clients { spins: false, ..clients(CONNECTIONS) };
        let mut session = Session::connect(&server.target, sleeping_clients)?;
        session.fill(&Workload { depth: 16, ..gets() }, &|_| ())?;
        let cycles = (0..rounds).map(|_| cycle(&server, &mut session));
        let cycles = cycles.collect::<Result<Vec<_>>>()?;

        let mut row = |name: &str, figure: fn(&Cycle) -> String| {
            table.push([name, driver, &list(cycles.iter().map(figure))]);
        };
        row("From the start of the load to two reactors, ms", |cycle| {
            cycle.growing.as_millis().to_string()
        });
        row("From the end of the load to one reactor, ms", |cycle| {
            cycle.shrinking.as_millis().to_string()
        });
        row("To park a reactor, µs", |cycle| number(cycle.parking_us));
        report.target(
            format!("{driver}: the server shrinks within {SHRINK_WITHIN:?} in each cycle"),
            cycles.iter().all(|cycle| cycle.shrinking <= SHRINK_WITHIN),
        );

        let [items, hits, misses] =
            ["curr_items", "get_hits", "get_misses"].map(|name| server.stat(name));
        let (items, hits, misses) = (items?, hits?, misses?);
        report.target(
            format!("{driver}: no item is lost, and no get misses"),
            items == ITEMS && misses == 0,
        );
        let [items, hits] = [items, hits].map(whole);
        notes.push(format!(
            "On {driver}, the cache still held {items} items at the end, after {hits} hits and \
             {misses} misses."
        ));
    }
    report.table("elastic", table, notes);
    Ok(report)
}

/// The client checks every value, and any error ends the benchmark.
fn cycle(server: &Server, session: &mut Session) -> Result<Cycle> {
    let saturating = Workload { keys_per_get: 100, depth: 4, ..gets() };
    let mut load = |time| Ok(server.measure(session, &saturating, Limit::Time(time)).map(drop)?);
    let rest = || -> Result<()> {
        std::thread::sleep(STEP / 10);
        Ok(())
    };
    time_until(server, 1, rest)?;
    let before = parked(server)?;
    let growing = time_until(server, 2, || load(STEP))?;
    load(LOADED)?;
    let shrinking = time_until(server, 1, rest)?;
    std::thread::sleep(5 * STEP);
    let after = parked(server)?;
    let [parks, parking_us] = [0, 1].map(|index| (after[index] - before[index]) as f64);
    Ok(Cycle { growing, shrinking, parking_us: parking_us / parks })
}

fn time_until(
    server: &Server,
    active: u64,
    mut step: impl FnMut() -> Result<()>,
) -> Result<Duration> {
    let started = Instant::now();
    while server.by_reactor("active")?.iter().sum::<u64>() != active {
        if started.elapsed() > TIMEOUT {
            return Err(format!("the server does not come to {active} active reactors").into());
        }
        step()?;
    }
    Ok(started.elapsed())
}

fn parked(server: &Server) -> Result<[u64; 2]> {
    Ok([server.by_reactor("parks")?[1], server.by_reactor("parking_us")?[1]])
}
