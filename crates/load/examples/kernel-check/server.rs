//! A server on loopback, and a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use socket2::Socket;
use tessera_load::{Clients, Protocol, Target};

use crate::Fallible;

/// Generous, since it only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Server {
    child: Child,
    log: BufReader<ChildStderr>,
    pub target: Target,
}

pub struct Client(pub BufReader<Socket>);

impl Server {
    /// Fails unless it runs on that backend, since a fallback to epoll would pass every check.
    pub fn start(binary: &str, flags: &str, backend: &str) -> Fallible<Self> {
        let mut command = Command::new(binary);
        command.args(["-l", "127.0.0.1", "-p", "-1", "-u", "root"]).args(flags.split_whitespace());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let log = BufReader::new(child.stderr.take().expect("it is piped"));
        let target = Target { name: backend.into(), address: String::new(), pid: None };
        let mut server = Self { child, log, target };
        let mut said = String::new();
        server.target.address = loop {
            if server.log.read_line(&mut said)? == 0 {
                return Err(format!("the server did not start: {said}").into());
            }
            if let Some((_, address)) = said.split_once("listening on ") {
                break address.trim_end().trim_start_matches("unix:").into();
            }
        };
        server.target.pid = Some(server.pid().as_raw());
        match server.connect()?.stat("settings", "io_backend")? {
            found if found == backend => Ok(server),
            found => Err(format!("the server runs on {found}, and not on {backend}").into()),
        }
    }

    /// The server has answered it, and so is waiting for its next request.
    pub fn connect(&self) -> Fallible<Client> {
        let socket = self.target.connect(PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut client = Client(BufReader::new(socket));
        client.expect(b"mn\r\n", "MN")?;
        Ok(client)
    }

    /// All that `act` does to its sockets reaches the server at once.
    pub fn while_frozen<T>(&self, act: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
        self.signal(Signal::SIGSTOP)?;
        waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED))?;
        let result = act();
        self.signal(Signal::SIGCONT)?;
        result
    }

    pub fn signal(&self, signal: Signal) -> Fallible<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Waits for its exit, and gives the rest of its log.
    pub fn finish(&mut self) -> Fallible<String> {
        if !eventually(|| Ok(self.child.try_wait()?.is_some()))? {
            return Err("the server does not exit".into());
        }
        let (status, mut log) = (self.child.wait()?, String::new());
        self.log.read_to_string(&mut log)?;
        if status.success() { Ok(log) } else { Err(format!("{status}: {log}").into()) }
    }

    pub fn peak_bytes(&self) -> Fallible<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let mut words = status.split_whitespace().skip_while(|&word| word != "VmHWM:");
        Ok(words.nth(1).ok_or("the kernel gives no VmHWM")?.parse::<f64>()? * 1024.0)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Client {
    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    pub fn send(&self, bytes: &[u8]) -> Fallible<()> {
        Ok(self.socket().write_all(bytes)?)
    }

    pub fn expect(&mut self, request: &[u8], reply: &str) -> Fallible<()> {
        self.send(request)?;
        match self.line()? {
            line if line == reply => Ok(()),
            line => Err(format!("got {line:?} in place of {reply:?}").into()),
        }
    }

    pub fn stat(&mut self, group: &str, name: &str) -> Fallible<String> {
        self.send(format!("stats {group}\r\n").as_bytes())?;
        let (start, mut value) = (format!("STAT {name} "), None);
        while let Some(line) = Some(self.line()?).filter(|line| line.starts_with("STAT ")) {
            value = value.or(line.strip_prefix(&start).map(String::from));
        }
        Ok(value.ok_or(format!("the statistics lack {name}"))?)
    }

    fn line(&mut self) -> Fallible<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.trim_end().into())
    }
}

/// For the load generator, which does not spin because it shares the CPUs with the reactors.
/// With one thread it would be the bottleneck, and few requests would wait at the server.
pub fn clients(connections: usize) -> Clients {
    let protocol = Protocol::Text;
    Clients { protocol, connections, threads: 4, spins: false, timeout: PATIENCE, seed: 1 }
}

pub fn eventually(mut holds: impl FnMut() -> Fallible<bool>) -> Fallible<bool> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if holds()? {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(false)
}
