//! Reading and changing one key. Every cache operation is made of these steps.

use std::num::NonZeroU64;

use arrayvec::ArrayVec;
use tessera_flash::Location;

use crate::blob::{Blob, StoredBlob};
use crate::contents::EvictionState;
use crate::counts::SizeClass;
use crate::eviction::Eviction;
use crate::hash::Key;
use crate::index::{Position, ResizeContext};
use crate::liveness::Liveness;
use crate::log::{Address, Queue};
use crate::lookahead::Hint;
use crate::partition::{Partition, RemovalCause};
use crate::pool::{MAX_BLOCK_BYTES, NoRoom, Now, Purpose};
use crate::record::{self, Expiry, Head, Header, Marks, NewHead};

/// The most that one write takes: an index page and a log block.
pub(crate) const BLOCKS_PER_WRITE: usize = 2;

/// A new record's address and hits, and the bytes of the item that it replaces.
type Placed = (Address, u8, usize);

/// A key's place in a partition, with or without a live item.
pub struct Entry<'a> {
    pub(crate) partition: &'a mut Partition,
    key: Key<'a>,
    pub(crate) now: Now,
    found: Option<(Position, Address)>,
    /// Of the item that the lookup met, if it met one.
    met: Liveness,
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub(crate) head: Head<'a>,
    /// Empty if the item has a [`Self::location`].
    pub value: Value<'a>,
}

/// A value is its blob, if it has one, followed by the inline parts.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub blob: Option<&'a Blob>,
    pub inline: [&'a [u8]; 2],
}

#[derive(Clone, Copy)]
pub struct NewItem<'a> {
    pub flags: u32,
    pub expiry: Expiry,
    pub marks: Marks,
    /// `None` for the partition's next.
    pub cas: Option<NonZeroU64>,
    pub blob: Option<&'a Blob>,
    /// At most `Pool::max_inline_bytes`.
    pub inline: &'a [u8],
}

pub struct Written {
    pub cas: u64,
    /// How much larger the item is than any that it replaced.
    pub grown_bytes: usize,
}

impl<'a> NewItem<'a> {
    #[inline(always)]
    pub fn value(&self) -> Value<'a> {
        Value { blob: self.blob, inline: [self.inline, &[]] }
    }
}

impl Partition {
    /// Looks a key up, and removes its item if that is no longer live.
    #[inline(always)]
    pub fn entry<'a>(&'a mut self, key: Key<'a>, now: Now) -> Entry<'a> {
        let mut is_plainly_live = true;
        let found = self.index.find(
            key.hash,
            #[inline(always)]
            |address| {
                let head = self.log.head(address);
                is_plainly_live = Liveness::is_plainly_live(head, now);
                head.has_key(key.bytes)
            },
        );
        let liveness = match found {
            Some(found) if !is_plainly_live || self.is_flushed(found.1) => {
                self.unlink_if_dead(key.hash, found, now).0
            }
            _ => Liveness::Live,
        };
        let found = found.filter(|_| liveness.is_live());
        Entry { partition: self, key, now, found, met: liveness }
    }

