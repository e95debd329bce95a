//! Reads that may also touch or create the item, and hand out leases.

use tessera_protocol::{Exptime, Facts, Fetch, Lease, Reply};
use tessera_store::{Entry, Expiry, Item, Marks, NewItem, Now, Partition};

use super::{Executor, Interruption, new_marks, write_hit, write_miss};
use crate::batch::JobView;
use crate::buffers::Outbound;
use crate::shard::counters::{CacheCounter, ClassCounter};
use crate::shard::profiler::Read;

impl Executor {
    #[inline(never)]
    pub(super) fn fetch(
        &mut self,
        partition: &mut Partition,
        job: &JobView<'_>,
        fetch: &Fetch,
        now: Now,
        out: &mut Outbound,
    ) -> Result<Reply, Interruption> {
        let mut entry = partition.entry(job.key, now);
        let met = entry.met();
        let create = fetch.create.filter(|_| entry.item().is_none());
        if entry.item().is_none() {
            entry.record_miss();
        }
        if create.is_some() {
            // Its time is set below, since one that has already passed would hide it.
            let (expiry, marks, cas) = (Expiry::NEVER, new_marks(job), fetch.new_cas);
            self.write(entry, NewItem { flags: 0, expiry, marks, cas, blob: None, inline: &[] })?;
            self.counters[CacheCounter::TotalItems] += 1;
            entry = partition.entry(job.key, now);
        }
        self.counters.count_met(met);
        if entry.item().is_none() {
            let is_touch = fetch.touch.is_some() && !fetch.leases;
            self.counters
                [if is_touch { CacheCounter::TouchMisses } else { CacheCounter::GetMisses }] += 1;
            if !is_touch {
                self.profiler.miss(job.key, now);
            }
            return Ok(write_miss(job, out));
        }
        self.answer_hit(entry, job, fetch, create, now, out)
    }

    /// `create` is the lifetime of an item that has just been created.
    #[inline(never)]
    pub(super) fn answer_hit(
        &mut self,
        mut entry: Entry<'_>,
        job: &JobView<'_>,
        fetch: &Fetch,
        create: Option<Exptime>,
        now: Now,
        out: &mut Outbound,
    ) -> Result<Reply, Interruption> {
        let item = entry.item().expect("it is a hit");
        let hits =
            if fetch.touch.is_some() { ClassCounter::TouchHits } else { ClassCounter::GetHits };
        self.counters[(item.size_class(), hits)] += 1;

        let new_expiry = create.or(fetch.touch).map(|exptime| self.expiry(exptime, now));
        let lease = if create.is_some() { Lease::Won } else { self.lease(item, fetch, now) };
        let facts = Facts {
            lease,
            was_created: create.is_some(),
            is_known: fetch.known_cas == Some(self.cas_of(item)),
            ..self.describe(item, now)
        };
        let (deferred, sends_value) = match item.location() {
            Some(location) => {
                let deferred = self.flash.reply((&facts, location), job, out);
                let sends_value = deferred.is_some();
                (deferred, sends_value)
            }
            None => (None, write_hit(&facts, item.value, (job.style, job.echo), out)),
        };
        let (expiry, is_get) = (new_expiry.unwrap_or(item.expiry()), fetch.touch.is_none());
        let read = Read { value_bytes: facts.value_bytes, expiry, is_get, sends_value };
        self.profiler.read(job.key, read, now);
        if lease == Lease::Won {
            entry.set_marks(item.marks().with(Marks::WIN_SENT));
        }
        if let Some(expiry) = new_expiry {
            entry.set_expiry(expiry);
            self.has_written = true;
        }
        if let Some(reply) = deferred {
            return Err(self.flash.defer(reply, !fetch.peek && entry.record_flash_read()));
        }
        if !fetch.peek {
            entry.record_use(Marks::FETCHED);
        }
        Ok(Reply::Ok)
    }

    #[cold]
    pub(super) fn inspect(
        &mut self,
        partition: &mut Partition,
        job: &JobView<'_>,
        now: Now,
        out: &mut Outbound,
    ) -> Reply {
        self.counters[CacheCounter::CmdMeta] += 1;
        let entry = partition.entry(job.key, now);
        let Some(item) = entry.item() else { return write_miss(job, out) };
        write_hit(&self.describe(item, now), item.value, (job.style, job.echo), out);
        Reply::Ok
    }

    pub(super) fn lease(&mut self, item: Item<'_>, fetch: &Fetch, now: Now) -> Lease {
        let expires_soon =
            fetch.recache.filter(|recache| recache.within.0 > 0).is_some_and(|recache| {
                let touch = fetch.touch.filter(|_| recache.after_touch);
                let expiry = touch.map_or(item.expiry(), |exptime| self.expiry(exptime, now));
                expiry < self.expiry(recache.within, now)
            });
        match item.marks() {
            _ if !fetch.leases => Lease::None,
            marks if marks.contains(Marks::WIN_SENT) => Lease::Taken,
            marks if marks.contains(Marks::STALE) || expires_soon => Lease::Won,
            _ => Lease::None,
        }
    }
}
