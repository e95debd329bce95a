//! The simulator's forecasts beside what real threads do on the in-memory driver.

use tessera_load::report::{Table, number, text};
use tessera_load::{Keys, Spread};
use tessera_reactor::{Options, PartitionMode, SteeringMode};
use tessera_sim::{Calibrator, Costs, Scenario, Traffic};

use crate::report::Report;
use crate::steering::{BATCH, CONNECTIONS, filled, uniform_ns_per_request};
use crate::{Bench, ITEMS, KEY_BYTES, Result, VALUE_BYTES};

const TOLERANCE: f64 = 0.2;
/// The machine's speed drifts, so each forecast has a calibration of its own.
const ROUNDS_PER_FORECAST: usize = 3;
const CASES: [(&str, u16, PartitionMode); 3] = [
    ("One reactor", 1, PartitionMode::SharedNothing),
    ("Two reactors, `shared-nothing`", 2, PartitionMode::SharedNothing),
    ("Two reactors, `shared-everything`", 2, PartitionMode::SharedEverything),
];

pub fn measure(bench: &Bench) -> Result<Report> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let options = CASES.map(|(_, reactors, mode)| Options {
        reactor_groups: mode.groups(reactors, 1),
        partitions: (reactors * mode.partitions_per_reactor()).try_into().expect("it is not 0"),
        ..tessera_sim::options(reactors)
    });
    let (mut calibrator, mut servers) = (Calibrator::new(ITEMS, cpus), options.clone().map(filled));
    let mut rates = CASES.map(|_| Vec::new());
    for _ in 0..bench.rounds().div_ceil(ROUNDS_PER_FORECAST) {
        let (mut costs, mut measured) = (Vec::new(), CASES.map(|_| Vec::new()));
        for _ in 0..ROUNDS_PER_FORECAST {
            costs.push(calibrator.round()?);
            for (reactors, measured) in servers.iter_mut().zip(&mut measured) {
                measured
                    .push(reactors.len() as f64 * 1e9 / uniform_ns_per_request(cpus, reactors)?);
            }
        }
        let costs = Costs::median(&costs).without_sockets();
        for ((options, measured), rates) in options.iter().zip(measured).zip(&mut rates) {
            let measured = Spread::of(measured).ok_or("no round")?.median;
            rates.push([measured, forecast(options, &costs)]);
        }
    }
    let heading = [
        "Million gets a second, without sockets",
        "Measured",
        "Simulated",
        "Simulated against measured",
    ];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    for ((name, ..), rates) in CASES.into_iter().zip(rates) {
        let spread =
            |figure: fn(&[f64; 2]) -> f64| Spread::of(rates.iter().map(figure)).ok_or("no round");
        let [measured, simulated] =
            [spread(|one| one[0])?, spread(|one| one[1])?].map(|one| number(one.median / 1e6));
        let ratio = spread(|[measured, simulated]| simulated / measured)?;
        report.target(
            format!("{name}: the forecast is within {}%", TOLERANCE * 100.0),
            (ratio.median - 1.0).abs() <= TOLERANCE,
        );
        table.push([name.into(), measured, simulated, text::times(ratio)]);
    }
    report.table("prediction", table, Vec::new());
    Ok(report)
}

fn forecast(options: &Options, costs: &Costs) -> f64 {
    // What the number of items costs is in the calibration.
    let keys = Keys::Uniform { count: ITEMS / 50 };
    let (key_bytes, value_bytes) = (KEY_BYTES, VALUE_BYTES);
    let scenario = Scenario {
        options: Options { steering: SteeringMode::BusyPoll, ..options.clone() },
        traffic: Traffic { keys, key_bytes, value_bytes, set_share: 0.0, depth: BATCH },
        connections_per_reactor: CONNECTIONS,
        memory_bytes: None,
        rate_per_reactor: None,
        measured_ns: 10_000_000,
        seed: 1,
    };
    scenario.run(costs).requests_per_second
}
