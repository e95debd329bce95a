//! A real arbiter in affinity mode, with one core to grant.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};
use tempfile::TempDir;
use tessera_cores::{Client, Priority, Seat};
use tessera_host::Cpus;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Arbiter {
    pub socket: PathBuf,
    pub cpu: usize,
    flags: Vec<String>,
    process: Child,
    folder: TempDir,
}

impl Arbiter {
    /// `None` on a machine with one CPU.
    pub fn start(flags: &[&str]) -> Option<Self> {
        let Some(cpu) = Cpus::of_this_thread().unwrap().iter().nth(1) else {
            // Not `eprintln!`, whose output the harness hides when a test passes.
            std::io::stderr().write_all(b"NOT TESTED: the arbiter needs two CPUs\n").unwrap();
            return None;
        };
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut all = vec![format!("--socket={}", socket.display()), format!("--cpus={cpu}")];
        all.extend(flags.iter().map(|&flag| flag.into()));
        let arbiter = Self { process: spawn(&all, &folder), socket, cpu, flags: all, folder };
        eventually("it starts", || !arbiter.status().is_empty());
        Some(arbiter)
    }

    pub fn start_again(&mut self) {
        self.process = spawn(&self.flags, &self.folder);
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.wait().unwrap()
    }

    pub fn status(&self) -> String {
        String::from_utf8(run(&["status", &self.flags[0]]).stdout).unwrap()
    }

    /// Of the status, without its heading.
    pub fn column(&self, index: usize) -> Vec<String> {
        let cell = |row: &str| row.split_whitespace().nth(index).unwrap().into();
        self.status().lines().skip(4).map(cell).collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// A client that asks for a core, with a thread in its only seat.
    pub fn client(&self, level: u8) -> (Client, Sitter) {
        let client = Client::connect(&self.socket, 1, || {}).unwrap();
        let sitter = Sitter::new(client.seat(0));
        client.request(1, priority(level));
        (client, sitter)
    }
}

impl Drop for Arbiter {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn spawn(flags: &[String], folder: &TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    Command::new(env!("CARGO_BIN_EXE_tessera-arbiter")).args(flags).stderr(log).spawn().unwrap()
}

pub fn run(flags: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tessera-arbiter")).args(flags).output().unwrap()
}

/// A thread that occupies a seat, and exits when this is dropped.
pub struct Sitter {
    pub seat: Seat,
    pub thread: Pid,
    _alive: Sender<()>,
}

impl Sitter {
    pub fn new(seat: Seat) -> Self {
        let ((tell, told), (alive, dropped)) = (channel(), channel());
        let theirs = seat.clone();
        std::thread::spawn(move || {
            theirs.occupy();
            tell.send(gettid()).unwrap();
            _ = dropped.recv();
        });
        Self { seat, thread: told.recv().unwrap(), _alive: alive }
    }

    pub fn cpus(&self) -> Vec<usize> {
        Cpus::of_thread(self.thread).unwrap().iter().collect()
    }

    pub fn has_all_cpus(&self) -> bool {
        Cpus::of_thread(self.thread).unwrap() == Cpus::of_this_thread().unwrap()
    }
}

pub fn priority(level: u8) -> Priority {
    Priority::new(level).unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
