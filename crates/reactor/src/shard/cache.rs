//! The partitions that one reactor can reach, together with what every use of them needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{Classes, EventKinds, Facts};
use tessera_steering::ReactorId;
use tessera_store::{
    Cursor, Effort, Item, Lookahead, Now, Partition, PartitionId, Pressure, ReclaimSource,
    SizeClass,
};

use super::execution::Execution;
use super::observer::Observer;
use super::operations::{Executor, Interruption, describe};
use super::table::PartitionTable;
use crate::batch::{ReplySink, Requests};
use crate::shared::{Shared, WallClock};
use crate::turn::Turn;

pub(super) struct Cache {
    pub shared: Arc<Shared>,
    pub table: PartitionTable,
    pub executor: Executor,
    pub observer: Observer,
    lookahead: Box<Lookahead>,
    followed_changes: u64,
}

impl Cache {
    pub fn new(shared: &Arc<Shared>, id: ReactorId, owned: Vec<(PartitionId, Partition)>) -> Self {
        Self {
            shared: Arc::clone(shared),
            table: PartitionTable::new(Arc::clone(shared), id, owned),
            executor: Executor::new(shared),
            observer: Observer::default(),
            lookahead: Box::default(),
            followed_changes: 0,
        }
    }

    /// Follows what commands on any reactor have changed since the last call: flushes, `watch`,
    /// `stats detail` and namespaces. Every use of the partitions starts here.
    #[inline]
    pub fn catch_up(&mut self, turn: &Turn) -> Now {
        let Shared { flushes, watchers, counts_prefixes, options, pool, .. } = &*self.shared;
        let epoch = flushes.epoch(turn.clock.unix_seconds);
        if epoch != self.table.flush_epoch() {
            self.table.flush(epoch);
            pool.record_flush(epoch);
            self.executor.has_written = true;
        }
        if pool.changes() != self.followed_changes {
            self.followed_changes = pool.settled_changes();
            self.table.follow_changes();
            self.executor.profiler.follow_namespaces();
            self.executor.has_written = true;
        }
        self.executor.profiler.follow_threshold(pool);
        self.observer.kinds = watchers.kinds();
        self.observer.delimiter =
            counts_prefixes.load(SeqCst).then_some(options.features.prefix_delimiter);
        pool.now(turn.clock.unix_seconds)
    }

    /// Carries out the remaining jobs in order. It stops at one that lacks memory or a value, and
    /// at a partition that another reactor has. Gives how many it has done.
    #[inline(always)]
    pub fn execute(
        &mut self,
        requests: &Requests,
        origin: ReactorId,
        sink: &mut impl ReplySink,
        turn: &Turn,
    ) -> (usize, Result<(), Interruption>) {
        let now = self.catch_up(turn);
        let Self { shared, table, executor, observer, lookahead, .. } = self;
        Execution { shared, lookahead, executor, observer, reactor: turn.id(), origin, now }
            .run_all(table, requests, sink)
    }

    /// Shows the items of `classes` in one slice of a partition, and gives where to go on.
    pub fn scan(
        &mut self,
        (id, from): (PartitionId, Cursor),
        classes: Classes,
        turn: &Turn,
        mut show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        let (now, is_wanted) =
            (self.catch_up(turn), |class: SizeClass| classes.contains(class.number()));
        self.executor.wall_clock = WallClock::read(&*self.shared.process);
        let scanned = self.table.with(id, now, |partition| {
            let has_items = |class| partition.counts().size_class(class).items > 0;
            SizeClass::all().find(|&class| is_wanted(class) && has_items(class))?;
            partition.scan(from, now, |item| {
                if is_wanted(item.size_class()) {
                    show(&self.executor.describe(item, now));
                }
            })
        });
        scanned.expect("the partitions have been gathered")
    }

    /// The same for the items whose value has more than `value_bytes`.
    pub fn scan_larger(
        &mut self,
        (id, from): (PartitionId, Cursor),
        value_bytes: usize,
        turn: &Turn,
        mut show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        let now = self.catch_up(turn);
        let scanned = self.table.with(id, now, |partition| {
            partition.scan_larger(from, value_bytes, now, |item| show(&describe(item, now)))
        });
        scanned.expect("the partitions have been gathered")
    }

    /// `None` unless an owned partition has a live item for the key. It does not count as a use.
    pub fn value_bytes(&mut self, key: &[u8], turn: &Turn) -> Option<usize> {
        let (now, key) = (self.catch_up(turn), self.shared.hasher.key(key));
        let id = key.hash.partition(self.shared.options.partitions);
        self.table.ownership.is_ours(id).then_some(())?;
        self.table.with(id, now, |partition| {
            let (item, liveness) = partition.peek(key, now)?;
            liveness.is_live().then(|| item.value_bytes())
        })?
    }

    /// Lets the peers see what the owned partitions could give up.
    pub fn publish_eviction_hint(&mut self, turn: &Turn) {
        if self.shared.options.reactors() > 1 {
            let now = self.catch_up(turn);
            let (summary, epoch) =
                (self.table.eviction_summary(turn.id(), now), self.table.flush_epoch());
            self.shared.eviction_hints.publish(turn.id().index(), summary, epoch);
        }
    }

    /// One step in that partition of `owner` which has most to give from `source`, among those
    /// that are not in use. Gives the bytes gained, or `None` if all that have any are in use.
    pub fn reclaim(
        &mut self,
        owner: ReactorId,
        source: ReclaimSource,
        pressure: Pressure,
        max_bytes: usize,
        now: Now,
    ) -> Option<usize> {
        self.executor.has_written = true;
        let is_watched = self.observer.kinds.overlaps(EventKinds::EVICTIONS);
        let on_evict: &mut dyn FnMut(Item<'_>) =
            &mut |item| self.observer.eviction(&describe(item, now));
        let mut tried = None;
        loop {
            let rank = |&id| Some((self.table.rank(id, source, now)?, id));
            let ranked = self.table.ownership.of(owner).iter().filter_map(rank);
            let Some(best) = ranked.filter(|&one| Some(one) > tried).min() else {
                return tried.is_none().then_some(0);
            };
            let on_evict = is_watched.then_some(&mut *on_evict as _);
            let effort = Effort { pressure, max_bytes, on_evict };
            match self.table.with(best.1, now, |partition| partition.reclaim(source, effort, now)) {
                None => tried = Some(best),
                gained => return gained,
            }
        }
    }

    /// One step of sweeping, counting or shrinking an index. False if there was none to take.
    pub fn run_maintenance(&mut self, turn: &Turn) -> bool {
        let now = self.catch_up(turn);
        self.table.any(now, |partition| {
            partition.needs_maintenance(now).then(|| partition.run_maintenance(now)).is_some()
        }) || self.shared.pool.retire_prefix_flushes()
    }
}
