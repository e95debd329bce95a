//! An item in the file: these fields, then its key and its value.

use std::io::Read;
use std::num::NonZeroU64;

use tessera_flash::Location;
use tessera_store::{Blob, EvictionState, Expiry, Incoming, Item, Marks, NewItem, Queue};

use crate::LoadError;
use crate::clocks::ClockOffset;
use crate::frame::field;

pub const FIXED_BYTES: usize = 27;
const MAX_KEY_BYTES: usize = 250;
/// From the lowest bit. The store's own bits may change, and these may not.
const MARKS: [Marks; 4] = [Marks::FETCHED, Marks::STALE, Marks::WIN_SENT, Marks::BINARY_KEY];
const IS_IN_MAIN_QUEUE: u8 = 1 << MARKS.len();
/// The value's location on flash stands in its place.
const IS_STUB: u8 = IS_IN_MAIN_QUEUE << 1;

#[derive(Clone, Copy)]
pub struct SavedItem {
    pub key_bytes: usize,
    pub value_bytes: usize,
    pub is_stub: bool,
    pub flags: u32,
    expiry: Expiry,
    cas: Option<NonZeroU64>,
    marks: Marks,
    pub eviction: EvictionState,
}

/// All but a value that is in memory.
#[inline]
pub fn write(item: &Item<'_>, eviction: EvictionState, out: &mut Vec<u8>) {
    let marks = (0..).zip(MARKS).map(|(bit, mark)| u8::from(item.marks().contains(mark)) << bit);
    let bits = marks.sum::<u8>() | (u8::from(eviction.queue == Queue::Main) * IS_IN_MAIN_QUEUE);
    let location = item.location();
    let (bits, value_bytes) =
        location.map_or((bits, item.value.bytes()), |_| (bits | IS_STUB, Location::BYTES));
    out.extend([item.key().len() as u8, bits, eviction.hits]);
    for number in [value_bytes as u32, item.flags(), item.expiry().0, eviction.used_at] {
        out.extend(number.to_le_bytes());
    }
    out.extend(item.cas().to_le_bytes());
    out.extend(item.key());
    location.inspect(|location| out.extend(location.to_bytes()));
}

impl SavedItem {
    /// Its key and value are within the `unread_bytes`, which it starts.
    #[inline]
    pub fn read(
        from: &mut impl Read,
        unread_bytes: usize,
        clock_offset: ClockOffset,
    ) -> Result<Self, LoadError> {
        const OVERRUN: LoadError = LoadError::Damaged("an item overruns its frame");
        let beyond_bytes = unread_bytes.checked_sub(FIXED_BYTES).ok_or(OVERRUN)?;
        let mut fixed = &field::<FIXED_BYTES>(from)?[..];
        let [key_bytes, bits, hits] = field(&mut fixed)?;
        let mut number = || field(&mut fixed).map(u32::from_le_bytes);
        let (value_bytes, flags, expiry, used_at) = (number()?, number()?, number()?, number()?);
        let (key_bytes, value_bytes) = (usize::from(key_bytes), value_bytes as usize);
        if !(1..=MAX_KEY_BYTES).contains(&key_bytes) {
            return Err(LoadError::Damaged("a key has an impossible length"));
        }
        let is_stub = bits & IS_STUB != 0;
        if is_stub && value_bytes != Location::BYTES {
            return Err(LoadError::Damaged("a location on flash has an impossible length"));
        }
        if key_bytes + value_bytes > beyond_bytes {
            return Err(OVERRUN);
        }
        let marks = (0..).zip(MARKS).map(|(bit, mark)| mark.only_if(bits >> bit & 1 == 1));
        // Eviction would move an item with hits to the main queue anyway.
        let is_in_main = bits & IS_IN_MAIN_QUEUE != 0 || hits > 0;
        let queue = if is_in_main { Queue::Main } else { Queue::Probation };
        Ok(Self {
            key_bytes,
            value_bytes,
            is_stub,
            flags,
            expiry: Expiry(if Expiry(expiry) == Expiry::NEVER {
                expiry
            } else {
                clock_offset.apply(expiry)
            }),
            cas: NonZeroU64::new(u64::from_le_bytes(field(&mut fixed)?)),
            marks: marks.fold(Marks::default(), Marks::with),
            eviction: EvictionState { queue, hits, used_at: clock_offset.apply(used_at) },
        })
    }

    #[inline]
    pub fn incoming(&self) -> Incoming {
        let Self { value_bytes, is_stub, flags, expiry, marks, cas, eviction, .. } = *self;
        Incoming { value_bytes, is_stub, flags, expiry, marks, cas, eviction: Some(eviction) }
    }

    #[inline]
    pub fn item<'a>(&self, blob: Option<&'a Blob>, inline: &'a [u8]) -> NewItem<'a> {
        let Self { flags, expiry, marks, cas, .. } = *self;
        NewItem { flags, expiry, marks, cas, blob, inline }
    }
}
