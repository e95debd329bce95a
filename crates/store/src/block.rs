//! Divides mapped memory into blocks that are owned like boxes.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Address space only: pages become resident as blocks are first written.
const MAX_REGION_BYTES: usize = 512 * HUGE_PAGE_BYTES;
const PREFAULT_AHEAD_BYTES: usize = 2 * HUGE_PAGE_BYTES;

/// A NUMA node, or `None` for any.
pub type Node = Option<u16>;

/// Page-aligned bytes that nothing else refers to.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: u32,
    node: Node,
    mapping: Arc<MmapRaw>,
}

impl Block {
    pub fn node(&self) -> Node {
        self.node
    }

    /// Gives its pages back to the kernel, as far as that lets us. It stays usable, and reads zero.
    pub fn discard(&mut self) {
        // With larger pages, the neighbours' bytes would go too.
        if !self.len().is_multiple_of(page_size::get()) {
            return;
        }
        // Or the kernel would fill the hole again, to make a huge page.
        let _ = self.mapping.advise(Advice::NoHugePage);
        // Locked pages refuse the first, and Linux before 5.18 does not know the second.
        _ = [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED].into_iter().any(|advice| {
            // SAFETY: the range is whole pages of this block alone, and it is borrowed mutably.
            unsafe { libc::madvise(self.start.as_ptr().cast(), self.len as usize, advice) == 0 }
        });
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
        // SAFETY: `Arena::allocate` gave these bytes of the mapping to this block alone, the block
        // keeps the mapping alive, and anonymous memory starts out initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl DerefMut for Block {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
    }
}

/// Where new blocks come from: mapped regions, seen as one run of bytes.
pub(crate) struct Arena {
    node: Node,
    /// The kernel would not bind it to its node, so the thread that uses a page must touch it first.
    needs_first_touch: bool,
    /// Each with the part of the run that it holds.
    regions: Vec<(Range<usize>, Arc<MmapRaw>)>,
    allocated_bytes: usize,
    /// What lies before this is resident, or about to be.
    prefaulted_bytes: usize,
}

/// Bytes that are soon to be allocated, and whose page faults can be taken now.
pub(crate) struct PrefaultRange {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Arena {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            needs_first_touch: false,
            regions: Vec::new(),
            allocated_bytes: 0,
            prefaulted_bytes: 0,
        }
    }

    pub fn node(&self) -> Node {
        self.node
    }

    /// `len` is the same power of two each time.
    pub fn allocate(&mut self, len: usize, budget_bytes: usize) -> io::Result<Block> {
        let (mapping, offset) = self.place(self.allocated_bytes, budget_bytes)?;
        let start = NonNull::new(mapping.as_mut_ptr().wrapping_add(offset));
        self.allocated_bytes += len;
        let start = start.expect("a mapping does not wrap around");
        Ok(Block { start, len: len as u32, node: self.node, mapping })
    }

    pub fn needs_prefault(&self, budget_bytes: usize) -> bool {
        self.allocated_bytes > 0
            && !self.needs_first_touch
            && self.prefault_from() < budget_bytes.min(self.allocated_bytes + PREFAULT_AHEAD_BYTES)
    }

    /// Call only if it [`Self::needs_prefault`].
    pub fn next_prefault_range(&mut self, budget_bytes: usize) -> io::Result<PrefaultRange> {
        let start = self.prefault_from();
        self.prefaulted_bytes = start + HUGE_PAGE_BYTES;
        let (mapping, offset) = self.place(start, budget_bytes)?;
        Ok(PrefaultRange { mapping, offset, len: HUGE_PAGE_BYTES.min(budget_bytes - start) })
    }

    fn prefault_from(&self) -> usize {
        self.prefaulted_bytes.max(self.allocated_bytes.next_multiple_of(HUGE_PAGE_BYTES))
    }

    fn place(&mut self, at: usize, budget_bytes: usize) -> io::Result<(Arc<MmapRaw>, usize)> {
        while self.mapped_bytes() <= at {
            self.map_region(budget_bytes.saturating_sub(self.mapped_bytes()))?;
        }
        let found = self.regions.partition_point(|(range, _)| range.end <= at);
        let (range, mapping) = &self.regions[found];
        Ok((Arc::clone(mapping), first_huge_page(mapping) + at - range.start))
    }

    fn mapped_bytes(&self) -> usize {
        self.regions.last().map_or(0, |(range, _)| range.end)
    }

    /// It takes no more address space than the budget needs, and less if the kernel grants less.
    fn map_region(&mut self, left_bytes: usize) -> io::Result<()> {
        let mut bytes = left_bytes.clamp(1, MAX_REGION_BYTES).next_multiple_of(HUGE_PAGE_BYTES);
        let mapping = loop {
            match MmapMut::map_anon(bytes + HUGE_PAGE_BYTES) {
                Ok(mapping) => break MmapRaw::from(mapping),
                Err(cause) if bytes == HUGE_PAGE_BYTES => return Err(cause),
                Err(_) => bytes = (bytes / 2).next_multiple_of(HUGE_PAGE_BYTES),
            }
        };
        // A huge page at the budget's end would be resident beyond it.
        let huge_bytes = left_bytes.min(bytes) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        // A kernel without transparent huge pages refuses, and small pages work as well.
        if !cfg!(miri) {
            let _ = mapping.advise(Advice::NoHugePage);
            let _ = mapping.advise_range(Advice::HugePage, first_huge_page(&mapping), huge_bytes);
        }
        self.needs_first_touch |= self.node.is_some_and(|node| bind(&mapping, node).is_err());
        let start = self.mapped_bytes();
        self.regions.push((start..start + bytes, Arc::new(mapping)));
        Ok(())
    }
}

