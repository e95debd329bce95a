//! How a reactor gets at partitions. In shared-nothing it holds its own. In the shared modes it
//! locks one, keeps it in its table while it works, and puts it back.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tessera_steering::ReactorId;
use tessera_store::{EvictionSummary, Now, Partition, PartitionId, ReclaimSource};

use crate::batch::Job;
use crate::shared::{PartitionGuard, Shared, SharedPartitions};

/// Enough for their cache misses to overlap. More would keep others waiting longer.
pub const JOBS_PER_LOCKING: usize = 16;

/// By id; `None` for those that may not be touched now.
pub(super) type Slots = [Option<Box<Partition>>];

pub(super) struct PartitionTable {
    shared: Arc<Shared>,
    slots: Box<Slots>,
    /// By partition. The owner of a shared partition does its maintenance and serves other groups.
    owners: Vec<ReactorId>,
    owned: Vec<PartitionId>,
    flush_epoch: u32,
    /// For the simulator: the partition of each job that was done under a lock.
    pub locked_jobs: Option<Vec<u16>>,
}

/// A partition between two owners.
pub(crate) struct MovingPartition {
    id: PartitionId,
    /// `None` if it is shared, and so stays behind its lock.
    partition: Option<Box<Partition>>,
    flush_epoch: u32,
}

impl PartitionTable {
    pub fn new(
        shared: Arc<Shared>,
        reactor: ReactorId,
        owned: Vec<(PartitionId, Partition)>,
    ) -> Self {
        let owners = Vec::from_iter(shared.options.first_owners());
        let ids = || (0..owners.len() as u16).map(PartitionId);
        let mut slots: Box<Slots> = ids().map(|_| None).collect();
        owned.into_iter().for_each(|(id, partition)| slots[id.index()] = Some(partition.into()));
        Self {
            slots,
            owned: ids().filter(|id| owners[id.index()] == reactor).collect(),
            flush_epoch: 0,
            locked_jobs: None,
            owners,
            shared,
        }
    }

    pub fn owners(&self) -> &[ReactorId] {
        &self.owners
    }

    pub fn set_owner(&mut self, id: PartitionId, owner: ReactorId) {
        self.owners[id.index()] = owner;
    }

    #[inline]
    pub fn owned(&self) -> &[PartitionId] {
        &self.owned
    }

    #[inline]
    pub fn flush_epoch(&self) -> u32 {
        self.flush_epoch
    }

    /// The partitions that nobody else can touch. `None` if partitions are shared.
    #[inline(always)]
    pub fn exclusive(&mut self) -> Option<&mut Slots> {
        self.shared.partitions.is_none().then_some(&mut self.slots)
    }

