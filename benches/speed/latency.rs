//! Latency in an open loop, at shares of memcached's peak.

use std::time::Duration;

use tessera_load::report::{Plot, Point, Table, Varied, Verb, number, text, whole};
use tessera_load::{Gaps, Pace, Series, Workload};

use crate::report::{Report, describe_rounds};
use crate::servers::{CONNECTIONS, ServerKind, ServerSet};
use crate::{Bench, Result, describe_items, gets};

const ROUND: Duration = Duration::from_millis(200);
const DEPTH: usize = 16;
const SET_SHARE: f64 = 0.1;
const JUDGED_SHARE: f64 = 0.8;
const OTHER_SHARES: [f64; 6] = [0.2, 0.4, 0.6, 1.0, 1.2, 1.4];
/// The most that our p99 may be, as times that of another server. One of the two must hold.
const TARGETS: [(ServerKind, f64); 2] = [(ServerKind::Memcached, 0.29), (ServerKind::Floor, 1.25)];

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut kinds = bench.kinds();
    kinds.retain(|&kind| kind != ServerKind::TesseraOnEpoll);
    let closed = Workload { depth: DEPTH, set_share: SET_SHARE, ..gets() };
    let open = |per_second| {
        let pace = Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 1024 };
        Workload { pace, ..closed.clone() }
    };
    let few_rounds = bench.rounds().div_ceil(3);
    let mut servers = ServerSet::new(bench, &kinds, &closed)?.stopping_idle_servers();
    let peaks = servers.measure_rounds(&closed, ROUND, few_rounds)?;
    let peak_of = |kind| Some(peaks.of(kind)?.spread(|round| Some(round.per_second()))?.median);
    let peak = peak_of(ServerKind::Memcached).ok_or("memcached has no peak")?;
    let results = servers.measure_rounds(&open(JUDGED_SHARE * peak), ROUND, bench.rounds())?;

    let mut report = Report::default();
    let mut table = Table::new([""].into_iter().chain(kinds.iter().map(|kind| kind.name())));
    let mut row = |name: String, figure: &dyn Fn(ServerKind) -> Option<f64>| {
        let cells =
            kinds.iter().map(|&kind| figure(kind).map_or(servers.failure_text(kind), number));
        table.push([name].into_iter().chain(cells));
    };
    row("Peak throughput, thousand requests a second".into(), &|kind| {
        Some(peak_of(kind)? / 1000.0)
    });
    let offered = whole((JUDGED_SHARE * peak) as u64);
    let mut notes =
        vec![format!("The latencies are at an offered load of {offered} requests a second.")];
    for verb in Verb::BOTH {
        for percentile in [50.0, 99.0, 99.9] {
            let figure =
                |kind| Some(results.of(kind)?.spread(verb.percentile_us(percentile))?.median);
            row(format!("p{percentile} of {}s, µs", verb.name()), &figure);
        }
        let ratio = |base| results.ratio([ServerKind::Tessera, base], verb.percentile_us(99.0));
        let ratios = [ratio(TARGETS[0].0)?, ratio(TARGETS[1].0)?];
        let is_met = ratios.iter().zip(TARGETS).any(|(&ratio, (_, at_most))| ratio <= at_most)
            && results
                .of(ServerKind::Tessera)
                .map(Series::total)
                .is_some_and(|all| all.misses == 0);
        let (verb, [(_, of_memcached), (_, of_floor)]) = (verb.name(), TARGETS);
        notes.push(format!(
            "Tessera's p99 of {verb}s is {:.2} times memcached's and {:.2} times the floor's.",
            ratios[0], ratios[1],
        ));
        report.target(
            format!(
                "the p99 of {verb}s is at most {of_memcached} times memcached's or {of_floor} \
                 times the floor's, and no get misses"
            ),
            is_met,
        );
    }
    for (figure, comparison) in [("peak throughput", &peaks), ("latency", &results)] {
        for series in &comparison.0 {
            notes.extend(text::doubts(series).map(|doubt| {
                format!(
                    "{}: the load generator marked its {figure} as `{}`.",
                    series.name, doubt.name
                )
            }));
        }
    }
    report.table("latency", table, notes);
    report.remark(describe_rounds(&results.0));
    let caption = format!("{} The load is {offered} requests a second.", describe_workload());
    report.plot("by-percentile", caption, Plot::by_percentile(&results.0));

    if bench.args.write {
        let mut points = vec![Point { value: JUDGED_SHARE * peak, servers: results.0 }];
        for value in OTHER_SHARES.map(|share| share * peak) {
            points.push(Point {
                value,
                servers: servers.measure_rounds(&open(value), ROUND, few_rounds)?.0,
            });
        }
        let has_not_failed = |name: &str| servers.iter().any(|server| server.target.name == name);
        points
            .iter_mut()
            .for_each(|point| point.servers.retain(|series| has_not_failed(&series.name)));
        report.plot("by-load", describe_workload(), Plot::by_sweep(Varied::Rate, &points, 99.0));
    }
    Ok(report)
}

fn describe_workload() -> String {
    format!(
        "{} An open loop on {CONNECTIONS} loopback connections, with Poisson bursts of {DEPTH} \
         requests and {}% sets.",
        describe_items(),
        SET_SHARE * 100.0
    )
}
