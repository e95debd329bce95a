//! What each operation on a key means. The rules are memcached's.

mod arithmetic;
mod delete;
mod fetch;
mod flash;
mod replica;
mod store;

use std::sync::Arc;

use tessera_protocol::{self as protocol, Exptime, Facts, Fetch, Operation, Reply, Style};
use tessera_store::{Entry, Expiry, Hint, Item, Key, Marks, NoRoom, Now, Partition, Value};

pub(super) use self::flash::Fetched;
use self::flash::FlashValues;
use crate::batch::{Job, JobView};
use crate::buffers::Outbound;
use crate::shard::counters::{CacheCounter, CacheCounters, ClassCounter};
use crate::shard::profiler::Profiler;
use crate::shared::{Shared, WallClock};

/// Executes one operation at a time, on whichever partition it is given.
pub(super) struct Executor {
    shared: Arc<Shared>,
    pub wall_clock: WallClock,
    /// Zero under `-C`, where every id reads as zero.
    cas_mask: u64,
    scratch: Vec<u8>,
    pub flash: FlashValues,
    pub counters: CacheCounters,
    pub profiler: Profiler,
    /// Set by whatever may take or free memory, and cleared by whoever acts on that.
    pub has_written: bool,
    /// How much stores have added since eviction last paid for that.
    pub grown_bytes: usize,
}

/// Why a job has written no reply.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    /// Nothing is counted or changed, and the job can be run again.
    Memory(NoRoom),
    /// The same, once the item's value has been fetched from flash.
    NeedsValue,
    /// The same, once the source has been asked for its key.
    NeedsSource,
    /// The job is done, and its reply has to wait for a value on flash.
    Deferred,
}

impl From<NoRoom> for Interruption {
    #[inline(always)]
    fn from(lack: NoRoom) -> Self {
        Self::Memory(lack)
    }
}

/// A result other than an item, with what a reply may tell about it.
struct Outcome {
    reply: Reply,
    cas: u64,
    value_bytes: usize,
    /// `None` if the item was created.
    old_expiry: Option<Expiry>,
}

impl From<Reply> for Outcome {
    #[inline(always)]
    fn from(reply: Reply) -> Self {
        Self { reply, cas: 0, value_bytes: 0, old_expiry: None }
    }
}

