//! Starts each server on loopback, with its best documented settings.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tessera_load::{
    Clients, Error, Keys, Limit, Outcome, Protocol, Rounds, Series, Session, Target, Workload,
};

use crate::{Bench, Result, pin};

pub const CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRIES: usize = 2;
const FILL_DEPTH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerKind {
    Floor,
    Tessera,
    TesseraOnEpoll,
    Memcached,
    Pogocache,
    Segcache,
    Sphinx,
}

impl ServerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::Tessera => "Tessera",
            Self::TesseraOnEpoll => "Tessera on epoll",
            Self::Memcached => "memcached",
            Self::Pogocache => "Pogocache",
            Self::Segcache => "Segcache",
            Self::Sphinx => "Sphinx",
        }
    }

    /// No target depends on it, so the benchmark goes on if it fails.
    fn is_optional(self) -> bool {
        matches!(self, Self::Pogocache | Self::Segcache | Self::Sphinx)
    }
}

pub struct Server {
    kind: ServerKind,
    pub target: Target,
    child: Child,
    log: NamedTempFile,
    _config: NamedTempFile,
}

impl Bench {
    /// Ours, and the peers that were given.
    pub fn kinds(&self) -> Vec<ServerKind> {
        use ServerKind::*;
        let all = [Floor, Tessera, TesseraOnEpoll, Memcached, Pogocache, Segcache, Sphinx];
        all.into_iter().filter(|&kind| self.program(kind).is_some()).collect()
    }

    /// One thread and 1 GiB, on the servers' CPU.
    pub fn start(&self, kind: ServerKind) -> Result<Server> {
        let flags = match kind {
            ServerKind::Floor | ServerKind::Segcache => String::new(),
            ServerKind::Tessera => "-t 1 -m 1024".into(),
            ServerKind::TesseraOnEpoll => "-t 1 -m 1024 --set io.backend=epoll".into(),
            // Huge pages, and a table that need not grow.
            ServerKind::Memcached => "-t 1 -m 1024 -L -o hashpower=22".into(),
            ServerKind::Pogocache => "--threads 1 --maxmemory 1024mb".into(),
            // It pins itself to the first CPU that is not ruled out.
            ServerKind::Sphinx => {
                let others = (0..self.server_cpu).chain([self.client_cpu]);
                format!(
                    "-t 1 -m 1024 -i {}",
                    Vec::from_iter(others.map(|n| n.to_string())).join(",")
                )
            }
        };
        self.start_with(kind, &flags, &[self.server_cpu])
    }

