//! What the reactors of one server have in common, and how they are put together.

use std::any::Any;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::utils::CachePadded;
use tessera_protocol::{Error, Limits, Reply, Style, text};
use tessera_steering::{Endpoint, Mode, Postbox, ReactorId};
use tessera_store::{Hasher, Pool, PoolOptions};

use crate::batch::Batch;
use crate::board::Board;
use crate::flush::FlushSchedule;
use crate::note::Note;
use crate::reactor::Reactor;

/// Clients parse the leading numbers, and some choose features by them.
pub const VERSION: &str = concat!("1.6.45-tessera-", env!("CARGO_PKG_VERSION"));

/// A driver's handle on a connection. Reactors only pass it along.
pub type Socket = Box<dyn Any + Send>;

pub(crate) type Mesh = Endpoint<Box<Batch>, Note>;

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
    /// Lines of `stats settings` about things that reactors do not know.
    pub other_settings: Vec<(&'static str, String)>,
}

/// What clients can ask of the process itself.
pub trait Process: Send + Sync {
    fn id(&self) -> u32;
    /// User time, then system time.
    fn cpu_time(&self) -> [Duration; 2];
    fn verbosity(&self) -> u32;
    fn set_verbosity(&self, level: u32);
}

pub(crate) struct Server {
    pub options: Options,
    pub limits: Limits,
    pub hasher: Hasher,
    pub pool: Arc<Pool>,
    pub process: Box<dyn Process>,
    pub board: Board,
    pub flushes: CachePadded<FlushSchedule>,
    pub census: CachePadded<Census>,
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
    let (postbox, meshes) = tessera_steering::mesh(reactors as u16, options.ring_slots);
    let server = Arc::new(Server {
        limits: Limits {
            max_item_bytes: options.max_item_bytes,
            max_buffered_value_bytes: pool.max_inline_bytes(),
        },
        hasher: Hasher::new(options.hash_seed),
        board: Board::new(reactors),
        flushes: CachePadded::default(),
        census: CachePadded::default(),
        transit_wanted_ns: CachePadded::default(),
        eviction_paused_ns: CachePadded::default(),
        options,
        pool,
        process,
    });
    let seeds = meshes.into_iter().map(|mesh| ReactorSeed { server: Arc::clone(&server), mesh });
    let seeds = seeds.collect();
    (Entrance { server, postbox, next: 0 }, seeds)
}

/// A reactor before it has allocated anything, so that it can do so on its own CPU.
pub struct ReactorSeed {
    server: Arc<Server>,
    mesh: Mesh,
}

impl ReactorSeed {
    pub fn into_reactor(self) -> Reactor {
        Reactor::new(self.server, self.mesh)
    }
}

/// Hands new connections to the reactors in turn.
pub struct Entrance {
    server: Arc<Server>,
    postbox: Postbox<Note>,
    next: usize,
}

impl Entrance {
    pub fn is_full(&self) -> bool {
        self.server.census.open.load(Relaxed) >= self.server.options.max_connections
    }

    /// Names the connection's reactor if the caller must now wake it.
    #[must_use]
    pub fn admit(&mut self, socket: Socket) -> Option<ReactorId> {
        let reactor = ReactorId(self.next as u16);
        self.next = (self.next + 1) % self.server.options.reactor_cpus.len();
        self.server.census.open.fetch_add(1, Relaxed);
        self.postbox.post(reactor, Note::Connection(socket)).then_some(reactor)
    }

    /// Counts a client that is turned away, and gives what to tell it.
    pub fn reject(&self) -> Vec<u8> {
        self.server.census.rejected.fetch_add(1, Relaxed);
        let mut farewell = Vec::new();
        text::write_reply(&mut farewell, Reply::Error(Error::TooManyConnections), Style::default());
        farewell
    }
}