    /// The fast path for a plain get's hit. If the hint is right and the item lies in one piece, it
    /// counts a use and returns the item.
    #[inline(always)]
    pub fn use_hinted(&mut self, key: &[u8], hint: Hint, now: Now) -> Option<Item<'_>> {
        if hint.generation != self.log.generation() {
            return None;
        }
        let bytes = self.log.head_mut(hint.address);
        let head = Head::new(bytes);
        let header = head.header;
        let is_whole = header.is_inline() && header.record_bytes() <= bytes.len();
        if !is_whole
            || !head.has_key(key)
            || !Liveness::of_resident(head, now, &self.sweeper).is_live()
        {
            return None;
        }
        let is_hit = self.protection.counts_hit(head.serial_low(), self.next_serial);
        header.used(Marks::FETCHED, is_hit, now.unix_seconds).write(bytes);
        let inline = [&bytes[header.head_bytes()..header.record_bytes()], &[]];
        Some(Item { head: Head { header, bytes }, value: Value { blob: None, inline } })
    }

    /// The key's item, even if it is no longer live. Nothing is changed.
    pub fn peek(&self, key: Key<'_>, now: Now) -> Option<(Item<'_>, Liveness)> {
        let found = self.index.find(key.hash, |address| self.log.head(address).key() == key.bytes);
        let item = self.item_at(found?.1);
        Some((item, Liveness::of(item.head, now, self)))
    }

    #[inline(always)]
    pub(crate) fn item_at(&self, address: Address) -> Item<'_> {
        let head = self.log.head(address);
        let inline = self.log.parts(address, head, head.header.head_bytes());
        Item { head, value: Value { blob: self.blob_of(head), inline } }
    }

    #[inline(always)]
    fn is_flushed(&self, address: Address) -> bool {
        self.sweeper.has_pending() && self.sweeper.covers(self.log.head(address))
    }

    #[inline(always)]
    fn take_serial(&mut self) -> u64 {
        self.next_serial += self.serial_step;
        self.next_serial - self.serial_step
    }

    #[inline(always)]
    fn count_write(&mut self, item_bytes: usize) {
        if self.protection.add_write(item_bytes) {
            self.protection.report(&self.pool, self.next_serial);
        }
    }
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn item(&self) -> Option<Item<'_>> {
        self.found.map(|(_, address)| self.partition.item_at(address))
    }

    pub(crate) fn address(&self) -> Option<Address> {
        self.found.map(|(_, address)| address)
    }

    #[inline(always)]
    pub fn key(&self) -> Key<'a> {
        self.key
    }

    #[inline(always)]
    pub fn now(&self) -> Now {
        self.now
    }

    /// Why the item that the lookup met was gone. It is `Live` too if it met none.
    #[inline]
    pub fn met(&self) -> Liveness {
        self.met
    }

    /// For a read that has found no item. If that was evicted, its queue deserves more memory.
    #[inline]
    pub fn record_miss(&mut self) {
        if let Some(queue) = self.partition.index.miss_ghost(self.key.hash) {
            self.partition.feedback.add_ghost_hit(queue);
        }
    }

    /// Counts a use of the item, which shields it from eviction, and adds `marks`.
    #[inline(always)]
    pub fn record_use(&mut self, marks: Marks) {
        let Some((_, address)) = self.found else { return };
        let Partition { log, protection, next_serial, .. } = self.partition;
        let head = log.head_mut(address);
        let is_hit = protection.counts_hit(Head::new(head).serial_low(), *next_serial);
        Header::read(head).used(marks, is_hit, self.now.unix_seconds).write(head);
    }

    /// Replaces the item's marks. It does not count as a use.
    pub fn set_marks(&mut self, marks: Marks) {
        let Some((_, address)) = self.found else { return };
        self.invalidate_replica();
        let head = self.partition.log.head_mut(address);
        Header::read(head).with_marks(marks).write(head);
    }

    /// Gives the item a new cas id, which may need a longer record. A blob is not copied.
    pub fn renew_cas(&mut self, chosen: Option<NonZeroU64>) -> Result<(), NoRoom> {
        let Some((position, from)) = self.found else { return Ok(()) };
        self.invalidate_replica();
        let serial = self.partition.take_serial();
        let cas = chosen.map_or(serial, NonZeroU64::get);
        let old = self.partition.item_at(from);
        let (old_header, expiry, size_class) = (old.head.header, old.expiry(), old.size_class());
        let (flags, blob_number, location) = (old.flags(), old.head.blob_number(), old.location());
        let blob_bytes = old.value.blob.map_or(0, Blob::bytes);
        let inline: ArrayVec<u8, MAX_BLOCK_BYTES> =
            old.value.inline.into_iter().flatten().copied().collect();
        let head = NewHead { key: self.key.bytes, expiry, serial, cas, flags, blob_number };
        let header =
            head.layout(inline.len()).stub_if(location.is_some()).with_state_of(old_header);

        let Partition { index, log, counts, .. } = self.partition;
        let to = log.append(log.queue_of(from), header, blob_bytes, Purpose::Write, self.now)?;
        head.write(header, log.head_mut(to));
        log.write(to, header.head_bytes(), &inline);
        log.schedule_sweep(to, expiry);
        index.redirect(position, to);
        counts.remove(size_class, old_header.record_bytes());
        counts.add(size_class, header.record_bytes(), self.now.unix_seconds);
        let partition = &mut *self.partition;
        partition.follow_stub(to, location);
        partition.count_move(from, to);
        partition.log.kill(from, old_header, blob_bytes);
        partition.count_write(header.record_bytes() + blob_bytes);
        if !partition.pool.evictions_allowed() {
            let [old, new] = [old_header, header].map(|one| partition.quota_of(one, blob_bytes));
            partition.charge(old, new);
        }
        self.found = Some((position, to));
        Ok(())
    }

    pub fn set_expiry(&mut self, expiry: Expiry) {
        let Some((_, address)) = self.found else { return };
        self.invalidate_replica();
        record::write_expiry(self.partition.log.head_mut(address), expiry);
        self.partition.log.schedule_sweep(address, expiry);
    }

    /// True if there was an item.
    pub fn remove(self) -> bool {
        let Some((position, address)) = self.found else { return false };
        self.partition.unlink(self.key.hash, position, address, RemovalCause::Deleted, self.now);
        true
    }

    /// Stores an item in place of any that was there.
    #[inline]
    pub fn write(self, item: NewItem<'_>) -> Result<Written, NoRoom> {
        self.write_with(item, None, None)
    }

    #[inline(always)]
    pub(crate) fn write_with(
        mut self,
        item: NewItem<'_>,
        eviction: Option<EvictionState>,
        location: Option<Location>,
    ) -> Result<Written, NoRoom> {
        assert!(item.inline.len() <= self.partition.pool.max_inline_bytes());
        let serial = self.partition.take_serial();
        let cas = item.cas.map_or(serial, NonZeroU64::get);
        let head = NewHead {
            key: self.key.bytes,
            expiry: item.expiry,
            // A restored item's write is long past, and its record should not grow. But no serial
            // number may lie in the future, where a prefix flush would miss it.
            serial: match eviction {
                None => serial,
                Some(_) if cas <= serial => cas,
                Some(_) => 0,
            },
            cas,
            flags: item.flags,
            blob_number: item.blob.map(|_| self.partition.blobs.vacant_key()),
        };
        let layout = head.layout(item.inline.len()).stub_if(location.is_some());
        let blob_bytes = item.blob.map_or(0, Blob::bytes);
        let queue = eviction.map(|saved| saved.queue);
        let (address, hits, old_bytes) = match self.partition.pool.evictions_allowed() {
            true => self.place(layout, item.blob, queue),
            false => self.place_within_quota(layout, item.blob, queue),
        }?;

        let partition = self.partition;
        let (hits, used_at) =
            eviction.map_or((hits, self.now.unix_seconds), |saved| (saved.hits, saved.used_at));
        let header = layout.with_hits(hits).with_marks(item.marks).accessed_at(used_at);
        head.write(header, partition.log.head_mut(address));
        partition.log.write(address, header.head_bytes(), item.inline);
        partition.log.schedule_sweep(address, item.expiry);
        partition.follow_stub(address, location);
        partition.stubs += u64::from(location.is_some());
        let size_class = SizeClass::for_item(self.key.bytes.len(), item.inline.len() + blob_bytes);
        partition.counts.add(size_class, header.record_bytes() + blob_bytes, used_at);
        if let Some(census) = &mut partition.census {
            if location.is_some() {
                census.change_stub(address, partition.log.head(address), 1);
            }
            let old = self.found.map(|(_, old)| (old, old_bytes));
            let new = Some((address, header.record_bytes() + blob_bytes));
            let counts = census.change(census.number_of(self.key.bytes), old, new);
            counts.writes += u64::from(eviction.is_none());
        }
        if eviction.is_none() {
            partition.count_write(header.record_bytes() + blob_bytes);
        }
        partition.track_record_bytes(header.record_bytes());
        let grown_bytes = (header.record_bytes() + blob_bytes).saturating_sub(old_bytes);
        Ok(Written { cas: head.cas, grown_bytes })
    }

    /// `queue` is that of an item that is restored.
    #[inline(always)]
    fn place(
        &mut self,
        layout: Header,
        blob: Option<&Blob>,
        queue: Option<Queue>,
    ) -> Result<Placed, NoRoom> {
        match self.found {
            Some((position, old)) => self.replace(position, old, layout, blob),
            None => self.insert(layout, blob, queue),
        }
        .map_err(|needed| NoRoom::blocks(needed.blocks.max(BLOCKS_PER_WRITE)))
    }

    #[inline(never)]
    fn place_within_quota(
        &mut self,
        layout: Header,
        blob: Option<&Blob>,
        queue: Option<Queue>,
    ) -> Result<Placed, NoRoom> {
        let blob_bytes = blob.map_or(0, Blob::bytes);
        let old = self.item().map(|old| (old.head.header, old.value.blob.map_or(0, Blob::bytes)));
        let old_bytes =
            old.map_or(0, |(header, blob_bytes)| self.partition.quota_of(header, blob_bytes));
        let new_bytes = self.partition.quota_of(layout, blob_bytes);
        // Its flags or cas id may take a few bytes more, which a client could not foresee.
        let is_no_larger = old.is_some_and(|(header, old_blob_bytes)| {
            layout.inline_bytes() + blob_bytes <= header.inline_bytes() + old_blob_bytes
        });
        match is_no_larger || queue.is_some() {
            true => self.partition.charge(old_bytes, new_bytes),
            false => self.partition.try_charge(old_bytes, new_bytes)?,
        }
        self.place(layout, blob, queue).inspect_err(|_| self.partition.charge(new_bytes, old_bytes))
    }

    #[inline(always)]
    fn invalidate_replica(&mut self) {
        self.partition.replicas.invalidate(self.key.hash);
    }

    #[inline(always)]
    fn insert(
        &mut self,
        layout: Header,
        blob: Option<&Blob>,
        queue: Option<Queue>,
    ) -> Result<Placed, NoRoom> {
        let Partition { index, log, pool, hasher, .. } = self.partition;
        // A first page without a record would be reclaimed as slack, and taken again by each retry.
        if index.blocks() == 0 && pool.free_blocks() < BLOCKS_PER_WRITE {
            return Err(NoRoom::blocks(BLOCKS_PER_WRITE));
        }
        index.reserve(self.key.hash, ResizeContext { pool, log, hasher })?;
        let (by_ghost, hits) = match index.has_ghost(self.key.hash).then(|| pool.eviction()) {
            None => (Queue::Probation, 0),
            // Probation holds all that is protected, so that the main queue has room for the rest.
            Some(Eviction::Balanced) => (Queue::Probation, 1),
            Some(Eviction::Frequency) => (Queue::Main, 0),
        };
        let address = self.append(queue.unwrap_or(by_ghost), layout, blob)?;
        self.partition.index.insert(self.key.hash, address);
        Ok((address, hits, 0))
    }

    #[inline(always)]
    fn replace(
        &mut self,
        position: Position,
        old: Address,
        layout: Header,
        blob: Option<&Blob>,
    ) -> Result<Placed, NoRoom> {
        self.invalidate_replica();
        let old_head = self.partition.log.head(old);
        let old_header = old_head.header;
        let fits_exactly = old_header.record_bytes() == layout.record_bytes()
            && layout.head_bytes() <= old_head.bytes.len();
        if fits_exactly && blob.is_none() && old_header.is_inline() {
            self.partition.uncount(old);
            // It keeps its old place in the queue, and must not be the next to go for that.
            return Ok((old, old_header.hits().max(1), old_header.record_bytes()));
        }
        if let Some(blob) = blob.filter(|_| fits_exactly)
            && self.partition.blob_of(old_head).is_some_and(|old| old.bytes() == blob.bytes())
        {
            // First, so that it gets the number that its new head has.
            self.partition.blobs.insert(StoredBlob::adopt(blob));
            self.partition.uncount(old);
            return Ok((old, old_header.hits().max(1), old_header.record_bytes() + blob.bytes()));
        }
        let queue = match self.partition.log.queue_of(old) {
            Queue::Cold | Queue::Reserved => Queue::Probation,
            queue => queue,
        };
        let address = self.append(queue, layout, blob)?;
        self.partition.index.redirect(position, address);
        let (_, old_blob_bytes) = self.partition.uncount(old);
        self.partition.log.kill(old, old_header, old_blob_bytes);
        Ok((address, old_header.hits(), old_header.record_bytes() + old_blob_bytes))
    }

    #[inline(always)]
    fn append(
        &mut self,
        queue: Queue,
        layout: Header,
        blob: Option<&Blob>,
    ) -> Result<Address, NoRoom> {
        let blob_bytes = blob.map_or(0, Blob::bytes);
        let address =
            self.partition.log.append(queue, layout, blob_bytes, Purpose::Write, self.now)?;
        if let Some(blob) = blob {
            self.partition.blobs.insert(StoredBlob::adopt(blob));
        }
        Ok(address)
    }
}

