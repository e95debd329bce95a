//! Server CPU time per key, at saturation.

use std::time::Duration;

use tessera_load::report::{Table, number, text};
use tessera_load::{Keys, Outcome, Workload};

use crate::findings::{Findings, host_note};
use crate::servers::{Field, Kind};
use crate::{Bench, Result, gets, items};

const ROUND: Duration = Duration::from_millis(150);
const MAX_EPOLL_RATIO: f64 = 1.15;
/// Enough of the standard items to fill 1 GiB in any server.
const OVERFLOWING_ITEMS: u64 = 5_000_000;
/// Far more than the CPU's caches hold.
const LARGE_BYTES: u64 = 400_000_000;

struct Row {
    name: &'static str,
    workload: Workload,
    /// What new servers are filled with. Otherwise those of the row before go on.
    stored: Option<Keys>,
    base: Kind,
    at_most: f64,
    /// Of small values. These also have a target for epoll, and stand in the README.
    is_main: bool,
}

fn rows() -> Vec<Row> {
    let row = |name, workload, base, at_most| Row {
        name,
        workload,
        stored: None,
        base,
        at_most,
        is_main: true,
    };
    let large = |name, value_bytes: u32, is_set: bool| {
        let keys = Keys::Uniform { count: LARGE_BYTES / u64::from(value_bytes) };
        let (stored, gets) =
            ((!is_set).then(|| keys.clone()), Workload::gets(items(value_bytes), keys));
        let workload = Workload { set_share: u8::from(is_set).into(), ..gets };
        Row { stored, is_main: false, ..row(name, workload, Kind::Memcached, 1.0) }
    };
    let deep = Workload { depth: 16, ..gets() };
    let new_keys =
        Workload { keys: Keys::Uniform { count: 1 << 40 }, set_share: 1.0, ..deep.clone() };
    let multigets = Workload { keys_per_get: 100, ..deep.clone() };
    vec![
        Row { stored: Some(gets().keys), ..row("Get, depth 1", gets(), Kind::Floor, 1.12) },
        row("Get, depth 16", deep, Kind::Floor, 1.5),
        row("Key of a 100-key get, depth 16", multigets, Kind::Memcached, 0.5),
        Row {
            stored: Some(Keys::Each { count: OVERFLOWING_ITEMS }),
            ..row("Evicting set, depth 16", new_keys, Kind::Memcached, 0.5)
        },
        large("Get of 100 kB", 100_000, false),
        large("Set of 100 kB", 100_000, true),
        large("Get of 1 MB", 1_000_000, false),
        large("Set of 1 MB", 1_000_000, true),
    ]
}

pub fn measure(bench: &Bench) -> Result<Findings> {
    let (kinds, mut findings, mut all) = (bench.kinds(), Findings::new(), Vec::new());
    let heading = |corner| [corner].into_iter().chain(kinds.iter().map(|kind| kind.name()));
    let mut times = Table::new(heading("CPU µs per key"));
    let mut headline = Table::new(heading("Server CPU, µs"));
    let mut targets = Table::new([
        "Tessera's CPU",
        "Against",
        "Ratio",
        "Target",
        "epoll against io_uring",
        "Target",
    ]);
    let mut field = Field::default();
    for Row { name, workload, stored, base, at_most, is_main } in rows() {
        eprintln!("Measuring: {name}");
        if let Some(keys) = stored {
            drop(field);
            let entrants =
                kinds.iter().copied().filter(|&kind| kind != Kind::Floor || base == kind);
            field = Field::new(
                bench,
                &Vec::from_iter(entrants),
                &Workload { keys, ..workload.clone() },
            )?;
        } else if base != Kind::Floor {
            field.dismiss(Kind::Floor);
        }
        let results = field.race(&workload, ROUND, bench.rounds())?;
        let cell = |&kind: &Kind| {
            let Some(series) = results.of(kind) else { return field.absence(kind) };
            let time = series.spread(Outcome::server_cpu_us).map(|time| number(time.median));
            // A miss costs less than a hit.
            let missed = series.total().miss_share().filter(|&share| share > 0.005);
            let missed = missed.map(|share| format!(" ({:.0}% missed)", share * 100.0));
            time.unwrap_or_default() + &missed.unwrap_or_default()
        };
        let cells = Vec::from_iter([name.into()].into_iter().chain(kinds.iter().map(cell)));
        if is_main {
            headline.push(&cells);
        }
        times.push(cells);

        let mut judged = |[kind, base]: [Kind; 2], at_most: Option<f64>| -> Result<[String; 2]> {
            let (ours, theirs) = results.of(kind).zip(results.of(base)).ok_or("no result")?;
            let ratio = ours.ratio_to(theirs, Outcome::server_cpu_us).ok_or("no CPU time")?;
            let has_hit = ours.total().misses == 0;
            let verdict = at_most.map(|most| findings.judge(most, ratio.median <= most && has_hit));
            Ok([text::times(ratio), verdict.unwrap_or_default()])
        };
        let ours = judged([Kind::Tessera, base], Some(at_most))?;
        let epoll =
            judged([Kind::TesseraOnEpoll, Kind::Tessera], is_main.then_some(MAX_EPOLL_RATIO))?;
        targets.push([[name.into(), base.name().into()], ours, epoll].concat());
        all.extend(results.0);
    }
    findings.table("cpu", times, Vec::new());
    findings.table("cpu-targets", targets, vec![host_note(&all)]);
    findings.headline("cpu", headline);
    Ok(findings)
}