    /// Locks the partitions of the first job, and of those after it for as long as they are free.
    /// `work` is told how many jobs that covers.
    #[inline(always)]
    pub fn with_first<T>(
        &mut self,
        jobs: &[Job],
        may_write: bool,
        now: Now,
        work: impl FnOnce(&mut Slots, usize) -> T,
    ) -> T {
        let all = self.shared.partitions.as_ref().expect("partitions are shared");
        let (mut locks, mut covered) = (ArrayVec::<PartitionGuard<'_>, JOBS_PER_LOCKING>::new(), 0);
        for &Job { partition: id, .. } in jobs.iter().take(JOBS_PER_LOCKING) {
            if self.slots[id.index()].is_none() {
                let lock = if covered == 0 { Some(all.lock(id)) } else { all.try_lock(id) };
                let Some(mut lock) = lock else { break };
                self.slots[id.index()] = Some(lock.take(self.flush_epoch));
                locks.push(lock);
            }
            covered += 1;
        }
        let outcome = work(&mut self.slots, covered);
        for mut lock in locks.drain(..) {
            lock.put(self.slots[lock.id.index()].take().expect("it was taken above"));
            if may_write && lock.publish_hint(now) {
                self.publish_hint_for_owner(all, lock);
            }
        }
        if let Some(trace) = &mut self.locked_jobs {
            trace.extend(jobs[..covered].iter().map(|job| job.partition.0));
        }
        outcome
    }

    pub fn with<T>(
        &mut self,
        id: PartitionId,
        now: Now,
        work: impl FnOnce(&mut Partition) -> T,
    ) -> T {
        let Some(all) = &self.shared.partitions else {
            return work(self.slots[id.index()].as_mut().expect(NOT_OURS));
        };
        let mut lock = all.lock(id);
        let mut partition = lock.take(self.flush_epoch);
        let outcome = work(&mut partition);
        lock.put(partition);
        lock.publish_hint(now);
        outcome
    }

    /// Goes through the owned partitions, until `work` gives true.
    pub fn any(&mut self, now: Now, mut work: impl FnMut(&mut Partition) -> bool) -> bool {
        (0..self.owned.len()).any(|place| self.with(self.owned[place], now, &mut work))
    }

    pub fn each(&mut self, now: Now, mut work: impl FnMut(&mut Partition)) {
        (0..self.owned.len()).for_each(|place| self.with(self.owned[place], now, &mut work));
    }

    #[inline]
    pub fn eviction_summary(&self, id: PartitionId, now: Now) -> EvictionSummary {
        match &self.shared.partitions {
            None => self.slots[id.index()].as_ref().expect(NOT_OURS).eviction_summary(now),
            Some(all) => all.eviction_summary(id, self.flush_epoch),
        }
    }

    #[inline]
    pub fn rank(&self, id: PartitionId, source: ReclaimSource, now: Now) -> Option<u64> {
        match &self.shared.partitions {
            None => self.slots[id.index()].as_ref().expect(NOT_OURS).rank(source, now),
            Some(all) => all.eviction_summary(id, self.flush_epoch).rank(source),
        }
    }

    /// Shared partitions follow when they are next locked.
    pub fn flush(&mut self, flush_epoch: u32) {
        self.flush_epoch = flush_epoch;
        self.slots.iter_mut().flatten().for_each(|partition| partition.flush());
    }

    pub fn hand_over(&mut self, id: PartitionId) -> MovingPartition {
        self.owned.retain(|&other| other != id);
        MovingPartition {
            id,
            partition: self.slots[id.index()].take(),
            flush_epoch: self.flush_epoch,
        }
    }

    /// The flush epoch must have been read after the partition came.
    pub fn take_over(
        &mut self,
        MovingPartition { id, mut partition, flush_epoch }: MovingPartition,
    ) {
        if let Some(partition) = partition.as_mut().filter(|_| flush_epoch != self.flush_epoch) {
            partition.flush();
        }
        self.slots[id.index()] = partition;
        self.owned.push(id);
    }

    /// Gives the owned partitions away for good.
    pub fn give_up(&mut self) -> impl Iterator<Item = (PartitionId, Partition)> {
        let Self { shared, slots, owned, flush_epoch, .. } = self;
        owned.drain(..).map(|id| match &shared.partitions {
            None => (id, *slots[id.index()].take().expect(NOT_OURS)),
            Some(all) => (id, *all.lock(id).take(*flush_epoch)),
        })
    }

    /// The owner may be asleep, and eviction must know what it has to give.
    #[cold]
    fn publish_hint_for_owner(&self, all: &SharedPartitions, lock: PartitionGuard<'_>) {
        let owner = self.owners[lock.id.index()];
        drop(lock);
        let ids = (0..self.owners.len() as u16).map(PartitionId);
        let ids = ids.filter(|id| self.owners[id.index()] == owner);
        let summaries = ids.map(|id| all.eviction_summary(id, self.flush_epoch));
        let summary = summaries.fold(EvictionSummary::default(), EvictionSummary::merge);
        self.shared.eviction_hints.publish(owner.index(), summary, self.flush_epoch);
    }
}

pub(super) const NOT_OURS: &str = "a request reaches only its partition's owner";
