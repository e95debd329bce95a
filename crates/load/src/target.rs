//! A server: where it listens, and how much CPU time it has used.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv6Addr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use socket2::{SockAddr, Socket, Type};

use crate::Error;

const DEFAULT_PORT: u16 = 11211;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    /// A host and port, or the path of a unix socket.
    pub address: String,
    /// Its process, if that runs on this machine.
    pub pid: Option<i32>,
}

impl FromStr for Target {
    type Err = String;

    /// Reads `[NAME=]ADDRESS[@PID]`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        let (address, pid) = rest.rsplit_once('@').map_or((rest, None), |(a, b)| (a, Some(b)));
        let pid = pid.map(|pid| pid.parse().ok().filter(|&pid| pid > 0));
        if address.is_empty() || name == Some("") || pid == Some(None) {
            return Err("give [NAME=]HOST[:PORT][@PID], or a socket's path for HOST".into());
        }
        let address = match address {
            _ if address.contains('/') => address.into(),
            _ if address.parse::<Ipv6Addr>().is_ok() => format!("[{address}]:{DEFAULT_PORT}"),
            _ if address.contains(':') && !address.ends_with(']') => address.into(),
            _ => format!("{address}:{DEFAULT_PORT}"),
        };
        let port = address.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        if port.is_none() && !address.contains('/') {
            return Err("a port is a number up to 65535".into());
        }
        Ok(Self { name: name.unwrap_or(&address).into(), address, pid: pid.flatten() })
    }
}

impl Target {
    pub fn connect(&self, timeout: Duration) -> Result<Socket, Error> {
        let connect = |address: SockAddr| {
            let socket = Socket::new(address.domain(), Type::STREAM, None)?;
            if address.is_unix() {
                socket.connect(&address)?;
            } else {
                socket.connect_timeout(&address, timeout)?;
                socket.set_tcp_nodelay(true)?;
            }
            Ok(socket)
        };
        let connected = self.resolve().and_then(|addresses| {
            let none = Err(io::Error::other("the name has no address"));
            addresses.into_iter().fold(none, |earlier, next| earlier.or_else(|_| connect(next)))
        });
        connected.map_err(|cause| {
            let is_named = self.name != self.address;
            let place = if is_named { format!(" at {}", self.address) } else { String::new() };
            Error::Unreachable { server: format!("{}{place}", self.name), cause }
        })
    }

    fn resolve(&self) -> io::Result<Vec<SockAddr>> {
        if self.address.contains('/') {
            return Ok(vec![SockAddr::unix(&self.address)?]);
        }
        Ok(self.address.to_socket_addrs()?.map(SockAddr::from).collect())
    }

    /// `None` if the server has no such statistics.
    pub(crate) fn reported_cpu_time(&self) -> Option<Duration> {
        let times = self.stats("stats").into_iter().filter_map(|(name, seconds)| {
            let is_time = matches!(&*name, "rusage_user" | "rusage_system");
            Duration::try_from_secs_f64(seconds.parse().ok().filter(|_| is_time)?).ok()
        });
        times.reduce(Duration::saturating_add)
    }

    /// Names and values. There are none if the server does not know the command.
    pub(crate) fn stats(&self, command: &str) -> Vec<(String, String)> {
        const PATIENCE: Duration = Duration::from_secs(1);
        const MAX_BYTES: u64 = 1 << 20;
        let ask = || {
            let mut socket = self.connect(PATIENCE).ok()?;
            socket.set_read_timeout(Some(PATIENCE)).ok()?;
            socket.write_all(format!("{command}\r\n").as_bytes()).ok()?;
            Some(BufReader::new(socket.take(MAX_BYTES)).lines().map_while(Result::ok))
        };
        let parse = |line: String| {
            let stat = line.strip_prefix("STAT ")?;
            let (name, value) = stat.split_once(' ').unwrap_or((stat, ""));
            Some((name.into(), value.into()))
        };
        ask().into_iter().flatten().map_while(parse).collect()
    }
}

pub(crate) enum CpuMeter {
    Process(Pid),
    /// From `stats`, which works across a network.
    Reported,
    None,
}

impl CpuMeter {
    pub fn new(target: &Target) -> Result<Self, Error> {
        match target.pid.map(Pid::from_raw).map(Self::Process) {
            Some(meter) => meter.read(target).map(|_| meter),
            None => Ok(target.reported_cpu_time().map_or(Self::None, |_| Self::Reported)),
        }
    }

    pub fn read(&self, target: &Target) -> Result<Option<Duration>, Error> {
        match *self {
            Self::Process(pid) => match ClockId::pid_cpu_clock_id(pid).and_then(ClockId::now) {
                Ok(time) => Ok(Some(time.into())),
                Err(cause) => {
                    let (server, pid) = (target.name.clone(), pid.as_raw());
                    Err(Error::NoProcess { server, pid, cause: cause.into() })
                }
            },
            Self::Reported => Ok(target.reported_cpu_time()),
            Self::None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_server() {
        for (text, name, address, pid) in [
            ("cache", "cache:11211", "cache:11211", None),
            ("old=cache:1@42", "old", "cache:1", Some(42)),
            ("::1", "[::1]:11211", "[::1]:11211", None),
            ("[::1]", "[::1]:11211", "[::1]:11211", None),
            ("new=[::1]:2", "new", "[::1]:2", None),
            ("./cache.sock@7", "./cache.sock", "./cache.sock", Some(7)),
        ] {
            assert_eq!(
                text.parse(),
                Ok(Target { name: name.into(), address: address.into(), pid })
            );
        }
        for text in ["", "name=", "=cache", "cache@", "cache@0", "cache@me"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
