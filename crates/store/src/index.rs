//! From a key's hash to its record: extendible hashing over pages of one block each.
//!
//! A full page splits in two and sparse neighbours merge, so the index grows and shrinks a block
//! at a time and is never rebuilt whole.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::block::Block;
use crate::bucket::{Bucket, GhostClock, SLOTS};
use crate::cpu;
use crate::hash::{Hasher, KeyHash};
use crate::log::{Address, Log};
use crate::pool::{MAX_BLOCK_BYTES, NoRoom, Pool, Purpose};

const MAX_PAGE_SLOTS: usize = MAX_BLOCK_BYTES / size_of::<Bucket>() * SLOTS;
/// Above this, searches run over too many full buckets.
const SPLIT_PERCENT: usize = 85;
const MERGE_PERCENT: usize = 75;
/// Merging starts when the index as a whole is emptier than this.
const SPARSE_PERCENT: usize = 33;
const REHASH_LOOKAHEAD: usize = 16;

struct Page {
    block: Block,
    len: usize,
    /// It holds the keys whose path starts with the `depth` bits of `prefix`.
    prefix: usize,
    depth: u32,
}

impl Page {
    fn addresses(&self) -> ArrayVec<Address, MAX_PAGE_SLOTS> {
        self.buckets().iter().flat_map(Bucket::addresses).collect()
    }

    #[inline(always)]
    fn buckets(&self) -> &[Bucket] {
        bytemuck::cast_slice(&self.block)
    }

    #[inline(always)]
    fn buckets_mut(&mut self) -> &mut [Bucket] {
        bytemuck::cast_slice_mut(&mut self.block)
    }

    fn clear(&mut self) {
        self.block.fill(0);
        self.len = 0;
    }
}

/// Where an entry lies. Good until the index next splits or merges.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    page: u32,
    bucket: u16,
    slot: u16,
}

pub(crate) struct Index {
    /// A page number for each value of a path's first `depth` bits. Empty without pages.
    directory: Vec<u32>,
    depth: u32,
    pages: Vec<Page>,
    buckets_per_page: usize,
    len: usize,
    ghost_clock: GhostClock,
    merge_cursor: usize,
    /// Lowered when no pair of pages could merge, so that we do not keep looking.
    merge_below_len: usize,
}