    pub fn start_with(&self, kind: ServerKind, flags: &str, cpus: &[usize]) -> Result<Server> {
        let (port, log, mut config) = (free_port()?, NamedTempFile::new()?, NamedTempFile::new()?);
        let mut command = Command::new(self.program(kind).ok_or("no binary was given")?);
        let address = match kind {
            ServerKind::Floor => format!("--serve-floor {port}"),
            ServerKind::Tessera | ServerKind::TesseraOnEpoll | ServerKind::Memcached => {
                format!("-l 127.0.0.1 -p {port} -u root")
            }
            ServerKind::Pogocache => format!("-h 127.0.0.1 -p {port}"),
            ServerKind::Sphinx => format!("-l 127.0.0.1 -p {port}"),
            ServerKind::Segcache => {
                config.write_all(segcache_config(port, free_port()?).as_bytes())?;
                command.arg(config.path());
                String::new()
            }
        };
        command.args(address.split_whitespace()).args(flags.split_whitespace());
        pin(cpus)?;
        let child = command.stdout(log.reopen()?).stderr(log.reopen()?).spawn();
        let child = child.map_err(|cause| format!("cannot start {}: {cause}", kind.name()))?;
        let (address, pid) = (format!("127.0.0.1:{port}"), Some(child.id() as i32));
        let target = Target { name: kind.name().into(), address, pid };
        let mut server = Server { kind, target, child, log, _config: config };
        pin(&[self.client_cpu])?;
        let started = Instant::now();
        while server.target.connect(TIMEOUT).is_err() {
            if server.child.try_wait()?.is_some() || started.elapsed() > 4 * TIMEOUT {
                let mut log = String::new();
                server.log.rewind().and_then(|()| server.log.read_to_string(&mut log))?;
                return Err(format!("{} does not start: {log}", kind.name()).into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }

    fn program(&self, kind: ServerKind) -> Option<PathBuf> {
        match kind {
            ServerKind::Floor => std::env::current_exe().ok(),
            ServerKind::Tessera | ServerKind::TesseraOnEpoll => {
                Some(env!("CARGO_BIN_EXE_tesserad").into())
            }
            ServerKind::Memcached => self.args.memcached.clone(),
            ServerKind::Pogocache => self.args.pogocache.clone(),
            ServerKind::Segcache => self.args.segcache.clone(),
            ServerKind::Sphinx => self.args.sphinx.clone(),
        }
    }
}

/// Its sample configuration, but for the addresses and the size.
fn segcache_config(port: u16, admin_port: u16) -> String {
    format!(
        "[admin]\nhost = '127.0.0.1'\nport = '{admin_port}'\nhttp_enabled = false\n\
         [server]\nhost = '127.0.0.1'\nport = '{port}'\n[worker]\nthreads = 1\n\
         [seg]\nhash_power = 23\nheap_size = '1GB'\nsegment_size = '1MB'\neviction = 'Merge'\n\
         [time]\ntime_type = 'Memcache'\n"
    )
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

pub fn clients(connections: usize) -> Clients {
    let (protocol, seed) = (Protocol::Text, 1);
    Clients { protocol, connections, threads: 1, spins: true, timeout: TIMEOUT, seed }
}

impl Server {
    pub fn ask(&self, request: &str) -> Result<Vec<String>> {
        let mut stream = TcpStream::connect(&self.target.address)?;
        write!(stream, "{request}\r\nquit\r\n")?;
        Ok(BufReader::new(stream).lines().collect::<std::io::Result<_>>()?)
    }

    pub fn stat(&self, name: &str) -> Result<u64> {
        let (lines, start) = (self.ask("stats")?, format!("STAT {name} "));
        Ok(lines
            .iter()
            .find_map(|line| line.strip_prefix(&start))
            .ok_or("no such stat")?
            .parse()?)
    }

    pub fn by_reactor(&self, name: &str) -> Result<Vec<u64>> {
        let (lines, name) = (self.ask("stats reactors")?, format!("_{name} "));
        Ok(lines.iter().filter_map(|line| line.split_once(&name)?.1.parse().ok()).collect())
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(Pid::from_raw(self.child.id() as i32))?.now()?.into())
    }

    pub fn peak_resident_bytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().next()).ok_or("no VmHWM")?;
        Ok(kibibytes.parse::<f64>()? * 1024.0)
    }

    /// What it has sent to disks, or has put into the page cache for them.
    pub fn disk_bytes_written(&self) -> Result<f64> {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", self.child.id()))?;
        let count = counts.lines().find_map(|line| line.strip_prefix("write_bytes: "));
        Ok(count.ok_or("no write_bytes")?.parse()?)
    }

    /// memcached refuses the odd set while it evicts, so a peer may have a few errors.
    pub fn measure(
        &self,
        session: &mut Session,
        workload: &Workload,
        limit: Limit,
    ) -> std::result::Result<Outcome, Error> {
        let outcome = session.measure(workload, limit, &|_| ())?;
        let is_ours = matches!(
            self.kind,
            ServerKind::Floor | ServerKind::Tessera | ServerKind::TesseraOnEpoll
        );
        if is_ours || outcome.errors > outcome.answered / 100 {
            outcome.check(self.kind.name())?;
        }
        Ok(outcome)
    }

    /// Gives the peak of its resident memory, as last seen before it ended.
    pub fn terminate(&mut self) -> Result<f64> {
        let mut peak_bytes = self.peak_resident_bytes()?;
        self.signal(Signal::SIGTERM);
        loop {
            peak_bytes = self.peak_resident_bytes().unwrap_or(peak_bytes);
            match self.child.try_wait()? {
                None => std::thread::sleep(Duration::from_millis(2)),
                Some(status) if status.success() => return Ok(peak_bytes),
                Some(status) => return Err(format!("the server ended with {status}").into()),
            }
        }
    }

    /// Until [`Self::measure_alone`], so that it takes no CPU time from another's round.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Resumes a stopped server for one round. A warm-up absorbs the work that it has put off.
    pub fn measure_alone(
        &self,
        session: &mut Session,
        workload: &Workload,
        time: Duration,
    ) -> std::result::Result<Outcome, Error> {
        self.resume();
        self.measure(session, workload, Limit::Time(time / 10))?;
        let outcome = self.measure(session, workload, Limit::Time(time));
        self.stop();
        outcome
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).expect("it has not been waited for");
    }

