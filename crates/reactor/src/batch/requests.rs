//! Parsed requests, packed so that a batch of them is a few runs of bytes.

use tessera_protocol::{Command, Operation, Style};
use tessera_store::{Blob, Key, KeyHash, PartitionId};

use super::Ticket;
use crate::buffers::Reusable;

/// Enough to hide cache misses and share the cost of a ring, and still a short step.
const MAX_JOBS: usize = tessera_store::MAX_LOOKAHEAD;
const MAX_DATA_BYTES: usize = 16 << 10;
const PLAIN_GET: u8 = u8::MAX;

#[derive(Default)]
pub(crate) struct Requests {
    pub jobs: Vec<Job>,
    /// How many of the jobs have been carried out.
    pub done: usize,
    /// Each job's key, then its value and its echo.
    data: Vec<u8>,
    /// Apart from the jobs, because a get needs none and is then half the size.
    operations: Vec<Operation>,
    blobs: Vec<(Ticket, Blob)>,
}

/// One operation on one key.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub hash: KeyHash,
    pub partition: PartitionId,
    pub ticket: Ticket,
    /// Its place in `operations`, or `PLAIN_GET`.
    operation: u8,
    pub style: Style,
    key_bytes: u8,
    echo_bytes: u8,
    value_bytes: u16,
    data_at: u32,
}

/// A job with its bytes. A large value is its blob followed by `inline`.
#[derive(Clone, Copy)]
pub(crate) struct JobView<'a> {
    pub operation: &'a Operation,
    pub echo: &'a [u8],
    pub style: Style,
    pub key: Key<'a>,
    pub blob: Option<&'a Blob>,
    pub inline: &'a [u8],
}

impl Requests {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.jobs.len() >= MAX_JOBS || self.data.len() >= MAX_DATA_BYTES
    }

    pub fn has_room_for(&self, jobs: usize) -> bool {
        self.jobs.len() + jobs <= MAX_JOBS
    }

    /// The jobs that have not been carried out.
    #[inline(always)]
    pub fn remaining(&self) -> &[Job] {
        &self.jobs[self.done..]
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        Command { operation, key, value, style, echo }: Command<'_>,
        hash: KeyHash,
        partition: PartitionId,
        ticket: Ticket,
    ) {
        let operation = if matches!(operation, Operation::Get) {
            PLAIN_GET
        } else {
            self.operations.push(operation);
            self.operations.len() as u8 - 1
        };
        self.jobs.push(Job {
            echo_bytes: echo.len() as u8,
            hash,
            partition,
            ticket,
            operation,
            style,
            key_bytes: key.len() as u8,
            value_bytes: value.len().try_into().expect("an inline value is shorter than a block"),
            data_at: self.data.len() as u32,
        });
        self.data.extend_from_slice(key);
        for part in [value, echo].into_iter().filter(|part| !part.is_empty()) {
            self.data.extend_from_slice(part);
        }
    }

    /// False if all are plain gets.
    #[inline]
    pub fn may_write(&self) -> bool {
        !self.operations.is_empty()
    }

    /// The key of a job that is a plain get.
    #[inline(always)]
    pub fn plain_key(&self, job: &Job) -> Option<&[u8]> {
        let start = job.data_at as usize;
        (job.operation == PLAIN_GET).then(|| &self.data[start..start + usize::from(job.key_bytes)])
    }

    /// Gives the latest job the start of its value.
    pub fn attach(&mut self, blob: Blob) {
        self.blobs.push((self.jobs[self.jobs.len() - 1].ticket, blob));
    }

    #[inline(always)]
    pub fn view(&self, number: usize) -> JobView<'_> {
        let job = &self.jobs[number];
        let (key, rest) = self.data[job.data_at as usize..].split_at(job.key_bytes.into());
        let key = Key { bytes: key, hash: job.hash };
        let get = JobView {
            operation: &Operation::Get,
            style: job.style,
            key,
            blob: None,
            inline: &[],
            echo: &[],
        };
        let Some(operation) = self.operations.get(usize::from(job.operation)) else { return get };
        let (inline, rest) = rest.split_at(job.value_bytes.into());
        let blob = self.blobs.iter().find(|(owner, _)| *owner == job.ticket).map(|(_, blob)| blob);
        JobView { operation, blob, inline, echo: &rest[..job.echo_bytes.into()], ..get }
    }

    /// Lets go of large values at once, so that an overwritten one is not kept alive from here.
    #[inline]
    pub fn release_done(&mut self) {
        let remaining = &self.jobs[self.done..];
        self.blobs.retain(|(owner, _)| remaining.iter().any(|job| job.ticket == *owner));
    }

    /// Moves some of the remaining jobs to the end of `other`. Both keep their order.
    pub fn move_some(&mut self, is_moved: impl Fn(&Job) -> bool, other: &mut Self) {
        let mut kept = self.done;
        for number in self.done..self.jobs.len() {
            let job = self.jobs[number];
            if is_moved(&job) {
                let JobView { operation, echo, style, key, inline, .. } = self.view(number);
                let command =
                    Command { operation: *operation, key: key.bytes, value: inline, style, echo };
                other.push(command, job.hash, job.partition, job.ticket);
                other.blobs.extend(self.blobs.extract_if(.., |(owner, _)| *owner == job.ticket));
            } else {
                self.jobs[kept] = job;
                kept += 1;
            }
        }
        self.jobs.truncate(kept);
    }

    /// Moves all to `other`, which is empty.
    #[inline]
    pub fn move_to(&mut self, other: &mut Self) {
        other.jobs.append(&mut self.jobs);
        other.data.append(&mut self.data);
        other.operations.append(&mut self.operations);
        other.blobs.append(&mut self.blobs);
    }

    /// For requests that another core has written.
    #[inline]
    pub fn prefetch(&self) {
        tessera_store::prefetch_bytes(&self.data[..self.data.len().min(1024)]);
    }

    /// Turns the next job, a write for which no memory can be freed, into its error.
    pub fn refuse_next(&mut self) {
        let operation = &mut self.operations[usize::from(self.jobs[self.done].operation)];
        *operation = operation.without_memory();
    }
}

impl Reusable for Requests {
    #[inline]
    fn clear(&mut self) {
        self.jobs.clear();
        self.data.clear();
        self.operations.clear();
        self.blobs.clear();
        self.done = 0;
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.jobs.capacity() * size_of::<Job>()
            + self.operations.capacity() * size_of::<Operation>()
            + self.data.capacity()
    }
}
