//! How a reactor gets at partitions. Those that it keeps are always in its table. Any other lies
//! behind a lock, and is in the table only while the reactor works on it.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tessera_steering::{ReactorId, Released};
use tessera_store::{EvictionSummary, Now, Partition, PartitionId, ReclaimSource};

use super::ownership::Ownership;
use crate::batch::Job;
use crate::shared::{PartitionGuard, Shared, SharedPartitions};

/// Enough for their cache misses to overlap. More would keep others waiting longer.
pub const JOBS_PER_LOCKING: usize = 16;

/// By id; `None` for those that may not be touched now.
pub(super) type Slots = [Option<Box<Partition>>];

pub(super) struct PartitionTable {
    shared: Arc<Shared>,
    slots: Box<Slots>,
    pub ownership: Ownership,
    /// In the shared modes, a reactor waits for a lock.
    waits_for_locks: bool,
    flush_epoch: u32,
    /// Among the owned partitions: where [`Self::any`] last stopped.
    last_place: usize,
    /// Owners that want a partition back which this reactor has let go of.
    pub owners_to_wake: Vec<ReactorId>,
    /// Jobs that were done on partitions of other owners, until the shard counts them.
    pub borrowed_jobs: u64,
    /// For the simulator: the partition of each job that was done under a lock.
    pub locked_jobs: Option<Vec<u16>>,
}

/// A partition between two owners.
pub(crate) struct MovingPartition {
    id: PartitionId,
    /// `None` if it stays behind its lock.
    partition: Option<Box<Partition>>,
    flush_epoch: u32,
}

/// How to go about a partition's lock.
enum Access {
    Wait,
    Own(ReactorId),
    Borrow,
}

impl Access {
    #[inline(always)]
    fn lock<'a>(
        self,
        all: &'a SharedPartitions,
        id: PartitionId,
        to_wake: &mut Vec<ReactorId>,
    ) -> Option<PartitionGuard<'a>> {
        match self {
            Self::Wait => Some(all.lock(id)),
            Self::Own(owner) => all.try_own(id, owner, to_wake),
            Self::Borrow => all.try_borrow(id),
        }
    }
}

impl PartitionTable {
    /// `kept` has the partitions that are behind no lock.
    pub fn new(shared: Arc<Shared>, id: ReactorId, kept: Vec<(PartitionId, Partition)>) -> Self {
        let mut slots: Box<Slots> = shared.options.first_owners().map(|_| None).collect();
        kept.into_iter().for_each(|(id, partition)| slots[id.index()] = Some(partition.into()));
        Self {
            slots,
            ownership: Ownership::new(&shared.options, id),
            waits_for_locks: shared.options.shares_partitions(),
            flush_epoch: 0,
            last_place: 0,
            owners_to_wake: Vec::new(),
            borrowed_jobs: 0,
            locked_jobs: None,
            shared,
        }
    }

    #[inline]
    pub fn flush_epoch(&self) -> u32 {
        self.flush_epoch
    }

    /// Whether this reactor can get at the partition only as a borrower.
    pub fn would_borrow(&self, id: PartitionId) -> bool {
        !self.waits_for_locks && !self.ownership.is_ours(id)
    }

    /// All the kept partitions, if this is one of them.
    #[inline(always)]
    pub fn kept_with(&mut self, id: PartitionId) -> Option<&mut Slots> {
        self.slots[id.index()].is_some().then_some(&mut self.slots)
    }

