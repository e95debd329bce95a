//! What a server is built from.

use std::num::NonZeroU16;
use std::time::Duration;

use tessera_protocol::Protocol;
use tessera_steering::Mode;

use crate::entrance::Errand;

#[derive(Clone, Debug)]
pub struct Options {
    /// One entry per reactor: the CPU that it is pinned to.
    pub reactor_cpus: Vec<Option<usize>>,
    pub partitions: NonZeroU16,
    pub memory_bytes: usize,
    pub max_item_bytes: usize,
    pub evictions: bool,
    pub max_connections: u64,
    pub steering: Mode,
    pub spin_us: u32,
    pub ring_slots: usize,
    /// There are more reactors than CPUs.
    pub crowded: bool,
    pub hash_seed: u64,
    /// The Unix time at which the drivers' clock reads zero.
    pub started: Duration,
    /// Connections name their listener by its place in here.
    pub listeners: Vec<Listener>,
    pub login: Option<Login>,
    pub features: Features,
    /// Lines of `stats settings` about things that reactors do not know.
    pub other_settings: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct Listener {
    /// As in `stats conns`, such as `tcp:127.0.0.1:11211`.
    pub name: String,
    pub protocol: Protocol,
}

/// How clients log in. With either, no protocol serves a client that has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    Text,
    Sasl,
}

/// What memcached's flags switch. The default is memcached's.
#[derive(Clone, Debug)]
pub struct Features {
    pub cas: bool,
    pub flush_all: bool,
    pub dumps: bool,
    pub watch: bool,
    pub shutdown: bool,
    pub crawler: bool,
    pub stats_sizes: bool,
    pub stats_detail: bool,
    pub prefix_delimiter: u8,
    pub watcher_buffer_bytes: usize,
    /// Zero for none.
    pub idle_timeout_seconds: u32,
    /// Take all memory at the start.
    pub preallocate: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            cas: true,
            flush_all: true,
            dumps: true,
            watch: true,
            shutdown: false,
            crawler: true,
            stats_sizes: false,
            stats_detail: false,
            prefix_delimiter: b':',
            watcher_buffer_bytes: 256 << 10,
            idle_timeout_seconds: 0,
            preallocate: false,
        }
    }
}

/// What clients can ask of the process itself. Reactors call these, so none may take long.
pub trait Process: Send + Sync {
    fn id(&self) -> u32;
    /// User time, then system time.
    fn cpu_time(&self) -> [Duration; 2];
    fn verbosity(&self) -> u32;
    fn set_verbosity(&self, level: u32);
    /// Lines of `stats` about things that reactors do not know.
    fn other_stats(&self) -> Vec<(&'static str, u64)>;
    fn reset_stats(&self);
    fn accepts_login(&self, user: &[u8], password: &[u8]) -> bool;
    fn refresh_certificates(&self, errand: Errand);
    fn shut_down(&self);
}
