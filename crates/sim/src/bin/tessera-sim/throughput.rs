//! Each mode at each number of reactors, as a table and a plot.

use std::num::NonZeroU16;

use indicatif::ProgressIterator;
use tessera_load::Keys;
use tessera_load::report::{Axis, Curve, Plot, Table, number, whole};
use tessera_reactor::{Options, PartitionMode};
use tessera_sim::{Forecast, Scenario, Traffic};

use crate::Result;
use crate::args::{RunArgs, Workload};

const MAX_MEMORY_BYTES: u64 = 16 << 30;
const MAX_IN_FLIGHT: usize = 1 << 22;
/// The model is not more exact than this, so fewer reactors that come as close are as good.
const NEARLY: f64 = 0.95;

type Row = (u16, PartitionMode, Forecast);

pub fn run(run: &RunArgs) -> Result<()> {
    let costs = crate::read_costs(&run.costs)?;
    let traffic = traffic(run)?;
    let indivisible =
        run.reactors.iter().find(|&&count| count > run.group && count % run.group != 0);
    if let Some(count) = indivisible.filter(|_| run.modes.contains(&PartitionMode::SharedSomething))
    {
        let problem = format!("--group {} does not divide {count} reactors", run.group);
        return Err(format!("{problem}; change either, or leave shared-something out").into());
    }
    let cases =
        run.reactors.iter().flat_map(|&count| run.modes.iter().map(move |&mode| (count, mode)));
    let simulate = |(count, mode)| (count, mode, scenario(run, &traffic, count, mode).run(&costs));
    let rows = Vec::from_iter(Vec::from_iter(cases).into_iter().progress().map(simulate));
    crate::print(&report(&rows, run.group))?;
    if let Some(path) = &run.plot {
        plot(run, &rows).write_with_caption(path, &caption(run))?;
    }
    Ok(())
}

fn traffic(run: &RunArgs) -> Result<Traffic> {
    let Workload { keys, ref popularity, sets, key_size, value_size, depth, connections } =
        run.workload;
    let keys = Keys::parse(popularity, keys)
        .map_err(|remedy| format!("--popularity {}: {remedy}", popularity.escape_debug()))?;
    let (key_bytes, value_bytes) = (key_size, value_size);
    let traffic = Traffic { keys, key_bytes, value_bytes, set_share: sets, depth: depth.into() };
    let reactors = run.reactors.iter().copied().max().unwrap_or(1);
    if traffic.memory_bytes() > MAX_MEMORY_BYTES {
        return Err(
            "the items are really stored, and would take over 8 GiB; give fewer --keys".into()
        );
    }
    if [reactors, connections, depth].map(usize::from).iter().product::<usize>() > MAX_IN_FLIGHT {
        return Err(
            format!("over {MAX_IN_FLIGHT} requests would be in flight; lower -c or -d").into()
        );
    }
    Ok(traffic)
}

fn scenario(run: &RunArgs, traffic: &Traffic, reactors: u16, mode: PartitionMode) -> Scenario {
    let each = run.partitions.unwrap_or(mode.partitions_per_reactor());
    let options = Options {
        reactor_groups: mode.groups(reactors, run.group),
        partition_mode: mode,
        partitions: NonZeroU16::new(reactors * each).expect("both are 1 at least"),
        rebalance: !run.no_rebalance,
        hot_keys: !run.no_hot_keys,
        ..tessera_sim::spinning(reactors)
    };
    Scenario {
        options,
        traffic: traffic.clone(),
        connections_per_reactor: run.workload.connections.into(),
        measured_ns: run.milliseconds * 1_000_000,
        seed: run.seed,
    }
}

fn report(rows: &[Row], group: u16) -> String {
    let heading = ["mode", "reactors", "simulated M requests/s", "busiest/mean"];
    let mut table = Table::new(heading.into_iter().chain(["steered", "from copies", "lock waits"]));
    for (reactors, mode, forecast) in rows {
        let Forecast { steered_share, replica_share, lock_wait_share, .. } = forecast;
        let figures = [forecast.requests_per_second / 1e6, forecast.busiest].map(number);
        let shares = [steered_share, replica_share, lock_wait_share];
        let labels = [mode.name().into(), reactors.to_string()].into_iter();
        table.push(
            labels.chain(figures).chain(shares.map(|share| format!("{:.0}%", share * 100.0))),
        );
    }
    let rate = |row: &&Row| row.2.requests_per_second;
    let best = rows.iter().map(|row| rate(&row)).fold(0.0, f64::max);
    let good = rows.iter().filter(|row| rate(row) >= best * NEARLY);
    let choice = good.min_by(|a, b| a.0.cmp(&b.0).then(rate(b).total_cmp(&rate(a))));
    let (reactors, mode, _) = choice.expect("each list has an entry");
    let is_one_group = *mode == PartitionMode::SharedSomething && *reactors <= group;
    let mode = if is_one_group { PartitionMode::SharedEverything } else { *mode };
    format!(
        "Simulated, not measured.\n\n{table}\n\
         The fewest reactors within 5% of the best simulated throughput: {reactors}, in {}.\n",
        mode.name()
    )
}

fn plot(run: &RunArgs, rows: &[Row]) -> Plot {
    let curve = |&mode: &PartitionMode| {
        let point =
            |(count, _, one): &Row| (f64::from(*count).log2(), one.requests_per_second / 1e3);
        let points = rows.iter().filter(|row| row.1 == mode).map(point).collect();
        Curve { name: mode.name().into(), points }
    };
    let Workload { popularity, sets, .. } = &run.workload;
    let title = format!("Simulated: {popularity}, {}% sets", (sets * 1e4).round() / 100.0);
    Plot { axis: Axis::Reactors, panels: vec![(title, run.modes.iter().map(curve).collect())] }
}

fn caption(run: &RunArgs) -> String {
    let Workload { keys, key_size, value_size, depth, connections, .. } = run.workload;
    let mut caption = format!(
        "Simulated, not measured. {} items of {key_size} + {value_size} bytes. Each reactor has \
         {connections} connections, pipelined {depth} deep.",
        whole(keys)
    );
    if run.modes.contains(&PartitionMode::SharedSomething) {
        caption += &format!(" Under shared-something, a group has {} reactors.", run.group);
    }
    for (is_off, key) in [(run.no_rebalance, "rebalance"), (run.no_hot_keys, "hot_keys")] {
        if is_off {
            caption += &format!(" partition.{key} is off.");
        }
    }
    caption
}