impl Index {
    pub fn new(block_bytes: usize) -> Self {
        Self {
            directory: Vec::new(),
            depth: 0,
            pages: Vec::new(),
            buckets_per_page: block_bytes / size_of::<Bucket>(),
            len: 0,
            ghost_clock: GhostClock::default(),
            merge_cursor: 0,
            merge_below_len: usize::MAX,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn blocks(&self) -> usize {
        self.pages.len()
    }

    /// The first bucket that a search for this key looks at.
    #[inline(always)]
    pub fn home(&self, hash: KeyHash) -> Option<&Bucket> {
        let page = &self.pages[self.page_number(hash)?];
        Some(&page.buckets()[self.probe(hash, 0)])
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        if let Some(page) = self.page_number(hash) {
            let offset = self.probe(hash, 0) * size_of::<Bucket>();
            cpu::prefetch(self.pages[page].block.as_ptr().wrapping_add(offset));
        }
    }

    #[inline(always)]
    pub fn find(
        &self,
        hash: KeyHash,
        mut is_wanted: impl FnMut(Address) -> bool,
    ) -> Option<(Position, Address)> {
        let page = self.page_number(hash)?;
        let buckets = self.pages[page].buckets();
        for attempt in 0..self.buckets_per_page {
            let number = self.probe(hash, attempt);
            let bucket = &buckets[number];
            for slot in bucket.candidates(hash) {
                if is_wanted(bucket.address(slot)) {
                    let at =
                        Position { page: page as u32, bucket: number as u16, slot: slot as u16 };
                    return Some((at, bucket.address(slot)));
                }
            }
            if bucket.overflowed == 0 {
                break;
            }
        }
        None
    }

    /// Makes sure that the next [`Self::insert`] of this key finds a slot.
    #[inline]
    pub fn reserve(
        &mut self,
        hash: KeyHash,
        pool: &Pool,
        log: &Log,
        hasher: &Hasher,
    ) -> Result<(), NoRoom> {
        loop {
            match self.page_number(hash) {
                Some(page) if self.pages[page].len < self.share(SPLIT_PERCENT) => return Ok(()),
                Some(page) => self.split(page, pool.take(Purpose::Write)?, log, hasher),
                None => {
                    let block = pool.take(Purpose::Write)?;
                    self.directory.push(0);
                    self.add_page(block, 0, 0);
                }
            }
        }
    }

    #[inline]
    pub fn insert(&mut self, hash: KeyHash, address: Address) {
        let page = self.page_number(hash).expect("room was reserved");
        self.len += 1;
        self.pages[page].len += 1;
        for attempt in 0.. {
            let number = self.probe(hash, attempt);
            let bucket = &mut self.pages[page].buckets_mut()[number];
            if bucket.insert(hash, address, self.ghost_clock) {
                return;
            }
            bucket.overflowed += 1;
        }
    }

    #[inline]
    pub fn redirect(&mut self, at: Position, address: Address) {
        let buckets = self.pages[at.page as usize].buckets_mut();
        buckets[usize::from(at.bucket)].set_address(at.slot.into(), address);
    }

    #[inline]
    pub fn remove(&mut self, hash: KeyHash, at: Position, leave_ghost: bool) {
        let page = at.page as usize;
        self.len -= 1;
        self.pages[page].len -= 1;
        for attempt in 0.. {
            let number = self.probe(hash, attempt);
            let bucket = &mut self.pages[page].buckets_mut()[number];
            if number == usize::from(at.bucket) {
                bucket.vacate(at.slot.into());
                if leave_ghost && attempt == 0 {
                    bucket.leave_ghost(at.slot.into(), hash, &mut self.ghost_clock);
                }
                return;
            }
            bucket.overflowed -= 1;
        }
    }

    /// Whether this key was evicted unused no more than one turnover of the partition ago.
    #[inline]
    pub fn has_ghost(&self, hash: KeyHash) -> bool {
        self.home(hash).is_some_and(|home| home.has_ghost(hash, self.ghost_clock, self.len as u32))
    }

    pub fn is_sparse(&self) -> bool {
        self.pages.len() > 1
            && self.len < self.merge_below_len.min(self.pages.len() * self.share(SPARSE_PERCENT))
    }

    /// Merges one pair of pages, and gives up the block that this frees.
    pub fn shrink(&mut self, log: &Log, hasher: &Hasher) -> Option<Block> {
        for _ in 0..self.pages.len() {
            self.merge_cursor = (self.merge_cursor + 1) % self.pages.len();
            let page = &self.pages[self.merge_cursor];
            let sibling = self.directory[(page.prefix ^ 1) << (self.depth - page.depth)] as usize;
            let other = &self.pages[sibling];
            if other.depth == page.depth && page.len + other.len <= self.share(MERGE_PERCENT) {
                let (kept, dropped) =
                    (sibling.min(self.merge_cursor), sibling.max(self.merge_cursor));
                return Some(self.merge(kept, dropped, log, hasher));
            }
        }
        self.merge_below_len = self.len / 2;
        None
    }

    /// The page that holds a path: all the paths that it covers, and its entries.
    pub fn page_at(&self, path: u64) -> Option<(Range<u64>, ArrayVec<Address, MAX_PAGE_SLOTS>)> {
        let page = &self.pages[*self.directory.get((path >> (32 - self.depth)) as usize)? as usize];
        let [start, end] = [0, 1].map(|next| (page.prefix as u64 + next) << (32 - page.depth));
        Some((start..end, page.addresses()))
    }

    /// Takes the index apart. It must not be searched afterwards.
    pub fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.pages.into_iter().map(|page| page.block)
    }

    #[cold]
    fn split(&mut self, page: usize, block: Block, log: &Log, hasher: &Hasher) {
        if self.pages[page].depth == self.depth {
            self.directory = self.directory.iter().flat_map(|&page| [page, page]).collect();
            self.depth += 1;
        }
        let addresses = self.drain(page);
        let old = &mut self.pages[page];
        (old.prefix, old.depth) = (old.prefix << 1, old.depth + 1);
        let (prefix, depth) = (old.prefix | 1, old.depth);
        self.add_page(block, prefix, depth);
        self.reinsert(&addresses, log, hasher);
        self.merge_below_len = usize::MAX;
    }

    fn merge(&mut self, kept: usize, dropped: usize, log: &Log, hasher: &Hasher) -> Block {
        let addresses = self.drain(dropped);
        let page = &mut self.pages[kept];
        (page.prefix, page.depth) = (page.prefix >> 1, page.depth - 1);
        self.point_directory_at(kept);
        let block = self.pages.swap_remove(dropped).block;
        if dropped < self.pages.len() {
            self.point_directory_at(dropped);
        }
        self.reinsert(&addresses, log, hasher);
        block
    }

    fn add_page(&mut self, block: Block, prefix: usize, depth: u32) {
        let mut page = Page { block, len: 0, prefix, depth };
        page.clear();
        self.pages.push(page);
        self.point_directory_at(self.pages.len() - 1);
    }

    fn point_directory_at(&mut self, number: usize) {
        let page = &self.pages[number];
        let spare_bits = self.depth - page.depth;
        self.directory[page.prefix << spare_bits..][..1 << spare_bits].fill(number as u32);
    }

    fn drain(&mut self, page: usize) -> ArrayVec<Address, MAX_PAGE_SLOTS> {
        let page = &mut self.pages[page];
        let addresses = page.addresses();
        self.len -= page.len;
        page.clear();
        addresses
    }

    /// Slots are too small to keep hashes, so these come from the keys again.
    fn reinsert(&mut self, addresses: &[Address], log: &Log, hasher: &Hasher) {
        for (number, &address) in addresses.iter().enumerate() {
            if let Some(&later) = addresses.get(number + REHASH_LOOKAHEAD) {
                log.prefetch(later, cpu::CACHE_LINE_BYTES);
            }
            self.insert(hasher.hash(log.head(address).key()), address);
        }
    }

    #[inline(always)]
    fn page_number(&self, hash: KeyHash) -> Option<usize> {
        self.directory.get((hash.page_path() >> (32 - self.depth)) as usize).map(|&n| n as usize)
    }

    /// The stride is odd, so a search meets every bucket of the page once.
    #[inline(always)]
    fn probe(&self, hash: KeyHash, attempt: usize) -> usize {
        (hash.bucket() + attempt * (2 * usize::from(hash.tag()) + 1)) & (self.buckets_per_page - 1)
    }

    /// A number of entries, as a share of one page's slots.
    #[inline(always)]
    fn share(&self, percent: usize) -> usize {
        self.buckets_per_page * SLOTS * percent / 100
    }
}
