//! Starts `tesserad` on a free loopback port, and talks to it.

#![allow(dead_code, reason = "each test program uses a part of this")]

mod client;
mod packet;
pub mod tls;
pub mod upgrading;

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub use self::client::Client;
pub use self::packet::Packet;

/// Generous, since it only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Server {
    child: Child,
    lines: Receiver<String>,
    log: String,
    /// Those for TCP.
    pub addresses: Vec<SocketAddr>,
}

/// `-u` is for when the tests run as root, and is ignored otherwise.
pub const LOOPBACK: [&str; 6] = ["-l", "127.0.0.1", "-p", "-1", "-u", "root"];
pub const BINARY: &str = env!("CARGO_BIN_EXE_tesserad");

/// Connections move after every few requests.
pub const MOVING: &str = "-t 3 --set scheduler.churn=true";
/// Reactors are added or parked every 2 ms.
pub const RESIZING: &str = "--set cores.elastic=true --set cores.churn=true";
/// A second address, of high priority, and turns so short that most requests have to wait.
pub const SHORT_TURNS: &str =
    "--set listener.address=127.0.0.1:0 --set listener.priority=high --set scheduler.rtfreq=100000";

/// A busy machine must not be taken for a stalled disk.
pub const PATIENT_DISK: &str = "--set flash.timeout_ms=600000";
/// Every value goes to disk at once. [`Server::start`] provides the file.
pub const FORCED_TO_FLASH: &str = "--set flash.churn=true";

/// Each mode, with partitions that move and keys that are replicated all the time.
pub const CHURNING_MODES: [&str; 3] = [
    "-t 3 --set partition.churn=true",
    "-t 4 --set partition.churn=true --set partition.mode=shared-something --set partition.group=2",
    "-t 3 --set partition.churn=true --set partition.mode=shared-everything",
];

/// Those, and servers whose connections move, that resize or that have flash: alone, and with all
/// else that might get in the way.
pub fn churning_servers() -> impl Iterator<Item = String> {
    let everything = format!("{MOVING} {RESIZING} {SHORT_TURNS} -Z --set partition.churn=true");
    let on_flash = ["-t 2", &everything].map(|flags| format!("{flags} {FORCED_TO_FLASH}"));
    let others = [format!("-t 3 {RESIZING}"), everything].into_iter().chain(on_flash);
    CHURNING_MODES.into_iter().chain([MOVING]).map(String::from).chain(others)
}

/// `TESSERAD` names another binary to test, such as an installed one.
pub fn tesserad(flags: &str) -> Command {
    let mut command = Command::new(std::env::var_os("TESSERAD").unwrap_or(BINARY.into()));
    command.args(LOOPBACK).args(flags.split_whitespace());
    command
}

/// `limit` is as for the shell's `ulimit`.
pub fn tesserad_under(limit: &str, flags: &str) -> Command {
    let (unlimited, mut command) = (tesserad(flags), Command::new("sh"));
    command.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]);
    command.arg(unlimited.get_program()).args(unlimited.get_args());
    command
}

/// Adds a file if the flags force values to flash. It may be removed once the server has started.
pub fn with_flash_file(flags: &str) -> (String, Option<tempfile::NamedTempFile>) {
    let file = flags.contains(FORCED_TO_FLASH).then(|| tempfile::NamedTempFile::new().unwrap());
    let more = file
        .as_ref()
        .map(|file| format!("{PATIENT_DISK} -o ext_path={}:64m ", file.path().display()));
    (more.unwrap_or_default() + flags, file)
}

impl Server {
    pub fn start(flags: &str) -> Self {
        let (flags, _file) = with_flash_file(flags);
        Self::spawn(tesserad(&flags))
    }

    pub fn spawn(command: Command) -> Self {
        let mut server = Self::launch(command);
        let addresses = server.await_log("listening on ");
        let addresses = addresses.trim_end_matches(['"', '}']);
        server.addresses = addresses.split(", ").filter_map(|one| one.parse().ok()).collect();
        server
    }

