//! One ramp of load on fixed reactors and on elastic ones, as a table.

use tessera_load::Keys;
use tessera_load::report::{Table, number};
use tessera_reactor::{Elastic, Options, Tuning};
use tessera_sim::{Costs, Mix, Ramp, RampForecast, Scenario, Traffic, Weight};

use crate::{Result, args};

const TRAFFIC: Traffic = Traffic {
    keys: Keys::Uniform { count: 100_000 },
    key_bytes: 30,
    value_bytes: 200,
    set_share: 0.0,
    depth: 1,
};
const MILLISECOND_NS: u64 = 1_000_000;

pub fn run(given: &args::Ramp) -> Result<()> {
    let args::Ramp { low, peak, load_factor, interval_ms, hysteresis, .. } = *given;
    if low > peak {
        return Err(format!("--low {low} is above --peak {peak}; exchange them").into());
    }
    let costs = crate::read_costs(&given.costs)?;
    let capacity = capacity(given, &costs);
    let tuning = Tuning { load_factor, interval_ms, hysteresis };
    let play = |elastic| ramp(given, elastic, capacity).run(&costs);
    let (fixed, elastic) = std::thread::scope(|threads| {
        let fixed = threads.spawn(|| play(None));
        let elastic = play(Some(Elastic { tuning, ..Elastic::new(1) }));
        (fixed.join().expect("a simulation does not panic"), elastic)
    });

    let mut table =
        Table::new(["reactors", "simulated p50 µs", "p99 µs", "core-seconds", "reversals"]);
    table.push(row("fixed", &fixed));
    table.push(row("elastic", &elastic));
    let sizes = Vec::from_iter(elastic.sizes.iter().map(u16::to_string)).join(" ");
    crate::print(&format!(
        "Simulated, not measured. 100% is {capacity:.0} requests/s.\n\n{table}\n\
         Active reactors: {sizes}\n"
    ))
}

/// Of the fixed reactors, when each connection always has a request out.
fn capacity(given: &args::Ramp, costs: &Costs) -> f64 {
    let scenario = Scenario {
        options: crate::spinning(given.reactors),
        traffic: TRAFFIC,
        connections_per_reactor: given.connections.into(),
        measured_ns: 50 * MILLISECOND_NS,
        seed: given.seed,
    };
    scenario.run(costs).requests_per_second
}

fn ramp(given: &args::Ramp, elastic: Option<Elastic>, capacity: f64) -> Ramp {
    let rate = |percent: u8| capacity * f64::from(percent) / 100.0;
    let mix = Mix {
        options: Options { elastic, ..crate::spinning(given.reactors) },
        traffic: TRAFFIC,
        connections: usize::from(given.connections) * usize::from(given.reactors),
        weights: vec![Weight { share: 1.0, keys: 1 }],
        requests_per_second: rate(given.low),
        warm_up_ns: 200 * MILLISECOND_NS,
        measured_ns: given.milliseconds * MILLISECOND_NS,
        seed: given.seed,
    };
    Ramp { mix, peak_requests_per_second: rate(given.peak) }
}

fn row(name: &str, forecast: &RampForecast) -> [String; 5] {
    let [median, p99] = match forecast.median_and_p99_ns {
        Some(both) => both.map(|ns| number(ns as f64 / 1000.0)),
        None => ["overloaded"; 2].map(String::from),
    };
    [name.into(), median, p99, number(forecast.core_seconds), forecast.reversals().to_string()]
}
