//! The flash tier, beside memcached's extstore and beside `fio`, on the disk that has `target/`.
//!
//! Each server runs in a memory cgroup of its own, so that the page cache cannot stand in for the disk.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tessera_load::report::{Table, number, whole};
use tessera_load::{Gaps, KeyBuffer, Keys, Latencies, Limit, Pace, Session, Spread, Workload};

use crate::flood::Connection;
use crate::report::Report;
use crate::servers::{Server, ServerKind, clients};
use crate::{Bench, KEY_BYTES, Result, VALUE_BYTES, items, pin};

const MEMORY_BYTES: u64 = 128 << 20;
const FILE_BYTES: u64 = 2 << 30;
const FILL_BYTES: u64 = 5 * MEMORY_BYTES;
const CGROUP_BYTES: u64 = MEMORY_BYTES * 3 / 2;
const READ_VALUE_BYTES: u32 = 4000;
/// memcached loses few items at this rate.
const GENTLE_BYTES_PER_SECOND: f64 = 40e6;
const ROUND: Duration = Duration::from_millis(500);

/// A name, a server and its further flags.
type Contender = (&'static str, ServerKind, &'static str);

const TESSERA: Contender = ("Tessera", ServerKind::Tessera, "");
const MEMCACHED: Contender = ("memcached", ServerKind::Memcached, "");
const READERS: [Contender; 5] = [
    TESSERA,
    MEMCACHED,
    ("memcached, `ext_threads=8`", ServerKind::Memcached, "-o ext_threads=8"),
    ("Tessera on epoll", ServerKind::TesseraOnEpoll, "--set io.backend=epoll"),
    ("Tessera, through the page cache", ServerKind::Tessera, "--set flash.direct_io=false"),
];

/// The fields are dropped in this order.
struct Confined {
    server: Server,
    _cgroup: Cgroup,
    folder: TempDir,
}

struct Cgroup(std::path::PathBuf);

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut report = Report::default();
    fills(bench, &mut report)?;
    overwrites(bench, &mut report)?;
    reads(bench, &mut report)?;
    Ok(report)
}

fn fills(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut table = Table::new([
        "Bytes in a value",
        "Server",
        "Items kept, %",
        "Written, MB a second",
        "Peak memory, times `-m`",
        "Bytes to disk for each byte moved there",
    ]);
    for bytes in [1000, 10_000, 1_000_000] {
        let count = FILL_BYTES / u64::from(bytes);
        let gets = Workload { depth: 8, ..Workload::gets(items(bytes), Keys::Each { count }) };
        for contender in [TESSERA, MEMCACHED] {
            let Confined { server, .. } = &start(bench, contender)?;
            let mut session = Session::connect(&server.target, clients(8))?;
            // memcached refuses some of these sets, which then count as lost.
            let filled = session.measure(&gets.fill(), Limit::None, &|_| ())?;
            let moved_bytes =
                server.stat("extstore_objects_written")? * u64::from(bytes + KEY_BYTES);
            let kept = session.measure(&gets, Limit::None, &|_| ())?.hits as f64 / count as f64;
            let memory = server.peak_resident_bytes()? / MEMORY_BYTES as f64;
            let amplification = server.disk_bytes_written()? / moved_bytes as f64;
            let figures =
                [100.0 * kept, filled.per_second() * f64::from(bytes) / 1e6, memory, amplification];
            table.push(
                [whole(bytes.into()), contender.0.into()].into_iter().chain(figures.map(number)),
            );
            if contender.1 == ServerKind::Tessera {
                report.target(format!("{bytes} bytes: no item is lost"), kept == 1.0);
                report.target(format!("{bytes} bytes: under 1.2 times -m"), memory < 1.2);
                report.target(
                    format!("{bytes} bytes: at most 1.1 bytes written"),
                    amplification <= 1.1,
                );
            }
        }
    }
    report.table("flash-fills", table, Vec::new());
    Ok(())
}

