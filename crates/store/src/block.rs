//! Cuts mapped memory into blocks that are owned like boxes.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw, UncheckedAdvice};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Address space only: pages become resident as blocks are first written.
const REGION_BYTES: usize = 32 * HUGE_PAGE_BYTES;

/// Page-aligned bytes that nothing else refers to.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    mapping: Arc<MmapRaw>,
}

impl Block {
    /// Gives its pages back to the kernel, as far as that lets us. It stays usable, and reads zero.
    pub fn discard(&mut self) {
        let offset = self.start.as_ptr().addr() - self.mapping.as_ptr().addr();
        // With larger pages, the neighbours' bytes would go too.
        if !self.len.is_multiple_of(page_size::get()) {
            return;
        }
        // Or the kernel would fill the hole again, to make a huge page.
        let _ = self.mapping.advise(Advice::NoHugePage);
        // SAFETY: the range is whole pages of this block alone, and it is borrowed mutably.
        let _ = unsafe {
            self.mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, self.len)
        };
    }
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
        Some(Block { start, len, mapping: Arc::clone(&self.mapping) })
    }
}
