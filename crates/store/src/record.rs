//! How an item lies in the log.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 8 | [`Header`]: lengths, bits, and the second of last access |
//! | 4 | expiry |
//! | 4 | low half of the serial number |
//! | 1 to 255 | key |
//! | 0, 1, 2 or 12 | its high half; with 12, that takes 4 and the cas id follows |
//! | 0, 1, 2 or 4 | client flags |
//! | 0, 4 or 15 | blob number; or in a stub, the value's location and the read clock at its last read |
//! | the rest | the value, or what follows its blob |
//!
//! A serial number orders a partition's writes. It is the cas id too, unless a client chose that.
//!
//! Everything before the value is the record's head, which never crosses a block boundary.

use std::ops::Range;

use tessera_flash::Location;

const EXPIRY: Range<usize> = 8..12;
const SERIAL_LOW: Range<usize> = 12..16;
pub(crate) const FIXED_BYTES: usize = 16;
pub(crate) const STUB_BYTES: usize = Location::BYTES + 1;
pub(crate) const MAX_HEAD_BYTES: usize = FIXED_BYTES + 255 + 16 + STUB_BYTES;
/// The width that says that the cas id is stored apart.
const APART: usize = 3;
pub(crate) const MAX_HITS: u8 = 3;

/// The Unix second from which an item is gone. Ask [`crate::Liveness`] whether it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry(pub u32);

impl Expiry {
    pub const NEVER: Self = Self(u32::MAX);
}

/// Facts about an item that clients can see and the store only keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    pub const FETCHED: Self = Self(1);
    pub const STALE: Self = Self(2);
    pub const WIN_SENT: Self = Self(4);
    pub const BINARY_KEY: Self = Self(8);

    #[inline]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Those of these marks that `kept` has too.
    #[inline]
    pub fn only(self, kept: Self) -> Self {
        Self(self.0 & kept.0)
    }

    /// These marks if `condition` holds, and else none.
    #[inline]
    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self(0) }
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn then(self, bits: u32) -> Self {
        Self { shift: self.shift + self.bits, bits }
    }

    const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }
}

const KEY_BYTES: Field = Field { shift: 0, bits: 8 };
const INLINE_BYTES: Field = KEY_BYTES.then(14);
const SERIAL_WIDTH: Field = INLINE_BYTES.then(2);
const FLAGS_WIDTH: Field = SERIAL_WIDTH.then(2);
const HAS_BLOB: Field = FLAGS_WIDTH.then(1);
/// The value is on flash.
const IS_STUB: Field = HAS_BLOB.then(1);
/// The two above as one number.
const VALUE_ELSEWHERE: Field = FLAGS_WIDTH.then(2);
/// The widths and those two as one number.
const OPTIONAL_FIELDS: Field = INLINE_BYTES.then(6);
const DEAD: Field = IS_STUB.then(1);
const HITS: Field = DEAD.then(2);
const MARKS: Field = HITS.then(4);
/// Wraps after 17 years.
const ACCESSED: Field = MARKS.then(29);

#[derive(Clone, Copy)]
pub(crate) struct Header(u64);

impl Header {
    #[inline(always)]
    pub fn read(head: &[u8]) -> Self {
        Self(u64::from_le_bytes(*head.first_chunk().expect("a record starts with its header")))
    }

    #[inline(always)]
    pub fn write(self, head: &mut [u8]) {
        head[..8].copy_from_slice(&self.0.to_le_bytes());
    }

    #[inline(always)]
    fn get(self, field: Field) -> usize {
        ((self.0 >> field.shift) & field.max()) as usize
    }

    #[inline(always)]
    fn set(self, field: Field, value: u64) -> Self {
        Self(self.0 & !(field.max() << field.shift) | (value & field.max()) << field.shift)
    }

    #[inline(always)]
    pub fn key_bytes(self) -> usize {
        self.get(KEY_BYTES)
    }

    #[inline(always)]
    pub fn inline_bytes(self) -> usize {
        self.get(INLINE_BYTES)
    }

    #[inline(always)]
    fn serial_high_at(self) -> usize {
        FIXED_BYTES + self.key_bytes()
    }

    #[inline(always)]
    fn flags_at(self) -> usize {
        self.serial_high_at() + serial_bytes(self.get(SERIAL_WIDTH))
    }

    #[inline(always)]
    fn blob_at(self) -> usize {
        self.flags_at() + width_bytes(self.get(FLAGS_WIDTH))
    }

    #[inline(always)]
    pub fn head_bytes(self) -> usize {
        /// By [`OPTIONAL_FIELDS`].
        const OPTIONAL_BYTES: [u8; 64] = {
            let (mut table, mut bits) = ([0; 64], 0);
            while bits < table.len() {
                let place_bytes = (bits >> 4 & 1) * size_of::<u32>() + (bits >> 5) * STUB_BYTES;
                table[bits] =
                    (serial_bytes(bits & 3) + width_bytes(bits >> 2 & 3) + place_bytes) as u8;
                bits += 1;
            }
            table
        };
        self.serial_high_at() + usize::from(OPTIONAL_BYTES[self.get(OPTIONAL_FIELDS)])
    }

