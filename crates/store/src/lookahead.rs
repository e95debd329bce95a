//! Finds a batch's records ahead of time, so that their cache misses overlap.
//!
//! A lookup is a chain of misses: the bucket, the block's entry in the log's table, the record.
//! Prefetches are issued in small groups. One at a time, each would wait alone for its page walk,
//! and beyond the two dozen misses that a core can track, they are dropped.

use arrayvec::ArrayVec;

use crate::cpu::Span;
use crate::hash::KeyHash;
use crate::index::Search;
use crate::log::Address;
use crate::partition::Partition;

/// The most keys in one lookahead.
pub const MAX_LOOKAHEAD: usize = 64;
const BUCKETS_AT_ONCE: usize = 16;
const RECORDS_AT_ONCE: usize = 4;
/// Few keys lie further from their home bucket.
const MAX_PROBES: usize = 3;

/// Where a key's record probably lies.
#[derive(Clone, Copy)]
pub struct Hint {
    pub(crate) address: Address,
    /// The log's generation. The hint is void once that has changed.
    pub(crate) generation: u32,
}

/// By a key's place in its batch.
pub struct Lookahead {
    hints: [Option<Hint>; MAX_LOOKAHEAD],
    records: [Span; MAX_LOOKAHEAD],
    keys: usize,
}

impl Default for Lookahead {
    fn default() -> Self {
        Self { hints: [None; MAX_LOOKAHEAD], records: [Span::EMPTY; MAX_LOOKAHEAD], keys: 0 }
    }
}

impl Lookahead {
    /// Gives the number of keys.
    #[inline(never)]
    pub fn start<'a>(&mut self, keys: impl Iterator<Item = (&'a Partition, KeyHash)>) -> usize {
        let mut count = 0;
        let mut searches = ArrayVec::<(&Partition, Search<'_>, usize), MAX_LOOKAHEAD>::new();
        for (partition, hash) in keys {
            let place = count;
            count += 1;
            (self.hints[place], self.records[place]) = (None, Span::EMPTY);
            searches.extend(partition.index.search(hash).map(|search| (partition, search, place)));
        }
        self.keys = count;
        for _ in 0..MAX_PROBES {
            let mut unfinished = ArrayVec::new();
            for group in searches.chunks(BUCKETS_AT_ONCE) {
                group.iter().for_each(|(_, search, _)| search.prefetch());
                let mut found = ArrayVec::<_, BUCKETS_AT_ONCE>::new();
                for &(partition, search, place) in group {
                    if let Some(address) = search.first_candidate() {
                        partition.log.prefetch_block_entry(address);
                        found.push((partition, address, place));
                    } else if let Some(next) = search.next() {
                        unfinished.push((partition, next, place));
                    }
                }
                for &(partition, address, place) in &found {
                    self.hints[place] =
                        Some(Hint { address, generation: partition.log.generation() });
                    self.records[place] =
                        partition.log.span(address, partition.usual_record_bytes());
                }
            }
            if unfinished.is_empty() {
                break;
            }
            searches.clone_from(&unfinished);
        }
        self.prefetch_records(0);
        count
    }

    /// Call for each key in turn. It starts loading the records that come next.
    #[inline(always)]
    pub fn hint(&self, place: usize) -> Option<Hint> {
        if place.is_multiple_of(RECORDS_AT_ONCE) && place + RECORDS_AT_ONCE < self.keys {
            self.prefetch_records(place + RECORDS_AT_ONCE);
        }
        self.hints[place]
    }

    #[inline(never)]
    fn prefetch_records(&self, first: usize) {
        let records = &self.records[first..self.keys.min(first + RECORDS_AT_ONCE)];
        records.iter().for_each(|record| record.prefetch());
    }
}
