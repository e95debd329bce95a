//! Moves values between a partition and flash.
//!
//! A value that eviction would drop is spilled instead, and its item's record becomes a stub: the
//! key and the header, with the value's location. Stubs lie in the cold queue. So do the items that
//! are too small for flash, while others can still be spilled in their place.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use tessera_flash::{Counter, Flash, Location, Refusal};

use crate::blob::{Blob, StoredBlob, ValueBuilder};
use crate::counts::SizeClass;
use crate::entry::{BLOCKS_PER_WRITE, Entry};
use crate::hash::{Key, KeyHash};
use crate::liveness::Liveness;
use crate::log::{Address, BlockId, Queue};
use crate::partition::Partition;
use crate::pool::{NoRoom, Now, Pool, Purpose};
use crate::record::{self, Head, Header, MAX_HITS, Marks, NewHead};

/// The cold queue and the index may take so many quarters of a partition's memory.
const MAX_COLD_QUARTERS: usize = 3;
/// Of a partition's memory. With less than this to spill, and less than this in the cold queue,
/// small items are evicted as if there were no flash.
const SIGNIFICANT_DIVISOR: usize = 8;
/// `ext_item_size` is compared with an item's size as memcached counts it.
const MEMCACHED_ITEM_OVERHEAD: usize = 59;
/// Of the read clock. A value comes back into memory with the third read in a row that is this
/// close to the last, which is within an eighth of the memory.
const RECACHE_WITHIN_TICKS: u8 = 4;

/// What became of an item that eviction would have dropped.
pub(crate) enum Demotion {
    Kept {
        freed_bytes: usize,
    },
    /// The disk has to catch up first.
    Blocked,
    Refused,
}

/// What follows the head of a record that is written again.
#[derive(Clone, Copy)]
enum Body<'a> {
    Stub(Location),
    Value { blob: Option<&'a Blob>, inline: &'a [u8] },
}

/// Where eviction moves a record of the cold queue, and with how many hits. `None` if it leaves.
#[cold]
pub(crate) fn destination_of_cold(
    header: Header,
    is_used: bool,
    is_protected: bool,
) -> Option<(Queue, u8)> {
    match (header.is_stub(), is_used) {
        _ if !is_used && !is_protected => None,
        (true, _) => Some((Queue::Cold, header.hits().saturating_sub(1))),
        (false, true) => Some((Queue::Main, 0)),
        (false, false) => Some((Queue::Probation, header.hits())),
    }
}

impl Pool {
    #[inline(always)]
    pub fn flash(&self) -> Option<&Arc<Flash>> {
        self.flash.as_ref()
    }

    /// What the cold queues take, with about their share of the index.
    pub fn cold_bytes(&self) -> usize {
        self.cold_blocks.load(Relaxed) * self.block_bytes() / 4 * 5
    }

    pub(crate) fn count_cold_blocks(&self, change: isize) {
        self.cold_blocks.fetch_add(change as usize, Relaxed);
    }

    /// Does nothing unless the record is a stub.
    pub(crate) fn release_value_of(&self, head: Head<'_>) {
        if let Some((location, flash)) = head.location().zip(self.flash()) {
            flash.release(location, head.header.key_bytes());
        }
    }

    fn flash_of_stub(&self) -> &Flash {
        self.flash().expect("only a cache with flash has stubs")
    }
}

/// For those who bring values from flash.
impl Partition {
    /// How many of its items have their value on flash.
    pub fn stubs(&self) -> u64 {
        self.stubs
    }

    /// Brings a value back into memory, unless its item has changed. Gives the bytes that it takes.
    pub fn recache(
        &mut self,
        key: Key<'_>,
        location: Location,
        value: &[u8],
        now: Now,
    ) -> Result<Option<usize>, NoRoom> {
        let Some(from) = self.find_stub(key, location, now) else { return Ok(None) };
        let lack = NoRoom::blocks(value.len().div_ceil(self.pool.block_bytes()) + BLOCKS_PER_WRITE);
        let mut builder = ValueBuilder::new(Arc::clone(&self.pool), value.len(), Vec::new());
        builder.reserve(value.len()).map_err(|_| lack)?;
        builder.push(value);
        let (blob, tail) = builder.finish();
        let body = Body::Value { blob: blob.as_ref(), inline: &tail };
        self.rewrite(key.hash, from, body, now).map_err(|_| lack)?;
        self.pool.flash_of_stub().count(Counter::Recaches);
        Ok(Some(value.len()))
    }

    /// For compaction: if the key's value is at `old`, has `rescue` write it again.
    pub fn rescue(
        &mut self,
        key: Key<'_>,
        old: Location,
        now: Now,
        rescue: impl FnOnce() -> Result<Location, Refusal>,
    ) -> Result<(), Refusal> {
        let Some(address) = self.find_stub(key, old, now) else { return Ok(()) };
        let new = rescue()?;
        self.pool.release_value_of(self.log.head(address));
        self.point_to(address, new);
        Ok(())
    }

    fn find_stub(&mut self, key: Key<'_>, location: Location, now: Now) -> Option<Address> {
        let address = self.entry(key, now).address()?;
        (self.log.head(address).location() == Some(location)).then_some(address)
    }
}

