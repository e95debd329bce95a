//! What a partition holds of each namespace.
//!
//! When the namespaces change, it counts its records again, a block at a time. Meanwhile a record
//! is in the figures only if its block has had its turn.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Namespaces;
use crate::blob::Blob;
use crate::log::{Address, Queue};
use crate::partition::Partition;
use crate::record::Head;

/// A partition leaves unreported at most this fraction of what it holds, or of its part of a reserve.
const RESOLUTION: usize = 64;
const FREE_BLOCKS_PER_STEP: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceCounts {
    pub items: u64,
    /// In memory.
    pub bytes: u64,
    pub flash_bytes: u64,
    pub writes: u64,
    pub evictions: u64,
}

impl AddAssign for NamespaceCounts {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.bytes += other.bytes;
        self.flash_bytes += other.flash_bytes;
        self.writes += other.writes;
        self.evictions += other.evictions;
    }
}

pub(crate) struct Census {
    pub(super) namespaces: Arc<Namespaces>,
    /// By number.
    pub(super) shares: Box<[Share]>,
    /// The records below this address have been counted.
    counted_below: u32,
}

const ALL_COUNTED: u32 = u32::MAX;

/// A partition's share of one namespace.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    counts: NamespaceCounts,
    /// Of its bytes. A reserve does not cover them.
    stub_bytes: u64,
    /// Its resident bytes at its last report.
    reported_bytes: i64,
    /// It reports again when they leave this range, given as its start and its length.
    tolerated_bytes: (i64, u64),
    least_tolerance_bytes: i64,
    /// Below this, its items are kept. Zero without a reserve.
    pub kept_bytes: i64,
}

/// A record's address, and what it and its blob take.
pub(crate) type Footprint = (Address, usize);

impl Census {
    #[inline(always)]
    pub fn number_of(&self, key: &[u8]) -> usize {
        self.namespaces.number_of(key)
    }

    /// Records that an item of a namespace has changed from `old` to `new`.
    #[inline(always)]
    pub fn change(
        &mut self,
        number: usize,
        old: Option<Footprint>,
        new: Option<Footprint>,
    ) -> &mut NamespaceCounts {
        let (share, counted_below) = (&mut self.shares[number], self.counted_below);
        if let Some((_, bytes)) = old.filter(|(address, _)| address.0 < counted_below) {
            share.counts.items -= 1;
            share.counts.bytes -= bytes as u64;
        }
        if let Some((_, bytes)) = new.filter(|(address, _)| address.0 < counted_below) {
            share.counts.items += 1;
            share.counts.bytes += bytes as u64;
        }
        if (share.resident_bytes() - share.tolerated_bytes.0) as u64 > share.tolerated_bytes.1 {
            share.report(&self.namespaces, number);
        }
        &mut share.counts
    }

    /// Call it too when a record that may be a stub comes or goes, and before [`Self::change`].
    #[inline(never)]
    pub fn change_stub(&mut self, address: Address, record: Head<'_>, change: i64) {
        if let Some(location) = record.location().filter(|_| address.0 < self.counted_below) {
            let share = &mut self.shares[self.namespaces.number_of(record.key())];
            let add = |sum: u64, bytes: usize| sum.wrapping_add_signed(change * bytes as i64);
            share.stub_bytes = add(share.stub_bytes, record.header.record_bytes());
            share.counts.flash_bytes = add(share.counts.flash_bytes, location.value_bytes());
        }
    }

    pub fn count_flush(&mut self) {
        for (number, share) in self.shares.iter_mut().enumerate() {
            (share.counts, share.stub_bytes) = (share.counts.events(), 0);
            share.report(&self.namespaces, number);
        }
        self.finish_counting();
    }

    pub fn reset_events(&mut self) {
        self.shares.iter_mut().for_each(|one| (one.counts.writes, one.counts.evictions) = (0, 0));
    }

    fn counts(&self) -> Vec<NamespaceCounts> {
        self.shares.iter().map(|share| share.counts).collect()
    }

    fn finish_counting(&mut self) {
        if std::mem::replace(&mut self.counted_below, ALL_COUNTED) != ALL_COUNTED {
            // A partition that takes the place of one which an upgrade took comes too late to count.
            let less = |count: usize| count.checked_sub(1);
            _ = self.namespaces.uncounted.fetch_update(SeqCst, SeqCst, less);
        }
    }
}

