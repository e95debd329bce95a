//! The partitions that one reactor serves: executing operations on them, and freeing their memory.
//!
//! The shard knows nothing of connections or rings. It writes replies to whatever sink it is given.

mod cache;
mod counters;
mod execution;
mod flash;
mod installer;
mod lending;
mod load;
mod observer;
mod operations;
mod ownership;
mod peers;
mod prefix_flusher;
mod profiler;
mod reclaimer;
mod snapshot;
mod table;

use std::io;
use std::sync::Arc;

use tessera_protocol::{Classes, Command, Exptime, Facts};
use tessera_steering::{Mailboxes, ReactorId};
use tessera_store::{
    Blob, Cursor, Item, NoRoom, Now, Partition, PartitionId, Replica, SizeClass, TooManyFlushes,
};

use self::cache::Cache;
pub(crate) use self::counters::{CacheCounter, CacheCounters, ClassCounter};
use self::flash::FlashWork;
pub(crate) use self::flash::Recache;
use self::installer::Installer;
pub(crate) use self::installer::Parcel;
use self::lending::Lending;
use self::load::PartitionLoad;
pub(crate) use self::observer::PrefixCounts;
use self::operations::Interruption;
use self::prefix_flusher::PrefixFlusher;
pub(crate) use self::profiler::{HeavyKey, NamespaceFigures};
pub(crate) use self::reclaimer::ReclaimStatus;
use self::reclaimer::Reclaimer;
pub(crate) use self::snapshot::{Extras, ShardSnapshot};
pub use self::table::JOBS_PER_LOCKING;
pub(crate) use self::table::MovingPartition;
use crate::batch::{ReplySink, Requests};
use crate::buffers::Outbound;
use crate::shared::Shared;
use crate::turn::{Counter, DiskOperation, Due, Turn};

pub(crate) enum Message {
    Reclaimer(reclaimer::Message),
    Flash(flash::Message),
    Install(Parcel),
    /// The partitions have new work, such as sweeping for a prefix flush.
    Maintain,
}

const HAS_FLASH: &str = "only a server with flash gets here";

pub(crate) struct Shard {
    cache: Cache,
    lending: Lending,
    reclaimer: Reclaimer,
    flash: Option<Box<FlashWork>>,
    installer: Installer,
    prefix_flusher: PrefixFlusher,
    /// `None` if partitions never move.
    load: Option<PartitionLoad>,
    needs_maintenance: bool,
}

/// All that the front end may do with the shard: have blocks freed for a large value.
pub(crate) struct Allocator<'a>(&'a mut Shard);

/// A live item in a replica, which can answer one read.
pub(crate) struct ReplicaHit<'a> {
    item: Item<'a>,
    now: Now,
}

/// The turn.
impl Shard {
    pub fn new(
        shared: &Arc<Shared>,
        id: ReactorId,
        owned: Vec<(PartitionId, Partition)>,
        mailboxes: Mailboxes<Message>,
    ) -> Self {
        let mut cache = Cache::new(shared, id, owned);
        Self {
            lending: Lending::new(shared.lenders.contains(id), &mut cache),
            cache,
            reclaimer: Reclaimer::new(Arc::clone(shared), id, mailboxes.of(Message::Reclaimer)),
            flash: (shared.pool.flash())
                .map(|flash| FlashWork::new(flash, &mailboxes.of(Message::Flash)).into()),
            installer: Installer::new(mailboxes.of(Message::Install)),
            prefix_flusher: PrefixFlusher::new(mailboxes.of(|()| Message::Maintain)),
            load: PartitionLoad::new(&shared.options, id),
            // Peers must learn what a cache that was loaded from a file has to evict.
            needs_maintenance: shared.pool.used_blocks() > 0,
        }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self, turn: &Turn) {
        self.reclaimer.begin_turn();
        self.prefix_flusher.begin_turn(turn);
    }

    pub fn begin_second(&mut self, turn: &Turn) {
        self.schedule_maintenance();
        self.flash.iter().for_each(|flash| flash.begin_second(turn));
        let now = self.cache.catch_up(turn);
        self.cache.executor.profiler.begin_second(&self.cache.executor.counters, now);
        self.cache.table.each(now, |partition| {
            partition.review_replicas(now);
            partition.review_warming();
        });
    }

