//! Carries out a batch's jobs in order, with their cache misses overlapped.

use std::ops::Range;

use tessera_protocol::{Operation, Reply, Store, StoreMode};
use tessera_steering::ReactorId;
use tessera_store::{Intent, Liveness, Lookahead, Now, Presence};

use super::observer::{Before, Observer};
use super::operations::{Executor, Interruption};
use super::table::{PartitionTable, Slots};
use crate::batch::{Job, ReplyRun, ReplySink, Requests, Ticket};
use crate::shared::Shared;

/// How many jobs were done, and what the next one lacks.
type Progress = (usize, Result<(), Interruption>);

const IS_AT_HAND: &str = "the lookahead has seen it";

pub(super) struct Execution<'a> {
    pub shared: &'a Shared,
    pub lookahead: &'a mut Lookahead,
    pub executor: &'a mut Executor,
    pub observer: &'a mut Observer,
    pub reactor: ReactorId,
    pub origin: ReactorId,
    pub now: Now,
}

impl Execution<'_> {
    /// Runs the remaining jobs, until one lacks something or another reactor has its partition.
    #[inline(always)]
    pub fn run_all(
        &mut self,
        table: &mut PartitionTable,
        requests: &Requests,
        sink: &mut impl ReplySink,
    ) -> Progress {
        let (mut next, mut outcome) = (requests.done, Ok(()));
        while let (Some(job), Ok(())) = (requests.jobs.get(next), outcome) {
            let done;
            (done, outcome) = match table.kept_with(job.partition) {
                Some(kept) => self.run(kept, requests, next..requests.jobs.len(), sink),
                None => self.run_locking(table, requests, next, sink),
            };
            if done == 0 {
                break;
            }
            next += done;
        }
        (next - requests.done, outcome)
    }

    /// Stops early at a job whose partition is not in `partitions`.
    #[inline(always)]
    fn run(
        &mut self,
        partitions: &mut Slots,
        requests: &Requests,
        mut numbers: Range<usize>,
        sink: &mut impl ReplySink,
    ) -> Progress {
        if self.shared.pool.warming().is_running() {
            numbers.end = self.first_unknown(partitions, requests, numbers.clone());
            if numbers.is_empty() {
                return (0, Err(Interruption::NeedsSource));
            }
        }
        if self.observer.is_active() {
            self.observed(partitions, requests, numbers, sink)
        } else {
            self.prefetching(partitions, requests, numbers, sink)
        }
    }

    /// While the cache is warming: the first job that has to wait for the source, or the end. All
    /// unknown keys are asked for at once.
    #[cold]
    fn first_unknown(
        &self,
        partitions: &mut Slots,
        requests: &Requests,
        numbers: Range<usize>,
    ) -> usize {
        let mut first = numbers.end;
        for number in numbers {
            let Some(partition) = &mut partitions[requests.jobs[number].partition.index()] else {
                // The run stops there anyway.
                break;
            };
            let (job, is_next) = (requests.view(number), number < first);
            let intent = match job.operation {
                Operation::Store(Store { mode: StoreMode::Set, .. }) => continue,
                Operation::Refused { store, .. } => {
                    if is_next && store.is_some_and(|store| store.drops_old_if_refused) {
                        partition.void_at_source(job.key, self.now);
                    }
                    continue;
                }
                Operation::Delete(_) if is_next => Intent::Remove,
                _ => Intent::Use,
            };
            let presence = partition.check_presence(job.key, intent, self.reactor.0, self.now);
            if presence == Presence::Unknown {
                self.shared.wanted_keys.add(job.key.bytes);
            }
            if presence != Presence::Known {
                first = first.min(number);
            }
        }
        first
    }

    /// Runs as many jobs from `first` on as it gets the locks for at once.
    #[inline(never)]
    fn run_locking(
        &mut self,
        table: &mut PartitionTable,
        requests: &Requests,
        first: usize,
        sink: &mut impl ReplySink,
    ) -> Progress {
        let mut progress = (0, Ok(()));
        table.with_first(
            &requests.jobs[first..],
            requests.may_write(),
            self.now,
            |slots, covered| {
                progress = self.run(slots, requests, first..first + covered, sink);
                progress.0
            },
        );
        progress
    }

    /// It has two callers. Were it inlined in both, its loop would not be inlined in it.
    #[inline(never)]
    fn prefetching(
        &mut self,
        partitions: &mut Slots,
        requests: &Requests,
        numbers: Range<usize>,
        sink: &mut impl ReplySink,
    ) -> Progress {
        let (lookahead, executor, now) = (&mut *self.lookahead, &mut *self.executor, self.now);
        let (first, jobs) = (numbers.start, &requests.jobs[numbers]);
        let key_of = |job: &Job| Some((partitions[job.partition.index()].as_deref()?, job.hash));
        let jobs = &jobs[..lookahead.start(jobs.iter().map_while(key_of))];

        let (mut done, mut outcome) = (0, Ok(()));
        while let (Some(&Job { ticket, .. }), Ok(())) = (jobs.get(done), outcome) {
            sink.reply(ticket, |out| {
                let (mut run, mut bytes) = (ReplyRun::default(), out.total_bytes());
                let full_bytes = bytes + ReplyRun::FULL_BYTES;
                while let Some(job) = jobs.get(done).filter(|job| job.ticket == ticket.after(run)) {
                    let partition = partitions[job.partition.index()].as_mut().expect(IS_AT_HAND);
                    let hinted = lookahead.hint(done).zip(requests.plain_key(job));
                    let hit = |(hint, key)| executor.hit(partition, key, hint, job, now, out);
                    if !hinted.is_some_and(hit) {
                        let view = requests.view(first + done);
                        outcome = executor.run(partition, &view, now, out).map(drop);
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
            if let Err(Interruption::Deferred) = outcome {
                defer(executor, jobs[done].ticket, sink);
                (done, outcome) = (done + 1, Ok(()));
            }
        }
        (done, outcome)
    }

    #[cold]
    fn observed(
        &mut self,
        partitions: &mut Slots,
        requests: &Requests,
        numbers: Range<usize>,
        sink: &mut impl ReplySink,
    ) -> Progress {
        let now = self.now;
        for (done, number) in numbers.clone().enumerate() {
            let (job, view) = (&requests.jobs[number], requests.view(number));
            let Some(partition) = &mut partitions[job.partition.index()] else {
                return (done, Ok(()));
            };
            let before = match partition.peek(view.key, now) {
                Some((item, Liveness::Live)) => Before {
                    class: item.size_class().number(),
                    value_bytes: item.value_bytes(),
                    had_expired: false,
                },
                expired => Before { had_expired: expired.is_some(), ..Before::default() },
            };
            let client = self.shared.client_numbers.get(self.origin, job.ticket.connection);
            let mut outcome = Ok(Reply::Ok);
            sink.reply(job.ticket, |out| {
                let bytes_before = out.total_bytes();
                outcome = self.executor.run(partition, &view, now, out);
                let reply_bytes = out.total_bytes() - bytes_before;
                outcome.map_or(ReplyRun::default(), |_| ReplyRun::default().with(reply_bytes))
            });
            if let Err(Interruption::Deferred) = outcome {
                defer(self.executor, job.ticket, sink);
                outcome = Ok(Reply::Ok);
            }
            let wall_seconds = self.executor.wall_clock.at(now.unix_seconds);
            match outcome {
                Ok(reply) => self.observer.request(&view, before, reply, client, wall_seconds),
                Err(lack) => return (done, Err(lack)),
            }
        }
        (numbers.len(), Ok(()))
    }
}

#[cold]
fn defer(executor: &mut Executor, ticket: Ticket, sink: &mut impl ReplySink) {
    sink.defer(ticket, executor.flash.take_deferred());
}
