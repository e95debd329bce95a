//! What one reactor does with the partitions that it serves.

mod execution;
mod holdings;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{Classes, EventKinds, Facts};
use tessera_steering::ReactorId;
use tessera_store::{
    Cursor, Effort, EvictionSummary, Item, Lookahead, NoRoom, Now, Partition, PartitionId,
    Pressure, ReclaimSource, SizeClass,
};

use self::execution::Execution;
use self::holdings::Holdings;
pub use self::holdings::JOBS_PER_LOCKING;
pub(crate) use self::holdings::Parcel;
use crate::balance::Load;
use crate::batch::{Destination, Requests};
use crate::clock::Clock;
use crate::hot::Lent;
use crate::operations::{Operations, describe};
use crate::server::Server;
use crate::stats::Counter;
use crate::wall_clock::WallClock;
use crate::watch::Observer;

pub(crate) struct Shard {
    server: Arc<Server>,
    lookahead: Box<Lookahead>,
    pub holdings: Holdings,
    pub operations: Operations,
    pub observer: Observer,
    /// `None` if partitions never move.
    pub load: Option<Load>,
}

impl Shard {
    pub fn new(
        server: Arc<Server>,
        reactor: ReactorId,
        owned: Vec<(PartitionId, Partition)>,
    ) -> Self {
        Self {
            lookahead: Box::default(),
            holdings: Holdings::new(Arc::clone(&server), reactor, owned),
            operations: Operations::new(&server),
            observer: Observer::default(),
            load: Load::new(&server.options, reactor),
            server,
        }
    }

    /// Carries out the remaining requests in order, and stops at a write that has no room.
    #[inline]
    pub fn execute(
        &mut self,
        requests: &mut Requests,
        origin: ReactorId,
        destination: &mut impl Destination,
        unix_seconds: u32,
    ) -> Result<(), NoRoom> {
        let (now, first) = (self.catch_up(unix_seconds), requests.done);
        let Self { server, lookahead, holdings, operations, observer, .. } = self;
        let mut execution = Execution { server, lookahead, operations, observer, origin, now };
        let (done, outcome) = match holdings.owned() {
            Some(owned) => execution.run(owned, requests, first..requests.jobs.len(), destination),
            None => execute_shared(execution, holdings, requests, destination),
        };
        requests.done += done;
        requests.release_done();
        self.operations.counters[Counter::Executed] += done as u64;
        if let Some(load) = &mut self.load {
            load.add(&requests.jobs[first..requests.done], origin);
        }
        outcome
    }

    /// A copy of the item that a finished job has read.
    #[cold]
    pub fn replicate(
        &mut self,
        requests: &Requests,
        number: usize,
        unix_seconds: u32,
    ) -> Option<Lent> {
        let (key, now) = (requests.task(number).key, self.catch_up(unix_seconds));
        let (id, is_forced) = (requests.jobs[number].partition, self.server.options.churn);
        let epoch = self.flush_epoch();
        let replica =
            self.holdings.with(id, now, |partition| partition.replicate(key, is_forced, epoch))?;
        Some(Lent { hash: key.hash, replica })
    }

    /// Shows those items of one slice of a partition that are of `classes`, and gives where to go
    /// on.
    pub fn scan(
        &mut self,
        (id, from): (PartitionId, Cursor),
        classes: Classes,
        clock: &Clock,
        mut show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        let (now, is_wanted) = (self.catch_up(clock.unix_seconds), |size_class: SizeClass| {
            classes.contains(size_class.number())
        });
        self.operations.wall_clock = WallClock::read(&*self.server.process);
        self.holdings.with(id, now, |partition| {
            SizeClass::all().find(|&size_class| {
                is_wanted(size_class) && partition.counts().size_class(size_class).items > 0
            })?;
            partition.scan(from, now, |item| {
                if is_wanted(item.size_class()) {
                    show(&self.operations.describe(item, now));
                }
            })
        })
    }

    /// Follows what commands on any reactor have changed since the last call. Every use of the
    /// partitions starts here.
    #[inline]
    pub fn catch_up(&mut self, unix_seconds: u32) -> Now {
        let epoch = self.server.flushes.epoch(unix_seconds);
        if epoch != self.flush_epoch() {
            self.holdings.flush(epoch);
            self.operations.has_written = true;
        }
        let Server { watchers, counts_prefixes, options, pool, .. } = &*self.server;
        self.observer.kinds = watchers.kinds();
        self.observer.delimiter =
            counts_prefixes.load(SeqCst).then_some(options.features.prefix_delimiter);
        pool.now(unix_seconds)
    }

    #[inline]
    pub fn flush_epoch(&self) -> u32 {
        self.holdings.flush_epoch
    }

    pub fn eviction_summary(&self, now: Now) -> EvictionSummary {
        let each = self.holdings.homed.iter().map(|&id| self.holdings.eviction_summary(id, now));
        each.fold(EvictionSummary::default(), EvictionSummary::merge)
    }

    /// One step in the partition that has most to give from `source`. Gives the bytes gained.
    pub fn reclaim(
        &mut self,
        source: ReclaimSource,
        pressure: Pressure,
        max_bytes: usize,
        now: Now,
    ) -> usize {
        let rank = |&id| Some((self.holdings.rank(id, source, now)?, id));
        let Some((_, id)) = self.holdings.homed.iter().filter_map(rank).min() else { return 0 };
        let is_watched = self.observer.kinds.overlaps(EventKinds::EVICTIONS);
        let on_evict: &mut dyn FnMut(Item<'_>) =
            &mut |item| self.observer.eviction(&describe(item, now));
        let effort = Effort { pressure, max_bytes, on_evict: is_watched.then_some(on_evict) };
        self.holdings.with(id, now, |partition| partition.reclaim(source, effort, now))
    }

    /// One step of sweeping or shrinking. False if there was none to take.
    pub fn run_maintenance(&mut self, now: Now) -> bool {
        self.holdings
            .any(now, |one| one.needs_maintenance(now).then(|| one.run_maintenance(now)).is_some())
    }
}

#[inline(never)]
fn execute_shared(
    mut execution: Execution<'_>,
    holdings: &mut Holdings,
    requests: &Requests,
    destination: &mut impl Destination,
) -> (usize, Result<(), NoRoom>) {
    let (mut next, mut outcome) = (requests.done, Ok(()));
    while next < requests.jobs.len() && outcome.is_ok() {
        let jobs = &requests.jobs[next..];
        let done;
        (done, outcome) =
            holdings.with_first(jobs, requests.may_write(), execution.now, |at_hand, covered| {
                execution.run(at_hand, requests, next..next + covered, destination)
            });
        next += done;
    }
    (next - requests.done, outcome)
}