impl NamespaceCounts {
    fn events(self) -> Self {
        Self { writes: self.writes, evictions: self.evictions, ..Self::default() }
    }
}

impl Share {
    fn new(counts: NamespaceCounts, reserve_bytes: usize, partitions: usize) -> Self {
        // Without a reserve, nobody reads its reports.
        let tolerance_bytes =
            if reserve_bytes == 0 { 1 << 60 } else { reserve_bytes / RESOLUTION / partitions };
        Self {
            counts,
            least_tolerance_bytes: tolerance_bytes as i64,
            // The other partitions may have less than they have reported.
            kept_bytes: (reserve_bytes + reserve_bytes / (RESOLUTION / 2 - 1)) as i64,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn unreported_bytes(&self) -> i64 {
        self.resident_bytes() - self.reported_bytes
    }

    #[inline(always)]
    fn resident_bytes(&self) -> i64 {
        self.counts.bytes.wrapping_sub(self.stub_bytes) as i64
    }

    #[cold]
    fn report(&mut self, namespaces: &Namespaces, number: usize) {
        namespaces.held_bytes[number].fetch_add(self.unreported_bytes(), Relaxed);
        self.reported_bytes = self.resident_bytes();
        let tolerance = self.least_tolerance_bytes.max(self.reported_bytes / RESOLUTION as i64);
        self.tolerated_bytes = (self.reported_bytes - tolerance, 2 * tolerance as u64);
    }
}

impl Partition {
    /// By the numbers of `namespaces`.
    pub fn namespace_counts(&self, namespaces: &Namespaces) -> Box<[NamespaceCounts]> {
        match &self.census {
            Some(census) => namespaces.carry_over(&census.namespaces, &census.counts()),
            None => vec![NamespaceCounts::default(); namespaces.list.len()].into(),
        }
    }

    /// While this holds, the figures of items and bytes are too low.
    #[inline(always)]
    pub fn is_counting(&self) -> bool {
        self.census.as_ref().is_some_and(|census| census.counted_below != ALL_COUNTED)
    }

    #[cold]
    pub(crate) fn follow_namespaces(&mut self) {
        let namespaces = self.pool.namespaces();
        let is_known = match &self.census {
            Some(census) => Arc::ptr_eq(&census.namespaces, &namespaces),
            None => namespaces.list.is_empty(),
        };
        if is_known {
            return;
        }
        let (old, partitions) = (self.namespace_counts(&namespaces), self.pool.partitions());
        let shares = (old.iter().zip(&namespaces.list))
            .map(|(old, one)| Share::new(old.events(), one.reserve_bytes, partitions));
        let census = Census { shares: shares.collect(), namespaces, counted_below: 0 };
        self.census = (!census.shares.is_empty()).then(|| census.into());
        self.reserved.invalidate(self.log.queue_blocks(Queue::Reserved));
        self.count_block();
    }

    /// Counts the records of one more block.
    pub(crate) fn count_block(&mut self) {
        let Some(mut census) = self.census.take() else { return };
        let mut numbers =
            self.log.block_number(Address(census.counted_below))..self.log.block_limit();
        let block = numbers.by_ref().take(FREE_BLOCKS_PER_STEP).find_map(|one| self.log.held(one));
        census.counted_below = self.log.start_of(numbers.start).0;
        for address in block.into_iter().flat_map(|block| self.log.live_in(block)) {
            let head = self.log.head(address);
            census.change_stub(address, head, 1);
            census.change(census.number_of(head.key()), None, Some(self.footprint(address)));
        }
        if numbers.is_empty() {
            census.finish_counting();
        }
        self.census = Some(census);
    }

    /// For a record that has just been copied, and has yet to be killed.
    #[cold]
    pub(crate) fn count_move(&mut self, from: Address, to: Address) {
        if let Some(mut census) = self.census.take() {
            let [old, new] = [from, to].map(|address| self.log.head(address));
            census.change_stub(from, old, -1);
            census.change_stub(to, new, 1);
            let [old_footprint, new_footprint] = [from, to].map(|one| Some(self.footprint(one)));
            census.change(census.number_of(new.key()), old_footprint, new_footprint);
            self.census = Some(census);
        }
    }

    fn footprint(&self, address: Address) -> Footprint {
        let head = self.log.head(address);
        (address, head.header.record_bytes() + self.blob_of(head).map_or(0, Blob::bytes))
    }
}
