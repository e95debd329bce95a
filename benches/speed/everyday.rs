//! Tessera beside memcached with default settings and several threads, from light load to
//! saturation.

use std::time::Duration;

use tessera_load::report::{Table, Verb, number, text};
use tessera_load::{Gaps, Keys, Outcome, Pace, Rounds, Series, Session, Spread, Workload};

use crate::report::{Report, describe_rounds};
use crate::servers::{CONNECTIONS, ServerKind, clients};
use crate::{Bench, Result, gets};

const ROUND: Duration = Duration::from_millis(150);
const ITEMS: u64 = 100_000;

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    connections: usize,
    depth: usize,
    rate: Option<f64>,
    max_cpu_ratio: f64,
}

const ONE: Load =
    Load { name: "One connection", connections: 1, depth: 1, rate: None, max_cpu_ratio: 0.95 };
const fn paced(name: &'static str, rate: f64) -> Load {
    Load { name, connections: CONNECTIONS, rate: Some(rate), ..ONE }
}
const USUAL: &[Load] = &[
    ONE,
    paced("10,000 requests a second", 10_000.0),
    paced("50,000 requests a second", 50_000.0),
    Load {
        name: "Saturated, pipelined 16 deep",
        connections: CONNECTIONS,
        depth: 16,
        rate: None,
        max_cpu_ratio: 0.5,
    },
];
const SPREAD_THIN: &[Load] =
    &[Load { max_cpu_ratio: 1.0, ..paced("20,000 requests a second", 20_000.0) }];

/// The threads, whether they may use the client's CPU too, and the loads.
const LAYOUTS: [(u16, bool, &[Load]); 4] =
    [(4, false, USUAL), (8, false, USUAL), (2, true, USUAL), (64, false, SPREAD_THIN)];

pub fn measure(bench: &Bench) -> Result<Report> {
    let (mut report, mut all) = (Report::default(), Vec::new());
    let mut table = Table::new([
        "Threads",
        "Load",
        "memcached's CPU per request, µs",
        "Tessera's CPU against that",
        "p50 against memcached's",
        "p99 against memcached's",
    ]);
    let mut headline = Table::new(["Threads", "Load", "CPU per request", "p50", "p99"]);
    for (threads, shares_cpu, loads) in LAYOUTS {
        let layout =
            format!("`-t {threads}` on {}", if shares_cpu { "both CPUs" } else { "one CPU" });
        for (row, &load) in loads.iter().enumerate() {
            eprintln!("Measuring: {layout}, {}", load.name);
            let pair = compare(bench, threads, shares_cpu, load)?;
            let ratio = |figure: &dyn Fn(&Outcome) -> Option<f64>| -> Result<Spread> {
                Ok(pair[1].ratio_to(&pair[0], figure).ok_or("no result")?)
            };
            let [p50, p99] = [50.0, 99.0].map(|one| ratio(&Verb::Get.percentile_us(one)));
            let ratios @ [cpu, p50, p99] = [ratio(&Outcome::server_cpu_us)?, p50?, p99?];
            let (case, most) = (format!("{layout}, {}", load.name), load.max_cpu_ratio);
            report.target(format!("{case}: at most {most} times the CPU"), cpu.median <= most);
            if load.depth == 1 && loads.len() > 1 {
                let target = format!("{case}: p50 and p99 no higher, in a quarter of the rounds");
                report.target(target, p50.low <= 1.0 && p99.low <= 1.0);
            }
            let labels = [if row == 0 { layout.clone() } else { String::new() }, load.name.into()];
            if threads <= 4 {
                let medians = ratios.map(|ratio| format!("{:.2}", ratio.median));
                headline.push(labels.iter().cloned().chain(medians));
            }
            let base = number(pair[0].spread(Outcome::server_cpu_us).ok_or("no CPU time")?.median);
            table.push(labels.into_iter().chain([base]).chain(ratios.map(text::times)));
            all.extend(pair.into_iter().filter(|_| !shares_cpu));
        }
    }
    report.table("everyday", table, Vec::new());
    report.readme_table("everyday", headline);
    report.remark(format!("On one CPU. {}", describe_rounds(&all)));
    Ok(report)
}

/// memcached's rounds, and then Tessera's.
fn compare(bench: &Bench, threads: u16, shares_cpu: bool, load: Load) -> Result<Vec<Series>> {
    let kinds = [ServerKind::Memcached, ServerKind::Tessera];
    let cpus = &[bench.server_cpu, bench.client_cpu][..1 + usize::from(shares_cpu)];
    let open = |per_second| Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 1 };
    let workload = Workload {
        keys: Keys::Uniform { count: ITEMS },
        set_share: 0.1,
        depth: load.depth,
        pace: load.rate.map_or(Pace::Closed, open),
        ..gets()
    };
    let mut connected = Vec::new();
    for kind in kinds {
        let server = bench.start_with(kind, &format!("-t {threads} -m 1024"), cpus)?;
        let mut session = Session::connect(&server.target, clients(load.connections))?;
        session.fill(&Workload { depth: 64, ..workload.clone() }, &|_| ())?;
        server.stop();
        connected.push((server, session));
    }
    // A client that shares its CPU loses time in every round, so that cannot mark the bad ones.
    let rounds = Rounds { count: bench.rounds(), retries: if shares_cpu { 0 } else { 1 } };
    rounds.interleave(kinds.map(|kind| kind.name().into()), |number| {
        let (server, session) = &mut connected[number];
        Ok(server.measure_alone(session, &workload, ROUND)?)
    })
}
