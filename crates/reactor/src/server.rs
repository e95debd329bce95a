//! What the reactors of one server have in common, and how they are put together.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;
use tessera_protocol::Limits;
use tessera_steering::{Endpoint, Postbox, ReactorId};
use tessera_store::{Hasher, Partition, PartitionId, Pool, PoolOptions};

use crate::balance::Balance;
use crate::batch::Batch;
use crate::board::Board;
use crate::commons::Commons;
use crate::crew::{Crew, Lender};
use crate::entrance::Entrance;
use crate::flush::FlushSchedule;
use crate::note::Note;
use crate::options::{Login, Options, Process};
use crate::reactor::Reactor;
use crate::schedule::Roster;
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
    postbox: Postbox<Note>,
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
    /// When a value last had to wait for others that are half received or half sent.
    pub transit_wanted_ns: CachePadded<AtomicU64>,
    /// When eviction last had to wait for such values.
    pub eviction_paused_ns: CachePadded<AtomicU64>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub open: AtomicU64,
    pub rejected: AtomicU64,
}

/// Gives one seed per reactor, in the order of their ids.
pub fn build(options: Options, process: Box<dyn Process>) -> (Entrance, Vec<ReactorSeed>) {
    let reactors = options.reactor_cpus.len();
    let pool = Arc::new(Pool::new(PoolOptions {
        limit_bytes: options.memory_bytes,
        partitions: options.partitions.get().into(),
        owners: reactors,
        evictions: options.evictions,
    }));
    if options.features.preallocate {
        pool.preallocate(&options.reactor_nodes);
    }
    let (postbox, meshes) = tessera_steering::mesh(options.layout(), options.ring_slots);
    let mut server = Server {
        limits: Limits {
            max_item_bytes: options.max_item_bytes,
            max_buffered_value_bytes: pool.max_inline_bytes(),
            offers_sasl: options.login == Some(Login::Sasl),
        },
        hasher: Hasher::new(options.hash_seed),
        board: Board::new(reactors),
        commons: None,
        balance: Balance::new(&options).into(),
        crew: Crew::new(options.min_reactors()).into(),
        roster: Roster::new(&options),
        flushes: CachePadded::default(),
        census: CachePadded::default(),
        watchers: CachePadded::default(),
        pulses_ns: (0..reactors).map(|_| AtomicU64::new(0)).collect(),
        counts_prefixes: options.features.stats_detail.into(),
        crawler_is_on: options.features.crawler.into(),
        transit_wanted_ns: CachePadded::default(),
        eviction_paused_ns: CachePadded::default(),
        options,
        pool,
        process,
        postbox,
    };
    if server.options.shares_partitions() {
        let commons = Commons::new(server.options.partitions, |id| server.new_partition(id));
        server.commons = Some(commons);
    }
    let server = Arc::new(server);
    let seeds = meshes.into_iter().map(|mesh| ReactorSeed { server: Arc::clone(&server), mesh });
    let seeds = seeds.collect();
    (Entrance::new(server), seeds)
}

impl Server {
    pub fn reactors(&self) -> usize {
        self.options.reactor_cpus.len()
    }

    pub fn lender(&self) -> Option<&dyn Lender> {
        self.options.elastic.as_ref()?.lender.as_deref()
    }

    /// For threads that are not reactors. Gives the reactor, if the caller must wake it.
    pub fn post(&self, reactor: ReactorId, note: Note) -> Option<ReactorId> {
        self.postbox.post(reactor, note).then_some(reactor)
    }

    pub fn is_asleep(&self, reactor: ReactorId) -> bool {
        self.postbox.is_asleep(reactor)
    }

    /// What the budget can be changed to. `None` if it is fixed.
    pub fn memory_range(&self) -> Option<RangeInclusive<usize>> {
        let options = &self.options;
        let least = MIN_LOWERED_BYTES.min(options.memory_bytes).max(2 * options.max_item_bytes);
        let most = usize::from(options.partitions.get()) * Partition::MAX_BYTES;
        (!options.features.preallocate).then_some(least..=most)
    }

    pub fn new_partition(&self, id: PartitionId) -> Box<Partition> {
        Box::new(Partition::new(id, self.options.partitions, Arc::clone(&self.pool), self.hasher))
    }
}

/// A reactor before it has allocated anything, so that it can do so on its own CPU.
pub struct ReactorSeed {
    server: Arc<Server>,
    mesh: Mesh,
}

impl ReactorSeed {
    pub fn into_reactor(self) -> Reactor {
        tessera_store::prefer_node(self.server.options.reactor_nodes[self.mesh.id().index()]);
        Reactor::new(self.server, self.mesh)
    }
}
