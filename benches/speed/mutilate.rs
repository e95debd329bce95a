//! Latency by connections under mutilate, as Enberg, Rao and Tarkoma measured it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tessera_load::report::{Axis, Curve, Plot, Table, Varied, Verb, number, text};
use tessera_load::{Spread, Target};

use crate::report::Report;
use crate::servers::{Server, ServerKind, ServerSet};
use crate::{Bench, ITEMS, KEY_BYTES, Result, VALUE_BYTES, describe_items, gets};

const CONNECTIONS: [usize; 6] = [24, 48, 96, 192, 288, 384];
const SET_SHARE: f64 = 0.1;
const TIMEOUT: Duration = Duration::from_secs(30);

/// By verb: the p99 in µs.
type Tails = [f64; 2];

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut kinds = bench.kinds();
    kinds.retain(|&kind| kind != ServerKind::TesseraOnEpoll);
    let servers = ServerSet::new(bench, &kinds, &gets())?;
    let servers = Vec::from_iter(servers.iter());
    let targets: Vec<_> = servers.iter().map(|server| &server.target).collect();
    let place = |kind: ServerKind| targets.iter().position(|target| target.name == kind.name());
    let places = [ServerKind::Tessera, ServerKind::Memcached, ServerKind::Floor].map(place);
    let [Some(ours), Some(theirs), Some(floor)] = places else { return Err("no server".into()) };

    let mut report = Report::default();
    let heading = [
        "Connections",
        "Tessera's p99 of gets against memcached's",
        "The same for sets",
        "The floor's p99 of gets against memcached's",
    ];
    let (mut table, mut busy_shares) = (Table::new(heading), Vec::new());
    let empty = |target: &&Target| Curve { name: target.name.clone(), points: Vec::new() };
    let mut panels = Verb::BOTH.map(|verb| {
        (
            format!("p99 of {}s under mutilate", verb.name()),
            Vec::from_iter(targets.iter().map(empty)),
        )
    });
    for connections in CONNECTIONS {
        eprintln!("Measuring: mutilate with {connections} connections");
        let mut rounds = vec![Vec::new(); targets.len()];
        for round in 0..bench.rounds().div_ceil(5) {
            for turn in 0..targets.len() {
                let number = if round % 2 == 0 { turn } else { targets.len() - 1 - turn };
                let (tails, busy_share) = run(bench, servers[number], connections)?;
                rounds[number].push(tails);
                busy_shares.extend((number == ours).then_some(busy_share));
            }
        }
        let ratios = [(ours, 0), (ours, 1), (floor, 0)].map(|(server, verb)| {
            let pairs = rounds[server].iter().zip(&rounds[theirs]);
            Spread::of(pairs.map(|(ours, theirs): (&Tails, _)| ours[verb] / theirs[verb]))
        });
        let [Some(gets), Some(sets), Some(limit)] = ratios else {
            return Err("mutilate timed nothing".into());
        };
        report.target(
            format!("{connections} connections: the p99 of gets and of sets is below memcached's"),
            gets.median < 1.0 && sets.median < 1.0,
        );
        let [gets, sets, limit] = [gets, sets, limit].map(text::times);
        table.push([connections.to_string(), gets, sets, limit]);
        for (verb, (_, curves)) in panels.iter_mut().enumerate() {
            for (curve, rounds) in curves.iter_mut().zip(&rounds) {
                let tail = Spread::of(rounds.iter().map(|tails| tails[verb]));
                curve.points.extend(tail.map(|tail| (connections as f64, tail.median)));
            }
        }
    }
    let busy = Spread::of(busy_shares).map_or(0.0, |share| share.median * 100.0);
    let note = format!("Tessera was busy for {}% of the time.", number(busy));
    report.table("mutilate", table, vec![note]);
    let caption = format!(
        "{} mutilate runs a closed loop over loopback, not pipelined, with {}% sets.",
        describe_items(),
        SET_SHARE * 100.0
    );
    let axis = Axis::Swept(Varied::Connections);
    report.plot("by-connections", caption, Plot { axis, panels: panels.into() });
    Ok(report)
}

/// One second of load. Also gives the share of it in which the server was running.
fn run(bench: &Bench, server: &Server, connections: usize) -> Result<(Tails, f64)> {
    let flags = format!(
        "--noload --records {ITEMS} --keysize {KEY_BYTES} --valuesize {VALUE_BYTES} \
         --update {SET_SHARE} --depth 1 --connections {connections} --time 1"
    );
    let (target, cpu_before) = (&server.target, server.cpu_time()?);
    let output = output(bench, target, &flags)?;
    match ["read", "update"].map(|row| p99_us(&output, row)) {
        [Some(gets), Some(sets)] if output.contains("Misses = 0 ") => {
            Ok(([gets, sets], (server.cpu_time()? - cpu_before).as_secs_f64()))
        }
        _ => Err(format!("mutilate failed or missed on {}:\n{output}", target.name).into()),
    }
}

pub fn p99_us(output: &str, row: &str) -> Option<f64> {
    output.lines().find(|line| line.starts_with(row))?.split(' ').next_back()?.parse().ok()
}

pub fn output(bench: &Bench, target: &Target, flags: &str) -> Result<String> {
    let (started, flags) = (Instant::now(), format!("--server {} {flags}", target.address));
    let mut command = Command::new(bench.args.mutilate.as_ref().ok_or("no mutilate")?);
    let mut child = command.args(flags.split_whitespace()).stdout(Stdio::piped()).spawn()?;
    // It waits for ever for a reply that it does not understand.
    while child.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(100));
        if started.elapsed() > TIMEOUT {
            child.kill()?;
        }
    }
    Ok(String::from_utf8(child.wait_with_output()?.stdout)?)
}