    pub fn receive(&mut self, message: Message, turn: &mut Turn) {
        match message {
            Message::Reclaimer(message) => self.reclaimer.receive(message, &mut self.cache, turn),
            Message::Flash(message) => self.flash.as_mut().expect(HAS_FLASH).receive(message),
            Message::Maintain => self.schedule_maintenance(),
            Message::Install(parcel) => {
                self.installer.receive(parcel, &self.cache, turn);
                self.schedule_maintenance();
            }
        }
    }

    pub fn disk_finished(&mut self, done: DiskOperation, moved: io::Result<usize>, turn: &Turn) {
        let flash = self.flash.as_mut().expect(HAS_FLASH);
        flash.finish((done.io, done.purpose), moved, &mut self.cache, turn);
        // Values that have reached their age may have been waiting for a buffer.
        self.schedule_maintenance();
    }

    pub fn recache(&mut self, recache: Recache) {
        self.flash.as_mut().expect(HAS_FLASH).recache(recache);
    }

    pub fn schedule_maintenance(&mut self) {
        self.needs_maintenance = true;
    }

    /// Sweeps a little if that is due, and lets the peers see what has changed.
    #[inline]
    pub fn run_maintenance(&mut self, turn: &mut Turn) {
        if self.needs_maintenance {
            let Self { cache, reclaimer, installer, prefix_flusher, .. } = self;
            (0..prefix_flusher.extra_steps(&cache.shared.pool, turn))
                .all(|_| cache.run_maintenance(turn));
            let has_more = installer.advance(cache, reclaimer, turn) | cache.run_maintenance(turn);
            self.needs_maintenance = reclaimer.shrink(cache, turn) || has_more;
            self.cache.executor.has_written = true;
        } else if let Some(flash) = &self.flash {
            self.needs_maintenance = self.cache.executor.has_written && flash.spills_at_once();
        }
        if self.flash.is_some() {
            self.advance_flash(turn);
        }
        self.lending.settle(&mut self.cache, turn);
        if std::mem::take(&mut self.cache.executor.has_written) {
            self.cache.publish_eviction_hint(turn);
        }
        while let Some(owner) = self.cache.table.owners_to_wake.pop() {
            turn.wake(owner);
        }
        self.publish_events(turn);
    }

    /// Call before the replies that the events belong to can leave, so that the order is true.
    #[inline]
    pub fn publish_events(&mut self, turn: &mut Turn) {
        let Cache { shared, observer, .. } = &mut self.cache;
        if observer.has_events() {
            turn.publish_events(&shared.watchers, observer.events());
            observer.clear_events();
        }
    }

    #[inline]
    pub fn next_turn(&self, now_ns: u64) -> Due {
        let due = Due::now_if(self.needs_maintenance).min(self.reclaimer.next_turn(now_ns));
        let due = due.min(self.prefix_flusher.next_turn(now_ns));
        self.flash.as_ref().map_or(due, |flash| due.min(flash.next_turn()))
    }

    #[inline(never)]
    fn advance_flash(&mut self, turn: &mut Turn) {
        self.flash.as_mut().expect(HAS_FLASH).advance(&mut self.cache, &mut self.reclaimer, turn);
    }
}

/// For the router.
impl Shard {
    /// Carries out the remaining requests in order. False if the next one has to wait for memory,
    /// flash or the source, or another reactor has its partition. If the partition is this shard's
    /// own, the reactor will get the turn in which to try again.
    #[inline]
    pub fn execute(
        &mut self,
        requests: &mut Requests,
        origin: ReactorId,
        sink: &mut impl ReplySink,
        turn: &mut Turn,
    ) -> bool {
        let is_own = origin == turn.id();
        loop {
            let (first, (done, outcome)) =
                (requests.done, self.cache.execute(requests, origin, sink, turn));
            requests.done += done;
            requests.release_done();
            turn.counters[Counter::Executed] += done as u64;
            turn.counters[Counter::Served] += if is_own { 0 } else { done as u64 };
            if let Some(load) = &mut self.load {
                let stay_here = is_own && self.lending.would_borrow_back();
                load.add(&requests.jobs[first..requests.done], origin, stay_here);
            }
            if !outcome.is_err_and(|cause| self.unblock_next(cause, requests, turn)) {
                break;
            }
        }
        turn.counters[Counter::Borrowed] += std::mem::take(&mut self.cache.table.borrowed_jobs);
        self.publish_events(turn);
        requests.remaining().is_empty()
    }

    /// Call after a batch has been answered. In a full cache, it evicts as much as that has added.
    #[inline]
    pub fn reclaim_after_writes(&mut self, turn: &mut Turn) {
        if self.cache.executor.has_written {
            self.reclaimer.top_up(&mut self.cache, turn);
        }
    }

