//! The partitions that one reactor owns.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::{EventKinds, Facts, Reply};
use tessera_steering::ReactorId;
use tessera_store::{
    Cursor, Effort, Item, Lookahead, NoRoom, Now, Partition, PartitionId, Pressure, Source,
    Standing,
};

use crate::batch::{Destination, Job, Requests};
use crate::clock::Clock;
use crate::connection::Run;
use crate::operations::{Operations, describe};
use crate::server::Server;
use crate::stats::Counter;
use crate::watch::{Before, Observer};

pub(crate) struct Shard {
    server: Arc<Server>,
    /// By id; `None` where another reactor is the owner.
    partitions: Vec<Option<Box<Partition>>>,
    owned: Vec<PartitionId>,
    flush_epoch: u32,
    lookahead: Box<Lookahead>,
    pub operations: Operations,
    pub observer: Observer,
}

impl Shard {
    pub fn new(server: Arc<Server>, owned: Vec<PartitionId>) -> Self {
        let count = server.options.partitions;
        let mut partitions: Vec<_> = (0..count.get()).map(|_| None).collect();
        for &id in &owned {
            let partition = Partition::new(id, count, Arc::clone(&server.pool), server.hasher);
            partitions[id.index()] = Some(Box::new(partition));
        }
        let operations = Operations::new(&server);
        Self {
            server,
            partitions,
            owned,
            flush_epoch: 0,
            lookahead: Box::default(),
            operations,
            observer: Observer::default(),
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
        let outcome = if self.observer.is_active() {
            self.execute_observed(requests, origin, destination, now)
        } else {
            self.execute_prefetching(requests, destination, now)
        };
        requests.release_done();
        self.operations.counters[Counter::Executed] += (requests.done - first) as u64;
        outcome
    }

    #[inline(always)]
    fn execute_prefetching(
        &mut self,
        requests: &mut Requests,
        destination: &mut impl Destination,
        now: Now,
    ) -> Result<(), NoRoom> {
        let Self { partitions, lookahead, operations, .. } = self;
        let (first, jobs) = (requests.done, &requests.jobs[requests.done..]);
        let of = |job: &Job| partitions[job.partition.index()].as_deref().expect(NOT_OURS);
        lookahead.start(jobs.iter().map(|job| (of(job), job.hash)));

        let (mut done, mut outcome) = (0, Ok(()));
        while let (Some(&Job { ticket, .. }), Ok(())) = (jobs.get(done), outcome) {
            destination.reply(ticket, |out| {
                let (mut run, mut bytes) = (Run::default(), out.total_bytes());
                let full_bytes = bytes + Run::FULL_BYTES;
                while let Some(job) = jobs.get(done).filter(|job| job.ticket == ticket.after(run)) {
                    let partition = partitions[job.partition.index()].as_mut().expect(NOT_OURS);
                    let hinted = lookahead.hint(done).zip(requests.plain_key(job));
                    let hit =
                        |(hint, key)| operations.hit(partition, key, hint, &job.style, now, out);
                    if !hinted.is_some_and(hit) {
                        let task = requests.task(first + done);
                        outcome = operations.run(partition, &task, now, out).map(drop);
                        if outcome.is_err() {
                            break;
                        }
                    }
                    done += 1;
                    run = run.with(out.total_bytes() - bytes);
                    bytes = out.total_bytes();
                    if bytes >= full_bytes {
                        break;
                    }
                }
                run
            });
        }
        requests.done += done;
        outcome
    }

    #[cold]
    fn execute_observed(
        &mut self,
        requests: &mut Requests,
        origin: ReactorId,
        destination: &mut impl Destination,
        now: Now,
    ) -> Result<(), NoRoom> {
        while let Some(job) = requests.jobs.get(requests.done) {
            let partition = self.partitions[job.partition.index()].as_mut().expect(NOT_OURS);
            let task = requests.task(requests.done);
            let before = match partition.peek(task.key) {
                Some(item) if !item.expiry().has_passed(now.unix_seconds) => Before {
                    class: item.band().class(),
                    value_bytes: item.value.bytes(),
                    had_expired: false,
                },
                expired => Before { had_expired: expired.is_some(), ..Before::default() },
            };
            let client = self.server.client_number(origin, job.ticket.connection);
            let mut outcome = Ok(Reply::Ok);
            destination.reply(job.ticket, |out| {
                let bytes_before = out.total_bytes();
                outcome = self.operations.run(partition, &task, now, out);
                let reply_bytes = out.total_bytes() - bytes_before;
                outcome.map_or(Run::default(), |_| Run::default().with(reply_bytes))
            });
            self.observer.request(&task, before, outcome?, client, now.unix_seconds);
            requests.done += 1;
        }
        Ok(())
    }

    /// Shows the items of one slice of a partition, and gives where to go on.
    pub fn scan(
        &mut self,
        id: PartitionId,
        from: Cursor,
        clock: &Clock,
        mut show: impl FnMut(&Facts<'_>),
    ) -> Option<Cursor> {
        let now = self.catch_up(clock.unix_seconds);
        let partition = self.partitions[id.index()].as_ref().expect(NOT_OURS);
        partition.scan(from, now, |item| show(&self.operations.describe(item, now)))
    }

    /// Follows what commands on any reactor have changed since the last call. Every use of the
    /// partitions starts here.
    #[inline]
    pub fn catch_up(&mut self, unix_seconds: u32) -> Now {
        let epoch = self.server.flushes.epoch(unix_seconds);
        if std::mem::replace(&mut self.flush_epoch, epoch) != epoch {
            self.partitions_mut().for_each(Partition::flush);
            self.operations.has_written = true;
        }
        let Server { watchers, counts_prefixes, options, pool, .. } = &*self.server;
        self.observer.kinds = watchers.kinds();
        self.observer.delimiter =
            counts_prefixes.load(SeqCst).then_some(options.features.prefix_delimiter);
        pool.now(unix_seconds)
    }

    pub fn flush_epoch(&self) -> u32 {
        self.flush_epoch
    }

    pub fn standing(&self, now: Now) -> Standing {
        self.partitions().map(|one| one.standing(now)).fold(Standing::default(), Standing::merge)
    }

    /// One step in the partition that has most to give from `source`. Gives the bytes gained.
    pub fn reclaim(
        &mut self,
        source: Source,
        pressure: Pressure,
        max_bytes: usize,
        now: Now,
    ) -> usize {
        let ranked = self.owned.iter().zip(self.partitions());
        let ranked = ranked.filter_map(|(id, one)| Some((one.standing(now).rank(source)?, id.0)));
        let best = ranked.min().and_then(|(_, id)| self.partitions[usize::from(id)].as_mut());
        let is_watched = self.observer.kinds.overlaps(EventKinds::EVICTIONS);
        let witness: &mut dyn FnMut(Item<'_>) =
            &mut |item| self.observer.eviction(&describe(item, now));
        let effort = Effort { pressure, max_bytes, witness: is_watched.then_some(witness) };
        best.map_or(0, |partition| partition.reclaim(source, effort, now))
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
}

const NOT_OURS: &str = "a request reaches only its partition's owner";
