//! How long `flush_prefix` takes among few items and among many, and what a stream of them costs.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use tessera_load::Latencies;
use tessera_load::report::{Table, number, whole};

use crate::report::Report;
use crate::servers::ServerKind;
use crate::{Bench, Result};

const FLUSHES: u32 = 20_000;
const GAP: Duration = Duration::from_millis(1);
const ITEMS_PER_USER: u64 = 10;
/// A turn that sweeps is longer than one that does not.
const MAX_RATIO: f64 = 1.25;

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut report = Report::default();
    let mut table = Table::new([
        "Items",
        "`flush_prefix`: p50, µs",
        "p99, µs",
        "`version`: p50, µs",
        "Most flushes pending",
        "Server's CPU, % of a core",
    ]);
    let mut ratios = Vec::new();
    for items in [1000, 10_000_000] {
        let server = bench.start_with(ServerKind::Tessera, "-m 1024 -t 1", &[bench.server_cpu])?;
        let stream = TcpStream::connect(&server.target.address)?;
        stream.set_nodelay(true)?;
        let mut sets = BufWriter::new(&stream);
        for id in 0..items {
            write!(sets, "ms user:{}:{id} 20 q\r\n{id:020}\r\n", id / ITEMS_PER_USER)?;
        }
        sets.flush()?;
        let mut replies = BufReader::new(&stream);
        let mut ask = |request: &str, last: &str| -> Result<(String, u64)> {
            let (mut reply, sent) = (String::new(), Instant::now());
            (&stream).write_all(request.as_bytes())?;
            while !reply.lines().last().is_some_and(|line| line.starts_with(last)) {
                (replies.read_line(&mut reply)? > 0).then_some(()).ok_or("the server closed")?;
            }
            Ok((reply, sent.elapsed().as_nanos() as u64))
        };
        let stat = |stats: &str, name: &str| -> Result<f64> {
            let value = stats.lines().find_map(|line| line.strip_prefix(&format!("STAT {name} ")));
            Ok(value.ok_or("a figure is missing")?.parse()?)
        };
        let cpu = |stats: &str| {
            Ok::<_, Box<dyn std::error::Error>>(
                stat(stats, "rusage_user")? + stat(stats, "rusage_system")?,
            )
        };
        let (before, _) = ask("stats\r\n", "END")?;
        (stat(&before, "curr_items")? == items as f64).then_some(()).ok_or("items are missing")?;

        let (mut times, mut pending, start) =
            ([(); 2].map(|()| Latencies::default()), 0.0, Instant::now());
        for flush in 0..FLUSHES {
            // They take turns, each after the same pause, so that both find the server asleep.
            let requests = [
                (format!("flush_prefix user:{}:\r\n", 50 + flush * 37), "OK"),
                ("version\r\n".into(), "VERSION"),
            ];
            for (half, (request, last)) in (0..).zip(requests) {
                while start.elapsed() < GAP * flush + GAP / 2 * half {}
                times[half as usize].record(ask(&request, last)?.1, 1);
            }
            if flush % 100 == 0 {
                pending = stat(&ask("stats\r\n", "END")?.0, "prefix_flushes_pending")?.max(pending);
            }
        }
        let busy =
            (cpu(&ask("stats\r\n", "END")?.0)? - cpu(&before)?) / start.elapsed().as_secs_f64();
        let [p50, p99, floor] = [(0, 50.0), (0, 99.0), (1, 50.0)]
            .map(|(kind, percent)| times[kind].percentile_us(percent).unwrap_or(f64::NAN));
        ratios.push(p50 / floor);
        report.target(
            format!("{items} items: it keeps up with 1,000 flushes a second"),
            start.elapsed() < GAP * FLUSHES * 101 / 100,
        );
        table.push([
            whole(items),
            number(p50),
            number(p99),
            number(floor),
            whole(pending as u64),
            number(100.0 * busy),
        ]);
    }
    report.target(
        format!("against `version`, many items make it at most {MAX_RATIO} times as slow"),
        ratios[1] <= ratios[0] * MAX_RATIO,
    );
    report.table("prefix-flush", table, Vec::new());
    Ok(report)
}
