//! What each operation on a key means. The rules are memcached's.

use std::sync::Arc;

use tessera_protocol::{
    Direction, Error, Exptime, Hit, Limits, Operation, Reply, StoreMode, parse_counter, text,
};
use tessera_store::{
    Band, Entry, Expiry, Item, Marks, NewItem, NoRoom, Now, Partition, Pool, Value, ValueBuilder,
};

use crate::batch::Task;
use crate::outbound::Outbound;
use crate::stats::{Counter, Counters};

pub(crate) struct Operations {
    pool: Arc<Pool>,
    limits: Limits,
    scratch: Vec<u8>,
    pub counters: Counters,
    /// Set by whatever may take or free memory, and cleared by whoever acts on that.
    pub has_written: bool,
}

impl Operations {
    pub fn new(pool: Arc<Pool>, limits: Limits) -> Self {
        Self { pool, limits, scratch: Vec::new(), counters: <_>::default(), has_written: false }
    }

    /// After `NoRoom`, nothing is changed, counted or written, so the task can be run again.
    #[inline(always)]
    pub fn run(
        &mut self,
        partition: &mut Partition,
        task: Task<'_>,
        now: Now,
        out: &mut Outbound,
    ) -> Result<(), NoRoom> {
        if task.operation != Operation::Get {
            return self.change(partition, task, now, out);
        }
        let mut entry = partition.entry(task.key, now);
        if write_found(&entry, task, out) {
            entry.note_use(Marks::FETCHED);
            self.counters[Counter::GetHits] += 1;
        } else {
            self.counters[Counter::GetMisses] += 1;
            self.counters[Counter::GetExpired] += u64::from(entry.had_expired());
        }
        Ok(())
    }

    #[inline(never)]
    fn change(
        &mut self,
        partition: &mut Partition,
        task: Task<'_>,
        now: Now,
        out: &mut Outbound,
    ) -> Result<(), NoRoom> {
        self.has_written = true;
        let entry = partition.entry(task.key, now);
        let reply = match task.operation {
            Operation::Get => unreachable!("a get changes nothing"),
            Operation::GetAndTouch(exptime) => {
                write_found(&entry, task, out);
                self.touch(entry, expiry(exptime, now));
                return Ok(());
            }
            Operation::Touch(exptime) => self.touch(entry, expiry(exptime, now)),
            Operation::Delete => self.delete(entry),
            Operation::Store { mode, flags, exptime } => {
                let (blob, inline, expiry) = (task.blob, task.inline, expiry(exptime, now));
                let new = NewItem { flags, expiry, marks: Marks::default(), blob, inline };
                self.store(entry, task.key.bytes.len(), mode, new)?
            }
            Operation::Arithmetic { direction, delta } => self.count(entry, direction, delta)?,
            Operation::RefusedStore { mode, error } => self.refuse(entry, mode, error),
        };
        text::write_reply(&mut out.bytes, reply, task.style);
        Ok(())
    }

    fn touch(&mut self, mut entry: Entry<'_>, expiry: Expiry) -> Reply {
        if entry.item().is_none() {
            self.counters[Counter::TouchMisses] += 1;
            return Reply::NotFound;
        }
        entry.set_expiry(expiry);
        entry.note_use(Marks::FETCHED);
        self.counters[Counter::TouchHits] += 1;
        Reply::Touched
    }

    fn delete(&mut self, entry: Entry<'_>) -> Reply {
        if entry.remove() {
            self.counters[Counter::DeleteHits] += 1;
            Reply::Deleted
        } else {
            self.counters[Counter::DeleteMisses] += 1;
            Reply::NotFound
        }
    }

    #[inline]
    fn store(
        &mut self,
        mut entry: Entry<'_>,
        key_bytes: usize,
        mode: StoreMode,
        new: NewItem<'_>,
    ) -> Result<Reply, NoRoom> {
        let sent = Value { blob: new.blob, inline: [new.inline, &[]] };
        let reply = match (mode, entry.item()) {
            (StoreMode::Add, Some(_)) => {
                entry.note_use(Marks::default());
                Reply::NotStored
            }
            (StoreMode::Replace | StoreMode::Append | StoreMode::Prepend, None) => Reply::NotStored,
            (StoreMode::Cas(_), None) => Reply::NotFound,
            (StoreMode::Cas(id), Some(old)) if old.cas() != id => Reply::Exists,
            (StoreMode::Append | StoreMode::Prepend, Some(_)) => {
                self.join(entry, key_bytes, sent, mode)?
            }
            _ => entry.write(new).map(|_| Reply::Stored)?,
        };
        let band = Band::for_item(key_bytes, sent.bytes());
        self.counters.count_store(band, mode, reply);
        Ok(reply)
    }

