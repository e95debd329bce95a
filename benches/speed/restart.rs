//! A million items, saved by two reactors and loaded by three.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use tessera_load::report::{Table, number};
use tessera_load::{Limit, Session, Spread, Workload};

use crate::report::Report;
use crate::servers::{ServerKind, clients};
use crate::{Bench, ITEMS, Result, gets};

/// The items fill it to 95%.
const MEBIBYTES: f64 = 264.0;
const MIN_MILLIONS_PER_SECOND: f64 = 1.0;
const MAX_TIMES_BUDGET: f64 = 1.2;

pub fn measure(bench: &Bench) -> Result<Report> {
    let heading = [
        "The file is on",
        "Saving, million items a second",
        "A plain write and sync of as many bytes, in the same unit",
        "Loading, million items a second",
        "Peak memory, times `-m`",
    ];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    for (name, parent) in [("The disk", env!("CARGO_TARGET_TMPDIR")), ("tmpfs", "/dev/shm")] {
        let folder = tempfile::tempdir_in(parent)?;
        let rounds =
            (0..bench.rounds().div_ceil(8)).map(|_| round(bench, &folder.path().join("file")));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let spread = |index: usize| Spread::of(rounds.iter().map(|round| round[index]));
        let [saving, loading, memory, bare] =
            [0, 1, 2, 3].map(|index| spread(index).map_or(f64::NAN, |spread| spread.median));
        table.push([name.into()].into_iter().chain([saving, bare, loading, memory].map(number)));
        report.target(
            format!(
                "{name}: saving and loading each reach {MIN_MILLIONS_PER_SECOND} \
                 million items a second"
            ),
            saving.min(loading) >= MIN_MILLIONS_PER_SECOND,
        );
        report.target(
            format!("{name}: memory peaks at {MAX_TIMES_BUDGET} times -m or less"),
            memory <= MAX_TIMES_BUDGET,
        );
    }
    report.table("restart", table, Vec::new());
    Ok(report)
}

/// Saving lasts from the signal to the exit, and loading from the start to the first reply.
fn round(bench: &Bench, file: &Path) -> Result<[f64; 4]> {
    let start = |reactors| {
        let flags = format!("-t {reactors} -m {MEBIBYTES} -e {}", file.display());
        bench.start_with(ServerKind::Tessera, &flags, &[bench.server_cpu, bench.client_cpu])
    };
    let millions_per_second = |since: Instant| ITEMS as f64 / 1e6 / since.elapsed().as_secs_f64();
    let (mut first, workload) = (start(2)?, Workload { depth: 16, ..gets() });
    Session::connect(&first.target, clients(4))?.fill(&workload, &|_| ())?;
    let signalled = Instant::now();
    let saving_bytes = first.terminate()?;
    let (saving, file_bytes) = (millions_per_second(signalled), file.metadata()?.len());

    let started = Instant::now();
    let second = start(3)?;
    let items = second.stat("curr_items")?;
    let (loading, loading_bytes) = (millions_per_second(started), second.peak_resident_bytes()?);
    let mut session = Session::connect(&second.target, clients(4))?;
    let checked = second.measure(&mut session, &workload, Limit::Requests(ITEMS))?;
    if items != ITEMS || checked.misses > 0 {
        return Err(format!("only {items} items have survived the restart").into());
    }

    let (mut bare, began) = (tempfile::tempfile_in(file.with_file_name(""))?, Instant::now());
    let chunk = vec![1; 128 << 10];
    (0..file_bytes / chunk.len() as u64).try_for_each(|_| bare.write_all(&chunk))?;
    bare.sync_data()?;
    let memory = saving_bytes.max(loading_bytes) / (MEBIBYTES * f64::from(1 << 20));
    Ok([saving, loading, memory, millions_per_second(began)])
}