fn overwrites(bench: &Bench, report: &mut Report) -> Result<()> {
    const BYTES: u32 = 10_000;
    let Confined { server, .. } = &start(bench, TESSERA)?;
    let count = (FILE_BYTES * 8 / 10 + MEMORY_BYTES) / u64::from(BYTES + KEY_BYTES);
    let sets = Workload {
        set_share: 1.0,
        depth: 8,
        ..Workload::gets(items(BYTES), Keys::Uniform { count })
    };
    let mut session = Session::connect(&server.target, clients(8))?;
    server.measure(&mut session, &sets.fill(), Limit::None)?;
    // Until compaction has reached its steady state.
    server.measure(&mut session, &sets, Limit::Requests(count))?;
    let totals = || -> Result<[f64; 2]> {
        let moved =
            server.stat("extstore_objects_written")? - server.stat("extstore_compact_rescues")?;
        Ok([server.disk_bytes_written()?, (moved * u64::from(BYTES + KEY_BYTES)) as f64])
    };
    let before = totals()?;
    let rate = server.measure(&mut session, &sets, Limit::Requests(count))?.per_second();
    let (after, kept) = (totals()?, server.stat("curr_items")? as f64 / count as f64);
    let mut table = Table::new([
        "Items kept, %",
        "Written, MB a second",
        "Bytes to disk for each byte moved there",
    ]);
    let amplification = (after[0] - before[0]) / (after[1] - before[1]);
    table.push([100.0 * kept, rate * f64::from(BYTES) / 1e6, amplification].map(number));
    report.table("flash-overwrites", table, Vec::new());
    Ok(())
}

/// What one round has found for one server.
#[derive(Clone, Copy)]
struct Round {
    /// For single gets, and for multigets: disk reads a second as a share of fio's, and CPU per key.
    share_of_fio: [f64; 2],
    cpu_us: [f64; 2],
    /// Of gets that hit memory: alone, and beside disk reads.
    p99_us: [f64; 2],
    reads_beside: f64,
}

fn reads(bench: &Bench, report: &mut Report) -> Result<()> {
    let count = FILL_BYTES / u64::from(READ_VALUE_BYTES);
    let large = Workload::gets(items(READ_VALUE_BYTES), Keys::Uniform { count });
    let small =
        Workload::gets(items(VALUE_BYTES).numbered_from(count), Keys::Uniform { count: 1000 });
    let mut servers = Vec::new();
    for contender in READERS {
        let confined = start(bench, contender)?;
        let mut session = Session::connect(&confined.server.target, clients(8))?;
        let pace = open_loop(GENTLE_BYTES_PER_SECOND / f64::from(READ_VALUE_BYTES));
        session.measure(&small.fill(), Limit::None, &|_| ())?;
        session.measure(&Workload { pace, ..large.fill() }, Limit::None, &|_| ())?;
        // memcached's background threads would take time from the others' rounds.
        confined.server.stop();
        servers.push(confined);
    }
    let (mut rounds, mut fio_rates) = (vec![Vec::new(); READERS.len()], Vec::new());
    for _ in 0..bench.rounds().div_ceil(5) {
        let fio_rate = fio(bench, &servers[0].folder.path().join("file"))?;
        let mut half_rate = None;
        for (Confined { server, .. }, rounds) in servers.iter().zip(&mut rounds) {
            server.resume();
            rounds.push(round(server, [&large, &small], fio_rate, &mut half_rate)?);
            // Reads that are under way would time out while it is stopped.
            std::thread::sleep(ROUND / 5);
            server.stop();
        }
        fio_rates.push(fio_rate);
    }
    let median = |figures: Vec<f64>| Spread::of(figures).map_or(f64::NAN, |spread| spread.median);
    let of = |server: usize, figure: &dyn Fn(&Round) -> f64| {
        median(rounds[server].iter().map(figure).collect())
    };
    let mut table = Table::new([
        "Server",
        "Single gets: disk reads, % of `fio`'s",
        "CPU per get, µs",
        "Gets of 16 keys: disk reads, % of `fio`'s",
        "CPU per key, µs",
        "p99 of hits in memory, µs",
        "The same beside disk reads",
        "Those reads, thousands a second",
    ]);
    for (server, (name, ..)) in READERS.into_iter().enumerate() {
        let rates = [0, 1].map(|way| {
            [of(server, &|one| 100.0 * one.share_of_fio[way]), of(server, &|one| one.cpu_us[way])]
        });
        let tails = [0, 1].map(|way| of(server, &|one| one.p99_us[way]));
        let figures = rates
            .into_iter()
            .flatten()
            .chain(tails)
            .chain([of(server, &|one| one.reads_beside / 1e3)]);
        table.push([name.into()].into_iter().chain(figures.map(number)));
    }
    for (way, name) in ["single gets", "multigets"].into_iter().enumerate() {
        let cpu_us = |server| of(server, &|one| one.cpu_us[way]);
        report.target(
            format!("{name}: 70% of fio's rate"),
            of(0, &|one| one.share_of_fio[way]) >= 0.7,
        );
        report.target(
            format!("{name}: less CPU than memcached"),
            cpu_us(0) < cpu_us(1).min(cpu_us(2)),
        );
    }
    let beside = |server| of(server, &|one| one.p99_us[1]);
    report.target(
        "disk reads at most double the p99 of hits",
        of(0, &|one| one.p99_us[1] / one.p99_us[0]) <= 2.0,
    );
    report.target("that p99 is below memcached's", beside(0) < beside(1).min(beside(2)));
    let note = format!("`fio` read {} blocks of 4 KiB a second.", whole(median(fio_rates) as u64));
    report.table("flash-reads", table, vec![note]);
    Ok(())
}

