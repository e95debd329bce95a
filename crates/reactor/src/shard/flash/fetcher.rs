//! Reads the values that `append`, `prepend`, `incr` and `decr` need. Each such operation waits in
//! the backlog, is tried in every turn, and asks again each time.

use std::io;
use std::sync::Arc;

use slab::Slab;
use tessera_flash::{Admission, Counter, Flash, Io, Lookup, PinnedEntry, ReadValue};

use super::RETRY_EVERY_NS;
use crate::shard::operations::Fetched;
use crate::shared::MILLISECOND_NS;
use crate::turn::{DiskPurpose, Due, Turn};

/// Reads are timed this often, and a value that nothing has used for so long is dropped.
const REVIEW_EVERY_NS: u64 = 10 * MILLISECOND_NS;

pub(super) struct Fetcher {
    flash: Arc<Flash>,
    reads: Slab<Read>,
    review: Due,
    /// An operation was turned away in this turn, for lack of read buffers.
    is_short: bool,
    due: Due,
}

struct Read {
    entry: PinnedEntry,
    /// `None` once it has timed out.
    began_ns: Option<u64>,
}

impl Fetcher {
    pub fn new(flash: Arc<Flash>) -> Self {
        Self { flash, reads: Slab::new(), review: Due::NOW, is_short: false, due: Due::NEVER }
    }

    pub fn fetch(&mut self, entry: PinnedEntry, fetched: &mut Vec<Fetched>, turn: &mut Turn) {
        if self.reads.iter().any(|(_, read)| read.entry.location() == entry.location()) {
            return;
        }
        let lookup = match self.flash.admit_read(entry.location().value_bytes(), turn.clock.ns) {
            Admission::Read => entry.look_up(),
            Admission::Miss => Lookup::Done(None),
            Admission::Wait => return self.is_short = true,
        };
        self.flash.count(Counter::Gets);
        match lookup {
            Lookup::Done(value) => {
                self.deliver(&entry, value, fetched);
                turn.wake(turn.id());
            }
            Lookup::Pending(io) => {
                let number = self.reads.insert(Read { entry, began_ns: Some(turn.clock.ns) });
                turn.ask_disk(io, DiskPurpose::Fetch(number));
            }
        }
    }

    pub fn finish(
        &mut self,
        number: usize,
        io: Io,
        moved: io::Result<usize>,
        fetched: &mut Vec<Fetched>,
        now_ns: u64,
    ) {
        let Read { entry, began_ns } = self.reads.remove(number);
        if began_ns.is_none() {
            return entry.finish_abandoned_read(io, moved, now_ns);
        }
        self.deliver(&entry, entry.finish_read(io, moved, now_ns), fetched);
        // The operation may have had its try in this turn.
        self.is_short = true;
    }

    pub fn advance(&mut self, fetched: &mut Vec<Fetched>, turn: &mut Turn) {
        let now_ns = turn.clock.ns;
        let is_idle = self.reads.is_empty() && fetched.is_empty();
        if !is_idle && self.review <= Due::at(now_ns) {
            self.review = Due::at(now_ns + REVIEW_EVERY_NS);
            fetched.retain_mut(|one| std::mem::take(&mut one.is_used));
            for (_, read) in &mut self.reads {
                if read
                    .began_ns
                    .take_if(|began_ns| self.flash.times_out(*began_ns, now_ns))
                    .is_some()
                {
                    self.flash.count(Counter::Misses);
                    read.entry.give_up();
                    turn.wake(turn.id());
                }
            }
        }
        self.due = match std::mem::take(&mut self.is_short) {
            true => Due::at(now_ns + RETRY_EVERY_NS),
            false if is_idle => Due::NEVER,
            false => self.review,
        };
    }

    pub fn next_turn(&self) -> Due {
        self.due
    }

    fn deliver(&self, entry: &PinnedEntry, value: Option<ReadValue>, fetched: &mut Vec<Fetched>) {
        let Some(value) = value else {
            self.flash.count(Counter::Misses);
            // So that the operation finds no item, and ends.
            return entry.give_up();
        };
        fetched.push(Fetched { location: entry.location(), value: Arc::new(value), is_used: true });
    }
}
