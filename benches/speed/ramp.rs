//! Sixteen simulated cores, under a load that rises from 1% to 90% and falls again.

use tessera_load::report::{Table, number};
use tessera_reactor::Tuning;
use tessera_sim::{Costs, RampForecast, RampStudy};

use crate::report::{Report, list};
use crate::{Bench, Result, pin};

const ARACHNE: Tuning = Tuning { load_factor: 2.25, interval_ms: 50, hysteresis: 5 };
const MAX_P99_RATIO: f64 = 2.0;
const MAX_CORE_RATIO: f64 = 0.7;

pub fn simulate(bench: &Bench) -> Result<Report> {
    let costs = &Costs::parse(include_str!("../costs.toml"))?;
    let tunings = [None, Some(Tuning::default()), Some(ARACHNE)];
    // Nothing here is timed.
    pin(&[bench.server_cpu, bench.client_cpu])?;
    let seeds = std::thread::scope(|threads| {
        [1, 2]
            .map(|seed| threads.spawn(move || run_ramps(seed, tunings, costs)))
            .map(|thread| thread.join().expect("it does not panic"))
    });
    pin(&[bench.client_cpu])?;

    let heading = [
        "Simulated, two seeds",
        "p50, µs",
        "p99, µs",
        "Core-seconds",
        "Changes between growing and shrinking",
    ];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    let names = [
        "16 fixed reactors",
        "Elastic, with the defaults",
        "Elastic, with the Arachne paper's parameters",
    ];
    for (index, name) in names.iter().enumerate() {
        let cell = |figure: fn(&RampForecast) -> f64| {
            list(seeds.iter().map(|runs| number(figure(&runs[index]))))
        };
        table.push([
            name.to_string(),
            cell(|run| latency_us(run)[0]),
            cell(|run| latency_us(run)[1]),
            cell(|run| run.core_seconds),
            list(seeds.iter().map(|runs| runs[index].reversals())),
        ]);
    }
    let worst = |figure: fn(&RampForecast) -> f64| {
        seeds.iter().map(|[fixed, elastic, _]| figure(elastic) / figure(fixed)).fold(0.0, f64::max)
    };
    let (p99, cores) = (worst(|run| latency_us(run)[1]), worst(|run| run.core_seconds));
    let note = format!(
        "With the defaults, p99 is at worst {p99:.2} times that of fixed reactors, on \
         {cores:.2} times their core-seconds."
    );
    report.target(
        format!("p99 is at most {MAX_P99_RATIO} times that of fixed reactors"),
        p99 <= MAX_P99_RATIO,
    );
    report.target(
        format!("it takes at most {MAX_CORE_RATIO} times their core-seconds"),
        cores <= MAX_CORE_RATIO,
    );
    report.target(
        "the number of reactors rises once and falls once",
        seeds.iter().all(|runs| runs[1].reversals() == 1),
    );
    report.table("ramp", table, vec![note]);
    Ok(report)
}

fn run_ramps(seed: u64, tunings: [Option<Tuning>; 3], costs: &Costs) -> [RampForecast; 3] {
    let study = RampStudy {
        reactors: 16,
        connections_per_reactor: 32,
        low_and_peak_share: [0.01, 0.9],
        milliseconds: 6000,
        seed,
    };
    let capacity = study.capacity(costs);
    tunings.map(|tuning| study.ramp(capacity, tuning).run(costs))
}

/// The median and p99.
fn latency_us(run: &RampForecast) -> [f64; 2] {
    run.median_and_p99_ns.map_or([f64::INFINITY; 2], |both| both.map(|ns| ns as f64 / 1000.0))
}
