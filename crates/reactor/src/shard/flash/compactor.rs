//! Carries a compaction forward. A reactor rescues the values whose partitions it can reach, and
//! then passes the whole job to the owner of the next. Whoever finishes a chunk reads the next one.

use std::collections::VecDeque;
use std::io;

use tessera_flash::{Compaction, Io, Refusal, Survivor};
use tessera_steering::Mailboxes;
use tessera_store::{Key, KeyHash};

use super::{RETRY_EVERY_NS, with_partition};
use crate::shard::cache::Cache;
use crate::turn::{DiskPurpose, Due, Turn};

/// Of the entries that it looks up, live or dead. It takes at least one in a turn.
const BYTES_PER_TURN: usize = 256 << 10;

pub(crate) struct Job {
    compaction: Compaction,
    /// Those that this reactor has yet to try.
    pending: VecDeque<(Survivor, KeyHash)>,
    out_of_reach: VecDeque<(Survivor, KeyHash)>,
}

pub(super) struct Compactor {
    mailboxes: Mailboxes<Box<Job>>,
    job: Option<Box<Job>>,
    is_reading: bool,
    due: Due,
}

impl Compactor {
    pub fn new(mailboxes: Mailboxes<Box<Job>>) -> Self {
        Self { mailboxes, job: None, is_reading: false, due: Due::NEVER }
    }

    pub fn begin(&mut self, compaction: Compaction, turn: &mut Turn) {
        let (pending, out_of_reach) = Default::default();
        self.read_on(Box::new(Job { compaction, pending, out_of_reach }), turn);
    }

    pub fn take_over(&mut self, job: Box<Job>) {
        self.job = Some(job);
    }

    pub fn finish_read(&mut self, io: Io, moved: io::Result<usize>, cache: &Cache, now_ns: u64) {
        let Job { compaction, pending, .. } =
            self.job.as_deref_mut().expect("it stays for its read");
        let survivors = compaction.finish_read(io, moved, now_ns).into_iter();
        pending.extend(survivors.map(|one| (one, cache.shared.hasher.hash(compaction.key(one)))));
        self.is_reading = false;
    }

    pub fn advance(&mut self, cache: &mut Cache, turn: &mut Turn) {
        self.due = Due::NEVER;
        let Some(mut job) = self.job.take_if(|_| !self.is_reading) else { return };
        let soon = Due::at(turn.clock.ns + RETRY_EVERY_NS);
        if let Err(Refusal::Blocked) = job.rescue_some(cache, turn) {
            (self.job, self.due) = (Some(job), soon);
            return;
        }
        if !job.pending.is_empty() {
            (self.job, self.due) = (Some(job), Due::NOW);
            return;
        }
        std::mem::swap(&mut job.pending, &mut job.out_of_reach);
        let partition = |(_, hash): &(_, KeyHash)| hash.partition(cache.shared.options.partitions);
        match job.pending.front().map(|next| cache.table.ownership.owner(partition(next))) {
            None => self.read_on(job, turn),
            Some(owner) if owner == turn.id() => (self.job, self.due) = (Some(job), soon),
            Some(owner) => turn.post(&self.mailboxes, owner, job),
        }
    }

    pub fn next_turn(&self) -> Due {
        self.due
    }

    fn read_on(&mut self, mut job: Box<Job>, turn: &mut Turn) {
        let Some(io) = job.compaction.next_read() else {
            job.compaction.finish();
            // The next one may be due, and writes may have been waiting.
            return turn.wake(turn.id());
        };
        turn.ask_disk(io, DiskPurpose::Compaction);
        (self.job, self.is_reading) = (Some(job), true);
    }
}

impl Job {
    fn rescue_some(&mut self, cache: &mut Cache, turn: &Turn) -> Result<(), Refusal> {
        let (now, mut bytes) = (cache.catch_up(turn), 0);
        while bytes < BYTES_PER_TURN
            && let Some(&(survivor, hash)) = self.pending.front()
        {
            let key = Key { bytes: self.compaction.key(survivor), hash };
            let rescue = || self.compaction.rescue(survivor);
            match with_partition(cache, key, now, |one| {
                one.rescue(key, survivor.location, now, rescue)
            }) {
                Ok(Err(Refusal::Blocked)) => return Err(Refusal::Blocked),
                Ok(Ok(()) | Err(Refusal::Bypassed)) => {
                    bytes += survivor.location.entry_bytes(key.bytes.len());
                }
                Err(_) => self.out_of_reach.push_back((survivor, hash)),
            }
            self.pending.pop_front();
        }
        Ok(())
    }
}
