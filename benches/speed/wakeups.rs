//! Shared-nothing at its worst: one connection at low load, so that half of its requests have to
//! wake another reactor.

use std::time::Duration;

use tessera_load::report::{Table, Verb, number};
use tessera_load::{Clients, Gaps, Keys, Outcome, Pace, Rounds, Session, Workload};

use crate::findings::{Findings, host_note};
use crate::servers::{Kind, clients};
use crate::{Bench, Result, gets, pin};

const ROUND: Duration = Duration::from_millis(200);
const SERVERS: [(&str, Kind, &str); 5] = [
    ("Two reactors, `eventfd`", Kind::Tessera, "-t 2 --set steering.mode=eventfd"),
    ("Two reactors, `adaptive`", Kind::Tessera, "-t 2"),
    ("Two reactors, `busy-poll`", Kind::Tessera, "-t 2 --set steering.mode=busy-poll"),
    ("One reactor", Kind::Tessera, "-t 1"),
    ("memcached, two threads", Kind::Memcached, "-t 2"),
];
const RATES: [(&str, Option<f64>); 3] =
    [("1,000 a second", Some(1000.0)), ("5,000 a second", Some(5000.0)), ("Back to back", None)];

pub fn measure(bench: &Bench) -> Result<Findings> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let workload = Workload { keys: Keys::Uniform { count: 10_000 }, ..gets() };
    let mut entrants = Vec::new();
    for (_, kind, flags) in SERVERS {
        let server = bench.start_with(kind, flags, &cpus)?;
        let mut session = Session::connect(&server.target, Clients { spins: false, ..clients(1) })?;
        session.fill(&Workload { depth: 64, ..workload.clone() }, &|_| ())?;
        // One that polls would take both CPUs from the others.
        server.stop();
        entrants.push((server, session));
    }
    pin(&cpus)?;
    let mut columns = Vec::new();
    for (_, rate) in RATES {
        let open = |per_second| Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 1 };
        let workload = Workload { pace: rate.map_or(Pace::Closed, open), ..workload.clone() };
        let measure = |number: usize| -> Result<Outcome> {
            let (server, session) = &mut entrants[number];
            Ok(server.measure_alone(session, &workload, ROUND)?)
        };
        let rounds = Rounds { count: bench.rounds().div_ceil(2), retries: 1 };
        columns.push(rounds.interleave(SERVERS.map(|(name, ..)| name.into()), measure)?);
    }
    pin(&[bench.client_cpu])?;

    let corner = "Mean and p90 in µs, and CPU in % of a core";
    let mut table = Table::new([corner].into_iter().chain(RATES.map(|(name, _)| name)));
    for (row, (name, ..)) in SERVERS.into_iter().enumerate() {
        let cells = columns.iter().map(|column| {
            let cpu =
                |round: &Outcome| Some(round.server_cpu?.div_duration_f64(round.elapsed) * 100.0);
            let mean = column[row].spread(|round| round.gets.mean_us());
            let figures =
                [mean, column[row].spread(Verb::Get.percentile_us(90.0)), column[row].spread(cpu)];
            let [mean, p90, cpu] =
                figures.map(|one| one.map_or("-".into(), |one| number(one.median)));
            format!("{mean}, {p90}, {cpu}%")
        });
        table.push([name.into()].into_iter().chain(cells));
    }
    let mut findings = Findings::new();
    findings.table("wakeups", table, vec![host_note(columns.iter().flatten())]);
    Ok(findings)
}
