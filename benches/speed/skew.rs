//! How evenly eight real reactors share skewed reads, soon after those begin.

use std::time::Duration;

use tessera_load::report::Table;
use tessera_load::{Clients, Keys, Limit, Session, Spread, Workload};

use crate::report::Report;
use crate::servers::{CONNECTIONS, ServerKind, clients};
use crate::{Bench, Result, gets};

const KEYS: u64 = 100_000;
/// Together they make the two seconds of the target.
const SETTLING: Duration = Duration::from_millis(1500);
const COUNTED: Duration = Duration::from_millis(500);
const AT_MOST: f64 = 1.25;
const NO_MOVES: &str = "--set partition.rebalance=false";
const NO_REPLICAS: &str = "--set partition.hot_keys=false";
/// Reactors that share their CPUs would otherwise borrow, and then skew does not matter.
const STEERING: &str = "--set steering.mode=eventfd";

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new([
        "Busiest reactor's load, times the mean",
        "Both off",
        "Only `rebalance`",
        "Only `hot_keys`",
        "Both on",
        "Default settings",
    ]);
    let (mut report, rounds) = (Report::default(), bench.rounds().div_ceil(14));
    for (name, keys) in [
        ("All reads go to three keys", Keys::Uniform { count: 3 }),
        ("Reads follow Zipf 1.2", Keys::parse("zipf:1.2", KEYS)?),
    ] {
        let (mut cells, mut worst) = (vec![name.to_string()], 0.0);
        let steered = [&format!("{NO_MOVES} {NO_REPLICAS}"), NO_REPLICAS, NO_MOVES, ""];
        let steered = steered.map(|flags| format!("{STEERING} {flags}"));
        for flags in steered.iter().map(String::as_str).chain([""]) {
            let runs = (0..rounds).map(|_| Ok(run(bench, flags, &keys, COUNTED)?.0));
            let runs = runs.collect::<Result<Vec<_>>>()?;
            if !flags.contains("=false") {
                worst = runs.iter().copied().fold(worst, f64::max);
            }
            cells.push(format!("{:.2}", Spread::of(runs).ok_or("no round")?.median));
        }
        report.target(
            format!("{name}: with both on, at most {AT_MOST} in each run"),
            worst <= AT_MOST,
        );
        table.push(cells);
    }
    let (busiest, moves) = run(bench, STEERING, &Keys::Uniform { count: KEYS }, 20 * COUNTED)?;
    report.target("no partition moves under uniform reads", moves == 0);
    let note = format!(
        "With uniform reads and both on, the busiest reactor has {busiest:.2} times the mean, and \
         {moves} partitions move in 10 seconds."
    );
    report.table("skew", table, vec![note]);
    Ok(report)
}

/// On a new server, whose hash is new too. Gives the busiest reactor's share, and the moves.
fn run(bench: &Bench, flags: &str, keys: &Keys, counted: Duration) -> Result<(f64, u64)> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(ServerKind::Tessera, &format!("-t 8 -m 256 {flags}"), &cpus)?;
    let mut session =
        Session::connect(&server.target, Clients { spins: false, ..clients(CONNECTIONS) })?;
    let workload = Workload { keys: keys.clone(), depth: 16, ..gets() };
    session.fill(&workload, &|_| ())?;
    server.measure(&mut session, &workload, Limit::Time(SETTLING))?;
    server.ask("stats reset")?;
    server.measure(&mut session, &workload, Limit::Time(counted))?;
    let (executed, moves) = (server.by_reactor("executed")?, server.by_reactor("partition_moves")?);
    let most = *executed.iter().max().ok_or("no stats")?;
    Ok((8.0 * most as f64 / executed.iter().sum::<u64>() as f64, moves.iter().sum()))
}
