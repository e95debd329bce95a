//! What the reactors of one server have in common, and how they are put together.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;
use tessera_protocol::Limits;
use tessera_steering::{Endpoint, Mailboxes, ReactorId};
use tessera_store::{Contents, Hasher, Partition, PartitionId, Pool, PoolOptions};

use crate::balance::Balance;
use crate::batch::Batch;
use crate::board::Board;
use crate::commons::Commons;
use crate::crew::{CoreArbiter, Crew};
use crate::entrance::Admission;
use crate::flush::FlushSchedule;
use crate::note::Note;
use crate::options::{Login, Options, Process};
use crate::reactor::Reactor;
use crate::schedule::Roster;
use crate::shortage::Shortage;
use crate::watch::Watchers;

/// Clients parse the leading numbers, and some choose features by them.
pub const VERSION: &str = concat!("1.6.45-tessera-", env!("CARGO_PKG_VERSION"));

/// As in memcached's `cache_memlimit`.
const MIN_LOWERED_BYTES: usize = 8 << 20;

pub(crate) type Mesh = Endpoint<Box<Batch>, Note>;

pub(crate) struct Server {
    pub options: Options,
    pub limits: Limits,
    pub hasher: Hasher,
    pub pool: Arc<Pool>,
    pub process: Box<dyn Process>,
    mailboxes: Mailboxes<Note>,
    pub board: Board,
    /// `None` if each partition has one owner.
    pub commons: Option<Commons>,
    pub balance: CachePadded<Balance>,
    pub crew: CachePadded<Crew>,
    pub roster: Roster,
    pub flushes: CachePadded<FlushSchedule>,
    pub census: CachePadded<Census>,
    pub watchers: CachePadded<Watchers>,
    /// By reactor: its first turn in the current second.
    pub pulses_ns: Box<[AtomicU64]>,
    pub counts_prefixes: AtomicBool,
    pub crawler_is_on: AtomicBool,
    pub shortage: CachePadded<Shortage>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub open: AtomicU64,
    pub rejected: AtomicU64,
}

impl Options {
    pub fn empty_contents(&self) -> Contents {
        let pool = Arc::new(Pool::new(PoolOptions {
            limit_bytes: self.memory_bytes,
            partitions: self.partitions.get().into(),
            owners: self.reactor_cpus.len(),
            evictions: self.evictions,
        }));
        pool.set_eviction(self.eviction);
        if self.features.preallocate {
            pool.preallocate(&self.reactor_nodes);
        }
        let nodes = self.first_homes().map(|home| self.reactor_nodes[home.index()]).collect();
        Contents::empty(pool, Hasher::new(self.hash_seed), nodes)
    }

    pub fn limits(&self, contents: &Contents) -> Limits {
        Limits {
            max_item_bytes: self.max_item_bytes,
            max_buffered_value_bytes: contents.pool.max_inline_bytes(),
            offers_sasl: self.login == Some(Login::Sasl),
        }
    }
}

/// Gives one seed per reactor, in the order of their ids. `contents` began as
/// [`Options::empty_contents`].
pub fn build(
    options: Options,
    contents: Contents,
    process: Box<dyn Process>,
) -> (Admission, Vec<ReactorBuilder>) {
    let (reactors, limits) = (options.reactor_cpus.len(), options.limits(&contents));
    let Contents { pool, hasher, mut partitions, pending_flush, .. } = contents;
    let (mailboxes, meshes) = tessera_steering::mesh(options.layout(), options.ring_slots);
    let server = Arc::new(Server {
        board: Board::new(reactors),
        commons: options.shares_partitions().then(|| Commons::new(std::mem::take(&mut partitions))),
        balance: Balance::new(&options).into(),
        crew: Crew::new(options.min_reactors()).into(),
        roster: Roster::new(&options),
        flushes: FlushSchedule::new(pending_flush).into(),
        census: CachePadded::default(),
        watchers: CachePadded::default(),
        pulses_ns: (0..reactors).map(|_| AtomicU64::new(0)).collect(),
        counts_prefixes: options.features.stats_detail.into(),
        crawler_is_on: options.features.crawler.into(),
        shortage: CachePadded::default(),
        options,
        limits,
        hasher,
        pool,
        process,
        mailboxes,
    });
    let seed = |mesh| ReactorBuilder { server: Arc::clone(&server), mesh, owned: Vec::new() };
    let mut seeds = Vec::from_iter(meshes.into_iter().map(seed));
    for (owned, home) in (0..).map(PartitionId).zip(partitions).zip(server.options.first_homes()) {
        seeds[home.index()].owned.push(owned);
    }
    (Admission::new(server), seeds)
}

impl Server {
    pub fn reactors(&self) -> usize {
        self.options.reactor_cpus.len()
    }

    pub fn arbiter(&self) -> Option<&dyn CoreArbiter> {
        self.options.elastic.as_ref()?.arbiter.as_deref()
    }

    /// For threads that are not reactors. Gives the reactor, if the caller must wake it.
    pub fn post(&self, reactor: ReactorId, note: Note) -> Option<ReactorId> {
        self.mailboxes.post(reactor, note).then_some(reactor)
    }

    pub fn is_asleep(&self, reactor: ReactorId) -> bool {
        self.mailboxes.is_asleep(reactor)
    }

    /// What the budget can be changed to. `None` if it is fixed.
    pub fn memory_range(&self) -> Option<RangeInclusive<usize>> {
        let options = &self.options;
        let least = MIN_LOWERED_BYTES.max(self.pool.least_limit_bytes());
        let least = least.min(options.memory_bytes).max(2 * options.max_item_bytes);
        let most = usize::from(options.partitions.get()) * Partition::MAX_BYTES;
        let most = most.min(options.max_memory_bytes);
        (!options.features.preallocate).then_some(least..=most)
    }
}

/// A reactor before it has allocated anything, so that it can do so on its own CPU.
pub struct ReactorBuilder {
    server: Arc<Server>,
    mesh: Mesh,
    owned: Vec<(PartitionId, Partition)>,
}

impl ReactorBuilder {
    pub fn build(self) -> Reactor {
        tessera_store::prefer_node(self.server.options.reactor_nodes[self.mesh.id().index()]);
        Reactor::new(self.server, self.mesh, self.owned)
    }
}
