//! From a key's hash to its record: extendible hashing over pages of one block each.
//!
//! A full page splits in two and sparse neighbours merge, so the index grows and shrinks a block
//! at a time and is never rebuilt whole.

mod bucket;
mod resize;

use std::ops::Range;

use arrayvec::ArrayVec;

use self::bucket::{Bucket, GhostClock, SLOTS};
use self::resize::PageMove;
pub(crate) use self::resize::ResizeContext;
use crate::block::Block;
use crate::cpu;
use crate::hash::KeyHash;
use crate::log::{Address, Queue};
use crate::pool::MAX_BLOCK_BYTES;

/// Those of a page, and of the one that is moving to it.
type Addresses = ArrayVec<Address, { 2 * MAX_BLOCK_BYTES / size_of::<Bucket>() * SLOTS }>;

struct IndexPage {
    block: Block,
    len: usize,
    /// It holds the keys whose path starts with the `depth` bits of `prefix`.
    prefix: usize,
    depth: u32,
}

impl IndexPage {
    fn addresses(&self) -> impl Iterator<Item = Address> {
        self.buckets().iter().flat_map(Bucket::entries).map(|(_, address)| address)
    }

    #[inline(always)]
    fn buckets(&self) -> &[Bucket] {
        bytemuck::cast_slice(&self.block)
    }

    #[inline(always)]
    fn buckets_mut(&mut self) -> &mut [Bucket] {
        bytemuck::cast_slice_mut(&mut self.block)
    }
}

/// Where an entry lies. Good until the index is next resized.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    page: u32,
    bucket: u16,
    slot: u16,
}

impl Position {
    #[inline(always)]
    fn new(page: usize, bucket: usize, slot: usize) -> Self {
        Self { page: page as u32, bucket: bucket as u16, slot: slot as u16 }
    }
}

/// A key's way through its page, one bucket at a time.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    buckets: &'a [Bucket],
    hash: KeyHash,
    number: usize,
}

impl<'a> Search<'a> {
    #[inline(always)]
    fn bucket(self) -> &'a Bucket {
        &self.buckets[self.number]
    }

    #[inline(always)]
    pub fn prefetch(self) {
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(self.number).cast());
    }

    #[inline(always)]
    pub fn first_candidate(self) -> Option<Address> {
        self.bucket().candidates(self.hash).next().map(|slot| self.bucket().address(slot))
    }

    /// `None` if no key went on from this bucket.
    #[inline(always)]
    pub fn next(self) -> Option<Self> {
        let number = (self.number + stride(self.hash)) & (self.buckets.len() - 1);
        (self.bucket().overflowed > 0).then_some(Self { number, ..self })
    }
}

/// It is odd, so a search meets every bucket of the page once.
#[inline(always)]
fn stride(hash: KeyHash) -> usize {
    2 * usize::from(hash.tag()) + 1
}

pub(crate) struct Index {
    /// A page number for each value of a path's first `depth` bits. Empty without pages.
    directory: Vec<u32>,
    depth: u32,
    pages: Vec<IndexPage>,
    buckets_per_page: usize,
    len: usize,
    ghost_clock: GhostClock,
    moving: Option<PageMove>,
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
            moving: None,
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

    /// `None` while there is no page.
    #[inline(always)]
    pub fn search(&self, hash: KeyHash) -> Option<Search<'_>> {
        let buckets = self.pages[self.page_number(hash)?].buckets();
        Some(Search { buckets, hash, number: hash.bucket() & (buckets.len() - 1) })
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.search(hash).inspect(|search| search.prefetch());
    }

    #[inline(always)]
    pub fn find(
        &self,
        hash: KeyHash,
        mut is_wanted: impl FnMut(Address) -> bool,
    ) -> Option<(Position, Address)> {
        let mut page = self.page_number(hash)?;
        loop {
            let buckets = self.pages[page].buckets();
            for attempt in 0..self.buckets_per_page {
                let number = self.probe(hash, attempt);
                let bucket = &buckets[number];
                for slot in bucket.candidates(hash) {
                    if is_wanted(bucket.address(slot)) {
                        return Some((Position::new(page, number, slot), bucket.address(slot)));
                    }
                }
                if bucket.overflowed == 0 {
                    break;
                }
            }
            page = self.moving_into(page)?;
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

    /// With `ghost_of`, the key is remembered as evicted from that queue.
    #[inline(always)]
    pub fn remove(&mut self, hash: KeyHash, at: Position, ghost_of: Option<Queue>) {
        let page = at.page as usize;
        self.len -= 1;
        self.pages[page].len -= 1;
        for attempt in 0.. {
            let number = self.probe(hash, attempt);
            let bucket = &mut self.pages[page].buckets_mut()[number];
            if number == usize::from(at.bucket) {
                bucket.vacate(at.slot.into());
                if let Some(queue) = ghost_of.filter(|_| attempt == 0) {
                    bucket.leave_ghost(at.slot.into(), hash, queue, &mut self.ghost_clock);
                }
                return;
            }
            bucket.overflowed -= 1;
        }
    }

    /// Whether this key was evicted no more than one turnover of the partition ago.
    #[inline(always)]
    pub fn has_ghost(&self, hash: KeyHash) -> bool {
        self.search(hash).is_some_and(|home| {
            home.bucket().find_ghost(hash, self.ghost_clock, self.len as u32).is_some()
        })
    }

    /// For a read that has missed. Returns the queue that the key has a ghost of, once for each.
    #[inline]
    pub fn miss_ghost(&mut self, hash: KeyHash) -> Option<Queue> {
        let (page, home) = (self.page_number(hash)?, self.probe(hash, 0));
        let bucket = &mut self.pages[page].buckets_mut()[home];
        bucket.miss_ghost(bucket.find_ghost(hash, self.ghost_clock, self.len as u32)?)
    }

    /// All the paths that share a page with this one, and at least their entries.
    pub fn page_at(&self, path: u64) -> Option<(Range<u64>, Addresses)> {
        let number = *self.directory.get((path >> (32 - self.depth)) as usize)? as usize;
        let page = &self.pages[number];
        let [start, end] = [0, 1].map(|next| (page.prefix as u64 + next) << (32 - page.depth));
        let pages = self.moving_into(number).into_iter().chain([number]);
        Some((start..end, pages.flat_map(|page| self.pages[page].addresses()).collect()))
    }

    /// Takes the index apart. It must not be searched afterwards.
    pub fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.pages.into_iter().map(|page| page.block)
    }

    /// The page that may still hold some of this one's entries.
    #[inline(always)]
    fn moving_into(&self, page: usize) -> Option<usize> {
        self.moving.filter(|moving| moving.to == page).map(|moving| moving.from)
    }

    #[inline(always)]
    fn page_number(&self, hash: KeyHash) -> Option<usize> {
        self.directory.get((hash.page_path() >> (32 - self.depth)) as usize).map(|&n| n as usize)
    }

    #[inline(always)]
    fn probe(&self, hash: KeyHash, attempt: usize) -> usize {
        (hash.bucket() + attempt * stride(hash)) & (self.buckets_per_page - 1)
    }
}
