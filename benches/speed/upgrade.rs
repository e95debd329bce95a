//! An upgrade of a large cache under load, and warming from memcached beside its own dump tool.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tessera_load::report::{Table, number, whole};
use tessera_load::{Clients, Gaps, Keys, Latencies, Limit, Pace, Session, Workload};

use crate::report::Report;
use crate::servers::{Server, ServerKind, clients};
use crate::{Bench, Result, VALUE_BYTES, items, pin};

const ITEMS: u64 = 10_000_000;
/// A driver, the bytes in a value, and the MiB that so many items nearly fill.
const CASES: [(&str, u32, u64); 3] =
    [("io-uring", VALUE_BYTES, 2560), ("epoll", VALUE_BYTES, 2560), ("io-uring", 50, 1100)];
const REQUESTS_PER_SECOND: f64 = 10_000.0;
const WARMED_ITEMS: u64 = 200_000;
const SAMPLE_EVERY: Duration = Duration::from_millis(10);

/// Only the first process is a child of ours.
struct Successor(Option<Pid>);

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut report = Report::default();
    upgrades(bench, &mut report)?;
    warming(bench, &mut report)?;
    Ok(report)
}

fn upgrades(bench: &Bench, report: &mut Report) -> Result<()> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let mut table = Table::new([
        "Driver",
        "Bytes in a value",
        "`-m`",
        "Seconds",
        "Million items a second",
        "Both processes' peak memory, times `-m`",
        "p99, ms",
        "Longest wait, ms",
        "Misses",
    ]);
    for (driver, value_bytes, mebibytes) in CASES {
        let flags = format!("-t 2 -m {mebibytes} --set io.backend={driver}");
        let server = bench.start_with(ServerKind::Tessera, &flags, &cpus)?;
        let gets = filled(&server, ITEMS, value_bytes)?;
        pin(&cpus)?;
        let pace =
            Pace::Open { per_second: REQUESTS_PER_SECOND, gaps: Gaps::Poisson, max_in_flight: 64 };
        let workload = Workload { pace, set_share: 0.1, ..gets };
        // Without a process id, the generator follows the server through `stats`.
        let target = server.target.address.parse()?;
        let mut session = Session::connect(&target, Clients { spins: false, ..clients(64) })?;
        let (old, mut successor) = (server.stat("pid")?, Successor(None));
        let (mut latencies, mut misses) = (Latencies::default(), 0);
        let (seconds, peak_bytes) = std::thread::scope(|threads| -> Result<_> {
            let upgrade = threads
                .spawn(|| upgrade(old, &server, &mut successor).map_err(|why| why.to_string()));
            while !upgrade.is_finished() {
                let outcome = session.measure(
                    &workload,
                    Limit::Requests(REQUESTS_PER_SECOND as u64),
                    &|_| (),
                )?;
                outcome.check("Tessera")?;
                [&outcome.gets, &outcome.sets].into_iter().for_each(|one| latencies.add(one));
                misses += outcome.misses;
            }
            Ok(upgrade.join().expect("it does not panic")?)
        })?;
        let [p99_ms, longest_ms] =
            [99.0, 100.0].map(|one| latencies.percentile_us(one).unwrap_or(f64::NAN) / 1e3);
        let (rate, memory) = (ITEMS as f64 / seconds, peak_bytes / (mebibytes << 20) as f64);
        let figures = [seconds, rate / 1e6, memory, p99_ms, longest_ms].map(number);
        let case = [driver.into(), whole(value_bytes.into()), whole(mebibytes)];
        let driver = format!("{driver}, {value_bytes} bytes");
        table.push(case.into_iter().chain(figures).chain([whole(misses)]));
        report.target(
            format!("{driver}: every item is kept"),
            misses == 0 && server.stat("curr_items")? == ITEMS,
        );
        report.target(format!("{driver}: no request waits over 100 ms"), longest_ms <= 100.0);
        report.target(format!("{driver}: a million items a second"), rate >= 1e6);
        report.target(format!("{driver}: under 1.3 times -m"), memory < 1.3);
    }
    report.table("upgrade", table, Vec::new());
    Ok(())
}

/// Gives the seconds that it took, and the most memory that both processes had at once.
fn upgrade(old: u64, server: &Server, successor: &mut Successor) -> Result<(f64, f64)> {
    std::thread::sleep(Duration::from_millis(300));
    let (began, mut peak_bytes) = (Instant::now(), 0f64);
    let mut command =
        Command::new(env!("CARGO_BIN_EXE_tesserad")).args(["upgrade", &old.to_string()]).spawn()?;
    while command.try_wait()?.is_none() {
        std::thread::sleep(SAMPLE_EVERY);
        if successor.0.is_none() {
            successor.0 = Some(server.stat("pid")?)
                .filter(|&pid| pid != old)
                .map(|pid| Pid::from_raw(pid as i32));
        }
        let pids = successor.0.into_iter().chain([Pid::from_raw(old as i32)]);
        peak_bytes = peak_bytes.max(pids.filter_map(resident_bytes).sum());
    }
    command
        .wait()?
        .success()
        .then(|| (began.elapsed().as_secs_f64(), peak_bytes))
        .ok_or("the upgrade has failed".into())
}

fn resident_bytes(process: Pid) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmRSS"))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0)
}

fn warming(bench: &Bench, report: &mut Report) -> Result<()> {
    let (cpus, tool) = (
        [bench.server_cpu, bench.client_cpu],
        bench.args.memcached_tool.as_ref().ok_or("no tool")?,
    );
    let source = bench.start_with(ServerKind::Memcached, "-t 2 -m 1024", &cpus)?;
    filled(&source, WARMED_ITEMS, VALUE_BYTES)?;
    let mut table = Table::new(["Way", "Seconds", "Thousand items a second", "Items that arrived"]);
    for warms in [true, false] {
        let from = if warms { &source.target.address } else { "off" };
        let began = Instant::now();
        let server = bench.start_with(
            ServerKind::Tessera,
            &format!("-t 2 -m 1024 --set warm.from={from}"),
            &cpus,
        )?;
        pin(&cpus)?;
        if !warms {
            let mut pipeline = Command::new("sh");
            pipeline.args(["-c", "\"$0\" \"$1\" dump | nc -N ${2%:*} ${2#*:}"]).arg(tool);
            pipeline.args([&source.target.address, &server.target.address]).output()?;
        }
        while server.ask("stats")?.iter().any(|line| line == "STAT warm_state running") {
            std::thread::sleep(SAMPLE_EVERY);
        }
        let (seconds, arrived) = (began.elapsed().as_secs_f64(), server.stat("curr_items")?);
        let way = if warms { "`warm.from`" } else { "`memcached-tool dump`, piped to `nc`" };
        table.push([
            way.into(),
            number(seconds),
            number(arrived as f64 / seconds / 1e3),
            whole(arrived),
        ]);
        if warms {
            report.target("warming ends with every item", arrived == WARMED_ITEMS);
        }
    }
    pin(&[bench.client_cpu])?;
    report.table("warming", table, Vec::new());
    Ok(())
}

/// Gives gets of what it has stored.
fn filled(server: &Server, count: u64, value_bytes: u32) -> Result<Workload> {
    let gets = Workload::gets(items(value_bytes), Keys::Uniform { count });
    let mut session = Session::connect(&server.target, clients(8))?;
    server.measure(&mut session, &Workload { depth: 64, ..gets.fill() }, Limit::None)?;
    Ok(gets)
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.0.inspect(|&pid| _ = kill(pid, Signal::SIGKILL));
    }
}