/// The first server of a round sets `half_rate`, to half of its own rate of single gets.
fn round(
    server: &Server,
    [large, small]: [&Workload; 2],
    fio_rate: f64,
    half_rate: &mut Option<f64>,
) -> Result<Round> {
    let mut saturated = [(0.0, 0.0); 2];
    for (found, (connections, keys_per_get)) in saturated.iter_mut().zip([(64, 1), (16, 16)]) {
        let mut session = Session::connect(&server.target, clients(connections))?;
        let workload = Workload { keys_per_get, ..large.clone() };
        server.measure(&mut session, &workload, Limit::Time(ROUND / 5))?;
        let before = server.stat("get_extstore")?;
        let outcome = server.measure(&mut session, &workload, Limit::Time(ROUND))?;
        let rate = (server.stat("get_extstore")? - before) as f64 / outcome.elapsed.as_secs_f64();
        *found = (rate / fio_rate, outcome.server_cpu_us().ok_or("no CPU time")?);
        half_rate.get_or_insert(outcome.per_second() / 2.0);
    }
    let (mut p99_us, mut reads_beside) = ([0.0; 2], 0.0);
    for (p99_us, disk_rate) in p99_us.iter_mut().zip([None, *half_rate]) {
        let before = server.stat("get_extstore")?;
        *p99_us = p99_of_hits(server, [large, small], disk_rate)?;
        reads_beside = (server.stat("get_extstore")? - before) as f64 / ROUND.as_secs_f64();
    }
    let (share_of_fio, cpu_us) = (saturated.map(|one| one.0), saturated.map(|one| one.1));
    Ok(Round { share_of_fio, cpu_us, p99_us, reads_beside })
}

