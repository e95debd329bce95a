//! What all the reactors of one server can see: the options, the memory pool, and the few things
//! that they coordinate through atomics and locks instead of messages.

mod active_set;
mod client_numbers;
mod elastic;
mod eviction_hints;
mod flush;
mod lenders;
mod load_table;
mod moves;
mod nearest;
mod options;
mod partitions;
mod process;
mod shortage;
mod source;
mod wall_clock;
mod watchers;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;
use tessera_protocol::Limits;
use tessera_steering::Doorbells;
use tessera_store::{Contents, Hasher, Partition, Pool};

pub(crate) use self::active_set::AUTOSCALER;
use self::active_set::ActiveSet;
use self::client_numbers::ClientNumbers;
pub use self::elastic::{CoreArbiter, CoreGrant, Elastic};
pub(crate) use self::eviction_hints::EvictionHints;
use self::flush::FlushSchedule;
use self::lenders::Lenders;
use self::load_table::LoadTable;
pub(crate) use self::load_table::WINDOW_NS;
use self::moves::MoveCoordinator;
use self::nearest::NearestReactors;
pub(crate) use self::nearest::Placement;
pub use self::nearest::ReceivePath;
pub use self::options::{Features, Listener, Login, Options, PartitionMode, Scheduling};
pub(crate) use self::partitions::{PartitionGuard, SharedPartitions};
pub use self::process::{DeferredCommand, Process};
pub(crate) use self::shortage::TransitShortage;
use self::source::WantedKeys;
pub(crate) use self::wall_clock::WallClock;
pub(crate) use self::watchers::{WatcherId, Watchers};

/// Clients parse the leading numbers, and some choose features by them.
pub const VERSION: &str = concat!("1.6.45-tessera-", env!("CARGO_PKG_VERSION"));

pub(crate) const MILLISECOND_NS: u64 = 1_000_000;

/// As in memcached's `cache_memlimit`.
const MIN_LOWERED_BYTES: usize = 8 << 20;

pub(crate) struct Shared {
    pub options: Options,
    pub limits: Limits,
    pub hasher: Hasher,
    pub pool: Arc<Pool>,
    pub process: Box<dyn Process>,
    pub doorbells: Doorbells,

    /// `None` if there is one reactor.
    pub partitions: Option<SharedPartitions>,
    pub lenders: CachePadded<Lenders>,
    pub flushes: CachePadded<FlushSchedule>,
    /// By reactor.
    pub eviction_hints: EvictionHints,
    pub shortage: CachePadded<TransitShortage>,

    pub wanted_keys: WantedKeys,
    pub moves: CachePadded<MoveCoordinator>,
    pub active_set: CachePadded<ActiveSet>,
    pub load_table: LoadTable,
    pub nearest: NearestReactors,

    pub connection_counts: CachePadded<ConnectionCounts>,
    pub client_numbers: ClientNumbers,
    pub watchers: CachePadded<Watchers>,
    pub counts_prefixes: AtomicBool,
    pub crawler_is_on: AtomicBool,
    /// By reactor: the time of its first turn in the current second.
    pub heartbeats_ns: Box<[AtomicU64]>,
}

#[derive(Default)]
pub(crate) struct ConnectionCounts {
    pub open: AtomicU64,
    pub rejected: AtomicU64,
}

impl Shared {
    /// Takes the partitions out of `contents` if there are several reactors.
    pub fn new(
        options: Options,
        contents: &mut Contents,
        process: Box<dyn Process>,
        doorbells: Doorbells,
    ) -> Self {
        let reactors = options.reactors().into();
        let share = || SharedPartitions::new(std::mem::take(&mut contents.partitions));
        Self {
            partitions: (reactors > 1).then(share),
            lenders: Lenders::new(reactors, options.allows_lending(options.steering)).into(),
            limits: options.limits(contents),
            hasher: contents.hasher,
            pool: Arc::clone(&contents.pool),
            process,
            doorbells,
            flushes: FlushSchedule::new(contents.pending_flush).into(),
            eviction_hints: EvictionHints::new(reactors),
            shortage: CachePadded::default(),
            wanted_keys: WantedKeys::new(),
            moves: MoveCoordinator::new(&options).into(),
            active_set: ActiveSet::new(options.min_reactors()).into(),
            load_table: LoadTable::new(reactors),
            nearest: NearestReactors::new(&options),
            connection_counts: CachePadded::default(),
            client_numbers: ClientNumbers::new(reactors),
            watchers: CachePadded::default(),
            counts_prefixes: options.features.stats_detail.into(),
            crawler_is_on: options.features.crawler.into(),
            heartbeats_ns: (0..reactors).map(|_| AtomicU64::new(0)).collect(),
            options,
        }
    }

    pub fn arbiter(&self) -> Option<&dyn CoreArbiter> {
        self.options.elastic.as_ref()?.arbiter.as_deref()
    }

    /// What the memory limit can be changed to. `None` if it is fixed.
    pub fn memory_range(&self) -> Option<RangeInclusive<usize>> {
        let options = &self.options;
        let least = MIN_LOWERED_BYTES.max(self.pool.least_limit_bytes());
        let least = least.min(options.memory_bytes).max(2 * options.max_item_bytes);
        let most = usize::from(options.partitions.get()) * Partition::MAX_BYTES;
        let most = most.min(options.max_memory_bytes);
        (!options.features.preallocate).then_some(least..=most)
    }
}
