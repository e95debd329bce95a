//! How long a loaded server waits for its core beside unpinned CPU hogs.

use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tessera_load::report::{Table, number};
use tessera_load::{Clients, Gaps, Keys, Limit, Pace, Session, Spread, Workload};

use crate::report::Report;
use crate::servers::{CONNECTIONS, Server, ServerKind, clients};
use crate::{Bench, Result, gets, pin};

const HOGS: usize = 2;
const PER_SECOND: f64 = 150_000.0;
const ROUND: Duration = Duration::from_secs(1);
const MAX_WAITING_PERCENT: f64 = 1.0;

/// The shares of the time in which the busiest thread ran and waited, and the client's p50 and p99.
type Figures = [f64; 4];

struct Arbiter(Child);

impl Drop for Arbiter {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        _ = self.0.wait();
    }
}

pub fn measure(bench: &Bench) -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let _arbiter = start_arbiter(bench, &socket)?;
    let arbiter_flag = format!("--set cores.arbiter={}", socket.display());
    let cases = [
        ("Tessera with the arbiter", ServerKind::Tessera, arbiter_flag.as_str()),
        ("Tessera", ServerKind::Tessera, ""),
        ("memcached", ServerKind::Memcached, ""),
    ];
    let mut rounds = cases.map(|_| Vec::new());
    for _ in 0..bench.rounds().div_ceil(6) {
        for ((_, kind, flags), rounds) in cases.iter().zip(&mut rounds) {
            rounds.push(round(bench, *kind, flags)?);
        }
    }
    pin(&[bench.client_cpu])?;

    let heading = [
        "Server",
        "Time running, %",
        "Time waiting for a core, %",
        "p50 of gets, µs",
        "p99 of gets, µs",
    ];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    for ((name, ..), rounds) in cases.iter().zip(&rounds) {
        let median = |index: usize| Spread::of(rounds.iter().map(|round| round[index]));
        let cells = (0..4).filter_map(median).map(|spread| number(spread.median));
        table.push([name.to_string()].into_iter().chain(cells));
    }
    let worst = rounds[0].iter().map(|round| round[1]).fold(0.0, f64::max);
    report.target(
        format!(
            "with the arbiter, it waits under {MAX_WAITING_PERCENT}% of the time in each round"
        ),
        worst < MAX_WAITING_PERCENT,
    );
    let note =
        format!("With the arbiter, the server waited {worst:.2}% of the time in its worst round.");
    report.table("hogs", table, vec![note]);
    Ok(report)
}

/// This process joins the arbiter's cgroup, and so do the hogs and the servers.
fn start_arbiter(bench: &Bench, socket: &Path) -> Result<Arbiter> {
    let (program, cgroup) = (bench.args.arbiter.as_ref().zip(bench.args.cgroup.as_ref()))
        .ok_or("give --arbiter and --cgroup")?;
    std::fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string())
        .map_err(|cause| format!("cannot join {}: {cause}", cgroup.display()))?;
    pin(&[bench.server_cpu, bench.client_cpu])?;
    let mut command = Command::new(program);
    command.arg("--socket").arg(socket).arg("--cgroup").arg(cgroup);
    command.arg(format!("--cpus={}", bench.server_cpu));
    let arbiter = Arbiter(command.spawn()?);
    for _ in 0..100 {
        std::thread::sleep(Duration::from_millis(50));
        let status = Command::new(program).arg("status").arg("--socket").arg(socket).output()?;
        if String::from_utf8_lossy(&status.stdout).contains("exclusive within") {
            return Ok(arbiter);
        }
    }
    Err("the arbiter has no exclusive cores to give".into())
}

/// On a new server, since one that has a core keeps it from the others' rounds.
fn round(bench: &Bench, kind: ServerKind, flags: &str) -> Result<Figures> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(kind, &format!("-t 1 -m 256 {flags}"), &cpus)?;
    pin(&cpus)?;
    let sleeping_clients = Clients { spins: false, ..clients(CONNECTIONS) };
    let mut session = Session::connect(&server.target, sleeping_clients)?;
    let closed = Workload { keys: Keys::Uniform { count: 100_000 }, depth: 16, ..gets() };
    session.fill(&closed, &|_| ())?;
    let pace = Pace::Open { per_second: PER_SECOND, gaps: Gaps::Poisson, max_in_flight: 1024 };
    let open = Workload { pace, ..closed };
    beside_hogs(|| {
        server.measure(&mut session, &open, Limit::Time(ROUND / 4))?;
        let before = busiest_thread_ns(&server)?;
        let outcome = server.measure(&mut session, &open, Limit::Time(ROUND))?;
        let after = busiest_thread_ns(&server)?;
        let elapsed_ns = outcome.elapsed.as_nanos() as f64;
        let [running, waiting] = [0, 1].map(|one| 100.0 * (after[one] - before[one]) / elapsed_ns);
        let [p50, p99] = [50.0, 99.0].map(|percentile| outcome.gets.percentile_us(percentile));
        Ok([running, waiting, p50.ok_or("no reply")?, p99.ok_or("no reply")?])
    })
}

fn beside_hogs<T>(work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        for _ in 0..HOGS {
            threads.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let outcome = work();
        is_over.store(true, Relaxed);
        outcome
    })
}

/// Its time on a CPU, and its time on a run queue.
fn busiest_thread_ns(server: &Server) -> Result<[f64; 2]> {
    let mut busiest = [0.0; 2];
    for task in std::fs::read_dir(format!("/proc/{}/task", server.target.pid.ok_or("no pid")?))? {
        // A thread may have ended since the listing.
        let Ok(text) = std::fs::read_to_string(task?.path().join("schedstat")) else { continue };
        if let [running, waiting, ..] = Vec::from_iter(text.split(' ').flat_map(str::parse))[..]
            && running > busiest[0]
        {
            busiest = [running, waiting];
        }
    }
    if busiest[0] > 0.0 { Ok(busiest) } else { Err("this kernel keeps no schedstat".into()) }
}
