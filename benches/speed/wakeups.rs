//! Shared-nothing at its worst: one connection at low load, so that half of its requests have to
//! wake another reactor.

use std::time::Duration;

use tessera_load::report::{Table, Verb, number};
use tessera_load::{Clients, Gaps, Keys, Outcome, Pace, Rounds, Session, Workload};

use crate::report::{Report, describe_rounds};
use crate::servers::{ServerKind, clients};
use crate::{Bench, Result, gets, pin};

const ROUND: Duration = Duration::from_millis(200);
const SERVERS: [(&str, ServerKind, &str); 5] = [
    ("Tessera, two reactors, `eventfd`", ServerKind::Tessera, "-t 2 --set steering.mode=eventfd"),
    ("Tessera, two reactors, `adaptive` (the default)", ServerKind::Tessera, "-t 2"),
    (
        "Tessera, two reactors, `busy-poll`",
        ServerKind::Tessera,
        "-t 2 --set steering.mode=busy-poll",
    ),
    ("Tessera, one reactor", ServerKind::Tessera, "-t 1"),
    ("memcached, two threads", ServerKind::Memcached, "-t 2"),
];
const RATES: [(&str, Option<f64>); 3] = [
    ("1,000 gets a second", Some(1000.0)),
    ("5,000 gets a second", Some(5000.0)),
    ("Each get right after the last", None),
];

pub fn measure(bench: &Bench) -> Result<Report> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let workload = Workload { keys: Keys::Uniform { count: 10_000 }, ..gets() };
    let mut connected = Vec::new();
    for (_, kind, flags) in SERVERS {
        let server = bench.start_with(kind, flags, &cpus)?;
        let mut session = Session::connect(&server.target, Clients { spins: false, ..clients(1) })?;
        session.fill(&Workload { depth: 64, ..workload.clone() }, &|_| ())?;
        // One that polls would take both CPUs from the others.
        server.stop();
        connected.push((server, session));
    }
    pin(&cpus)?;
    let mut by_rate = Vec::new();
    for (_, rate) in RATES {
        let open = |per_second| Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 1 };
        let workload = Workload { pace: rate.map_or(Pace::Closed, open), ..workload.clone() };
        let measure = |number: usize| -> Result<Outcome> {
            let (server, session) = &mut connected[number];
            Ok(server.measure_alone(session, &workload, ROUND)?)
        };
        let rounds = Rounds { count: bench.rounds().div_ceil(2), retries: 1 };
        by_rate.push(rounds.interleave(SERVERS.map(|(name, ..)| name.into()), measure)?);
    }
    pin(&[bench.client_cpu])?;

    let mut table =
        Table::new(["Load", "Server", "Mean latency, µs", "p90, µs", "CPU, % of a core"]);
    let cpu = |round: &Outcome| Some(round.server_cpu?.div_duration_f64(round.elapsed) * 100.0);
    for ((load, _), servers) in RATES.into_iter().zip(&by_rate) {
        for (row, series) in servers.iter().enumerate() {
            let mean = series.spread(|round| round.gets.mean_us());
            let figures = [mean, series.spread(Verb::Get.percentile_us(90.0)), series.spread(cpu)];
            let figures = figures.map(|one| one.map_or("-".into(), |one| number(one.median)));
            let load = if row == 0 { load } else { "" };
            table.push([load.into(), series.name.clone()].into_iter().chain(figures));
        }
    }
    let mut report = Report::default();
    report.table("wakeups", table, Vec::new());
    report.remark(describe_rounds(by_rate.iter().flatten()));
    Ok(report)
}
