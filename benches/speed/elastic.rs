//! A real server that grows from one reactor to two under load, and shrinks after it.

use std::time::{Duration, Instant};

use tessera_load::report::{Table, number, whole};
use tessera_load::{Clients, Limit, Session, Workload};

use crate::findings::{Findings, list};
use crate::servers::{CONNECTIONS, Kind, Server, clients};
use crate::{Bench, ITEMS, Result, gets};

const FLAGS: &str = "-m 1024 --set cores.elastic=true --set cores.min=1 --set cores.max=2";
const STEP: Duration = Duration::from_millis(20);
const LOADED: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
const SHRINK_WITHIN: Duration = Duration::from_secs(2);

struct Cycle {
    growing: Duration,
    shrinking: Duration,
    parking_us: f64,
}

pub fn measure(bench: &Bench) -> Result<Findings> {
    let (mut findings, rounds) = (Findings::new(), bench.rounds().div_ceil(8));
    let (mut table, mut notes) = (Table::new(["", "Each cycle", "Target"]), Vec::new());
    for driver in ["io-uring", "epoll"] {
        let flags = format!("{FLAGS} --set io.backend={driver}");
        let server =
            bench.start_with(Kind::Tessera, &flags, &[bench.server_cpu, bench.client_cpu])?;
        let sleepers = Clients { spins: false, ..clients(CONNECTIONS) };
        let mut session = Session::connect(&server.target, sleepers)?;
        session.fill(&Workload { depth: 16, ..gets() }, &|_| ())?;
        let cycles = (0..rounds).map(|_| cycle(&server, &mut session));
        let cycles = cycles.collect::<Result<Vec<_>>>()?;

        let mut row = |name: &str, figure: fn(&Cycle) -> String, verdict| {
            table.push([format!("{name}, {driver}"), list(cycles.iter().map(figure)), verdict]);
        };
        let is_prompt = cycles.iter().all(|cycle| cycle.shrinking <= SHRINK_WITHIN);
        let verdict = findings.judge(SHRINK_WITHIN.as_millis(), is_prompt);
        row("Until it has grown, ms", |cycle| cycle.growing.as_millis().to_string(), "".into());
        row("Until it has shrunk, ms", |cycle| cycle.shrinking.as_millis().to_string(), verdict);
        row("Parking a reactor, µs", |cycle| number(cycle.parking_us), "".into());

        let [items, hits, misses] =
            ["curr_items", "get_hits", "get_misses"].map(|name| server.stat(name));
        let (items, hits, misses) = (items?, hits?, misses?);
        let verdict = findings.judge("Target all and none", items == ITEMS && misses == 0);
        let [items, hits] = [items, hits].map(whole);
        notes.push(format!(
            "{driver}: {items} items left; {hits} hits, {misses} misses. {verdict}."
        ));
    }
    findings.table("elastic", table, notes);
    Ok(findings)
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
        if started.elapsed() > PATIENCE {
            return Err(format!("the server does not come to {active} active reactors").into());
        }
        step()?;
    }
    Ok(started.elapsed())
}

fn parked(server: &Server) -> Result<[u64; 2]> {
    Ok([server.by_reactor("parks")?[1], server.by_reactor("parking_us")?[1]])
}
