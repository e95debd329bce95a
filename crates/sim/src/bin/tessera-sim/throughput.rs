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
const MIN_PARTITION_BYTES: usize = 64 << 10;
/// The model is not more exact than this, so fewer reactors that come as close are as good.
const NEARLY: f64 = 0.95;

type Row = (u16, PartitionMode, Forecast);

pub fn run(run: &RunArgs) -> Result<()> {
    let costs = crate::read_costs(&run.costs)?;
    let traffic = traffic(run)?;
    for (is_needed, name, cost) in [
        (run.memory.is_some(), "eviction_kib", costs.eviction_kib),
        (run.workload.rate.is_some(), "sleep", costs.sleep),
    ] {
        if is_needed && cost == 0.0 {
            return Err(format!("this run needs the cost {name}; calibrate again").into());
        }
    }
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
    crate::print(&report(&rows, run))?;
    if let Some(path) = &run.plot {
        plot(run, &rows).write_with_caption(path, &caption(run))?;
    }
    Ok(())
}

fn traffic(run: &RunArgs) -> Result<Traffic> {
    let Workload { keys, ref popularity, sets, key_size, value_size, depth, connections, .. } =
        run.workload;
    let keys = Keys::parse(popularity, keys)
        .map_err(|remedy| format!("--popularity {}: {remedy}", popularity.escape_debug()))?;
    let (key_bytes, value_bytes) = (key_size, value_size);
    let traffic = Traffic { keys, key_bytes, value_bytes, set_share: sets, depth: depth.into() };
    let reactors = run.reactors.iter().copied().max().unwrap_or(1);
    let each = run.modes.iter().map(|&mode| partitions_per_reactor(run, mode)).max().unwrap_or(1);
    let least_mib = (usize::from(reactors * each) * MIN_PARTITION_BYTES).div_ceil(1 << 20);
    if run.memory.is_some_and(|mib| usize::from(mib) < least_mib) {
        return Err(format!("{reactors} reactors need a --memory of {least_mib} at least").into());
    }
    if run.memory.is_none() && traffic.memory_bytes() > MAX_MEMORY_BYTES {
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

fn partitions_per_reactor(run: &RunArgs, mode: PartitionMode) -> u16 {
    run.partitions.unwrap_or(mode.partitions_per_reactor())
}

fn scenario(run: &RunArgs, traffic: &Traffic, reactors: u16, mode: PartitionMode) -> Scenario {
    let each = partitions_per_reactor(run, mode);
    let options = Options {
        steering: run.steering,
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
        memory_bytes: run.memory.map(|mib| usize::from(mib) << 20),
        rate_per_reactor: run.workload.rate,
        measured_ns: run.milliseconds * 1_000_000,
        seed: run.seed,
    }
}

fn report(rows: &[Row], run: &RunArgs) -> String {
    let has_rate = run.workload.rate.is_some();
    let heading = ["mode", "reactors", "simulated M requests/s", "busiest/mean"].into_iter();
    let heading = heading.chain(["steered", "from copies", "lock waits", "borrowed"]);
    let mut table = Table::new(heading.chain(has_rate.then_some("CPU µs/request")));
    for (reactors, mode, one) in rows {
        let labels = [mode.name().into(), reactors.to_string()].into_iter();
        let figures = [one.requests_per_second / 1e6, one.busiest].map(number);
        let shares =
            [one.steered_share, one.replica_share, one.lock_wait_share, one.borrowed_share];
        let shares = shares.map(|share| format!("{:.0}%", share * 100.0));
        let cpu = has_rate.then(|| number(one.cpu_ns_per_request / 1000.0));
        table.push(labels.chain(figures).chain(shares).chain(cpu));
    }
    let advice = if has_rate { String::new() } else { advice(rows, run.group) };
    format!("Simulated, not measured.\n\n{table}{advice}")
}

fn advice(rows: &[Row], group: u16) -> String {
    let rate = |row: &&Row| row.2.requests_per_second;
    let best = rows.iter().map(|row| rate(&row)).fold(0.0, f64::max);
    let good = rows.iter().filter(|row| rate(row) >= best * NEARLY);
    let choice = good.min_by(|a, b| a.0.cmp(&b.0).then(rate(b).total_cmp(&rate(a))));
    let (reactors, mode, _) = choice.expect("each list has an entry");
    let is_one_group = *mode == PartitionMode::SharedSomething && *reactors <= group;
    let mode = if is_one_group { PartitionMode::SharedEverything } else { *mode };
    format!(
        "\nThe fewest reactors within 5% of the best simulated throughput: {reactors}, in {}.\n",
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
    if let Some(rate) = run.workload.rate {
        caption += &format!(" It is offered {} requests a second.", number(rate));
    }
    if let Some(mib) = run.memory {
        caption += &format!(" The cache has {mib} MiB.");
    }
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
