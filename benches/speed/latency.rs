//! Latency in an open loop, at shares of memcached's peak.

use std::time::Duration;

use tessera_load::report::{Plot, Point, Table, Varied, Verb, number, text, whole};
use tessera_load::{Gaps, Pace, Series, Workload};

use crate::findings::{Findings, host_note};
use crate::servers::{Field, Kind, Results};
use crate::{Bench, Result, gets};

const ROUND: Duration = Duration::from_millis(200);
const SET_SHARE: f64 = 0.1;
const JUDGED_SHARE: f64 = 0.8;
const OTHER_SHARES: [f64; 6] = [0.2, 0.4, 0.6, 1.0, 1.2, 1.4];
/// Either will do.
const TARGETS: [(Kind, f64); 2] = [(Kind::Memcached, 0.29), (Kind::Floor, 1.25)];

pub fn measure(bench: &Bench) -> Result<Findings> {
    let mut kinds = bench.kinds();
    kinds.retain(|&kind| kind != Kind::TesseraOnEpoll);
    let closed = Workload { depth: 16, set_share: SET_SHARE, ..gets() };
    let open = |per_second| {
        let pace = Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 1024 };
        Workload { pace, ..closed.clone() }
    };
    let few_rounds = bench.rounds().div_ceil(3);
    let mut field = Field::new(bench, &kinds, &closed)?.alone();
    let peaks = field.race(&closed, ROUND, few_rounds)?;
    let peak_of = |kind| Some(peaks.of(kind)?.spread(|round| Some(round.per_second()))?.median);
    let peak = peak_of(Kind::Memcached).ok_or("memcached has no peak")?;
    let results = field.race(&open(JUDGED_SHARE * peak), ROUND, bench.rounds())?;

    let mut findings = Findings::new();
    let mut table = Table::new([""].into_iter().chain(kinds.iter().map(|kind| kind.name())));
    let mut row = |name: String, figure: &dyn Fn(Kind) -> Option<f64>| {
        let cells = kinds.iter().map(|&kind| figure(kind).map_or(field.absence(kind), number));
        table.push([name].into_iter().chain(cells));
    };
    row("Peak, thousand requests a second".into(), &|kind| Some(peak_of(kind)? / 1000.0));
    let mut notes =
        vec![format!("Offered: {} requests a second.", whole((JUDGED_SHARE * peak) as u64))];
    for verb in Verb::BOTH {
        for percentile in [50.0, 99.0, 99.9] {
            let figure =
                |kind| Some(results.of(kind)?.spread(verb.percentile_us(percentile))?.median);
            row(format!("p{percentile} of {}s, µs", verb.name()), &figure);
        }
        let ratio = |base| results.ratio([Kind::Tessera, base], verb.percentile_us(99.0));
        let ratios = [ratio(TARGETS[0].0)?, ratio(TARGETS[1].0)?];
        let is_met = ratios.iter().zip(TARGETS).any(|(&ratio, (_, at_most))| ratio <= at_most)
            && results.of(Kind::Tessera).map(Series::total).is_some_and(|all| all.misses == 0);
        notes.push(format!(
            "Tessera's p99 of {}s is {:.2} times memcached's and {:.2} times the floor's. {}.",
            verb.name(),
            ratios[0],
            ratios[1],
            findings.judge(format!("Target {} or {}", TARGETS[0].1, TARGETS[1].1), is_met),
        ));
    }
    let mut doubts_row = |name: &str, results: &Results| {
        let names = |series| Vec::from_iter(text::doubts(series).map(|doubt| doubt.name));
        let cell = |&kind: &Kind| results.of(kind).map(names).unwrap_or_default().join(", ");
        table.push([name.into()].into_iter().chain(kinds.iter().map(cell)));
    };
    doubts_row("Doubts about the peak", &peaks);
    doubts_row("Doubts about the latency", &results);
    notes.push(host_note(&results.0));
    findings.table("latency", table, notes);
    findings.plot("by-percentile", Plot::by_percentile(&results.0));

    if bench.args.write {
        let mut points = vec![Point { value: JUDGED_SHARE * peak, servers: results.0 }];
        for value in OTHER_SHARES.map(|share| share * peak) {
            points.push(Point { value, servers: field.race(&open(value), ROUND, few_rounds)?.0 });
        }
        let lasted = |name: &str| field.servers().any(|server| server.target.name == name);
        points.iter_mut().for_each(|point| point.servers.retain(|series| lasted(&series.name)));
        findings.plot("by-load", Plot::by_sweep(Varied::Rate, &points, 99.0));
    }
    Ok(findings)
}