    #[inline(always)]
    pub fn record_bytes(self) -> usize {
        self.head_bytes() + self.inline_bytes()
    }

    #[inline(always)]
    pub fn is_dead(self) -> bool {
        self.get(DEAD) == 1
    }

    pub fn dead(self) -> Self {
        self.set(DEAD, 1)
    }

    /// Uses since the record was last kept by eviction, up to [`MAX_HITS`].
    #[inline(always)]
    pub fn hits(self) -> u8 {
        self.get(HITS) as u8
    }

    #[inline(always)]
    pub fn with_hits(self, hits: u8) -> Self {
        self.set(HITS, hits.min(MAX_HITS).into())
    }

    #[inline(always)]
    pub fn marks(self) -> Marks {
        Marks(self.get(MARKS) as u8)
    }

    #[inline(always)]
    pub fn with_marks(self, marks: Marks) -> Self {
        self.set(MARKS, marks.0.into())
    }

    #[inline(always)]
    pub fn accessed_at(self, unix_seconds: u32) -> Self {
        self.set(ACCESSED, unix_seconds.into())
    }

    #[inline(always)]
    pub fn used(self, marks: Marks, is_hit: bool, unix_seconds: u32) -> Self {
        let hit = u64::from(self.hits() < MAX_HITS && is_hit) << HITS.shift;
        Self((self.0 + hit) | u64::from(marks.0) << MARKS.shift).accessed_at(unix_seconds)
    }

    /// This layout, with the other's hits, marks and time of access.
    pub fn with_state_of(self, other: Self) -> Self {
        let layout_bits = (1 << HITS.shift) - 1;
        Self(self.0 & layout_bits | other.0 & !layout_bits)
    }

    #[inline(always)]
    pub fn has_blob(self) -> bool {
        self.get(HAS_BLOB) == 1
    }

    #[inline(always)]
    pub fn is_stub(self) -> bool {
        self.get(IS_STUB) == 1
    }

    /// For a layout without a value.
    #[inline(always)]
    pub fn stub_if(self, is_stub: bool) -> Self {
        Self(self.0 | u64::from(is_stub) << IS_STUB.shift)
    }

    /// Whether the record has the whole value.
    #[inline(always)]
    pub fn is_inline(self) -> bool {
        self.get(VALUE_ELSEWHERE) == 0
    }

    pub fn idle_seconds(self, unix_seconds: u32) -> u32 {
        let idle = unix_seconds.wrapping_sub(self.get(ACCESSED) as u32) & ACCESSED.max() as u32;
        // The last user may have been a thread whose clock had already ticked.
        if u64::from(idle) > ACCESSED.max() / 2 { 0 } else { idle }
    }
}

#[inline(always)]
const fn width_bytes(code: usize) -> usize {
    (1 << code) >> 1
}

#[inline(always)]
const fn serial_bytes(code: usize) -> usize {
    if code == APART { size_of::<u32>() + size_of::<u64>() } else { code }
}

#[inline(always)]
fn width_code(number: u32) -> u64 {
    u64::from(number > 0) + u64::from(number > 0xff) + u64::from(number > 0xffff)
}

#[inline(always)]
fn read_word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(bytes.try_into().expect("the field has four bytes"))
}

#[inline(always)]
fn read_number(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte))
}

#[inline(always)]
fn write_number(bytes: &mut [u8], number: u32) {
    bytes.iter_mut().zip(number.to_le_bytes()).for_each(|(place, byte)| *place = byte);
}

/// The head of a record in the log.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub header: Header,
    /// From the start of the record to the end of its block.
    pub bytes: &'a [u8],
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { header: Header::read(bytes), bytes }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        &self.bytes[FIXED_BYTES..self.header.serial_high_at()]
    }

    /// For keys of the usual lengths, this takes a third of what a call to `memcmp` does.
    #[inline(always)]
    pub fn has_key(self, key: &[u8]) -> bool {
        let own = self.key();
        if own.len() != key.len() {
            return false;
        }
        let differs = |at: usize| {
            let word = |bytes: &[u8]| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
            word(own) ^ word(key)
        };
        match key.len() {
            bytes @ 16..=32 => {
                differs(0) | differs(8) | differs(bytes - 16) | differs(bytes - 8) == 0
            }
            bytes @ 8..16 => differs(0) | differs(bytes - 8) == 0,
            _ => own == key,
        }
    }

    #[inline(always)]
    pub fn expiry(self) -> Expiry {
        Expiry(read_word(&self.bytes[EXPIRY]))
    }

    #[inline(always)]
    pub fn serial_low(self) -> u32 {
        read_word(&self.bytes[SERIAL_LOW])
    }

    #[inline(always)]
    pub fn serial(self) -> u64 {
        let high_bytes = width_bytes(self.header.get(SERIAL_WIDTH));
        let high = read_number(&self.bytes[self.header.serial_high_at()..][..high_bytes]);
        u64::from(high) << 32 | u64::from(self.serial_low())
    }

    #[inline(always)]
    pub fn cas(self) -> u64 {
        if self.header.get(SERIAL_WIDTH) != APART {
            return self.serial();
        }
        let field = self.bytes[..self.header.flags_at()].last_chunk();
        u64::from_le_bytes(*field.expect("the head has the field"))
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        if self.header.get(FLAGS_WIDTH) == 0 {
            return 0;
        }
        read_number(&self.bytes[self.header.flags_at()..self.header.blob_at()])
    }

    /// `None` unless it is a stub.
    #[inline(always)]
    pub fn location(self) -> Option<Location> {
        let field = || self.bytes[self.header.blob_at()..].first_chunk().expect("a stub has it");
        self.header.is_stub().then(|| Location::from_bytes(field()))
    }

    #[inline(always)]
    pub fn blob_number(self) -> Option<usize> {
        self.header
            .has_blob()
            .then(|| read_word(&self.bytes[self.header.blob_at()..][..4]) as usize)
    }
}

