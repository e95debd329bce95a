//! The two instructions that safe Rust does not offer.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// Addresses to prefetch. Nothing is read through them, so they may outlive their memory.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: usize,
    end: usize,
}

impl Span {
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    #[inline(always)]
    pub fn new(start: *const u8, bytes: usize) -> Self {
        Self { start: start.addr() & !(CACHE_LINE_BYTES - 1), end: start.addr() + bytes }
    }

    #[inline(always)]
    pub fn prefetch(self) {
        let mut line = self.start;
        while line < self.end {
            prefetch(std::ptr::without_provenance(line));
            line += CACHE_LINE_BYTES;
        }
    }
}

/// Starts loading these bytes.
#[inline]
pub fn prefetch_bytes(bytes: &[u8]) {
    Span::new(bytes.as_ptr(), bytes.len()).prefetch();
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) address,
            options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// A bit for each of the bytes that equals `wanted`.
#[inline(always)]
pub(crate) fn matching_bytes(bytes: &[u8; 16], wanted: u8) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly `bytes`.
    unsafe {
        let bytes = x86::_mm_loadu_si128(bytes.as_ptr().cast());
        x86::_mm_movemask_epi8(x86::_mm_cmpeq_epi8(bytes, x86::_mm_set1_epi8(wanted as i8))) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().rev().fold(0, |mask, &byte| mask << 1 | u16::from(byte == wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_matching_byte_has_its_bit_at_any_alignment() {
        let text = b"abcabcabcabcabcabc";
        prefetch_bytes(text);
        let mask = |start: usize| matching_bytes(text[start..].first_chunk().unwrap(), b'a');
        assert_eq!([0, 1, 2].map(mask), [0x9249, 0x4924, 0x2492]);
    }
}
