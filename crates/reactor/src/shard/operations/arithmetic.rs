use tessera_protocol::{Arithmetic, Direction, Error, Reply, parse_counter};
use tessera_store::{Entry, Marks, NewItem, NoRoom, Now, Partition};

use super::{Executor, Interruption, Outcome, new_marks};
use crate::batch::JobView;
use crate::shard::counters::{CacheCounter, ClassCounter};

impl Executor {
    #[inline(never)]
    pub(super) fn count(
        &mut self,
        partition: &mut Partition,
        job: &JobView<'_>,
        request: &Arithmetic,
        now: Now,
    ) -> Result<Outcome, Interruption> {
        let (hits, misses) = match request.direction {
            Direction::Increment => (ClassCounter::IncrHits, CacheCounter::IncrMisses),
            Direction::Decrement => (ClassCounter::DecrHits, CacheCounter::DecrMisses),
        };
        let (mut entry, cas) = (partition.entry(job.key, now), request.new_cas);
        let Some(old) = entry.item() else {
            entry.record_miss();
            let Some(exptime) = request.create else {
                self.counters[misses] += 1;
                return Ok(Reply::NotFound.into());
            };
            let (expiry, marks) = (self.expiry(exptime, now), new_marks(job));
            let new = NewItem { flags: 0, expiry, marks, cas, blob: None, inline: &[] };
            let created = self.write_number(entry, new, request.initial, 0)?;
            self.counters[CacheCounter::TotalItems] += 1;
            return Ok(created);
        };
        let value_bytes = old.value_bytes();
        if value_bytes > 0 && request.compare.is_some_and(|id| id.get() != self.cas_of(old)) {
            return Ok(Reply::Exists.into());
        }
        // The number is at the start, so of a large value one block is enough.
        let (pool, value) = (&self.shared.pool, self.flash.value_of(old)?);
        let (is_large, block_bytes) = (value_bytes > pool.max_inline_bytes(), pool.block_bytes());
        self.scratch.clear();
        for part in value.get().chunks().take(if is_large { 1 } else { 2 }) {
            self.scratch.extend_from_slice(&part[..part.len().min(block_bytes)]);
        }
        let Some(number) = parse_counter(&self.scratch) else {
            return Ok(Reply::Error(Error::NonNumeric).into());
        };
        let number = match request.direction {
            Direction::Increment => number.wrapping_add(request.delta),
            Direction::Decrement => number.saturating_sub(request.delta),
        };

        // In memcached, a number that fits is written in place: padded, and with its marks.
        let width = if is_large { 0 } else { value_bytes };
        let fits = (number.checked_ilog10().unwrap_or(0) as usize) < width;
        let binary_key = old.marks().only(Marks::BINARY_KEY);
        let (flags, marks) = (old.flags(), if fits { old.marks() } else { binary_key });
        let (old_expiry, size_class) = (old.expiry(), old.size_class());
        let expiry = request.touch.map_or(old_expiry, |exptime| self.expiry(exptime, now));
        let new = NewItem { flags, expiry, marks, cas, blob: None, inline: &[] };
        let written = self.write_number(entry, new, number, width)?;
        self.counters[(size_class, hits)] += 1;
        Ok(Outcome { old_expiry: Some(old_expiry), ..written })
    }

    fn write_number(
        &mut self,
        entry: Entry<'_>,
        new: NewItem<'_>,
        number: u64,
        width: usize,
    ) -> Result<Outcome, NoRoom> {
        let mut digits = std::mem::take(&mut self.scratch);
        digits.clear();
        digits.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        digits.resize(digits.len().max(width), b' ');
        let written = self.write(entry, NewItem { inline: &digits, ..new });
        self.scratch = digits;
        Ok(Outcome { reply: Reply::Number(number), ..written? })
    }
}