/// One spinning thread sends both kinds of get when they are due, and times those that hit memory.
/// With a thread for each kind, the figure would be that of their one CPU's scheduler. It gives the
/// median over short spans, since the host stops both CPUs for more than 1% of the time.
fn p99_of_hits(
    server: &Server,
    [large, small]: [&Workload; 2],
    disk_rate: Option<f64>,
) -> Result<f64> {
    const HITS_PER_SECOND: f64 = 10_000.0;
    const SPANS: u32 = 25;
    let rng = &mut fastrand::Rng::new();
    let [disk_gets, memory_gets] = [large, small].map(|Workload { items, keys, .. }| {
        let get = |id| [b"get ", items.key(id, &mut KeyBuffer::default()), b"\r\n"].concat();
        Vec::from_iter((0..keys.count()).map(get))
    });
    let connect = |_| Connection::connect(&server.target.address);
    let (mut light, mut readers) = (connect(0)?, (0..32).map(connect).collect::<Result<Vec<_>>>()?);
    let hit_bytes =
        format!("VALUE  0 {VALUE_BYTES}\r\n\r\nEND\r\n").len() + (KEY_BYTES + VALUE_BYTES) as usize;
    let gap = |rate: f64, rng: &mut fastrand::Rng| {
        Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / rate)
    };
    let mut spans = Vec::from_iter((0..SPANS).map(|_| Latencies::default()));
    let (mut sent, mut buffer) = (VecDeque::new(), vec![0; 64 << 10]);
    let (start, mut reads) = (Instant::now(), 0);
    let (mut hit_due, mut read_due) = (start, start);
    while start.elapsed() < ROUND {
        if hit_due <= Instant::now() {
            light.send(&memory_gets, rng)?;
            sent.push_back(hit_due);
            hit_due += gap(HITS_PER_SECOND, rng);
        }
        for due in sent.drain(..light.receive(hit_bytes, &mut buffer)?) {
            let span = (due - start).div_duration_f64(ROUND / SPANS) as usize;
            spans[span.min(SPANS as usize - 1)].record(due.elapsed().as_nanos() as u64, 1);
        }
        if let Some(rate) = disk_rate.filter(|_| read_due <= Instant::now()) {
            let reader = &mut readers[reads % 32];
            // Its earlier replies only have to be out of the way.
            reader.receive(1, &mut buffer)?;
            reader.send(&disk_gets, rng)?;
            (reads, read_due) = (reads + 1, read_due + gap(rate, rng));
        }
    }
    let p99s = Vec::from_iter(spans.iter().filter_map(|span| span.percentile_us(99.0)));
    Ok(Spread::of(p99s).ok_or("no get was answered")?.median)
}

fn open_loop(per_second: f64) -> Pace {
    Pace::Open { per_second, gaps: Gaps::Poisson, max_in_flight: 4 }
}

/// Random reads a second, on the servers' CPU, from the part of a flash file that has been written.
fn fio(bench: &Bench, file: &Path) -> Result<f64> {
    let mut command = Command::new(bench.args.fio.as_ref().ok_or("no fio was given")?);
    let options = "--name=reads --readonly --rw=randread --bs=4k --direct=1 --ioengine=io_uring \
                   --iodepth=64 --size=480m --time_based --runtime=1 --output-format=json";
    command.args(options.split_whitespace()).arg("--filename").arg(file);
    pin(&[bench.server_cpu])?;
    let output = command.output();
    pin(&[bench.client_cpu])?;
    let result: serde_json::Value = serde_json::from_slice(&output?.stdout)?;
    Ok(result["jobs"][0]["read"]["iops"].as_f64().ok_or("fio gave no rate")?)
}

fn start(bench: &Bench, (_, kind, flags): Contender) -> Result<Confined> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let file = format!("{}/file:{}m", folder.path().display(), FILE_BYTES >> 20);
    let flags = format!("-t 1 -m {} -o ext_path={file} {flags}", MEMORY_BYTES >> 20);
    let parent = bench.args.memory_cgroup.as_ref().ok_or("no cgroup was given")?;
    let cgroup = Cgroup(parent.join(folder.path().file_name().ok_or("it has a name")?));
    std::fs::create_dir(&cgroup.0)?;
    let limits = ["memory.max", "memory.limit_in_bytes"].map(|name| cgroup.0.join(name));
    let limit = limits.iter().find(|file| file.exists()).ok_or("that is no memory cgroup")?;
    std::fs::write(limit, CGROUP_BYTES.to_string())?;
    let server = bench.start_with(kind, &flags, &[bench.server_cpu])?;
    std::fs::write(cgroup.0.join("cgroup.procs"), server.target.pid.ok_or("no PID")?.to_string())?;
    Ok(Confined { server, _cgroup: cgroup, folder })
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = std::fs::remove_dir(&self.0);
    }
}
