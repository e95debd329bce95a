//! Items on their way from the source to their partitions.

use std::num::{NonZeroU16, NonZeroU64};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_flash::Location;

use crate::blob::ValueBuilder;
use crate::contents::EvictionState;
use crate::entry::{BLOCKS_PER_WRITE, NewItem};
use crate::hash::{Hasher, Key, KeyHash, PartitionId};
use crate::liveness::Liveness;
use crate::partition::Partition;
use crate::pool::{NoRoom, Now};
use crate::record::{Expiry, Marks};

/// What the source has said about some keys.
pub struct Shipment {
    /// Holds each key, with its value behind it.
    pub bytes: Vec<u8>,
    answers: Vec<Answer>,
    hasher: Hasher,
    partitions: NonZeroU16,
}

/// An item at the source, without its key and value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incoming {
    pub value_bytes: usize,
    /// Its value is a [`Location`] on flash.
    pub is_stub: bool,
    pub flags: u32,
    pub expiry: Expiry,
    pub marks: Marks,
    /// `None` for a new one.
    pub cas: Option<NonZeroU64>,
    /// `None` if it is to count as a new write.
    pub eviction: Option<EvictionState>,
}

struct Answer {
    hash: KeyHash,
    key: Range<usize>,
    /// `None` if the source lacks the key.
    item: Option<Incoming>,
}

impl Shipment {
    pub fn new(hasher: Hasher, partitions: NonZeroU16) -> Self {
        Self { bytes: Vec::new(), answers: Vec::new(), hasher, partitions }
    }

    /// `key` is within [`Self::bytes`].
    #[inline]
    pub fn add(&mut self, key: Range<usize>, item: Option<Incoming>) {
        self.answers.push(Answer { hash: self.hasher.hash(&self.bytes[key.clone()]), key, item });
    }

    pub fn add_absent(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.add(self.bytes.len() - key.len()..self.bytes.len(), None);
    }

    /// How many answers it has. They are numbered from zero.
    pub fn answers(&self) -> usize {
        self.answers.len()
    }

    #[inline]
    pub fn partition_of(&self, answer: usize) -> PartitionId {
        self.answers[answer].hash.partition(self.partitions)
    }

    #[inline]
    fn key(&self, answer: &Answer) -> Key<'_> {
        Key { bytes: &self.bytes[answer.key.clone()], hash: answer.hash }
    }
}

impl Partition {
    pub fn prefetch_answer(&self, shipment: &Shipment, answer: usize) {
        self.index.prefetch(shipment.answers[answer].hash);
    }

    /// Takes one answer in, and gives the bytes that this has stored. Those who wait for it are
    /// added to `to_wake`. With `drops_item`, it is as if the source lacked the key.
    pub fn install(
        &mut self,
        (shipment, answer): (&Shipment, usize),
        drops_item: bool,
        to_wake: &mut Vec<u16>,
        now: Now,
    ) -> Result<usize, NoRoom> {
        let answer = &shipment.answers[answer];
        let (key, mut stored_bytes) = (shipment.key(answer), 0);
        if !self.knows(key, now) {
            if let Some(item) = answer.item.filter(|_| !drops_item) {
                let value = &shipment.bytes[answer.key.end..][..item.value_bytes];
                stored_bytes = self.store_incoming(key, item, value, now)?;
            }
            if drops_item {
                self.pool.warming.dropped_items.fetch_add(1, Relaxed);
            }
            match stored_bytes {
                0 => self.record_absence(key.hash),
                _ => _ = self.pool.warming.stored_items.fetch_add(1, Relaxed),
            }
        }
        self.record_answer(key.hash, to_wake);
        Ok(stored_bytes)
    }

    /// Gives zero if the item is no longer live.
    fn store_incoming(
        &mut self,
        key: Key<'_>,
        Incoming { is_stub, flags, expiry, marks, cas, eviction, .. }: Incoming,
        value: &[u8],
        now: Now,
    ) -> Result<usize, NoRoom> {
        let item = NewItem { flags, expiry, marks, cas, blob: None, inline: value };
        if !Liveness::of_saved(&item, None, now).is_live() {
            return Ok(0);
        }
        let write = |partition: &mut Self, item: NewItem<'_>| {
            partition.entry(key, now).write_with(item, eviction, None).map(|one| one.grown_bytes)
        };
        if is_stub {
            return self.store_stub(key, item, eviction, now);
        }
        if value.len() <= self.pool.max_inline_bytes() {
            return write(self, item);
        }
        // Failing gives the blob's blocks back, so the next try needs those as well.
        let blocks = value.len().div_ceil(self.pool.block_bytes()) + BLOCKS_PER_WRITE;
        let mut builder = ValueBuilder::new(Arc::clone(&self.pool), value.len(), Vec::new());
        builder.reserve(value.len()).map_err(|_| NoRoom::blocks(blocks))?;
        builder.push(value);
        let (blob, tail) = builder.finish();
        write(self, NewItem { blob: blob.as_ref(), inline: &tail, ..item })
            .map_err(|lack| NoRoom { blocks, ..lack })
    }

    fn store_stub(
        &mut self,
        key: Key<'_>,
        stub: NewItem<'_>,
        eviction: Option<EvictionState>,
        now: Now,
    ) -> Result<usize, NoRoom> {
        let location = stub.inline.try_into().ok().map(Location::from_bytes);
        let adopt = |location: &Location| {
            self.pool.flash().is_some_and(|flash| flash.adopt(*location, key.bytes.len()))
        };
        let Some((eviction, location)) = eviction.zip(location).filter(|(_, at)| adopt(at)) else {
            return Ok(0);
        };
        let restored =
            self.restore_stub(key, (NewItem { inline: &[], ..stub }, location), eviction, now);
        if let Some(flash) = self.pool.flash().filter(|_| restored.is_err()) {
            flash.release(location, key.bytes.len());
        }
        restored.map(|()| key.bytes.len() + Location::BYTES)
    }
}