    /// Does not wait for it to listen.
    pub fn launch(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (log, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), unbounded());
        std::thread::spawn(move || {
            log.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { child, lines, log: String::new(), addresses: Vec::new() }
    }

    /// Gives the rest of the first line that has `text`.
    pub fn await_log(&mut self, text: &str) -> String {
        loop {
            if let Some((_, rest)) = self.log.lines().find_map(|line| line.split_once(text)) {
                return rest.into();
            }
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.log += &(line + "\n"),
                Err(_) => panic!("no {text:?} in the log"),
            }
        }
    }

    /// Does not wait.
    pub fn has_logged(&mut self, text: &str) -> bool {
        self.log.extend(self.lines.try_iter().map(|line| line + "\n"));
        self.log.contains(text)
    }

    /// What has been read of the log, which is forgotten. So the same text can be awaited again.
    pub fn take_log(&mut self) -> String {
        std::mem::take(&mut self.log)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.addresses[0])
    }

    /// Each of its addresses in rotation.
    pub fn address(&self, number: usize) -> SocketAddr {
        self.addresses[number % self.addresses.len()]
    }

    /// Whether what these flags force has happened more than so often.
    pub fn assert_churned(&self, flags: &str, often: i64) {
        let can_move = flags.contains("scheduler.churn") && !flags.contains("tokio-uring");
        let churns = flags.contains("partition.churn");
        let resizes = flags.contains("cores.churn");
        let forced = [("migrations", can_move), ("partition_moves", churns), ("parks", resizes)];
        for (stat, is_forced) in forced {
            let count: i64 = self.connect().by_reactor(stat).iter().sum();
            assert!(!is_forced || count > often, "only {count} {stat} with {flags}");
        }
        if flags.contains(FORCED_TO_FLASH) {
            let reads = self.connect().stat("", "get_extstore");
            assert!(reads > often, "only {reads} reads from flash with {flags}");
        }
        for stat in ["borrowed", "forwarded"] {
            let count: i64 = self.connect().by_reactor(stat).iter().sum();
            let never_lends =
                flags.contains("partition.mode") || (resizes && flags.contains("tokio-uring"));
            let is_forced = churns && !never_lends;
            assert!(!is_forced || count > often, "only {count} {stat} with {flags}");
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// `field` is `VmRSS` for now, or `VmHWM` for the peak.
    pub fn resident_bytes(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn stop(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.await_exit()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the server exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}{}", self.log, Vec::from_iter(&self.lines).join("\n"));
        }
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The flags for a driver, or `None`, with a notice, if this kernel refuses what it needs. With
/// `TESSERA_REQUIRE_IO_URING` set, that is a failure.
pub fn driver_flags(backend: &str, test: &str) -> Option<String> {
    let mut ring: io_uring::Builder = io_uring::IoUring::builder();
    let probe = || match backend {
        "io-uring" => ring.setup_single_issuer().setup_defer_taskrun().build(2).err(),
        "tokio-uring" => ring.build(2).err(),
        _ => None,
    };
    // A ring that is torn down interrupts the next system call of the thread that made it.
    let refusal = std::thread::scope(|threads| threads.spawn(probe).join().unwrap());
    if let Some(cause) = &refusal {
        let is_required = std::env::var_os("TESSERA_REQUIRE_IO_URING").is_some();
        assert!(!is_required, "the kernel refuses io_uring: {cause}");
        not_tested(&format!("{test} on {backend}; the kernel refuses io_uring: {cause}"));
    }
    refusal.is_none().then(|| format!("--set io.backend={backend}"))
}

/// Not `eprintln!`, whose output the harness hides when a test passes.
pub fn not_tested(what: &str) {
    std::io::stderr().write_all(format!("NOT TESTED: {what}\n").as_bytes()).unwrap();
}

/// Makes one test per driver of each function, which takes that driver's flags.
#[macro_export]
macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {
        $crate::on_each_driver!(io_uring, "io-uring": $($test),*);
        $crate::on_each_driver!(tokio_uring, "tokio-uring": $($test),*);
        $crate::on_each_driver!(epoll, "epoll": $($test),*);
    };
    ($module:ident, $backend:literal: $($test:ident),*) => {
        mod $module {$(
            #[test]
            fn $test() {
                if let Some(flags) = $crate::support::driver_flags($backend, stringify!($test)) {
                    super::$test(&flags);
                }
            }
        )*}
    };
}
