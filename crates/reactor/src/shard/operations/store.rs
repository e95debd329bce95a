use std::sync::Arc;

use tessera_protocol::{Error, Reply, Store, StoreMode};
use tessera_store::{Entry, Marks, NewItem, NoRoom, Now, SizeClass, Value, ValueBuilder};

use super::{Executor, Interruption, Outcome, new_marks};
use crate::batch::JobView;
use crate::shard::counters::CacheCounter;

impl Executor {
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        entry: Entry<'_>,
        job: &JobView<'_>,
        store: &Store,
        now: Now,
    ) -> Result<Outcome, Interruption> {
        let new = NewItem {
            flags: store.flags,
            expiry: self.expiry(store.exptime, now),
            marks: new_marks(job),
            cas: store.new_cas,
            blob: job.blob,
            inline: job.inline,
        };
        let outcome = match store.mode {
            StoreMode::Set => self.write(entry, new)?,
            _ => self.store_on_condition(entry, store, new)?,
        };
        let size_class = SizeClass::for_item(job.key.bytes.len(), new.value().bytes());
        self.profiler.receive(job.key.bytes, new.value().bytes());
        self.counters.count_store(size_class, store.mode, outcome.reply);
        Ok(outcome)
    }

    #[cold]
    pub(super) fn refuse(&mut self, entry: Entry<'_>, store: Option<Store>, error: Error) -> Reply {
        // The client meant to replace the old value, so it must not be served again.
        if store.is_some_and(|store| store.drops_old_if_refused) {
            self.profiler.remove(entry.key(), entry.now());
            entry.remove();
        }
        let too_large = error == Error::TooLarge;
        self.counters
            [if too_large { CacheCounter::StoreTooLarge } else { CacheCounter::StoreNoMemory }] +=
            1;
        Reply::Error(error)
    }

    #[inline(always)]
    pub(super) fn write(&mut self, entry: Entry<'_>, new: NewItem<'_>) -> Result<Outcome, NoRoom> {
        let (key, now) = (entry.key(), entry.now());
        let written = entry.write(new)?;
        self.profiler.write(key, &new, now);
        self.grown_bytes += written.grown_bytes;
        Ok(Outcome { cas: written.cas, value_bytes: new.value().bytes(), ..Reply::Stored.into() })
    }

    #[inline(never)]
    fn store_on_condition(
        &mut self,
        mut entry: Entry<'_>,
        store: &Store,
        new: NewItem<'_>,
    ) -> Result<Outcome, Interruption> {
        let refusal =
            |reply: Reply| Ok(Outcome { value_bytes: new.value().bytes(), ..reply.into() });
        let Some(old) = entry.item() else {
            return match store.mode {
                StoreMode::Cas => refusal(Reply::NotFound),
                StoreMode::Set | StoreMode::Add => Ok(self.write(entry, new)?),
                _ if store.creates => Ok(self.write(entry, new)?),
                _ => refusal(Reply::NotStored),
            };
        };
        let (compare, old_cas) = (store.compare, self.cas_of(old));
        match store.mode {
            StoreMode::Set | StoreMode::Replace => Ok(self.write(entry, new)?),
            StoreMode::Add => {
                entry.record_use(Marks::default());
                refusal(Reply::NotStored)
            }
            StoreMode::Cas if compare != 0 && compare == old_cas => Ok(self.write(entry, new)?),
            StoreMode::Cas if store.allows_stale && (1..old_cas).contains(&compare) => {
                let lease = old.marks().only(Marks::WIN_SENT);
                let (expiry, marks) = (old.expiry(), new.marks.with(Marks::STALE).with(lease));
                Ok(self.write(entry, NewItem { expiry, marks, ..new })?)
            }
            StoreMode::Cas => refusal(Reply::Exists),
            _ if compare != 0 && old_cas != 0 && compare != old_cas => refusal(Reply::Exists),
            mode => self.join(entry, new, mode)?.map_or(refusal(Reply::NotStored), Ok),
        }
    }

    /// `None` if the result would be too large.
    fn join(
        &mut self,
        entry: Entry<'_>,
        new: NewItem<'_>,
        mode: StoreMode,
    ) -> Result<Option<Outcome>, Interruption> {
        let Some(old) = entry.item() else { return Ok(None) };
        let value_bytes = old.value_bytes() + new.value().bytes();
        // The parts and their copy exist at once. Making room for more would empty the cache.
        let can_coexist = 2 * value_bytes <= 3 * self.shared.pool.transit_limit_bytes();
        if !can_coexist || !self.shared.limits.item_fits(old.key().len(), old.flags(), value_bytes)
        {
            return Ok(None);
        }
        let old_value = self.flash.value_of(old)?;
        let tail = std::mem::take(&mut self.scratch);
        let mut builder = ValueBuilder::new(Arc::clone(&self.shared.pool), value_bytes, tail);
        builder.reserve(value_bytes)?;
        let parts = if mode == StoreMode::Append {
            [old_value.get(), new.value()]
        } else {
            [new.value(), old_value.get()]
        };
        parts.into_iter().flat_map(Value::chunks).for_each(|chunk| builder.push(chunk));
        let (blob, tail) = builder.finish();
        let (flags, expiry) = (old.flags(), old.expiry());
        let written =
            self.write(entry, NewItem { flags, expiry, blob: blob.as_ref(), inline: &tail, ..new });
        self.scratch = tail;
        // Failing gives the blob's blocks back, so the next try needs those as well.
        let blob_blocks = value_bytes.div_ceil(self.shared.pool.block_bytes());
        written
            .map(Some)
            .map_err(|lack| NoRoom { blocks: lack.blocks + blob_blocks, ..lack }.into())
    }
}