fn first_huge_page(mapping: &MmapRaw) -> usize {
    mapping.as_ptr().align_offset(HUGE_PAGE_BYTES)
}

/// A preference only: a node that is full gives way to another.
fn bind(mapping: &MmapRaw, node: u16) -> io::Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    // The kernel reads one bit fewer than it is told, hence the spare word.
    let mut mask = vec![0 as libc::c_ulong; usize::from(node) / BITS + 2];
    mask[usize::from(node) / BITS] = 1 << (usize::from(node) % BITS);
    let (start, len, mode) = (mapping.as_ptr(), mapping.len(), libc::MPOL_PREFERRED as usize);
    // SAFETY: the mask has as many bits as we say, and a policy changes no byte of the mapping.
    let result = unsafe {
        libc::syscall(libc::SYS_mbind, start, len, mode, mask.as_ptr(), mask.len() * BITS, 0usize)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl PrefaultRange {
    /// Changes no byte. Linux refuses before 5.14, and the first write then takes the fault.
    pub fn make_resident(self) {
        let _ = self.mapping.advise_range(Advice::PopulateWrite, self.offset, self.len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET_BYTES: usize = 4 * HUGE_PAGE_BYTES;

    #[test]
    fn blocks_do_not_overlap_and_outlive_their_arena() {
        let mut arena = Arena::new(None);
        let mut blocks = [(); 3].map(|()| arena.allocate(4096, BUDGET_BYTES).unwrap());
        drop(arena);
        std::thread::scope(|threads| {
            for (byte, block) in (1..).zip(&mut blocks) {
                threads.spawn(move || block.fill(byte));
            }
        });
        assert!((1..).zip(&blocks).all(|(byte, block)| **block == [byte; 4096]));
    }

    #[test]
    fn a_region_is_bound_to_its_node_or_else_left_to_first_touch() {
        for node in [0, 1000] {
            let mut arena = Arena::new(Some(node));
            let block = arena.allocate(4096, BUDGET_BYTES).unwrap();
            let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap_or_default();
            let start = |line: &&str| usize::from_str_radix(line.split(' ').next().unwrap(), 16);
            let ours = maps.lines().rfind(|line| start(line).unwrap() <= block.as_ptr().addr());
            let is_bound = ours.is_some_and(|line| line.contains(&format!(" prefer:{node}")));
            assert_eq!(is_bound, arena.needs_prefault(BUDGET_BYTES), "node {node}");
        }
    }
}
