//! The default policy on two reactors, over sockets.

use std::net::TcpStream;
use std::time::Duration;

use tessera_load::report::Table;
use tessera_load::{Clients, Keys, Limit, Session, Workload};

use crate::report::{Report, list};
use crate::servers::{CONNECTIONS, Server, ServerKind, clients, free_port};
use crate::{Bench, Result, gets};

const KEYS: Keys = Keys::Uniform { count: 100_000 };
const HEAVY: usize = 8;
const STEP: Duration = Duration::from_millis(50);
const SPREAD_WITHIN: Duration = Duration::from_secs(1);
const SETTLING: Duration = Duration::from_secs(2);
const COUNTED: Duration = Duration::from_secs(5);

pub fn measure(bench: &Bench) -> Result<Report> {
    let (mut report, rounds) = (Report::default(), bench.rounds().div_ceil(8));
    let mut table = Table::new(["Measure", "In each run"]);
    for driver in ["io-uring", "epoll"] {
        let times =
            (0..rounds).map(|_| time_to_spread(bench, driver)).collect::<Result<Vec<_>>>()?;
        report.target(
            format!("{driver}: the heavy connections spread within {SPREAD_WITHIN:?} in each run"),
            times.iter().all(|&time| time <= SPREAD_WITHIN),
        );
        let name = format!("Time until 3 of {HEAVY} heavy connections have moved, on {driver}, ms");
        table.push([name, list(times.iter().map(Duration::as_millis))]);
    }
    for (depth, pipelining) in [(1, "not pipelined"), (16, "pipelined 16 deep")] {
        let moves = (0..rounds).map(|_| uniform_moves(bench, depth)).collect::<Result<Vec<_>>>()?;
        report.target(
            format!("even load, {pipelining}: no connection moves"),
            moves.iter().all(|&count| count == 0),
        );
        table.push([format!("Connections moved in 5 s of even load, {pipelining}"), list(moves)]);
    }
    report.table("scheduling", table, Vec::new());
    Ok(report)
}

/// Idle connections that are pinned to the second reactor make new ones go to the first. That
/// needs unpinned reactors, so that neither is the nearest to any connection.
fn time_to_spread(bench: &Bench, driver: &str) -> Result<Duration> {
    let pinned = format!("127.0.0.1:{}", free_port()?);
    let listener = format!("--set listener.address={pinned} --set listener.reactor=1");
    let workload = Workload { keys: KEYS, keys_per_get: 200, ..gets() };
    let server = start(
        bench,
        &format!("--set io.backend={driver} --set reactors.pin=false {listener}"),
        &workload,
    )?;
    let idle =
        (0..2 * HEAVY).map(|_| TcpStream::connect(&pinned)).collect::<std::io::Result<Vec<_>>>()?;
    std::thread::sleep(10 * STEP);
    let mut session = Session::connect(&server.target, Clients { spins: false, ..clients(HEAVY) })?;
    // The connection that asks is on the first reactor too.
    let moved = || {
        Ok::<_, Box<dyn std::error::Error>>(
            server.by_reactor("connections")?[1] as usize - idle.len(),
        )
    };
    if moved()? != 0 {
        return Err("the heavy connections have not started on one reactor".into());
    }
    let started = std::time::Instant::now();
    while moved()? < HEAVY / 2 - 1 && started.elapsed() < 5 * SPREAD_WITHIN {
        server.measure(&mut session, &workload, Limit::Time(STEP))?;
    }
    Ok(started.elapsed())
}

fn uniform_moves(bench: &Bench, depth: usize) -> Result<u64> {
    let workload = Workload { keys: KEYS, depth, ..gets() };
    let server = start(bench, "", &workload)?;
    let mut session =
        Session::connect(&server.target, Clients { spins: false, ..clients(CONNECTIONS) })?;
    server.measure(&mut session, &workload, Limit::Time(SETTLING))?;
    server.ask("stats reset")?;
    server.measure(&mut session, &workload, Limit::Time(COUNTED))?;
    Ok(server.by_reactor("migrations")?.iter().sum())
}

/// One reactor shares its CPU with the client, which is as noisy as a host gets.
fn start(bench: &Bench, flags: &str, workload: &Workload) -> Result<Server> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(ServerKind::Tessera, &format!("-t 2 -m 256 {flags}"), &cpus)?;
    let filler = Clients { spins: false, ..clients(4) };
    Session::connect(&server.target, filler)?
        .fill(&Workload { depth: 16, ..workload.clone() }, &|_| ())?;
    Ok(server)
}
