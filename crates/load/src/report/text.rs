//! Results for a terminal.

use std::iter::once;

use super::{Point, Table, Varied, Verb, number, whole};
use crate::{Class, ClassOutcomes, Outcome, PERCENTILES, Series, Spread};

type Figure = Box<dyn Fn(&Outcome) -> Option<f64>>;

/// As many as fit where a result has only one row.
const ROW_PERCENTILES: [f64; 3] = [50.0, 99.0, 99.9];
/// The name of the row that adds up all classes.
pub const TOTAL: &str = "total";

pub fn run(series: &Series) -> String {
    let total = series.total();
    let percentiles = PERCENTILES.map(|percentile| format!("p{percentile}"));
    let heading = ["µs", "count", "mean"].map(String::from).into_iter().chain(percentiles);
    let mut table = Table::new(heading.chain(["max".into()]));
    for verb in Verb::BOTH {
        let latencies = verb.latencies(&total);
        let Some(mean) = latencies.mean_us() else { continue };
        let figures =
            PERCENTILES.into_iter().chain([100.0]).flat_map(|p| latencies.percentile_us(p));
        let labels = [verb.name().into(), whole(latencies.count())];
        table.push(labels.into_iter().chain(once(mean).chain(figures).map(number)));
    }
    let (rate, seconds) = (number(total.per_second()), number(total.elapsed.as_secs_f64()));
    let offered = total.offered_per_second.map(|rate| format!(" of {} offered", number(rate)));
    let mut lines = vec![
        format!("Requests    {rate} a second{}, for {seconds} s", offered.unwrap_or_default()),
        format!("Errors      {}", whole(total.errors)),
    ];
    lines.extend(total.miss_share().map(|share| {
        let (misses, keys) = (whole(total.misses), whole(total.hits + total.misses));
        format!("Misses      {misses} of {keys} keys, {:.2}%", share * 100.0)
    }));
    lines.extend(total.server_cpu_us().map(|us| format!("Server CPU  {} µs a key", number(us))));
    format!("{table}\n{}\n{}", lines.join("\n"), warnings([series]))
}

/// Ratios are to the first server.
pub fn comparison(servers: &[Series]) -> String {
    let mut table = Table::new(once("").chain(servers.iter().map(|one| one.name.as_str())));
    for (name, figure) in figures(&PERCENTILES) {
        if servers.iter().all(|one| one.spread(&figure).is_none()) {
            continue;
        }
        let cells = servers.iter().enumerate().map(|(place, one)| {
            let ratio = one.ratio_to(&servers[0], &figure).filter(|_| place > 0);
            let ratio = ratio.map(|ratio| format!("  {}", times(ratio)));
            median(one.spread(&figure)) + &ratio.unwrap_or_default()
        });
        table.push(once(name).chain(cells));
    }
    let errors = servers.iter().map(|one| whole(one.total().errors));
    table.push(once("errors".into()).chain(errors));
    let (rounds, first) = (servers[0].rounds.len(), &servers[0].name);
    let legend = format!("Medians, with the ratio to {first} and its quartiles. Rounds: {rounds}.");
    format!("{table}\n{legend}\n{}", warnings(servers))
}

pub fn sweep(varied: Varied, points: &[Point]) -> String {
    let all = || points.iter().flat_map(|point| &point.servers);
    let mut figures = figures(&ROW_PERCENTILES);
    figures.retain(|(_, figure)| all().any(|one| one.spread(figure).is_some()));
    let heading = ["server", if varied == Varied::Rate { "offered/s" } else { "connections" }];
    let names = figures.iter().map(|(name, _)| name.as_str());
    let mut table = Table::new(heading.into_iter().chain(names).chain(["errors", "doubts"]));
    for place in 0..points.first().map_or(0, |point| point.servers.len()) {
        for point in points {
            let series = &point.servers[place];
            let labels = [series.name.clone(), whole(point.value.round() as u64)];
            let cells = figures.iter().map(|(_, figure)| median(series.spread(figure)));
            let doubts = Vec::from_iter(doubts(series).map(|doubt| doubt.name)).join(",");
            table.push(
                labels.into_iter().chain(cells).chain([whole(series.total().errors), doubts]),
            );
        }
    }
    let raised = |name| all().flat_map(doubts).any(|doubt| doubt.name == name);
    let legend = DOUBTS.iter().filter(|doubt| raised(doubt.name));
    let legend: String =
        legend.map(|doubt| format!("{}: {}.\n", doubt.name, doubt.advice)).collect();
    let dropped = all().map(|one| one.dropped).sum();
    format!(
        "{table}\n{legend}{}",
        dropped_rounds(dropped).map_or(String::new(), |line| line + "\n")
    )
}