#[inline]
pub(crate) fn write_expiry(head: &mut [u8], expiry: Expiry) {
    write_number(&mut head[EXPIRY], expiry.0);
}

pub(crate) fn write_location(stub: &mut [u8], location: Location) {
    let at = Header::read(stub).blob_at();
    stub[at..][..Location::BYTES].copy_from_slice(&location.to_bytes());
}

/// It means nothing until the stub has a hit.
pub(crate) fn read_clock_mut(stub: &mut [u8]) -> &mut u8 {
    &mut stub[Header::read(stub).blob_at() + Location::BYTES]
}

/// A head that is yet to be written.
pub(crate) struct NewHead<'a> {
    pub key: &'a [u8],
    pub expiry: Expiry,
    pub serial: u64,
    pub cas: u64,
    pub flags: u32,
    pub blob_number: Option<usize>,
}

impl NewHead<'_> {
    /// The header that says how long each field is.
    #[inline]
    pub fn layout(&self, inline_bytes: usize) -> Header {
        assert!(
            self.key.len() as u64 <= KEY_BYTES.max() && inline_bytes as u64 <= INLINE_BYTES.max()
        );
        let serial_width = if self.cas == self.serial {
            width_code((self.serial >> 32) as u32)
        } else {
            APART as u64
        };
        Header(0)
            .set(KEY_BYTES, self.key.len() as u64)
            .set(INLINE_BYTES, inline_bytes as u64)
            .set(SERIAL_WIDTH, serial_width)
            .set(FLAGS_WIDTH, width_code(self.flags))
            .set(HAS_BLOB, self.blob_number.is_some().into())
    }

    #[inline(always)]
    pub fn write(&self, header: Header, head: &mut [u8]) {
        header.write(head);
        write_expiry(head, self.expiry);
        write_number(&mut head[SERIAL_LOW], self.serial as u32);
        head[FIXED_BYTES..header.serial_high_at()].copy_from_slice(self.key);
        if header.get(SERIAL_WIDTH) != 0 {
            let field = &mut head[header.serial_high_at()..header.flags_at()];
            write_number(field, (self.serial >> 32) as u32);
            if let Some(apart) = field.last_chunk_mut() {
                *apart = self.cas.to_le_bytes();
            }
        }
        write_number(&mut head[header.flags_at()..header.blob_at()], self.flags);
        if let Some(number) = self.blob_number {
            write_number(&mut head[header.blob_at()..header.head_bytes()], number as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_field_reads_back(
            key in prop::collection::vec(any::<u8>(), 1..=255),
            (serial, serial_shift, chosen) in (any::<u64>(), 0..64, any::<Option<u64>>()),
            (flags, flags_shift) in (any::<u32>(), 0..32),
            blob_number in prop::option::of(0..u32::MAX as usize),
            (expiry, now) in (any::<u32>(), 0..u32::MAX - 9),
            (marks, inline_bytes) in (0..16u8, 0..16384usize),
        ) {
            let (serial, flags) = (serial >> serial_shift, flags >> flags_shift);
            let (cas, expiry) = (chosen.unwrap_or(serial), Expiry(expiry));
            let new = NewHead { key: &key, expiry, serial, cas, flags, blob_number };
            let header = new.layout(inline_bytes).with_hits(2).with_marks(Marks(marks));
            let mut bytes = vec![0xaa; header.head_bytes()];
            new.write(header.accessed_at(now), &mut bytes);

            let head = Head::new(&bytes);
            prop_assert_eq!(
                (head.key(), head.expiry(), head.cas(), head.flags(), head.blob_number()),
                (&key[..], expiry, cas, flags, blob_number)
            );
            prop_assert_eq!(head.serial(), serial);
            let header = head.header;
            prop_assert_eq!(
                (header.inline_bytes(), header.hits(), header.marks(), header.is_dead()),
                (inline_bytes, 2, Marks(marks), false)
            );
            prop_assert_eq!(header.idle_seconds(now + 9), 9);
            prop_assert_eq!(header.idle_seconds(now.wrapping_sub(1)), 0);
        }
    }
}
