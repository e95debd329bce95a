//! What a server is built from.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tessera_flash::Flash;
use tessera_policy::Policy;
use tessera_protocol::{Limits, Protocol};
use tessera_steering::{Layout, Mode, Priority, ReactorId};
use tessera_store::{Contents, Eviction, Hasher, Namespace, Pool, PoolOptions};

use super::Elastic;

#[derive(Clone, Debug)]
pub struct Options {
    /// One entry per reactor: the CPU that it is pinned to.
    pub reactor_cpus: Vec<Option<usize>>,
    /// A pinned reactor leaves its CPU for as long as it has to share it.
    pub may_float: bool,
    /// By reactor: the NUMA node that its memory should come from.
    pub reactor_nodes: Vec<Option<u16>>,
    /// By reactor. Those with the same number share their partitions.
    pub reactor_groups: Vec<u16>,
    /// What the groups were made from.
    pub partition_mode: PartitionMode,
    pub partitions: NonZeroU16,
    pub rebalance: bool,
    pub hot_keys: bool,
    /// For tests: partitions move, are lent and are kept, and keys are replicated, all the time and
    /// whatever the load.
    pub churn: bool,
    pub scheduling: Scheduling,
    /// `None` if all reactors are always active, and no arbiter grants their cores.
    pub elastic: Option<Elastic>,
    pub memory_bytes: usize,
    /// The most that it may be raised to.
    pub max_memory_bytes: usize,
    pub max_item_bytes: usize,
    pub evictions: bool,
    pub eviction: Eviction,
    /// Simulate the cache at other sizes.
    pub sizing: bool,
    pub namespaces: Vec<Namespace>,
    /// It needs evictions.
    pub flash: Option<tessera_flash::Options>,
    pub max_connections: u64,
    pub steering: Mode,
    pub spin_us: u32,
    pub ring_slots: usize,
    /// There are more reactors than CPUs.
    pub oversubscribed: bool,
    pub hash_seed: u64,
    /// The Unix time at which the drivers' clock reads zero.
    pub started: Duration,
    /// Connections name their listener by its place in here.
    pub listeners: Vec<Listener>,
    pub login: Option<Login>,
    pub features: Features,
    /// Keep histograms of how long requests and turns take.
    pub is_timed: bool,
}

impl Options {
    pub fn empty_contents(&self) -> Contents {
        let options = PoolOptions {
            limit_bytes: self.memory_bytes,
            partitions: self.partitions.get().into(),
            owners: self.reactors().into(),
            evictions: self.evictions,
        };
        let flash = self.flash.clone().map(|options| Arc::new(Flash::new(options)));
        let pool = Arc::new(Pool::with_flash(options, flash));
        pool.set_eviction(self.eviction);
        pool.set_namespaces(&self.namespaces);
        if self.sizing {
            pool.start_sizing(self.started.as_secs() as u32);
        }
        if self.features.preallocate {
            pool.preallocate(&self.reactor_nodes);
        }
        let nodes = self.first_owners().map(|owner| self.reactor_nodes[owner.index()]).collect();
        Contents::empty(pool, Hasher::new(self.hash_seed), nodes)
    }

    pub fn limits(&self, contents: &Contents) -> Limits {
        Limits {
            max_item_bytes: self.max_item_bytes,
            max_buffered_value_bytes: contents.pool.max_inline_bytes(),
            offers_sasl: self.login == Some(Login::Sasl),
        }
    }

    #[inline]
    pub(crate) fn reactors(&self) -> u16 {
        self.reactor_cpus.len() as u16
    }

    /// How many reactors are active at the start.
    pub(crate) fn min_reactors(&self) -> u16 {
        self.elastic.as_ref().map_or(self.reactors(), |one| one.min_reactors)
    }

    /// By partition.
    pub(crate) fn first_owners(&self) -> impl Iterator<Item = ReactorId> {
        (0..self.partitions.get()).map(|id| ReactorId(id % self.min_reactors()))
    }

