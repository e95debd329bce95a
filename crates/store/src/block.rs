//! Cuts mapped memory into blocks that are owned like boxes.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Address space only: pages become resident as blocks are first written.
const REGION_BYTES: usize = 32 * HUGE_PAGE_BYTES;

/// Page-aligned bytes that nothing else refers to.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    _mapping: Arc<MmapRaw>,
}

// SAFETY: a block is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: a shared block only reads.
unsafe impl Sync for Block {}

impl Deref for Block {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: `Region::cut` gave these bytes of the mapping to this block alone, the block
        // keeps the mapping alive, and anonymous memory starts out initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Block {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

pub(crate) struct Region {
    mapping: Arc<MmapRaw>,
    uncut: std::ops::Range<usize>,
}

impl Region {
    pub fn map() -> io::Result<Self> {
        let mapping = MmapRaw::from(MmapMut::map_anon(REGION_BYTES + HUGE_PAGE_BYTES)?);
        // A kernel without transparent huge pages refuses, and small pages work as well.
        let _ = mapping.advise(Advice::HugePage);
        let first = mapping.as_ptr().align_offset(HUGE_PAGE_BYTES);
        Ok(Self { mapping: Arc::new(mapping), uncut: first..first + REGION_BYTES })
    }

    pub fn cut(&mut self, len: usize) -> Option<Block> {
        if self.uncut.len() < len {
            return None;
        }
        let start = NonNull::new(self.mapping.as_mut_ptr().wrapping_add(self.uncut.start))?;
        self.uncut.start += len;
        Some(Block { start, len, _mapping: Arc::clone(&self.mapping) })
    }
}