pub fn classes(classes: &[Class], outcomes: &ClassOutcomes) -> String {
    let mut figures = figures(&ROW_PERCENTILES);
    figures.retain(|(_, figure)| figure(&outcomes.total).is_some());
    let names = figures.iter().map(|(name, _)| name.as_str());
    let heading = ["class", "connections", "offered/s"].into_iter().chain(names);
    let mut table = Table::new(heading.chain(["errors"]));
    let mut push = |name: &str, connections: usize, outcome: &Outcome| {
        let cells = figures.iter().map(|(_, figure)| figure(outcome));
        let cells = once(outcome.offered_per_second).chain(cells).map(number_or_dash);
        let labels = [name.into(), whole(connections as u64)];
        table.push(labels.into_iter().chain(cells).chain([whole(outcome.errors)]));
    };
    for (class, outcome) in classes.iter().zip(&outcomes.each) {
        push(&class.name, class.clients.connections, outcome);
    }
    push(TOTAL, classes.iter().map(|class| class.clients.connections).sum(), &outcomes.total);
    format!("{table}\n{}", warnings(&outcomes.series(classes)))
}

pub fn times(Spread { low, median, high }: Spread) -> String {
    format!("{median:.2}x ({low:.2}-{high:.2})")
}

/// A reason to read a result with care.
pub struct Doubt {
    pub name: &'static str,
    applies: fn(&Outcome) -> bool,
    evidence: fn(&Outcome) -> String,
    advice: &'static str,
}

static DOUBTS: [Doubt; 4] = [
    Doubt {
        name: "saturated",
        applies: Outcome::is_generator_saturated,
        evidence: |total| format!("busy {:.0}% of the time", total.busy_share() * 100.0),
        advice: "the generator was the bottleneck; give it more --threads or a larger --depth",
    },
    Doubt {
        name: "late",
        applies: Outcome::is_generator_late,
        evidence: |total| {
            format!("{} µs late at p99", number(total.lateness.percentile_us(99.0).unwrap_or(0.0)))
        },
        advice: "most of the tail is the generator's own delay in sending",
    },
    Doubt {
        name: "stolen",
        applies: Outcome::is_disturbed,
        evidence: |total| format!("{:.1}% of the time", total.lost_share() * 100.0),
        advice: "the host or another process took CPU time away, so the tail may be theirs",
    },
    Doubt {
        name: "behind",
        applies: Outcome::fell_behind,
        evidence: |total| format!("{} requests a second", number(total.per_second())),
        advice: "the rate was not kept up, and requests that were never sent count with their age",
    },
];

/// Those that apply to so many rounds that they can have moved a median.
pub fn doubts(series: &Series) -> impl Iterator<Item = &'static Doubt> {
    DOUBTS.iter().filter(|doubt| 2 * series.count(doubt.applies) >= series.rounds.len())
}

fn warnings<'a>(servers: impl IntoIterator<Item = &'a Series>) -> String {
    let about = |series: &'a Series| {
        let total = series.total();
        let doubts = doubts(series)
            .map(move |doubt| format!("{} ({}).", doubt.advice, (doubt.evidence)(&total)));
        let lines = doubts.chain(dropped_rounds(series.dropped));
        lines.map(|line| format!("Note on {}: {line}\n", series.name))
    };
    servers.into_iter().flat_map(about).collect()
}

fn dropped_rounds(count: usize) -> Option<String> {
    (count > 0).then(|| format!("rounds dropped and run again for stolen time: {count}."))
}

pub(super) fn figures(percentiles: &[f64]) -> Vec<(String, Figure)> {
    let mut figures: Vec<(String, Figure)> = vec![
        ("requests/s".into(), Box::new(|round| Some(round.per_second()))),
        ("CPU µs/key".into(), Box::new(Outcome::server_cpu_us)),
    ];
    for verb in Verb::BOTH {
        for &percentile in percentiles {
            let name = format!("{} p{percentile} µs", verb.name());
            figures.push((name, Box::new(verb.percentile_us(percentile))));
        }
    }
    figures.push(("misses %".into(), Box::new(|round| Some(round.miss_share()? * 100.0))));
    figures
}

fn median(spread: Option<Spread>) -> String {
    number_or_dash(spread.map(|spread| spread.median))
}

fn number_or_dash(figure: Option<f64>) -> String {
    figure.map_or("-".into(), number)
}