impl<'a> Item<'a> {
    #[inline(always)]
    pub fn key(&self) -> &'a [u8] {
        self.head.key()
    }

    /// By what it takes in memory.
    #[inline]
    pub fn size_class(&self) -> SizeClass {
        SizeClass::for_item(self.head.header.key_bytes(), self.value.bytes())
    }

    /// With key and header.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.head.header.head_bytes() + self.value_bytes()
    }

    /// Wherever the value is.
    #[inline]
    pub fn value_bytes(&self) -> usize {
        self.location().map_or(self.value.bytes(), Location::value_bytes)
    }

    /// `None` if the value is in memory.
    #[inline(always)]
    pub fn location(&self) -> Option<Location> {
        self.head.location()
    }

    #[inline(always)]
    pub fn flags(&self) -> u32 {
        self.head.flags()
    }

    #[inline(always)]
    pub fn cas(&self) -> u64 {
        self.head.cas()
    }

    pub fn expiry(&self) -> Expiry {
        self.head.expiry()
    }

    pub fn marks(&self) -> Marks {
        self.head.header.marks()
    }

    /// Seconds since the item was last written or used.
    pub fn idle_seconds(&self, now: Now) -> u32 {
        self.head.header.idle_seconds(now.unix_seconds)
    }
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.blob.map_or(0, Blob::bytes) + self.inline[0].len() + self.inline[1].len()
    }

    pub fn chunks(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.blob.into_iter().flat_map(|blob| blob.chunks(0)).chain(self.inline)
    }
}
