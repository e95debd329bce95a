//! The partitions that one reactor can reach, together with what every use of them needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{Classes, EventKinds, Facts};
use tessera_steering::ReactorId;
use tessera_store::{
    Cursor, Effort, EvictionSummary, Item, Lookahead, NoRoom, Now, Partition, PartitionId,
    Pressure, ReclaimSource, SizeClass,
};

use super::execution::Execution;
use super::observer::Observer;
use super::operations::{Executor, describe};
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
}

impl Cache {
    pub fn new(shared: &Arc<Shared>, id: ReactorId, owned: Vec<(PartitionId, Partition)>) -> Self {
        Self {
            shared: Arc::clone(shared),
            table: PartitionTable::new(Arc::clone(shared), id, owned),
            executor: Executor::new(shared),
            observer: Observer::default(),
            lookahead: Box::default(),
        }
    }

    /// Follows what commands on any reactor have changed since the last call: flushes, `watch`
    /// and `stats detail`. Every use of the partitions starts here.
    #[inline]
    pub fn catch_up(&mut self, turn: &Turn) -> Now {
        let Shared { flushes, watchers, counts_prefixes, options, pool, .. } = &*self.shared;
        let epoch = flushes.epoch(turn.clock.unix_seconds);
        if epoch != self.table.flush_epoch() {
            self.table.flush(epoch);
            self.executor.has_written = true;
        }
        self.observer.kinds = watchers.kinds();
        self.observer.delimiter =
            counts_prefixes.load(SeqCst).then_some(options.features.prefix_delimiter);
        pool.now(turn.clock.unix_seconds)
    }

    /// Carries out the remaining jobs in order, and stops at a write that finds no free memory.
    /// Gives how many it has done.
    #[inline(always)]
    pub fn execute(
        &mut self,
        requests: &Requests,
        origin: ReactorId,
        sink: &mut impl ReplySink,
        turn: &Turn,
    ) -> (usize, Result<(), NoRoom>) {
        let now = self.catch_up(turn);
        let Self { shared, table, executor, observer, lookahead } = self;
        let mut execution = Execution { shared, lookahead, executor, observer, origin, now };
        match table.exclusive() {
            Some(owned) => execution.run(owned, requests, requests.done..requests.jobs.len(), sink),
            None => execution.run_locking(table, requests, sink),
        }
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
        self.table.with(id, now, |partition| {
            let has_items = |class| partition.counts().size_class(class).items > 0;
            SizeClass::all().find(|&class| is_wanted(class) && has_items(class))?;
            partition.scan(from, now, |item| {
                if is_wanted(item.size_class()) {
                    show(&self.executor.describe(item, now));
                }
            })
        })
    }

    /// What the owned partitions could give up together.
    pub fn eviction_summary(&self, now: Now) -> EvictionSummary {
        let each = self.table.owned().iter().map(|&id| self.table.eviction_summary(id, now));
        each.fold(EvictionSummary::default(), EvictionSummary::merge)
    }

    /// Lets the peers see that, so that they know whom to ask for memory.
    pub fn publish_eviction_hint(&mut self, turn: &Turn) {
        if self.shared.options.reactors() > 1 {
            let now = self.catch_up(turn);
            let (summary, epoch) = (self.eviction_summary(now), self.table.flush_epoch());
            self.shared.eviction_hints.publish(turn.id().index(), summary, epoch);
        }
    }

    /// One step in the partition that has most to give from `source`. Gives the bytes gained.
    pub fn reclaim(
        &mut self,
        source: ReclaimSource,
        pressure: Pressure,
        max_bytes: usize,
        now: Now,
    ) -> usize {
        self.executor.has_written = true;
        let rank = |&id| Some((self.table.rank(id, source, now)?, id));
        let Some((_, id)) = self.table.owned().iter().filter_map(rank).min() else { return 0 };
        let is_watched = self.observer.kinds.overlaps(EventKinds::EVICTIONS);
        let on_evict: &mut dyn FnMut(Item<'_>) =
            &mut |item| self.observer.eviction(&describe(item, now));
        let effort = Effort { pressure, max_bytes, on_evict: is_watched.then_some(on_evict) };
        self.table.with(id, now, |partition| partition.reclaim(source, effort, now))
    }

    /// One step of sweeping or of shrinking an index. False if there was none to take.
    pub fn run_maintenance(&mut self, turn: &Turn) -> bool {
        let now = self.catch_up(turn);
        self.table.any(now, |partition| {
            partition.needs_maintenance(now).then(|| partition.run_maintenance(now)).is_some()
        })
    }
}