    /// Locks the partitions of the first job, and of those after it for as long as they are free.
    /// `work` is told how many jobs that covers, which may be none, and gives how many it has done.
    #[inline(always)]
    pub fn with_first(
        &mut self,
        jobs: &[Job],
        may_write: bool,
        now: Now,
        work: impl FnOnce(&mut Slots, usize) -> usize,
    ) {
        let all = self.shared.partitions.as_ref().expect("a partition is kept or has a lock");
        let mut guards = ArrayVec::<PartitionGuard<'_>, JOBS_PER_LOCKING>::new();
        let mut covered = 0;
        for &Job { partition: id, .. } in jobs.iter().take(JOBS_PER_LOCKING) {
            if self.slots[id.index()].is_none() {
                let access = self.access(id, guards.is_empty());
                let Some(mut guard) = access.lock(all, id, &mut self.owners_to_wake) else { break };
                self.slots[id.index()] = guard.take(self.flush_epoch);
                guards.push(guard);
                if self.slots[id.index()].is_none() {
                    break;
                }
            }
            covered += 1;
        }
        let done = &jobs[..work(&mut self.slots, covered)];
        let (mut locked, mut changed) = (ArrayVec::<_, JOBS_PER_LOCKING>::new(), 0u32);
        for mut guard in guards.drain(..) {
            if let Some(partition) = self.slots[guard.id.index()].take() {
                guard.put(partition);
                changed |= u32::from(may_write && guard.publish_hint(now)) << locked.len();
            }
            locked.push(guard.id);
        }
        drop(guards);
        if let Some(trace) = &mut self.locked_jobs {
            trace.extend(done.iter().map(|job| job.partition.0));
        }
        if !self.waits_for_locks {
            let borrowed = done.iter().filter(|job| !self.ownership.is_ours(job.partition));
            self.borrowed_jobs += borrowed.count() as u64;
        }
        self.after_release(&locked, changed);
    }

    /// `None` if another reactor has the partition. If we own it, we are woken when it is back.
    pub fn with<T>(
        &mut self,
        id: PartitionId,
        now: Now,
        work: impl FnOnce(&mut Partition) -> T,
    ) -> Option<T> {
        if let Some(partition) = &mut self.slots[id.index()] {
            return Some(work(partition));
        }
        let all = self.shared.partitions.as_ref().expect("a partition is kept or has a lock");
        let mut guard = self.access(id, true).lock(all, id, &mut self.owners_to_wake)?;
        let outcome = guard.take(self.flush_epoch).map(|mut partition| {
            let outcome = work(&mut partition);
            guard.put(partition);
            (outcome, guard.publish_hint(now))
        });
        drop(guard);
        self.after_release(&[id], outcome.as_ref().map_or(0, |&(_, changed)| changed.into()));
        outcome.map(|(outcome, _)| outcome)
    }

    /// Goes round the owned partitions that are not borrowed, until `work` gives true. The next
    /// call goes on from there, so that one with endless work does not starve the others.
    pub fn any(&mut self, now: Now, mut work: impl FnMut(&mut Partition) -> bool) -> bool {
        let count = self.ownership.ours().len();
        (0..count).any(|_| {
            self.last_place = (self.last_place + 1) % count;
            self.with(self.ownership.ours()[self.last_place], now, &mut work) == Some(true)
        })
    }

    /// Goes through the owned partitions that are not borrowed.
    pub fn each(&mut self, now: Now, mut work: impl FnMut(&mut Partition)) {
        for place in 0..self.ownership.ours().len() {
            self.with(self.ownership.ours()[place], now, &mut work);
        }
    }

    /// Takes the owned partitions from behind their locks. False if some have to be tried again,
    /// for which this reactor is woken.
    pub fn keep_all(&mut self) -> bool {
        let Some(all) = self.shared.partitions.as_ref().filter(|_| !self.waits_for_locks) else {
            return true;
        };
        let us = self.ownership.reactor();
        for &id in self.ownership.ours() {
            if self.slots[id.index()].is_none()
                && let Some(mut guard) = all.try_own(id, us, &mut self.owners_to_wake)
            {
                self.slots[id.index()] = guard.keep(self.flush_epoch);
                self.owners_to_wake.extend(self.slots[id.index()].is_none().then_some(us));
            }
        }
        self.ownership.ours().iter().all(|id| self.slots[id.index()].is_some())
    }

    /// The opposite of [`Self::keep_all`].
    pub fn lend_all(&mut self, now: Now) -> bool {
        let Some(all) = &self.shared.partitions else { return true };
        for &id in self.ownership.ours() {
            if self.slots[id.index()].is_some()
                && let Some(mut guard) =
                    all.try_own(id, self.ownership.reactor(), &mut self.owners_to_wake)
            {
                guard.lend(self.slots[id.index()].take().expect("it is kept"), self.flush_epoch);
                guard.publish_hint(now);
            }
        }
        self.ownership.ours().iter().all(|id| self.slots[id.index()].is_none())
    }

