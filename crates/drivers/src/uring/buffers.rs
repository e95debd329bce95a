//! The buffers that the kernel picks from when data arrives, so that idle connections need none.
//!
//! The kernel uses them in rotation. So it is offered only as many as turns need: the others would
//! be resident for nothing, and each request would land in memory that has left the CPU's caches.

use std::io;
use std::mem::ManuallyDrop;

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use memmap2::{MmapMut, UncheckedAdvice};

use crate::completion::BUFFER_BYTES;

pub(super) const GROUP: u16 = 0;
const COUNT: u16 = 128;
const FEWEST_IN_USE: u16 = 16;
/// Fewer are used once so many buffers have been consumed in turns that needed under a quarter.
const QUIET_BUFFERS: u32 = 1024;
/// Most requests fill only a buffer's first line. A page apart, those would share a cache set.
const STRIDE_BYTES: usize = BUFFER_BYTES + 64;
const ENTRIES_BYTES: usize = COUNT as usize * size_of::<BufRingEntry>();

/// The memory is never unmapped, since the kernel may write to it for as long as the ring lives.
pub(super) struct Buffers {
    mapping: ManuallyDrop<MmapMut>,
    entries: *mut BufRingEntry,
    data: *mut u8,
    tail: u16,
    /// Only buffers with lower numbers are offered.
    in_use: u16,
    /// A bit for each buffer that is not on offer, and that no completion has named.
    retired: u128,
    consumed_in_turn: u16,
    consumed_while_quiet: u32,
}

impl Buffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        let mapping = MmapMut::map_anon(ENTRIES_BYTES + usize::from(COUNT) * STRIDE_BYTES)?;
        let mut mapping = ManuallyDrop::new(mapping);
        let start = mapping.as_mut_ptr();
        // SAFETY: the mapping is page-aligned, begins with space for the entries, and stays.
        unsafe { submitter.register_buf_ring_with_flags(start as u64, COUNT, GROUP, 0)? };
        let mut buffers = Self {
            mapping,
            entries: start.cast(),
            data: start.wrapping_add(ENTRIES_BYTES),
            tail: 0,
            in_use: 0,
            retired: u128::MAX,
            consumed_in_turn: 0,
            consumed_while_quiet: 0,
        };
        buffers.use_more(FEWEST_IN_USE);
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
        self.consumed_in_turn += 1;
        if number < self.in_use { self.offer(number) } else { self.retire(number) }
    }

    /// Call when a receive has found none.
    pub fn use_twice_as_many(&mut self) {
        self.use_more(COUNT.min(2 * self.in_use));
    }

    /// Lets the kernel use the buffers that were put back. Call it once a turn.
    #[inline]
    pub fn publish(&mut self) {
        let consumed = std::mem::take(&mut self.consumed_in_turn);
        if consumed > self.in_use / 4 || self.in_use == FEWEST_IN_USE {
            self.consumed_while_quiet = 0;
        } else if self.consumed_while_quiet < QUIET_BUFFERS {
            self.consumed_while_quiet += u32::from(consumed);
        } else {
            (self.in_use, self.consumed_while_quiet) = (self.in_use / 2, 0);
        }
        // SAFETY: `entries` is the registered ring, and `offer` filled each entry up to the tail.
        unsafe { BufRingEntry::publish_tail(self.entries, self.tail) };
    }

    #[cold]
    fn use_more(&mut self, count: u16) {
        for number in std::mem::replace(&mut self.in_use, count)..count {
            if self.retired >> number & 1 == 1 {
                self.retired &= !(1 << number);
                self.offer(number);
            }
        }
        self.consumed_while_quiet = 0;
    }

    #[cold]
    fn retire(&mut self, number: u16) {
        self.retired |= 1 << number;
        let start = ENTRIES_BYTES + usize::from(self.in_use) * STRIDE_BYTES;
        let unused = start.next_multiple_of(page_size::get())..self.mapping.len();
        if self.retired == u128::MAX << self.in_use && !unused.is_empty() {
            // SAFETY: these pages hold only retired buffers, which neither we nor the kernel use. If
            // the advice is refused, as under `-k`, they merely stay resident.
            let _ = unsafe {
                self.mapping.unchecked_advise_range(
                    UncheckedAdvice::DontNeed,
                    unused.start,
                    unused.len(),
                )
            };
        }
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