    /// The floor is a cache of one item.
    fn adapt_workload(&self, workload: &Workload) -> Workload {
        match self.kind {
            ServerKind::Floor => Workload { keys: Keys::Uniform { count: 1 }, ..workload.clone() },
            _ => workload.clone(),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Servers that are filled and connected, ready to take turns.
#[derive(Default)]
pub struct ServerSet {
    connected: Vec<(Server, Session)>,
    /// The peers that have failed, each with the text for its cells in a table.
    failures: Vec<(ServerKind, String)>,
    stops_idle_servers: bool,
}

/// The rounds of each server that completed them.
pub struct Comparison(pub Vec<Series>);

impl ServerSet {
    pub fn new(bench: &Bench, kinds: &[ServerKind], contents: &Workload) -> Result<Self> {
        let mut set = Self::default();
        for &kind in kinds {
            let server = bench.start(kind)?;
            let session = Session::connect(&server.target, clients(CONNECTIONS));
            // Sphinx cannot take a pipeline, so it gets one only where the measurement has one.
            let depth = if kind == ServerKind::Sphinx { contents.depth } else { FILL_DEPTH };
            let fill = Workload { depth, ..server.adapt_workload(contents).fill() };
            let filled =
                |mut session| server.measure(&mut session, &fill, Limit::None).map(|_| session);
            match session.and_then(filled) {
                Ok(session) => set.connected.push((server, session)),
                Err(error) => set.record_failure(kind, error)?,
            }
        }
        Ok(set)
    }

    /// For latency: a peer's background threads would stall whoever has the next round.
    pub fn stopping_idle_servers(self) -> Self {
        self.iter().for_each(Server::stop);
        Self { stops_idle_servers: true, ..self }
    }

    pub fn measure_rounds(
        &mut self,
        workload: &Workload,
        time: Duration,
        rounds: usize,
    ) -> Result<Comparison> {
        loop {
            let names = self.iter().map(|server| server.target.name.clone()).collect::<Vec<_>>();
            let mut measure = |number: usize| {
                let (server, session) = &mut self.connected[number];
                let outcome = match (self.stops_idle_servers, &server.adapt_workload(workload)) {
                    (true, workload) => server.measure_alone(session, workload, time),
                    (false, workload) => server.measure(session, workload, Limit::Time(time)),
                };
                outcome.map_err(|error| (number, error))
            };
            let warmed = (0..names.len()).try_for_each(|number| measure(number).map(drop));
            let rounds = Rounds { count: rounds, retries: RETRIES };
            match warmed.and_then(|()| rounds.interleave(names, measure)) {
                Ok(all) => return Ok(Comparison(all)),
                Err((number, error)) => {
                    let (server, _) = self.connected.remove(number);
                    self.record_failure(server.kind, error)?;
                }
            }
        }
    }

    pub fn remove(&mut self, kind: ServerKind) {
        self.connected.retain(|(server, _)| server.kind != kind);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Server> {
        self.connected.iter().map(|(server, _)| server)
    }

    fn record_failure(&mut self, kind: ServerKind, error: Error) -> Result<()> {
        let failure = match error {
            _ if !kind.is_optional() => return Err(error.into()),
            Error::BadReply { .. } => "bad replies",
            Error::Lost { .. } | Error::Unreachable { .. } => "hangs up",
            Error::Silent { .. } => "no reply",
            Error::Refused { .. } => "errors",
            _ => return Err(error.into()),
        };
        eprintln!("Going on without {}: {error}", kind.name());
        self.failures.push((kind, failure.into()));
        Ok(())
    }

    /// What stands in a table for a server without a result. It is empty unless that has failed.
    pub fn failure_text(&self, kind: ServerKind) -> String {
        let failure = self.failures.iter().find(|(failed, _)| *failed == kind);
        failure.map_or(String::new(), |(_, failure)| failure.clone())
    }
}

impl Comparison {
    pub fn of(&self, kind: ServerKind) -> Option<&Series> {
        self.0.iter().find(|series| series.name == kind.name())
    }

    /// The median over the rounds.
    pub fn ratio(
        &self,
        [kind, base]: [ServerKind; 2],
        figure: impl Fn(&Outcome) -> Option<f64>,
    ) -> Result<f64> {
        let ratio = self.of(kind).zip(self.of(base)).and_then(|(a, b)| a.ratio_to(b, figure));
        Ok(ratio.ok_or_else(|| format!("{} was not measured", kind.name()))?.median)
    }
}