impl Entry<'_> {
    /// In place of [`Self::record_use`], for a read of a value on flash. True if the value is read
    /// so often that it should come back into memory.
    pub fn record_flash_read(&mut self) -> bool {
        let Some(address) = self.address() else { return false };
        let Partition { log, pool, .. } = self.partition;
        let (flash, head) = (pool.flash_of_stub(), log.head_mut(address));
        let (clock, header) = (flash.read_clock(), Head::new(head).header);
        let last_read = std::mem::replace(record::read_clock_mut(head), clock);
        let is_soon = clock.wrapping_sub(last_read) < RECACHE_WITHIN_TICKS;
        let hits = if is_soon { header.hits() + 1 } else { 1 };
        header.used(Marks::FETCHED, false, self.now.unix_seconds).with_hits(hits).write(head);
        hits >= MAX_HITS && flash.tuning().recaches
    }
}

/// For eviction and maintenance.
impl Partition {
    /// Whether the oldest stubs have to go before any more memory is taken from the other queues.
    #[inline]
    pub(crate) fn is_cold_queue_full(&self) -> bool {
        let cold_bytes = self.log.queue_bytes(Queue::Cold);
        let transit_bytes = || self.pool.transit_bytes() / self.pool.partitions();
        cold_bytes > 0
            && cold_bytes + self.index_bytes() + transit_bytes()
                > self.share_bytes() / 4 * MAX_COLD_QUARTERS
    }

    /// Whether small items are to go to the cold queue, instead of being evicted.
    #[cold]
    pub(crate) fn keeps_small_items(&self, flash: &Flash) -> bool {
        let item_bytes = u64::from(flash.tuning().item_bytes);
        let large = SizeClass::all().filter(|class| class.max_item_bytes() > item_bytes);
        let large_bytes: u64 = large.map(|class| self.counts.size_class(class).bytes).sum();
        (large_bytes as usize).max(self.log.queue_bytes(Queue::Cold))
            > self.share_bytes() / SIGNIFICANT_DIVISOR
            // A load takes from each partition in turn, whichever has the large values.
            || flash.is_loading_values()
    }

    /// Spills a live item's value. If that is too small, it may go to the cold queue whole.
    #[cold]
    pub(crate) fn demote(
        &mut self,
        address: Address,
        hash: KeyHash,
        keeps_small: bool,
        now: Now,
    ) -> Demotion {
        let (flash, item) = (self.pool.flash_of_stub(), self.item_at(address));
        let (key, value_bytes, item_bytes) = (item.key(), item.value.bytes(), item.bytes());
        let overhead = MEMCACHED_ITEM_OVERHEAD + usize::from(item.flags() != 0) * size_of::<u32>();
        let is_large = key.len() + value_bytes + overhead > flash.tuning().item_bytes as usize;
        let least_bytes = if flash.options().churn { 0 } else { record::STUB_BYTES };
        if !is_large || value_bytes <= least_bytes {
            let is_kept = keeps_small
                && self.log.queue_of(address) != Queue::Cold
                && self.relocate(address, hash, Queue::Cold, 0, now).is_ok();
            return if is_kept { Demotion::Kept { freed_bytes: 0 } } else { Demotion::Refused };
        }
        let location = match flash.append(key, item.value.chunks()) {
            Ok(location) => location,
            Err(Refusal::Blocked) => return Demotion::Blocked,
            Err(Refusal::Bypassed) => {
                flash.count(Counter::Bypassed);
                return Demotion::Refused;
            }
        };
        let key_bytes = key.len();
        // A replica would go on being read after the value had been dropped.
        self.replicas.invalidate(hash);
        match self.rewrite(hash, address, Body::Stub(location), now) {
            Ok(stub_bytes) => Demotion::Kept { freed_bytes: item_bytes.saturating_sub(stub_bytes) },
            Err(_) => {
                self.pool.flash_of_stub().release(location, key_bytes);
                Demotion::Refused
            }
        }
    }

    #[cold]
    pub(crate) fn has_flash_slack(&self, flash: &Flash, now: Now) -> bool {
        self.is_cold_queue_full() || self.needs_flash_maintenance(flash, now)
    }

    #[inline(never)]
    pub(crate) fn needs_flash_maintenance(&self, flash: &Flash, now: Now) -> bool {
        self.log.has_lost_stubs(flash.evicted_through()) || self.aged_block(flash, now).is_some()
    }

    /// Sweeps away stubs whose segment was dropped, or spills what has reached the age for that.
    pub(crate) fn run_flash_maintenance(&mut self, now: Now) -> usize {
        let Some(flash) = self.pool.flash() else { return 0 };
        let evicted_through = flash.evicted_through();
        if self.log.has_lost_stubs(evicted_through) {
            let block = self.log.take_block_with_lost_stubs(evicted_through);
            return block.map_or(0, |block| self.sweep_stubs(block, evicted_through, now));
        }
        self.aged_block(flash, now).map_or(0, |(block, age)| self.spill_idle(block, age, now))
    }

