//! Server CPU time per key, at saturation.

use std::time::Duration;

use tessera_load::report::{Table, number, text};
use tessera_load::{Keys, Outcome, Workload};

use crate::report::{Report, describe_rounds};
use crate::servers::{ServerKind, ServerSet};
use crate::{Bench, Result, gets, items};

const ROUND: Duration = Duration::from_millis(150);
const CORNER: &str = "Server CPU per key, µs";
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
    base: ServerKind,
    at_most: f64,
    /// Rows with small values also have a target for epoll.
    has_small_values: bool,
}

fn rows() -> Vec<Row> {
    let row = |name, workload, base, at_most| Row {
        name,
        workload,
        stored: None,
        base,
        at_most,
        has_small_values: true,
    };
    let large = |name, value_bytes: u32, is_set: bool| {
        let keys = Keys::Uniform { count: LARGE_BYTES / u64::from(value_bytes) };
        let (stored, gets) =
            ((!is_set).then(|| keys.clone()), Workload::gets(items(value_bytes), keys));
        let workload = Workload { set_share: u8::from(is_set).into(), ..gets };
        let at_most = if is_set { 1.1 } else { 1.0 };
        Row {
            stored,
            has_small_values: false,
            ..row(name, workload, ServerKind::Memcached, at_most)
        }
    };
    let deep = Workload { depth: 16, ..gets() };
    let new_keys =
        Workload { keys: Keys::Uniform { count: 1 << 40 }, set_share: 1.0, ..deep.clone() };
    let multigets = Workload { keys_per_get: 100, ..deep.clone() };
    vec![
        Row {
            stored: Some(gets().keys),
            ..row("Get, not pipelined", gets(), ServerKind::Floor, 1.12)
        },
        row("Get, pipelined 16 deep", deep, ServerKind::Floor, 1.5),
        row("Get of 100 keys, pipelined 16 deep", multigets, ServerKind::Memcached, 0.5),
        Row {
            stored: Some(Keys::Each { count: OVERFLOWING_ITEMS }),
            ..row("Set that evicts, pipelined 16 deep", new_keys, ServerKind::Memcached, 0.5)
        },
        large("Get of 100 kB", 100_000, false),
        large("Set of 100 kB", 100_000, true),
        large("Get of 1 MB", 1_000_000, false),
        large("Set of 1 MB", 1_000_000, true),
    ]
}

pub fn measure(bench: &Bench) -> Result<Report> {
    let (kinds, mut report, mut all) = (bench.kinds(), Report::default(), Vec::new());
    let heading = |corner| [corner].into_iter().chain(kinds.iter().map(|kind| kind.name()));
    let mut times = Table::new(heading(CORNER));
    let mut ratios = Table::new([
        "Request",
        "Compared with",
        "Tessera's CPU against that",
        "Tessera on epoll against io_uring",
    ]);
    let mut servers = ServerSet::default();
    for Row { name, workload, stored, base, at_most, has_small_values } in rows() {
        eprintln!("Measuring: {name}");
        if let Some(keys) = stored {
            drop(servers);
            let wanted =
                kinds.iter().copied().filter(|&kind| kind != ServerKind::Floor || base == kind);
            servers = ServerSet::new(
                bench,
                &Vec::from_iter(wanted),
                &Workload { keys, ..workload.clone() },
            )?;
        } else if base != ServerKind::Floor {
            servers.remove(ServerKind::Floor);
        }
        let results = servers.measure_rounds(&workload, ROUND, bench.rounds())?;
        let cell = |&kind: &ServerKind| {
            let Some(series) = results.of(kind) else { return servers.failure_text(kind) };
            let time = series.spread(Outcome::server_cpu_us).map(|time| number(time.median));
            // A miss costs less than a hit.
            let missed = series.total().miss_share().filter(|&share| share > 0.005);
            let missed = missed.map(|share| format!(" ({:.0}% missed)", share * 100.0));
            time.unwrap_or_default() + &missed.unwrap_or_default()
        };
        let cells = Vec::from_iter([name.into()].into_iter().chain(kinds.iter().map(cell)));
        times.push(cells);

        let mut compare = |[kind, base]: [ServerKind; 2], at_most: Option<f64>| -> Result<String> {
            let (ours, theirs) = results.of(kind).zip(results.of(base)).ok_or("no result")?;
            let ratio = ours.ratio_to(theirs, Outcome::server_cpu_us).ok_or("no CPU time")?;
            if let Some(most) = at_most {
                let [kind, base] = [kind, base].map(ServerKind::name);
                report.target(
                    format!(
                        "{name}: {kind} takes at most {most} times the CPU of {base}, \
                         and never misses"
                    ),
                    ratio.median <= most && ours.total().misses == 0,
                );
            }
            Ok(text::times(ratio))
        };
        let ours = compare([ServerKind::Tessera, base], Some(at_most))?;
        let epoll = compare(
            [ServerKind::TesseraOnEpoll, ServerKind::Tessera],
            has_small_values.then_some(MAX_EPOLL_RATIO),
        )?;
        ratios.push([name.into(), base.name().into(), ours, epoll]);
        all.extend(results.0);
    }
    report.table("cpu", times, Vec::new());
    report.table("cpu-ratios", ratios, Vec::new());
    report.remark(describe_rounds(&all));
    Ok(report)
}
