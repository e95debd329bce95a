//! The buffers that the kernel picks from when data arrives, so that idle connections need none.

use std::io;

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use memmap2::MmapMut;

use crate::completion::BUFFER_BYTES;

pub(super) const GROUP: u16 = 0;
const COUNT: u16 = 128;
/// Most requests fill only a buffer's first line. A page apart, those would share a cache set.
const STRIDE_BYTES: usize = BUFFER_BYTES + 64;
const ENTRIES_BYTES: usize = COUNT as usize * size_of::<BufRingEntry>();

/// The memory is never unmapped, since the kernel may write to it for as long as the ring lives.
pub(super) struct Buffers {
    entries: *mut BufRingEntry,
    data: *mut u8,
    tail: u16,
}

impl Buffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        let mapping = MmapMut::map_anon(ENTRIES_BYTES + usize::from(COUNT) * STRIDE_BYTES)?;
        let start = std::mem::ManuallyDrop::new(mapping).as_mut_ptr();
        // SAFETY: the mapping is page-aligned, begins with space for the entries, and stays.
        unsafe { submitter.register_buf_ring_with_flags(start as u64, COUNT, GROUP, 0)? };
        let data = start.wrapping_add(ENTRIES_BYTES);
        let mut buffers = Self { entries: start.cast(), data, tail: 0 };
        (0..COUNT).for_each(|number| buffers.offer(number));
        buffers.publish();
        Ok(buffers)
    }

    /// Shows what a completion brought, and puts the buffer back.
    ///
    /// # Safety
    ///
    /// A completion named this buffer and length, and it has not been consumed since.
    #[inline(always)]
    pub unsafe fn consume(&mut self, number: u16, len: usize, read: impl FnOnce(&[u8])) {
        assert!(number < COUNT && len <= BUFFER_BYTES);
        // SAFETY: the bytes lie within the mapping, and the kernel leaves a buffer alone from its
        // completion until we publish it again.
        read(unsafe { std::slice::from_raw_parts(self.start_of(number), len) });
        self.offer(number);
    }

    /// Lets the kernel use the buffers that were put back.
    #[inline]
    pub fn publish(&mut self) {
        // SAFETY: `entries` is the registered ring, and `offer` filled each entry up to the tail.
        unsafe { BufRingEntry::publish_tail(self.entries, self.tail) };
    }

    #[inline(always)]
    fn offer(&mut self, number: u16) {
        // SAFETY: the index is within the ring. There are as many entries as buffers and we hold
        // one buffer, so the kernel is done with this entry. It reads entries only inside our own
        // system calls, because task work is deferred.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.start_of(number) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(number);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline(always)]
    fn start_of(&self, number: u16) -> *mut u8 {
        self.data.wrapping_add(usize::from(number) * STRIDE_BYTES)
    }
}
