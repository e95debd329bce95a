//! Each scheduling policy at each load, as a table.

use indicatif::ProgressIterator;
use tessera_load::Keys;
use tessera_load::report::{Table, number};
use tessera_reactor::{Options, Policy, Scheduling};
use tessera_sim::{Mix, MixForecast, Traffic, Weight};

use crate::Result;
use crate::args::ScheduleArgs;

const ITEMS: u64 = 100_000;

pub fn run(schedule: &ScheduleArgs) -> Result<()> {
    let costs = crate::read_costs(&schedule.costs)?;
    let whole: f64 = schedule.mix.iter().map(|weight| weight.share).sum();
    let is_absent = |weight: &&Weight| weight.share * f64::from(schedule.connections) < whole;
    if let Some(Weight { share, keys }) = schedule.mix.iter().find(is_absent) {
        return Err(format!(
            "{share}:{keys} is less than one connection; raise -c or change --mix"
        )
        .into());
    }
    let heading = ["requests/s", "policy", "simulated p50 µs", "p99 µs", "busy", "spread", "moves"];
    let mut table = Table::new(heading);
    let policies = |&rate| schedule.policies.iter().map(move |&policy| (rate, policy));
    for (rate, policy) in
        Vec::from_iter(schedule.rates.iter().flat_map(policies)).into_iter().progress()
    {
        let MixForecast { median_and_p99_ns, busy, busy_spread, migrations } =
            mix(schedule, policy, rate).run(&costs);
        let latencies = match median_and_p99_ns {
            Some(both) => both.map(|ns| number(ns as f64 / 1000.0)),
            None => ["overloaded"; 2].map(String::from),
        };
        let shares = [busy, busy_spread].map(|share| format!("{:.1}%", share * 100.0));
        let labels = [format!("{rate:.0}"), policy.name().into()].into_iter();
        table.push(labels.chain(latencies).chain(shares).chain([migrations.to_string()]));
    }
    crate::print(&format!("Simulated, not measured.\n\n{table}"))
}

fn mix(schedule: &ScheduleArgs, policy: Policy, requests_per_second: f64) -> Mix {
    let stealing = schedule.stealing.unwrap_or(policy.balances());
    let scheduling = Scheduling { policy, stealing, ..Scheduling::default() };
    let keys = Keys::Uniform { count: ITEMS };
    Mix {
        options: Options { scheduling, ..tessera_sim::spinning(schedule.reactors) },
        traffic: Traffic { keys, key_bytes: 30, value_bytes: 200, set_share: 0.0, depth: 1 },
        connections: schedule.connections.into(),
        weights: schedule.mix.clone(),
        requests_per_second,
        warm_up_ns: schedule.warm_up * 1_000_000,
        measured_ns: schedule.milliseconds * 1_000_000,
        seed: schedule.seed,
    }
}