    /// Call when a record has been copied to `address`.
    #[inline(always)]
    pub(crate) fn follow_stub(&mut self, address: Address, location: Option<Location>) {
        if let Some(location) = location {
            self.point_to(address, location);
        }
    }

    #[cold]
    fn point_to(&mut self, address: Address, location: Location) {
        record::write_location(self.log.head_mut(address), location);
        self.log.schedule_stub_sweep(address, location.sequence());
    }

    fn share_bytes(&self) -> usize {
        self.pool.unreserved_bytes() / self.pool.partitions()
    }

    fn sweep_stubs(&mut self, block: BlockId, evicted_through: u32, now: Now) -> usize {
        let mut records = ArrayVec::new();
        self.log.live_records(block, None, &mut records);
        let sequence = |&at: &Address| Some((self.log.head(at).location()?.sequence(), at));
        let later = records.iter().filter_map(sequence).filter(|&(one, _)| one > evicted_through);
        if let Some((sequence, at)) = later.min_by_key(|&(sequence, _)| sequence) {
            self.log.schedule_stub_sweep(at, sequence);
        }
        self.sweep(block, now)
    }

    /// With the age in seconds.
    fn aged_block(&self, flash: &Flash, now: Now) -> Option<(BlockId, u32)> {
        let age = flash.tuning().item_age?;
        let before = now.unix_seconds.checked_sub(age)?;
        let block =
            Queue::BOTH.into_iter().find_map(|queue| self.log.oldest_before(queue, before))?;
        (self.pool.free_blocks() > 0 && flash.is_ready()).then_some((block, age))
    }

    fn spill_idle(&mut self, block: BlockId, age: u32, now: Now) -> usize {
        self.log.close(block);
        let (mut records, mut gained_bytes) = (ArrayVec::new(), 0);
        self.log.live_records(block, Some(usize::MAX), &mut records);
        for address in records {
            let head = self.log.head(address);
            let (hash, header) = (self.hasher.hash(head.key()), head.header);
            if !Liveness::of(head, now, self).is_live() {
                gained_bytes += self.drop_dead(address, hash, now);
                continue;
            }
            let is_reserved = self.is_reserved(header, self.namespace_of(head));
            let is_idle = header.idle_seconds(now.unix_seconds) >= age && !is_reserved;
            let queue = match is_idle.then(|| self.demote(address, hash, true, now)) {
                Some(Demotion::Kept { freed_bytes }) => {
                    gained_bytes += freed_bytes;
                    continue;
                }
                Some(Demotion::Blocked) => break,
                Some(Demotion::Refused) => Queue::Cold,
                None if is_reserved => Queue::Reserved,
                None => Queue::Main,
            };
            if self.relocate(address, hash, queue, header.hits(), now).is_err() {
                break;
            }
        }
        gained_bytes
    }

    /// Gives an item's record another body, and changes nothing that a client can see. Gives the
    /// new record's length.
    fn rewrite(
        &mut self,
        hash: KeyHash,
        from: Address,
        body: Body<'_>,
        now: Now,
    ) -> Result<usize, NoRoom> {
        let (location, blob, inline, queue, purpose, hits) = match body {
            Body::Stub(location) => {
                (Some(location), None, &[][..], Queue::Cold, Purpose::Reclaim, 0)
            }
            Body::Value { blob, inline } => (None, blob, inline, Queue::Main, Purpose::Write, 1),
        };
        let old = self.log.head(from);
        let key = ArrayVec::<u8, 255>::try_from(old.key()).expect("a key's length is a byte");
        let head = NewHead {
            key: &key,
            expiry: old.expiry(),
            serial: old.serial(),
            cas: old.cas(),
            flags: old.flags(),
            blob_number: blob.map(|_| self.blobs.vacant_key()),
        };
        let (old_header, blob_bytes) = (old.header, blob.map_or(0, Blob::bytes));
        let layout = head.layout(inline.len()).stub_if(location.is_some());
        let header = layout.with_state_of(old_header).with_hits(hits);

        let to = self.log.append(queue, header, blob_bytes, purpose, now)?;
        blob.map(|blob| self.blobs.insert(StoredBlob::adopt(blob)));
        head.write(header, self.log.head_mut(to));
        self.log.write(to, header.head_bytes(), inline);
        self.log.schedule_sweep(to, head.expiry);
        self.follow_stub(to, location);
        self.stubs += u64::from(location.is_some());
        let size_class = SizeClass::for_item(key.len(), inline.len() + blob_bytes);
        self.counts.add(size_class, header.record_bytes() + blob_bytes, now.unix_seconds);

        let (position, _) = self.index.find(hash, |at| at == from).expect("it is live");
        self.index.redirect(position, to);
        let (_, old_blob_bytes) = self.uncount(from);
        if let Some(census) = &mut self.census {
            census.change_stub(to, self.log.head(to), 1);
            let old = Some((from, old_header.record_bytes() + old_blob_bytes));
            census.change(
                census.number_of(&key),
                old,
                Some((to, header.record_bytes() + blob_bytes)),
            );
        }
        self.log.kill(from, old_header, old_blob_bytes);
        Ok(header.record_bytes())
    }
}
