//! Splitting a full page and merging sparse ones.
//!
//! Slots are too small to keep hashes, so moving an entry means reading its key: a cache miss. A
//! page's entries therefore move a slice at a time, and meanwhile a search looks in both pages.

use arrayvec::ArrayVec;

use super::bucket::SLOTS;
use super::{Index, IndexPage, Position};
use crate::block::Block;
use crate::hash::{Hasher, KeyHash};
use crate::log::Log;
use crate::pool::{NoRoom, Pool, Purpose};

/// Above this, searches run over too many full buckets.
const SPLIT_PERCENT: usize = 85;
/// Up to here, a page may wait for another's move to end.
const URGENT_PERCENT: usize = 95;
const MERGE_PERCENT: usize = 75;
/// Merging starts when the index as a whole is emptier than this.
const SPARSE_PERCENT: usize = 33;
/// Each insert moves about this many entries.
const SLICE_ENTRIES: usize = 24;
const SLICES_PER_SHRINK: usize = 8;

/// The directory already names `to` for keys that may still lie in `from`.
#[derive(Clone, Copy)]
pub(super) struct PageMove {
    pub from: usize,
    pub to: usize,
    next_bucket: usize,
    empties_page: bool,
}

/// What resizing needs of the rest of a partition.
#[derive(Clone, Copy)]
pub(crate) struct ResizeContext<'a> {
    pub pool: &'a Pool,
    pub log: &'a Log,
    pub hasher: &'a Hasher,
}

impl Index {
    /// Makes sure that the next [`Self::insert`] of this key finds a slot.
    #[inline(always)]
    pub fn reserve(&mut self, hash: KeyHash, context: ResizeContext<'_>) -> Result<(), NoRoom> {
        match self.page_number(hash) {
            Some(page)
                if self.pages[page].len < self.percent_of_slots(SPLIT_PERCENT)
                    && self.moving.is_none() =>
            {
                Ok(())
            }
            _ => self.grow(hash, context),
        }
    }

    pub fn is_sparse(&self) -> bool {
        let is_merging = self.moving.is_some_and(|moving| moving.empties_page);
        let sparse_len =
            self.merge_below_len.min(self.pages.len() * self.percent_of_slots(SPARSE_PERCENT));
        is_merging || (self.pages.len() > 1 && self.len < sparse_len)
    }

    /// One step towards having a page fewer.
    pub fn shrink(&mut self, context: ResizeContext<'_>) {
        if self.moving.is_none() {
            self.start_merge();
        }
        (0..SLICES_PER_SHRINK).for_each(|_| self.move_slice(context));
    }

    #[cold]
    fn grow(&mut self, hash: KeyHash, context: ResizeContext<'_>) -> Result<(), NoRoom> {
        if self.pages.is_empty() {
            let block = context.pool.take(Purpose::Write)?;
            self.directory.push(0);
            self.add_page(block, 0, 0);
        }
        loop {
            self.move_slice(context);
            let page = self.page_number(hash).expect("there is a page");
            let percent = if self.moving.is_some() { URGENT_PERCENT } else { SPLIT_PERCENT };
            if self.pages[page].len < self.percent_of_slots(percent) {
                return Ok(());
            }
            if self.moving.is_none() {
                self.start_split(page, context.pool.take(Purpose::Write)?);
            }
        }
    }

    fn start_split(&mut self, from: usize, block: Block) {
        if self.pages[from].depth == self.depth {
            self.directory = self.directory.iter().flat_map(|&page| [page, page]).collect();
            self.depth += 1;
        }
        let old = &mut self.pages[from];
        (old.prefix, old.depth) = (old.prefix << 1, old.depth + 1);
        let (prefix, depth, to) = (old.prefix | 1, old.depth, self.pages.len());
        self.add_page(block, prefix, depth);
        self.moving = Some(PageMove { from, to, next_bucket: 0, empties_page: false });
        self.merge_below_len = usize::MAX;
    }

    fn start_merge(&mut self) {
        for _ in 0..self.pages.len() {
            self.merge_cursor = (self.merge_cursor + 1) % self.pages.len();
            let page = &self.pages[self.merge_cursor];
            let sibling = self.directory[(page.prefix ^ 1) << (self.depth - page.depth)] as usize;
            let other = &self.pages[sibling];
            if other.depth == page.depth
                && page.len + other.len <= self.percent_of_slots(MERGE_PERCENT)
            {
                let (from, to) = (sibling, self.merge_cursor);
                let page = &mut self.pages[to];
                (page.prefix, page.depth) = (page.prefix >> 1, page.depth - 1);
                self.point_directory_at(to);
                self.moving = Some(PageMove { from, to, next_bucket: 0, empties_page: true });
                return;
            }
        }
        self.merge_below_len = self.len / 2;
    }

    fn move_slice(&mut self, ResizeContext { pool, log, hasher }: ResizeContext<'_>) {
        let Some(mut moving @ PageMove { from, .. }) = self.moving else { return };
        let mut entries = ArrayVec::<_, { SLICE_ENTRIES + SLOTS }>::new();
        while entries.len() < SLICE_ENTRIES && moving.next_bucket < self.buckets_per_page {
            let at = |slot| Position::new(from, moving.next_bucket, slot);
            let bucket = &self.pages[from].buckets()[moving.next_bucket];
            entries.extend(bucket.entries().map(|(slot, address)| (at(slot), address)));
            moving.next_bucket += 1;
        }
        log.prefetch_heads(entries.iter().map(|&(_, address)| address));
        for (at, address) in entries {
            let hash = hasher.hash(log.head(address).key());
            // One that stays may now have room nearer its home.
            if self.page_number(hash) != Some(from) || self.probe(hash, 0) != at.bucket.into() {
                self.remove(hash, at, None);
                self.insert(hash, address);
            }
        }
        self.moving = Some(moving).filter(|moving| moving.next_bucket < self.buckets_per_page);
        if self.moving.is_none() && moving.empties_page {
            pool.release([self.pages.swap_remove(from).block]);
            if from < self.pages.len() {
                self.point_directory_at(from);
            }
        }
    }

    fn add_page(&mut self, mut block: Block, prefix: usize, depth: u32) {
        block.fill(0);
        self.pages.push(IndexPage { block, len: 0, prefix, depth });
        self.point_directory_at(self.pages.len() - 1);
    }

    fn point_directory_at(&mut self, number: usize) {
        let page = &self.pages[number];
        let spare_bits = self.depth - page.depth;
        self.directory[page.prefix << spare_bits..][..1 << spare_bits].fill(number as u32);
    }

    /// A number of entries, as a share of one page's slots.
    #[inline(always)]
    fn percent_of_slots(&self, percent: usize) -> usize {
        self.buckets_per_page * SLOTS * percent / 100
    }
}