    #[cold]
    fn join(
        &mut self,
        entry: Entry<'_>,
        key_bytes: usize,
        sent: Value<'_>,
        mode: StoreMode,
    ) -> Result<Reply, NoRoom> {
        let Some(old) = entry.item() else { return Ok(Reply::NotStored) };
        let value_bytes = old.value.bytes() + sent.bytes();
        // The parts and their copy exist at once. Making room for more would empty the cache.
        let can_coexist = 2 * value_bytes <= 3 * self.pool.transit_limit_bytes();
        if !can_coexist || !self.limits.item_fits(key_bytes, old.flags(), value_bytes) {
            return Ok(Reply::NotStored);
        }
        let tail = std::mem::take(&mut self.scratch);
        let mut builder = ValueBuilder::new(Arc::clone(&self.pool), value_bytes, tail);
        builder.reserve(value_bytes)?;
        let parts = if mode == StoreMode::Append { [old.value, sent] } else { [sent, old.value] };
        parts.into_iter().flat_map(Value::chunks).for_each(|chunk| builder.push(chunk));
        let blob;
        (blob, self.scratch) = builder.finish();
        let new = NewItem { blob: blob.as_ref(), inline: &self.scratch, ..successor(old) };
        // Failing gives the blob's blocks back, so the next try needs those as well.
        let blob_blocks = value_bytes.div_ceil(self.pool.block_bytes());
        entry.write(new).map_err(|lack| NoRoom { blocks: lack.blocks + blob_blocks })?;
        Ok(Reply::Stored)
    }

    fn count(&mut self, entry: Entry<'_>, direction: Direction, by: u64) -> Result<Reply, NoRoom> {
        let (hits, misses) = match direction {
            Direction::Increment => (Counter::IncrHits, Counter::IncrMisses),
            Direction::Decrement => (Counter::DecrHits, Counter::DecrMisses),
        };
        let Some(old) = entry.item() else {
            self.counters[misses] += 1;
            return Ok(Reply::NotFound);
        };
        self.scratch.clear();
        // The number is at the start, so of a large value one block is enough.
        let parts = if old.value.blob.is_some() { 1 } else { 2 };
        old.value.chunks().take(parts).for_each(|part| self.scratch.extend_from_slice(part));
        let padded_bytes = if old.value.blob.is_some() { 0 } else { self.scratch.len() };
        let Some(number) = parse_counter(&self.scratch) else {
            return Ok(Reply::Error(Error::NonNumeric));
        };
        let number = match direction {
            Direction::Increment => number.wrapping_add(by),
            Direction::Decrement => number.saturating_sub(by),
        };
        // A shorter number keeps the old length, padded with spaces.
        self.scratch.clear();
        self.scratch.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.scratch.resize(self.scratch.len().max(padded_bytes), b' ');
        let new = NewItem { inline: &self.scratch, ..successor(old) };
        entry.write(new)?;
        self.counters[hits] += 1;
        Ok(Reply::Number(number))
    }

    #[cold]
    fn refuse(&mut self, entry: Entry<'_>, mode: StoreMode, error: Error) -> Reply {
        // The client meant to replace the old value, so it must not be served again.
        if mode == StoreMode::Set {
            entry.remove();
        }
        let too_large = error == Error::TooLarge;
        self.counters[if too_large { Counter::StoreTooLarge } else { Counter::StoreNoMemory }] += 1;
        Reply::Error(error)
    }
}

/// Writes the reply to a get. True for a hit.
#[inline(always)]
fn write_found(entry: &Entry<'_>, task: Task<'_>, out: &mut Outbound) -> bool {
    let Some(item) = entry.item() else {
        text::write_reply(&mut out.bytes, Reply::Miss, task.style);
        return false;
    };
    let value = item.value;
    let hit = Hit {
        key: task.key.bytes,
        flags: item.flags(),
        cas: item.cas(),
        value_bytes: value.bytes(),
    };
    text::write_hit_start(&mut out.bytes, hit, task.style);
    if let Some(blob) = value.blob {
        out.push_blob(blob);
    }
    out.bytes.extend_from_slice(value.inline[0]);
    if !value.inline[1].is_empty() {
        out.bytes.extend_from_slice(value.inline[1]);
    }
    text::write_hit_end(&mut out.bytes, task.style);
    true
}

/// An empty item with the flags and expiry of `old`.
fn successor(old: Item<'_>) -> NewItem<'static> {
    let marks = Marks::default();
    NewItem { flags: old.flags(), expiry: old.expiry(), marks, blob: None, inline: &[] }
}

#[inline]
fn expiry(exptime: Exptime, now: Now) -> Expiry {
    exptime.deadline(now.unix_seconds).map_or(Expiry::NEVER, Expiry)
}
