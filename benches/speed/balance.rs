//! How evenly twelve simulated reactors share light and heavy connections.

use tessera_load::Keys;
use tessera_load::report::Table;
use tessera_reactor::{Options, Scheduling};
use tessera_sim::{Costs, Mix, Traffic, Weight};

use crate::report::{Report, list};
use crate::{Bench, KEY_BYTES, Result, VALUE_BYTES, pin};

/// The keys of each weight's multigets, and requests a second.
const MIXES: [([usize; 3], f64); 2] = [([10, 50, 200], 450_000.0), ([10, 180, 830], 350_000.0)];
const SHARES: [f64; 3] = [95.0, 4.0, 1.0];
const SECOND_NS: u64 = 1_000_000_000;
const MAX_SPREAD: f64 = 0.02;

pub fn simulate(bench: &Bench) -> Result<Report> {
    let costs = &Costs::parse(include_str!("../costs.toml"))?;
    // Nothing here is timed.
    pin(&[bench.server_cpu, bench.client_cpu])?;
    let rows = std::thread::scope(|threads| {
        let both = move |mix| {
            [tessera_sim::in_rotation(), <_>::default()].map(|one| spreads(mix, one, costs))
        };
        MIXES
            .map(|mix| threads.spawn(move || both(mix)))
            .map(|thread| thread.join().expect("it does not panic"))
    });
    pin(&[bench.client_cpu])?;

    let heading = [
        "Keys in a light, medium and heavy multiget",
        "Simulated imbalance under `queue-affinity`, three seeds",
        "Under `hybrid`",
    ];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    for ((keys, _), row) in MIXES.into_iter().zip(rows) {
        let (keys, percent) = (list(keys), |share: f64| format!("{:.1}%", share * 100.0));
        report.target(
            format!("{keys} keys: the imbalance under hybrid is at most {}", percent(MAX_SPREAD)),
            row[1].iter().all(|&spread| spread <= MAX_SPREAD),
        );
        let [fixed, hybrid] = row.map(|spreads| list(spreads.map(percent)));
        table.push([keys, fixed, hybrid]);
    }
    report.table("balance", table, Vec::new());
    Ok(report)
}

fn spreads(
    (keys, requests_per_second): ([usize; 3], f64),
    scheduling: Scheduling,
    costs: &Costs,
) -> [f64; 3] {
    let warm_up_ns = if scheduling.policy.balances() { 3 * SECOND_NS } else { 0 };
    let options = Options { scheduling, ..tessera_sim::spinning(12) };
    let (key_bytes, value_bytes) = (KEY_BYTES, VALUE_BYTES);
    let mix = |seed| Mix {
        options: options.clone(),
        traffic: Traffic {
            keys: Keys::Uniform { count: 100_000 },
            key_bytes,
            value_bytes,
            set_share: 0.0,
            depth: 1,
        },
        connections: 1440,
        weights: SHARES.into_iter().zip(keys).map(|(share, keys)| Weight { share, keys }).collect(),
        requests_per_second,
        warm_up_ns,
        measured_ns: 2 * SECOND_NS,
        seed,
    };
    [1, 2, 3].map(|seed| mix(seed).run(costs).busy_spread)
}
