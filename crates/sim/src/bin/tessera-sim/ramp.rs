//! One ramp of load on fixed reactors and on elastic ones, as a table.

use tessera_load::report::{Table, number};
use tessera_reactor::Tuning;
use tessera_sim::{RampForecast, RampStudy};

use crate::{Result, args};

pub fn run(given: &args::RampArgs) -> Result<()> {
    let args::RampArgs { low, peak, load_factor, interval_ms, hysteresis, .. } = *given;
    if low > peak {
        return Err(format!("--low {low} is above --peak {peak}; exchange them").into());
    }
    let costs = crate::read_costs(&given.costs)?;
    let study = RampStudy {
        reactors: given.reactors,
        connections_per_reactor: given.connections.into(),
        low_and_peak_share: [low, peak].map(|percent| f64::from(percent) / 100.0),
        milliseconds: given.milliseconds,
        seed: given.seed,
    };
    let capacity = study.capacity(&costs);
    let tuning = Tuning { load_factor, interval_ms, hysteresis };
    let play = |tuning| study.ramp(capacity, tuning).run(&costs);
    let (fixed, elastic) = std::thread::scope(|threads| {
        let fixed = threads.spawn(|| play(None));
        let elastic = play(Some(tuning));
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

fn row(name: &str, forecast: &RampForecast) -> [String; 5] {
    let [median, p99] = match forecast.median_and_p99_ns {
        Some(both) => both.map(|ns| number(ns as f64 / 1000.0)),
        None => ["overloaded"; 2].map(String::from),
    };
    [name.into(), median, p99, number(forecast.core_seconds), forecast.reversals().to_string()]
}
