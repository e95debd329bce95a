//! The partitions that one reactor owns.

use std::sync::Arc;

use tessera_store::{NoRoom, Now, Partition, PartitionId, Pressure, Source, Standing};

use crate::batch::{Destination, Job, Requests};
use crate::operations::Operations;
use crate::server::Server;
use crate::stats::Counter;

/// How many jobs ahead a bucket is prefetched. Its item follows at half the distance.
const LOOKAHEAD: usize = 16;

pub(crate) struct Shard {
    server: Arc<Server>,
    /// By id; `None` where another reactor is the owner.
    partitions: Vec<Option<Box<Partition>>>,
    owned: Vec<PartitionId>,
    flush_epoch: u32,
    pub operations: Operations,
}

impl Shard {
    pub fn new(server: Arc<Server>, owned: Vec<PartitionId>) -> Self {
        let count = server.options.partitions;
        let mut partitions: Vec<_> = (0..count.get()).map(|_| None).collect();
        for &id in &owned {
            let partition = Partition::new(id, count, Arc::clone(&server.pool), server.hasher);
            partitions[id.index()] = Some(Box::new(partition));
        }
        let operations = Operations::new(Arc::clone(&server.pool), server.limits);
        Self { server, partitions, owned, flush_epoch: 0, operations }
    }

    /// Carries out the remaining requests in order, and stops at a write that has no room.
    #[inline]
    pub fn execute(
        &mut self,
        requests: &mut Requests,
        destination: &mut impl Destination,
        unix_seconds: u32,
    ) -> Result<(), NoRoom> {
        let now = self.catch_up(unix_seconds);
        let first = requests.done;
        let jobs = &requests.jobs[first..];
        jobs.iter().take(LOOKAHEAD).for_each(|job| self.of(job).prefetch_bucket(job.hash));
        jobs.iter().take(LOOKAHEAD / 2).for_each(|job| self.of(job).prefetch_item(job.hash));

        let mut done = 0;
        let outcome = jobs.iter().try_for_each(|job| {
            if let Some(later) = jobs.get(done + LOOKAHEAD) {
                self.of(later).prefetch_bucket(later.hash);
            }
            if let Some(later) = jobs.get(done + LOOKAHEAD / 2) {
                self.of(later).prefetch_item(later.hash);
            }
            let partition = self.partitions[job.partition.index()].as_mut().expect(NOT_OURS);
            let task = requests.task(first + done);
            destination.reply(job.ticket, |out| self.operations.run(partition, task, now, out))?;
            done += 1;
            Ok(())
        });
        requests.done += done;
        requests.release_done();
        self.operations.counters[Counter::Executed] += done as u64;
        outcome
    }

    /// Applies any flush since the last call. Every use of the partitions starts here.
    #[inline]
    pub fn catch_up(&mut self, unix_seconds: u32) -> Now {
        let epoch = self.server.flushes.epoch(unix_seconds);
        if std::mem::replace(&mut self.flush_epoch, epoch) != epoch {
            self.partitions_mut().for_each(Partition::flush);
            self.operations.has_written = true;
        }
        self.server.pool.now(unix_seconds)
    }

    pub fn flush_epoch(&self) -> u32 {
        self.flush_epoch
    }

    pub fn standing(&self, now: Now) -> Standing {
        self.partitions().map(|one| one.standing(now)).fold(Standing::default(), Standing::merge)
    }

    /// One step in the partition that has most to give from `source`. Gives the bytes gained.
    pub fn reclaim(&mut self, source: Source, pressure: Pressure, now: Now) -> usize {
        let ranked = self.owned.iter().zip(self.partitions());
        let ranked = ranked.filter_map(|(id, one)| Some((one.standing(now).rank(source)?, id.0)));
        let best = ranked.min().and_then(|(_, id)| self.partitions[usize::from(id)].as_mut());
        best.map_or(0, |partition| partition.reclaim(source, pressure, now))
    }

    /// One step of sweeping or shrinking. False if there was none to take.
    pub fn upkeep(&mut self, now: Now) -> bool {
        let needy = self.partitions_mut().find(|partition| partition.needs_upkeep(now));
        needy.map(|partition| partition.upkeep(now)).is_some()
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.owned.iter().map(|id| self.partitions[id.index()].as_deref().expect(NOT_OURS))
    }

    pub fn partitions_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.partitions.iter_mut().filter_map(|partition| partition.as_deref_mut())
    }

    #[inline(always)]
    fn of(&self, job: &Job) -> &Partition {
        self.partitions[job.partition.index()].as_ref().expect(NOT_OURS)
    }
}

const NOT_OURS: &str = "a request reaches only its partition's owner";