    pub(crate) fn are_in_one_group(&self, one: ReactorId, other: ReactorId) -> bool {
        self.reactor_groups[one.index()] == self.reactor_groups[other.index()]
    }

    /// Whether owners may lend their partitions under this steering mode.
    pub(crate) fn allows_lending(&self, steering: Mode) -> bool {
        // Where connections cannot move, an added reactor gets work only through its partitions.
        let grows_by_steering = self.elastic.is_some() && !self.scheduling.can_move;
        steering == Mode::Adaptive
            && self.reactors() > 1
            && !self.shares_partitions()
            && !grows_by_steering
    }

    /// Whether the scheduler reviews connections in order to move them.
    pub(crate) fn schedules_connections(&self) -> bool {
        self.reactors() > 1 && self.scheduling.can_move && self.scheduling.would_move()
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.listeners.iter().any(|listener| listener.priority == Priority::High)
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::new(self.reactors(), self.has_priorities())
    }

    /// How many reactors share their partitions with this one, itself included.
    pub(crate) fn group_size(&self, reactor: ReactorId) -> usize {
        let groups = &self.reactor_groups;
        groups.iter().filter(|&&group| group == groups[reactor.index()]).count()
    }

    /// Of the requests that it parses, about this share is executed there.
    pub(crate) fn own_share(&self, reactor: ReactorId) -> f64 {
        self.group_size(reactor) as f64 / self.reactor_groups.len() as f64
    }

    pub fn shares_partitions(&self) -> bool {
        let groups = &self.reactor_groups;
        (1..groups.len()).any(|reactor| groups[..reactor].contains(&groups[reactor]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionMode {
    SharedNothing,
    SharedSomething,
    SharedEverything,
}

impl PartitionMode {
    pub const NAMED: &[(&str, Self)] = &[
        ("shared-nothing", Self::SharedNothing),
        ("shared-something", Self::SharedSomething),
        ("shared-everything", Self::SharedEverything),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// The default, where memory allows.
    pub fn partitions_per_reactor(self) -> u16 {
        // Enough to shift load in small steps, or for two reactors to seldom want the same lock.
        if self == Self::SharedNothing { 8 } else { 32 }
    }

    /// By reactor, where shared-something has groups of `group_size`.
    pub fn groups(self, reactors: u16, group_size: u16) -> Vec<u16> {
        let size = [1, group_size, reactors][self as usize];
        (0..reactors).map(|reactor| reactor / size).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Listener {
    /// As in `stats conns`, such as `tcp:127.0.0.1:11211`.
    pub name: String,
    pub protocol: Protocol,
    pub priority: Priority,
    /// The reactor that serves all its clients.
    pub pin: Option<ReactorId>,
}

impl Listener {
    pub fn new(name: String, protocol: Protocol) -> Self {
        Self { name, protocol, priority: Priority::Normal, pin: None }
    }
}

/// Where connections are served, and in what order.
#[derive(Clone, Debug)]
pub struct Scheduling {
    pub policy: Policy,
    pub stealing: bool,
    /// For tests: a connection moves after every few requests, whatever the policy.
    pub churn: bool,
    /// Whether the driver can give a socket up.
    pub can_move: bool,
    /// By CPU: the reactors that are nearest to it. Empty if that is unknown.
    pub nearest_reactors: Vec<Vec<u16>>,
    /// If not zero, this many reactors are paired with receive queues, and CPUs do not matter.
    pub napi_ids: u16,
    /// The most of a full turn that goes to high priority, in percent.
    pub rtshare: u8,
    /// The fewest turns a second, if any listener has high priority.
    pub rtfreq: u32,
}

impl Scheduling {
    /// Whether it has any reason to move a connection, if the driver can.
    pub fn would_move(&self) -> bool {
        self.policy != Policy::QueueAffinity || self.stealing || self.churn
    }
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            policy: Policy::Hybrid,
            stealing: true,
            churn: false,
            can_move: true,
            nearest_reactors: Vec::new(),
            napi_ids: 0,
            rtshare: 75,
            rtfreq: 2000,
        }
    }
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
