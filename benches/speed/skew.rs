//! How evenly eight real reactors share skewed reads, soon after those begin.

use std::time::Duration;

use tessera_load::report::Table;
use tessera_load::{Clients, Keys, Limit, Session, Spread, Workload};

use crate::findings::Findings;
use crate::servers::{CONNECTIONS, Kind, clients};
use crate::{Bench, Result, gets};

const KEYS: u64 = 100_000;
/// Together they make the two seconds of the target.
const SETTLING: Duration = Duration::from_millis(1500);
const COUNTED: Duration = Duration::from_millis(500);
const AT_MOST: f64 = 1.25;
const NO_MOVES: &str = "--set partition.rebalance=false";
const NO_COPIES: &str = "--set partition.hot_keys=false";

pub fn measure(bench: &Bench) -> Result<Findings> {
    let heading = ["Busiest reactor, as times the mean", "Both off", "Only `rebalance`"];
    let mut table = Table::new(heading.into_iter().chain(["Only `hot_keys`", "Both on", "Target"]));
    let (mut findings, rounds) = (Findings::new(), bench.rounds().div_ceil(14));
    for (name, keys) in
        [("Three keys", Keys::Uniform { count: 3 }), ("Zipf 1.2", Keys::parse("zipf:1.2", KEYS)?)]
    {
        let (mut cells, mut worst) = (vec![name.to_string()], 0.0);
        for flags in [&format!("{NO_MOVES} {NO_COPIES}"), NO_COPIES, NO_MOVES, ""] {
            let runs = (0..rounds).map(|_| Ok(run(bench, flags, &keys, COUNTED)?.0));
            let runs = runs.collect::<Result<Vec<_>>>()?;
            worst = runs.iter().copied().fold(0.0, f64::max);
            cells.push(format!("{:.2}", Spread::of(runs).ok_or("no round")?.median));
        }
        cells.push(findings.judge(format!("{AT_MOST} in each run"), worst <= AT_MOST));
        table.push(cells);
    }
    let (busiest, moves) = run(bench, "", &Keys::Uniform { count: KEYS }, 20 * COUNTED)?;
    let verdict = findings.judge("Target 0", moves == 0);
    let note =
        format!("Uniform keys: {busiest:.2}, and {moves} partitions moved in 10 s. {verdict}.");
    findings.table("skew", table, vec![note]);
    Ok(findings)
}

/// On a new server, whose hash is new too. Gives the busiest reactor's share, and the moves.
fn run(bench: &Bench, flags: &str, keys: &Keys, counted: Duration) -> Result<(f64, u64)> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(Kind::Tessera, &format!("-t 8 -m 256 {flags}"), &cpus)?;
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