    /// Makes a replica of the item that a finished job has read.
    #[cold]
    pub fn replicate(
        &mut self,
        requests: &Requests,
        job: usize,
        turn: &Turn,
    ) -> Option<Arc<Replica>> {
        let (key, id) = (requests.view(job).key, requests.jobs[job].partition);
        let now = self.cache.catch_up(turn);
        let (is_forced, epoch) = (self.cache.shared.options.churn, self.cache.table.flush_epoch());
        self.cache.table.with(id, now, |partition| partition.replicate(key, is_forced, epoch))?
    }

    pub fn is_live(&mut self, replica: &Replica, turn: &Turn) -> bool {
        let now = self.cache.catch_up(turn);
        replica.item(now, self.cache.table.flush_epoch()).is_some()
    }

    /// `None` if the command has to go to the key's owner.
    #[inline]
    pub fn look_up_replica<'a>(
        &mut self,
        replica: &'a Replica,
        command: &Command<'_>,
        turn: &Turn,
    ) -> Option<ReplicaHit<'a>> {
        let now = self.cache.catch_up(turn);
        let item = replica.item(now, self.cache.table.flush_epoch())?;
        // Watchers and prefix counts hear only of what owners do.
        let can_answer = !self.cache.observer.is_active()
            && item.key() == command.key
            && self.cache.executor.can_read_replica(&command.operation, item, now);
        can_answer.then_some(ReplicaHit { item, now })
    }

    #[inline]
    pub fn read_replica(&mut self, hit: ReplicaHit<'_>, command: &Command<'_>, out: &mut Outbound) {
        self.cache.executor.read_replica(command, hit.item, hit.now, out);
        self.load.iter_mut().for_each(PartitionLoad::add_replica_read);
    }

    #[inline]
    pub fn allocator(&mut self) -> Allocator<'_> {
        Allocator(self)
    }

    /// True if the batch can go on now.
    #[cold]
    fn unblock_next(
        &mut self,
        cause: Interruption,
        requests: &mut Requests,
        turn: &mut Turn,
    ) -> bool {
        match cause {
            Interruption::Memory(lack) => return self.free_memory_for_next(lack, requests, turn),
            Interruption::NeedsSource => return false,
            Interruption::NeedsValue | Interruption::Deferred => {}
        }
        let entry = self.cache.executor.flash.take_needed();
        // A borrower forwards the request, and the owner then fetches the value.
        if !self.cache.table.would_borrow(requests.remaining()[0].partition) {
            self.flash.as_mut().expect(HAS_FLASH).fetch(entry, &mut self.cache, turn);
        }
        false
    }

    /// True if the batch can go on now, if only by refusing that write.
    fn free_memory_for_next(
        &mut self,
        lack: NoRoom,
        requests: &mut Requests,
        turn: &mut Turn,
    ) -> bool {
        let job = requests.view(requests.done);
        let blob_bytes = job.blob.map_or(0, Blob::bytes);
        let class = SizeClass::for_item(job.key.bytes.len(), blob_bytes + job.inline.len());
        match self.allocator().free(lack, class, blob_bytes, turn) {
            ReclaimStatus::Done => true,
            ReclaimStatus::Exhausted => {
                requests.refuse_next();
                true
            }
            ReclaimStatus::Working | ReclaimStatus::Waiting => false,
        }
    }
}

/// For balancing.
impl Shard {
    /// By partition.
    pub fn owners(&self) -> &[ReactorId] {
        self.cache.table.ownership.by_partition()
    }

    pub fn set_owner(&mut self, id: PartitionId, owner: ReactorId) {
        self.cache.table.ownership.set(id, owner);
    }

    pub fn owns_nothing(&self) -> bool {
        self.cache.table.ownership.ours().is_empty()
    }

    /// Whether other reactors may borrow this one's partitions.
    pub fn lends(&self) -> bool {
        self.lending.lends()
    }

    pub fn set_lending(&mut self, lends: bool, turn: &Turn) {
        self.lending.set(lends, &mut self.cache, turn);
    }

    /// `None` if partitions never move.
    #[inline]
    pub fn load(&self) -> Option<&PartitionLoad> {
        self.load.as_ref()
    }

    pub fn clear_load(&mut self) {
        self.load.iter_mut().for_each(PartitionLoad::clear);
    }

    pub fn hand_over(&mut self, id: PartitionId, to: ReactorId) -> MovingPartition {
        self.cache.executor.has_written = true;
        self.cache.table.hand_over(id, to)
    }