impl Executor {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            wall_clock: WallClock::default(),
            cas_mask: if shared.options.features.cas { u64::MAX } else { 0 },
            scratch: Vec::new(),
            flash: FlashValues::new(shared.pool.flash()),
            counters: CacheCounters::default(),
            profiler: Profiler::new(shared),
            has_written: false,
            grown_bytes: 0,
        }
    }

    /// Answers a plain get if the hint leads to its item. Otherwise it is left to [`Self::run`].
    #[inline(always)]
    pub fn hit(
        &mut self,
        partition: &mut Partition,
        key: &[u8],
        hint: Hint,
        job: &Job,
        now: Now,
        out: &mut Outbound,
    ) -> bool {
        let Some(item) = partition.use_hinted(key, hint, now) else { return false };
        self.profiler.hit(Key { bytes: key, hash: job.hash }, item, now);
        self.write_plain_hit(key, item, job.style, out);
        true
    }

    #[inline(always)]
    fn get(
        &mut self,
        mut entry: Entry<'_>,
        job: &JobView<'_>,
        now: Now,
        out: &mut Outbound,
    ) -> Result<Reply, Interruption> {
        let Some(item) = entry.item() else {
            self.counters[CacheCounter::GetMisses] += 1;
            self.counters.count_met(entry.met());
            self.profiler.miss(job.key, now);
            entry.record_miss();
            return Ok(write_miss(job, out));
        };
        if item.location().is_some() {
            return self.answer_hit(entry, job, &Fetch::default(), None, now, out);
        }
        self.profiler.hit(job.key, item, now);
        self.write_plain_hit(job.key.bytes, item, job.style, out);
        entry.record_use(Marks::FETCHED);
        Ok(Reply::Ok)
    }

    #[inline(always)]
    fn write_plain_hit(&mut self, key: &[u8], item: Item<'_>, style: Style, out: &mut Outbound) {
        // Whoever asks for more than this has not sent a plain get.
        let (flags, value_bytes) = (item.flags(), item.value.bytes());
        let facts = || Facts { key, flags, value_bytes, ..Facts::default() };
        // Apart, so that the usual get compiles to nothing that other protocols need.
        match style.as_text_get() {
            Some(style) => write_hit(&facts(), item.value, (style, &[]), out),
            None => write_hit(
                &Facts { cas: self.cas_of(item), ..facts() },
                item.value,
                (style, &[]),
                out,
            ),
        };
        self.counters[(item.size_class(), ClassCounter::GetHits)] += 1;
    }

    /// Its times are by the wall clock.
    pub fn describe<'a>(&self, item: Item<'a>, now: Now) -> Facts<'a> {
        let (cas, expires_at) = (self.cas_of(item), self.expires_at(item.expiry()));
        Facts { cas, now: self.wall_clock.at(now.unix_seconds), expires_at, ..describe(item, now) }
    }

    #[inline(always)]
    pub fn expiry(&mut self, exptime: Exptime, now: Now) -> Expiry {
        self.wall_clock.expiry(exptime, now.unix_seconds, &*self.shared.process)
    }

    #[inline(always)]
    fn expires_at(&self, expiry: Expiry) -> Option<u32> {
        expires_at(expiry).map(|at| self.wall_clock.at(at))
    }

    /// Writes the reply and gives it too, as `Reply::Ok` if it is an item.
    #[inline(never)]
    pub fn run(
        &mut self,
        partition: &mut Partition,
        job: &JobView<'_>,
        now: Now,
        out: &mut Outbound,
    ) -> Result<Reply, Interruption> {
        let outcome = match job.operation {
            Operation::Store(store) => {
                self.store(partition.entry(job.key, now), job, store, now)?
            }
            Operation::Fetch(fetch) => return self.fetch(partition, job, fetch, now, out),
            Operation::Get => return self.get(partition.entry(job.key, now), job, now, out),
            Operation::Inspect => return Ok(self.inspect(partition, job, now, out)),
            Operation::Delete(delete) => self.delete(partition, job, delete, now)?.into(),
            Operation::Arithmetic(arithmetic) => self.count(partition, job, arithmetic, now)?,
            Operation::Refused { store, error } => {
                self.refuse(partition.entry(job.key, now), *store, *error).into()
            }
        };
        self.has_written = true;
        let facts = Facts {
            key: job.key.bytes,
            cas: outcome.cas & self.cas_mask,
            value_bytes: outcome.value_bytes,
            now: self.wall_clock.at(now.unix_seconds),
            expires_at: outcome.old_expiry.and_then(|expiry| self.expires_at(expiry)),
            was_created: outcome.old_expiry.is_none(),
            ..Facts::default()
        };
        protocol::write_reply(&mut out.bytes, outcome.reply, &facts, job.style, job.echo);
        Ok(outcome.reply)
    }

    #[inline(always)]
    fn cas_of(&self, item: Item<'_>) -> u64 {
        item.cas() & self.cas_mask
    }
}

#[inline]
pub(super) fn describe(item: Item<'_>, now: Now) -> Facts<'_> {
    Facts {
        key: item.key(),
        flags: item.flags(),
        cas: item.cas(),
        value_bytes: item.value_bytes(),
        now: now.unix_seconds,
        expires_at: expires_at(item.expiry()),
        idle_seconds: item.idle_seconds(now),
        was_fetched: item.marks().contains(Marks::FETCHED),
        is_stale: item.marks().contains(Marks::STALE),
        has_binary_key: item.marks().contains(Marks::BINARY_KEY),
        class: item.size_class().number(),
        item_bytes: item.bytes(),
        ..Facts::default()
    }
}

/// False if the reply has no value.
#[inline(always)]
fn write_hit(
    facts: &Facts<'_>,
    value: Value<'_>,
    (style, echo): (Style, &[u8]),
    out: &mut Outbound,
) -> bool {
    if !protocol::write_hit_start(&mut out.bytes, facts, style, echo) {
        return false;
    }
    if let Some(blob) = value.blob {
        out.push_blob(blob);
    }
    out.bytes.extend_from_slice(value.inline[0]);
    if !value.inline[1].is_empty() {
        out.bytes.extend_from_slice(value.inline[1]);
    }
    protocol::write_hit_end(&mut out.bytes, style);
    true
}

#[inline(always)]
fn write_miss(job: &JobView<'_>, out: &mut Outbound) -> Reply {
    let facts = Facts { key: job.key.bytes, ..Facts::default() };
    protocol::write_reply(&mut out.bytes, Reply::Miss, &facts, job.style, job.echo);
    Reply::Miss
}

/// The marks of an item that this request stores.
#[inline(always)]
fn new_marks(job: &JobView<'_>) -> Marks {
    Marks::BINARY_KEY.only_if(job.style.has_base64_key())
}

#[inline(always)]
fn expires_at(expiry: Expiry) -> Option<u32> {
    (expiry != Expiry::NEVER).then_some(expiry.0)
}
