//! Requests on their way to one owner, and their replies on the way back.

use std::ops::Range;

use tessera_protocol::{Command, Operation, Style};
use tessera_store::{Blob, Key, KeyHash, NoRoom, PartitionId};

use crate::connection::Ticket;
use crate::outbound::Outbound;
use crate::spares::Reusable;

/// Enough to hide cache misses and share the cost of a ring, and still a short step.
const MAX_JOBS: usize = 64;
const MAX_DATA_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Batch {
    pub requests: Requests,
    /// Unused in a batch that stays on its reactor.
    pub answers: Answers,
}

#[derive(Default)]
pub(crate) struct Requests {
    pub jobs: Vec<Job>,
    /// How many of the jobs have been carried out.
    pub done: usize,
    /// Each job's key, then its value and its echo.
    data: Vec<u8>,
    /// Apart from the jobs, because a get needs none and is then half the size.
    operations: Vec<Operation>,
    /// By job number.
    blobs: Vec<(usize, Blob)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub hash: KeyHash,
    pub partition: PartitionId,
    pub ticket: Ticket,
    /// Its place in `operations`, or beyond their end for a get.
    operation: u8,
    style: Style,
    key_bytes: u8,
    echo_bytes: u8,
    value_bytes: u16,
    data_at: u32,
}

/// A job with its bytes. A large value is its blob followed by `inline`.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub operation: &'a Operation,
    pub echo: &'a [u8],
    pub style: Style,
    pub key: Key<'a>,
    pub blob: Option<&'a Blob>,
    pub inline: &'a [u8],
}

/// Where an owner writes replies.
pub(crate) trait Destination {
    /// If `write` fails, it has written nothing and the ticket stays open.
    fn reply(
        &mut self,
        ticket: Ticket,
        write: impl FnOnce(&mut Outbound) -> Result<(), NoRoom>,
    ) -> Result<(), NoRoom>;
}

impl Requests {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.jobs.len() >= MAX_JOBS || self.data.len() >= MAX_DATA_BYTES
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
            u8::MAX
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

    /// Gives the latest job the start of its value.
    pub fn attach(&mut self, blob: Blob) {
        self.blobs.push((self.jobs.len() - 1, blob));
    }

    #[inline(always)]
    pub fn task(&self, number: usize) -> Task<'_> {
        let job = &self.jobs[number];
        let (key, rest) = self.data[job.data_at as usize..].split_at(job.key_bytes.into());
        let key = Key { bytes: key, hash: job.hash };
        let get = Task {
            operation: &Operation::Get,
            style: job.style,
            key,
            blob: None,
            inline: &[],
            echo: &[],
        };
        let Some(operation) = self.operations.get(usize::from(job.operation)) else { return get };
        let (inline, rest) = rest.split_at(job.value_bytes.into());
        let blob = self.blobs.iter().find(|(owner, _)| *owner == number).map(|(_, blob)| blob);
        Task { operation, blob, inline, echo: &rest[..job.echo_bytes.into()], ..get }
    }

    /// Lets go of large values at once, so that an overwritten one is not kept alive from here.
    #[inline]
    pub fn release_done(&mut self) {
        let done = self.done;
        self.blobs.retain(|(owner, _)| *owner >= done);
    }

    /// Turns the next job, a write for which no room can be made, into its error.
    pub fn refuse_next(&mut self) {
        let operation = &mut self.operations[usize::from(self.jobs[self.done].operation)];
        *operation = operation.without_memory();
    }

    #[inline]
    pub fn clear(&mut self) {
        self.jobs.clear();
        self.data.clear();
        self.operations.clear();
        self.blobs.clear();
        self.done = 0;
    }
}

#[derive(Default)]
pub(crate) struct Answers {
    pub text: Outbound,
    /// Where each job's reply ends in `text`.
    ends: Vec<u32>,
}

impl Destination for Answers {
    #[inline(always)]
    fn reply(
        &mut self,
        _: Ticket,
        write: impl FnOnce(&mut Outbound) -> Result<(), NoRoom>,
    ) -> Result<(), NoRoom> {
        write(&mut self.text)?;
        self.ends.push(self.text.bytes.len() as u32);
        Ok(())
    }
}

impl Batch {
    /// Each request's ticket, and where its reply lies in `answers.text`.
    #[inline]
    pub fn replies(&self) -> impl Iterator<Item = (Ticket, Range<usize>)> {
        let mut start = 0;
        self.requests.jobs.iter().zip(&self.answers.ends).map(move |(job, &end)| {
            (job.ticket, std::mem::replace(&mut start, end as usize)..end as usize)
        })
    }
}

impl Reusable for Batch {
    fn clear(&mut self) {
        self.requests.clear();
        self.answers.text.clear();
        self.answers.ends.clear();
    }

    fn heap_bytes(&self) -> usize {
        let requests = &self.requests;
        requests.jobs.capacity() * size_of::<Job>()
            + requests.operations.capacity() * size_of::<Operation>()
            + requests.data.capacity()
            + self.answers.text.heap_bytes()
    }
}