    pub fn take_over(&mut self, partition: MovingPartition, turn: &Turn) {
        self.cache.catch_up(turn);
        self.cache.table.take_over(partition);
        self.lending.unsettle();
        self.schedule_maintenance();
        self.cache.publish_eviction_hint(turn);
    }

    /// Gives away those of the owned partitions that are at hand, and serves empty ones instead.
    pub fn surrender(&mut self, turn: &Turn, mut give: impl FnMut(PartitionId, Partition)) {
        let (now, count) = (self.cache.catch_up(turn), self.cache.shared.options.partitions);
        for id in self.cache.table.ownership.ours().to_vec() {
            self.cache.table.with(id, now, |partition| give(id, partition.take(id, count)));
        }
    }

    /// Gives the owned partitions away for good.
    pub fn give_up(&mut self, turn: &Turn) -> impl Iterator<Item = (PartitionId, Partition)> {
        self.cache.catch_up(turn);
        self.cache.table.give_up()
    }
}

/// For the simulator.
impl Shard {
    /// From the first call on, this gets the partition of each job that is done under a lock.
    pub fn locked_jobs(&mut self) -> &mut Vec<u16> {
        self.cache.table.locked_jobs.get_or_insert_default()
    }

    pub fn freed_bytes(&self) -> u64 {
        self.reclaimer.freed_bytes()
    }

    pub fn hints_read(&self) -> u64 {
        self.reclaimer.hints_read()
    }
}

/// For admin commands.
impl Shard {
    /// Flushes the partitions of all reactors.
    pub fn flush_all(&mut self, delay: Exptime, turn: &Turn) {
        let now = self.cache.catch_up(turn);
        let at = (delay.0 > 0).then(|| self.cache.executor.expiry(delay, now));
        self.cache.shared.flushes.schedule(at, now.unix_seconds);
    }

    /// After an error, the shard asks for the turn in which to call again.
    pub fn flush_prefix(&mut self, prefix: &[u8], turn: &mut Turn) -> Result<(), TooManyFlushes> {
        self.prefix_flusher.flush(prefix, &self.cache.shared.pool, turn)
    }

    /// Fetches the partitions back for the rest of this turn, as scans and snapshots need. If one is
    /// borrowed it gives false, and the reactor gets the turn in which to call again.
    pub fn gather_partitions(&mut self, turn: &Turn) -> bool {
        self.lending.gather(&mut self.cache, turn)
    }

    /// Shows the items of `classes` in one slice of a partition, and gives where to go on.
    pub fn scan(
        &mut self,
        from: (PartitionId, Cursor),
        classes: Classes,
        turn: &Turn,
        show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        self.cache.scan(from, classes, turn, show)
    }

    /// The same for the items whose value has more than `value_bytes`.
    pub fn scan_larger(
        &mut self,
        from: (PartitionId, Cursor),
        value_bytes: usize,
        turn: &Turn,
        show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        self.cache.scan_larger(from, value_bytes, turn, show)
    }

    /// `None` unless this reactor owns the key, and it has an item.
    pub fn value_bytes(&mut self, key: &[u8], turn: &Turn) -> Option<usize> {
        self.cache.value_bytes(key, turn)
    }

    pub fn counters(&self) -> &CacheCounters {
        &self.cache.executor.counters
    }

    pub fn snapshot(&mut self, extras: Extras, turn: &Turn) -> ShardSnapshot {
        ShardSnapshot::take(&mut self.cache, extras, turn)
    }

    pub fn reset_stats(&mut self, turn: &Turn) {
        snapshot::reset(&mut self.cache, turn);
    }
}

impl Allocator<'_> {
    /// Frees what a waiting write lacks. The write itself has `own_bytes` in transit. Unless the
    /// outcome is final, the shard asks for the turn in which to call again.
    pub fn free(
        &mut self,
        lack: NoRoom,
        class: SizeClass,
        own_bytes: usize,
        turn: &mut Turn,
    ) -> ReclaimStatus {
        let Shard { cache, reclaimer, .. } = &mut *self.0;
        let status = reclaimer.free_for_write(lack, own_bytes, cache, turn);
        if status == ReclaimStatus::Exhausted {
            cache.executor.counters[(class, ClassCounter::OutOfMemory)] += 1;
        }
        status
    }

    /// Call after blocks have been taken from the pool.
    pub fn top_up(&mut self, turn: &mut Turn) {
        self.0.reclaimer.top_up(&mut self.0.cache, turn);
    }
}
