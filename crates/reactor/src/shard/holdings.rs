//! How a reactor gets at partitions: it holds its own, or takes its group's out of the commons.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tessera_steering::ReactorId;
use tessera_store::{EvictionSummary, Now, Partition, PartitionId, ReclaimSource};

use crate::batch::Job;
use crate::commons::{Commons, Lock};
use crate::server::Server;

/// Enough for their cache misses to overlap. More would keep others waiting longer.
pub const JOBS_PER_LOCKING: usize = 16;

/// By id; `None` for those that may not be touched now.
pub(super) type AtHand = [Option<Box<Partition>>];

pub(crate) struct Holdings {
    server: Arc<Server>,
    at_hand: Box<AtHand>,
    /// By partition: its owner, or where it is shared, the reactor that sees to its upkeep and
    /// serves other groups.
    pub homes: Vec<ReactorId>,
    /// Those whose home this is.
    pub homed: Vec<PartitionId>,
    pub flush_epoch: u32,
    /// For the simulator: the partition of each job that was done under a lock.
    pub locked_jobs: Option<Vec<u16>>,
}

/// A partition between two homes.
pub(crate) struct Parcel {
    id: PartitionId,
    /// `None` if it lies in the commons.
    partition: Option<Box<Partition>>,
    flush_epoch: u32,
}

impl Holdings {
    pub fn new(
        server: Arc<Server>,
        reactor: ReactorId,
        owned: Vec<(PartitionId, Partition)>,
    ) -> Self {
        let homes = Vec::from_iter(server.options.first_homes());
        let ids = || (0..homes.len() as u16).map(PartitionId);
        let mut at_hand: Box<AtHand> = ids().map(|_| None).collect();
        owned.into_iter().for_each(|(id, partition)| at_hand[id.index()] = Some(partition.into()));
        Self {
            at_hand,
            homed: ids().filter(|id| homes[id.index()] == reactor).collect(),
            flush_epoch: 0,
            locked_jobs: None,
            homes,
            server,
        }
    }

    /// `None` if partitions are shared.
    #[inline(always)]
    pub(super) fn owned(&mut self) -> Option<&mut AtHand> {
        self.server.commons.is_none().then_some(&mut self.at_hand)
    }

    /// Locks the partitions of the first job, and of those after it for as long as they are free.
    /// `work` is told how many jobs that covers.
    #[inline(always)]
    pub(super) fn with_first<T>(
        &mut self,
        jobs: &[Job],
        may_write: bool,
        now: Now,
        work: impl FnOnce(&mut AtHand, usize) -> T,
    ) -> T {
        let commons = self.server.commons.as_ref().expect("partitions are shared");
        let (mut locks, mut covered) = (ArrayVec::<Lock<'_>, JOBS_PER_LOCKING>::new(), 0);
        for &Job { partition: id, .. } in jobs.iter().take(JOBS_PER_LOCKING) {
            if self.at_hand[id.index()].is_none() {
                let lock = if covered == 0 { Some(commons.lock(id)) } else { commons.try_lock(id) };
                let Some(mut lock) = lock else { break };
                self.at_hand[id.index()] = Some(lock.take(self.flush_epoch));
                locks.push(lock);
            }
            covered += 1;
        }
        let outcome = work(&mut self.at_hand, covered);
        for mut lock in locks.drain(..) {
            lock.put(self.at_hand[lock.id.index()].take().expect("it was taken above"));
            if may_write && lock.show_standing(now) {
                self.show_for_home(commons, lock);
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
        let Some(commons) = &self.server.commons else {
            return work(self.at_hand[id.index()].as_mut().expect(NOT_OURS));
        };
        let mut lock = commons.lock(id);
        let mut partition = lock.take(self.flush_epoch);
        let outcome = work(&mut partition);
        lock.put(partition);
        lock.show_standing(now);
        outcome
    }

    /// Goes through those whose home this is, until `work` gives true.
    pub fn any(&mut self, now: Now, mut work: impl FnMut(&mut Partition) -> bool) -> bool {
        (0..self.homed.len()).any(|place| self.with(self.homed[place], now, &mut work))
    }

    pub fn each(&mut self, now: Now, mut work: impl FnMut(&mut Partition)) {
        (0..self.homed.len()).for_each(|place| self.with(self.homed[place], now, &mut work));
    }

    #[inline]
    pub fn eviction_summary(&self, id: PartitionId, now: Now) -> EvictionSummary {
        match &self.server.commons {
            None => self.at_hand[id.index()].as_ref().expect(NOT_OURS).eviction_summary(now),
            Some(commons) => commons.eviction_summary(id, self.flush_epoch),
        }
    }

    #[inline]
    pub fn rank(&self, id: PartitionId, source: ReclaimSource, now: Now) -> Option<u64> {
        match &self.server.commons {
            None => self.at_hand[id.index()].as_ref().expect(NOT_OURS).rank(source, now),
            Some(commons) => commons.eviction_summary(id, self.flush_epoch).rank(source),
        }
    }

    /// Shared partitions follow when they are next locked.
    pub fn flush(&mut self, flush_epoch: u32) {
        self.flush_epoch = flush_epoch;
        self.at_hand.iter_mut().flatten().for_each(|partition| partition.flush());
    }

    pub fn hand_over(&mut self, id: PartitionId) -> Parcel {
        self.homed.retain(|&other| other != id);
        Parcel { id, partition: self.at_hand[id.index()].take(), flush_epoch: self.flush_epoch }
    }

    /// The flush epoch must have been read after the parcel came.
    pub fn take_over(&mut self, Parcel { id, mut partition, flush_epoch }: Parcel) {
        if let Some(partition) = partition.as_mut().filter(|_| flush_epoch != self.flush_epoch) {
            partition.flush();
        }
        self.at_hand[id.index()] = partition;
        self.homed.push(id);
    }

    /// For good. Gives those whose home this is.
    pub fn give_up(&mut self) -> impl Iterator<Item = (PartitionId, Partition)> {
        let Self { server, at_hand, homed, flush_epoch, .. } = self;
        homed.drain(..).map(|id| match &server.commons {
            None => (id, *at_hand[id.index()].take().expect(NOT_OURS)),
            Some(commons) => (id, *commons.lock(id).take(*flush_epoch)),
        })
    }

    /// The home may be asleep, and eviction must know what it has to give.
    #[cold]
    fn show_for_home(&self, commons: &Commons, lock: Lock<'_>) {
        let home = self.homes[lock.id.index()];
        drop(lock);
        let ids = (0..self.homes.len() as u16).map(PartitionId);
        let ids = ids.filter(|id| self.homes[id.index()] == home);
        let standings = ids.map(|id| commons.eviction_summary(id, self.flush_epoch));
        let summary = standings.fold(EvictionSummary::default(), EvictionSummary::merge);
        self.server.board.show(home.index(), summary, self.flush_epoch);
    }
}

pub(super) const NOT_OURS: &str = "a request reaches only its partition's owner";
