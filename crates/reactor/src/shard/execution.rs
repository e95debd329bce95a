//! Carries out a batch's jobs on partitions that are at hand.

use std::ops::Range;

use tessera_protocol::Reply;
use tessera_steering::ReactorId;
use tessera_store::{Liveness, Lookahead, NoRoom, Now};

use super::holdings::{AtHand, NOT_OURS};
use crate::batch::{Destination, Job, Requests};
use crate::connection::Run;
use crate::operations::Operations;
use crate::server::Server;
use crate::watch::{Before, Observer};

/// How many jobs were done, and what stopped the next.
type Outcome = (usize, Result<(), NoRoom>);

pub(super) struct Execution<'a> {
    pub server: &'a Server,
    pub lookahead: &'a mut Lookahead,
    pub operations: &'a mut Operations,
    pub observer: &'a mut Observer,
    pub origin: ReactorId,
    pub now: Now,
}

impl Execution<'_> {
    #[inline(always)]
    pub fn run(
        &mut self,
        partitions: &mut AtHand,
        requests: &Requests,
        numbers: Range<usize>,
        destination: &mut impl Destination,
    ) -> Outcome {
        if self.observer.is_active() {
            self.observed(partitions, requests, numbers, destination)
        } else {
            self.prefetching(partitions, requests, numbers, destination)
        }
    }

    /// It has two callers. Were it inlined in both, its loop would not be inlined in it.
    #[inline(never)]
    fn prefetching(
        &mut self,
        partitions: &mut AtHand,
        requests: &Requests,
        numbers: Range<usize>,
        destination: &mut impl Destination,
    ) -> Outcome {
        let (lookahead, operations, now) = (&mut *self.lookahead, &mut *self.operations, self.now);
        let (first, jobs) = (numbers.start, &requests.jobs[numbers]);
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
        (done, outcome)
    }

    #[cold]
    fn observed(
        &mut self,
        partitions: &mut AtHand,
        requests: &Requests,
        numbers: Range<usize>,
        destination: &mut impl Destination,
    ) -> Outcome {
        let now = self.now;
        for (done, number) in numbers.clone().enumerate() {
            let (job, task) = (&requests.jobs[number], requests.task(number));
            let partition = partitions[job.partition.index()].as_mut().expect(NOT_OURS);
            let before = match partition.peek(task.key, now) {
                Some((item, Liveness::Live)) => Before {
                    class: item.size_class().number(),
                    value_bytes: item.value.bytes(),
                    had_expired: false,
                },
                expired => Before { had_expired: expired.is_some(), ..Before::default() },
            };
            let client = self.server.roster.number(self.origin, job.ticket.connection);
            let mut outcome = Ok(Reply::Ok);
            destination.reply(job.ticket, |out| {
                let bytes_before = out.total_bytes();
                outcome = self.operations.run(partition, &task, now, out);
                let reply_bytes = out.total_bytes() - bytes_before;
                outcome.map_or(Run::default(), |_| Run::default().with(reply_bytes))
            });
            let wall_seconds = self.operations.wall_clock.at(now.unix_seconds);
            match outcome {
                Ok(reply) => self.observer.request(&task, before, reply, client, wall_seconds),
                Err(lack) => return (done, Err(lack)),
            }
        }
        (numbers.len(), Ok(()))
    }
}
