//! What a new user measures first: mutilate on the server's own CPUs, with no flags but `-m`.

use tessera_load::Spread;
use tessera_load::report::{Table, number, text};

use crate::report::Report;
use crate::servers::{Server, ServerKind};
use crate::{Bench, Result, mutilate, pin};

const WORKLOAD: &str = "-K fb_key -V fb_value -r 100000";
const LOAD: &str = "--noload -u 0.1 -c 48 -t 1";
/// Each figure, with the least and the most that it may be against memcached's.
const FIGURES: [(&str, f64, f64); 3] = [
    ("Requests a second", 1.0, f64::INFINITY),
    ("p99 of gets, µs", 0.0, 1.0),
    ("CPU per request, µs", 0.0, 0.9),
];

pub fn measure(bench: &Bench) -> Result<Report> {
    let (cpus, mut servers) = ([bench.server_cpu, bench.client_cpu], Vec::new());
    for kind in [ServerKind::Memcached, ServerKind::Tessera] {
        servers.push(bench.start_with(kind, "-m 1024", &cpus)?);
    }
    pin(&cpus)?;
    for server in &servers {
        mutilate::output(bench, &server.target, &format!("{WORKLOAD} --loadonly"))?;
    }
    let mut rounds = Vec::new();
    for round in 0..bench.rounds().div_ceil(2) {
        let mut pair = [[0.0; 3]; 2];
        for number in [round % 2, 1 - round % 2] {
            pair[number] = run(bench, &servers[number])?;
        }
        rounds.push(pair);
    }
    pin(&[bench.client_cpu])?;

    let heading = ["Under mutilate, on the same two CPUs", "memcached", "Tessera against that"];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    for (place, (name, least, most)) in FIGURES.into_iter().enumerate() {
        let base = Spread::of(rounds.iter().map(|[theirs, _]| theirs[place])).ok_or("no round")?;
        let ratios = rounds.iter().map(|[theirs, ours]| ours[place] / theirs[place]);
        let ratio = Spread::of(ratios).ok_or("no round")?;
        let target = format!("{name}: from {least} to {most} times memcached's");
        report.target(target, (least..=most).contains(&ratio.median));
        table.push([name.into(), number(base.median), text::times(ratio)]);
    }
    report.table("first-trial", table, Vec::new());
    Ok(report)
}

/// In the order of [`FIGURES`].
fn run(bench: &Bench, server: &Server) -> Result<[f64; 3]> {
    let before = server.cpu_time()?;
    let output = mutilate::output(bench, &server.target, &format!("{WORKLOAD} {LOAD}"))?;
    let cpu_us = (server.cpu_time()? - before).as_secs_f64() * 1e6;
    // The line is "Total QPS = RATE (COUNT / TIME)".
    let total = |place| {
        let line = output.lines().find_map(|line| line.strip_prefix("Total QPS = "))?;
        line.split(' ').nth(place)?.trim_start_matches('(').parse::<f64>().ok()
    };
    match (total(0), mutilate::p99_us(&output, "read"), total(1)) {
        (Some(rate), Some(p99), Some(count)) => Ok([rate, p99, cpu_us / count]),
        _ => Err(format!("mutilate failed on {}:\n{output}", server.target.name).into()),
    }
}
