//! An item's key and value follow from its number, so any reply can be checked with no record of
//! what was stored, and by a later run too.

use super::Sizes;

pub(crate) const MAX_KEY_BYTES: usize = 250;
/// A value is a stretch of one text, from one of this many places. So another item's value passes
/// for the right one once in 32,768 times.
const VALUE_STARTS: usize = 1 << 15;

pub struct Items {
    key_sizes: Sizes,
    value_sizes: Sizes,
    text: Box<[u8]>,
    first_number: u64,
}

pub struct KeyBuffer([u8; MAX_KEY_BYTES]);

impl Default for KeyBuffer {
    fn default() -> Self {
        Self([b'0'; MAX_KEY_BYTES])
    }
}

impl Items {
    pub fn new(key_sizes: Sizes, value_sizes: Sizes) -> Self {
        let places = 0..(VALUE_STARTS + value_sizes.max_bytes()) as u64;
        let text = places.map(|place| b'a' + (scramble(place) % 26) as u8).collect();
        Self { key_sizes, value_sizes, text, first_number: 0 }
    }

    /// Item 0 gets the key of `first_number`, and so on, which keeps these items apart from others
    /// in the same cache.
    pub fn numbered_from(self, first_number: u64) -> Self {
        Self { first_number, ..self }
    }

    /// The number in decimal, padded with zeroes as mutilate's keys are.
    #[inline]
    pub fn key<'a>(&self, id: u64, KeyBuffer(buffer): &'a mut KeyBuffer) -> &'a [u8] {
        const MAX_DIGITS: usize = 20;
        let number = id.wrapping_add(self.first_number);
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number).as_bytes();
        buffer[MAX_KEY_BYTES - MAX_DIGITS..].fill(b'0');
        buffer[MAX_KEY_BYTES - digits.len()..].copy_from_slice(digits);
        let bytes = self.key_sizes.bytes(id, scramble(!number)).clamp(digits.len(), MAX_KEY_BYTES);
        &buffer[MAX_KEY_BYTES - bytes..]
    }

    #[inline]
    pub fn value(&self, id: u64) -> &[u8] {
        let noise = scramble(id.wrapping_add(self.first_number));
        &self.text[noise as usize % VALUE_STARTS..][..self.value_sizes.bytes(id, noise)]
    }

    pub(crate) fn max_value_bytes(&self) -> usize {
        self.text.len() - VALUE_STARTS
    }
}

/// SplitMix64. Spelt out, because items must stay the same from one release to the next.
#[inline]
fn scramble(number: u64) -> u64 {
    let bits = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_padded_and_never_cut() {
        let (items, mut buffer) = (Items::new(Sizes::fixed(4), Sizes::fixed(8)), <_>::default());
        for (id, key) in [(123_456, "123456"), (7, "0007"), (u64::MAX, "18446744073709551615")] {
            assert_eq!(items.key(id, &mut buffer), key.as_bytes());
        }
        assert_ne!(items.value(1), items.value(2));
    }

    #[test]
    fn renumbered_items_are_the_later_ones() {
        let items = || Items::new(Sizes::EtcKeys, Sizes::Between(1..=100));
        let (plain, later) = (items(), items().numbered_from(500));
        assert_eq!(later.key(7, &mut <_>::default()), plain.key(507, &mut <_>::default()));
        assert_eq!(later.value(7), plain.value(507));
    }

    #[test]
    fn etc_sizes_have_the_published_shape() {
        let (items, mut buffer) = (Items::new(Sizes::EtcKeys, Sizes::EtcValues), <_>::default());
        let share = |holds: &mut dyn FnMut(u64) -> bool| {
            (0..100_000).filter(|&id| holds(id)).count() as f64 / 100_000.0
        };
        for (share, expected) in [
            (share(&mut |id| items.value(id).len() <= 14), 0.442),
            (share(&mut |id| items.value(id).len() == 2), 0.178),
            (share(&mut |id| items.value(id).len() >= 1000), 0.036),
            (share(&mut |id| items.key(id, &mut buffer).len() < 34), 0.506),
        ] {
            assert!((share - expected).abs() < 0.006, "{share} should be about {expected}");
        }
    }
}
