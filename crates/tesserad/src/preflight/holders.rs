//! Which process has a port or a file, as far as `/proc` shows that to us.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use tessera_host::files::read_table;

use super::Obstacle;
use super::Severity::{Certain, Info, Likely, Possible};
use crate::cli::{self, CommandLine};
use crate::plan::Plan;
use crate::plan::listeners::Endpoint;

const TCP_LISTEN: &str = "0A";

/// The tools are often run beside the server that they are about, which is no fault.
pub fn taken(plan: &Plan, what: impl Display, holder: Option<Holder>, setting: &str) -> Obstacle {
    let remedy = format!("stop that first, or change {setting}");
    match holder {
        Some(holder) if !holder.is_tessera() => {
            Certain.because(format!("{what} is taken by {holder}"), remedy)
        }
        Some(holder) if holder.was_started_from(&plan.command_line) => {
            Info.because(format!("{what} is held by this server, running as {holder}"), "")
        }
        Some(holder) => Possible.because(
            format!("{what} is taken by a Tessera with other flags, {holder}"),
            format!("if this is to be a second server, change {setting}"),
        ),
        None => match Holder::all().find(|one| one.is_tessera() && one.has_hidden_files()) {
            Some(server) => Possible.because(
                format!("{what} is taken, perhaps by the Tessera that runs as {server}"),
                "run this as root to find out",
            ),
            None => Likely
                .because(format!("{what} is taken by a program that is hidden from here"), remedy),
        },
    }
}

/// A process that may have a port or a file open.
pub struct Holder {
    id: i32,
    name: String,
}

impl Holder {
    pub fn new(id: i32) -> Option<Self> {
        Some(Self { id, name: read_table(format!("/proc/{id}/comm")).ok()?.trim().into() })
    }

    fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::new(entry.file_name().to_str()?.parse().ok()?))
    }

    pub fn holding(endpoint: Endpoint) -> Option<Self> {
        Self::with_open(format!("socket:[{}]", inode_of(endpoint)?).as_ref())
    }

    pub fn with_open(path: &Path) -> Option<Self> {
        let has_it = |process: &Self| {
            process.entries("fd").any(|file| file.read_link().is_ok_and(|target| target == path))
        };
        Self::all().find(has_it)
    }

    /// By its threads, since it may run under the name `memcached`.
    pub fn is_tessera(&self) -> bool {
        let is_reactor = |name: String| name == "reactor-0\n";
        self.entries("task").any(|thread| read_table(thread.join("comm")).is_ok_and(is_reactor))
    }

    fn has_hidden_files(&self) -> bool {
        !self.entries("fd").any(|file| file.read_link().is_ok())
    }

    /// Whether it was given the same file, or else no file and the same flags.
    fn was_started_from(&self, ours: &CommandLine) -> bool {
        let line = read_table(self.path("cmdline")).unwrap_or_default();
        let Ok(started) = cli::parse(line.split_terminator('\0').map(Into::into)) else {
            return false;
        };
        let settings = |command_line: &CommandLine| {
            Vec::from_iter(
                command_line.settings.iter().map(|one| (one.key.clone(), one.text.clone())),
            )
        };
        match (&started.command_line.file, &ours.file) {
            (Some(theirs), Some(ours)) => {
                self.path("cwd").join(theirs).canonicalize().ok() == ours.canonicalize().ok()
            }
            (None, None) => settings(&started.command_line) == settings(ours),
            _ => false,
        }
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.path(folder)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.id).into()
    }
}

impl Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {})", self.name.escape_debug(), self.id)
    }
}

/// Of a socket that is in the way. The tables can be huge, so they are read by the line.
fn inode_of(endpoint: Endpoint) -> Option<String> {
    let (Endpoint { address: wanted, is_udp }, families) = (endpoint, ["", "6"]);
    let table =
        |family| File::open(format!("/proc/net/{}{family}", if is_udp { "udp" } else { "tcp" }));
    let tables = families.into_iter().filter_map(|family| table(family).ok());
    let lines = tables.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let bound = lines.filter_map(|line| {
        let columns = Vec::from_iter(line.split_whitespace());
        let (address, inode) = (parse_address(columns.get(1)?)?, columns.get(9)?);
        (is_udp || columns[3] == TCP_LISTEN).then(|| (address, inode.to_string()))
    });
    // Other programs' `::` may cover IPv4 too. IPv4's own table comes first.
    let mut in_the_way = bound.filter(|&(address, _)| {
        let covers_both = address.is_ipv6() && address.ip().is_unspecified();
        endpoint.clashes_with(Endpoint { address, is_udp })
            || covers_both && address.port() == wanted.port()
    });
    in_the_way.next().map(|(_, inode)| inode)
}

/// The kernel prints an address as 32-bit words of its own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |at: usize| u32::from_str_radix(words.get(at..at + 8)?, 16).ok();
    let bytes = Vec::from_iter((0..).step_by(8).map_while(word).flat_map(u32::to_ne_bytes));
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