    /// What a reactor's partitions could give up together. For a peer, it must lend or share them.
    #[inline]
    pub fn eviction_summary(&self, owner: ReactorId, now: Now) -> EvictionSummary {
        let each = self.ownership.of(owner).iter().map(|&id| match &self.slots[id.index()] {
            Some(partition) => partition.eviction_summary(now),
            None => self.hint(id),
        });
        each.fold(EvictionSummary::default(), EvictionSummary::merge)
    }

    #[inline]
    pub fn rank(&self, id: PartitionId, source: ReclaimSource, now: Now) -> Option<u64> {
        match &self.slots[id.index()] {
            Some(partition) => partition.rank(source, now),
            None => self.hint(id).rank(source),
        }
    }

    /// Partitions behind locks follow when they are next locked.
    pub fn flush(&mut self, flush_epoch: u32) {
        self.flush_epoch = flush_epoch;
        for id in self.ownership.ours() {
            self.slots[id.index()].iter_mut().for_each(|partition| partition.flush());
        }
    }

    /// The same for prefix flushes and namespaces.
    pub fn follow_changes(&mut self) {
        for id in self.ownership.ours() {
            self.slots[id.index()].iter_mut().for_each(|partition| partition.follow_changes());
        }
    }

    pub fn hand_over(&mut self, id: PartitionId, to: ReactorId) -> MovingPartition {
        self.ownership.set(id, to);
        let partition = self.slots[id.index()].take();
        MovingPartition { id, partition, flush_epoch: self.flush_epoch }
    }

    /// The flush epoch must have been read after the partition came.
    pub fn take_over(&mut self, moving: MovingPartition) {
        let MovingPartition { id, mut partition, flush_epoch } = moving;
        if let Some(partition) = partition.as_mut().filter(|_| flush_epoch != self.flush_epoch) {
            partition.flush();
        }
        partition.iter_mut().for_each(|partition| partition.follow_changes());
        self.slots[id.index()] = partition;
        self.ownership.set(id, self.ownership.reactor());
    }

    /// Gives the owned partitions away for good. All reactors have halted.
    pub fn give_up(&mut self) -> impl Iterator<Item = (PartitionId, Partition)> {
        let Self { shared, slots, ownership, flush_epoch, .. } = self;
        ownership.ours().iter().map(|&id| {
            let locked = || shared.partitions.as_ref()?.lock(id).take(*flush_epoch);
            (id, *slots[id.index()].take().or_else(locked).expect("its owner has it or its lock"))
        })
    }

    #[inline(always)]
    fn access(&self, id: PartitionId, holds_no_lock: bool) -> Access {
        match self.waits_for_locks {
            true if holds_no_lock => Access::Wait,
            false if self.ownership.is_ours(id) => Access::Own(self.ownership.reactor()),
            _ => Access::Borrow,
        }
    }

    /// `changed` has a bit for each of the partitions whose hint has changed.
    #[inline(always)]
    fn after_release(&mut self, locked: &[PartitionId], changed: u32) {
        if let Some(all) = self.shared.partitions.as_ref().filter(|_| !self.waits_for_locks) {
            let released = Released::fence();
            let waiting = locked.iter().filter_map(|&id| all.waiting_owner(id, &released));
            waiting.for_each(|owner| self.owners_to_wake.push(owner));
        }
        if changed != 0 {
            let changed = locked.iter().enumerate().filter(|(place, _)| changed >> place & 1 == 1);
            changed.for_each(|(_, &id)| self.publish_hint_for_owner(id));
        }
    }

    fn hint(&self, id: PartitionId) -> EvictionSummary {
        let all = self.shared.partitions.as_ref().expect("a partition is kept or has a lock");
        all.eviction_summary(id, self.flush_epoch)
    }

    /// The owner may be asleep, and eviction must know what it has to give.
    #[cold]
    fn publish_hint_for_owner(&self, id: PartitionId) {
        let owner = self.ownership.owner(id);
        let summaries = self.ownership.of(owner).iter().map(|&id| self.hint(id));
        let summary = summaries.fold(EvictionSummary::default(), EvictionSummary::merge);
        self.shared.eviction_hints.publish(owner.index(), summary, self.flush_epoch);
    }
}
