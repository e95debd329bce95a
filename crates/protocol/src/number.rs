//! memcached reads numbers in two ways, and clients can tell: most fields take digits alone, while
//! a store's flags and exptime, and stored counters, follow C's `strtol`.

/// Digits only, within the range of `T`.
#[inline]
pub(crate) fn unsigned<T: TryFrom<u64>>(word: &[u8]) -> Option<T> {
    if word.is_empty() {
        return None;
    }
    let mut sum = 0u64;
    for byte in word {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        sum = sum.checked_mul(10)?.checked_add(digit.into())?;
    }
    sum.try_into().ok()
}

/// Digits with an optional minus.
pub(crate) fn signed(word: &[u8]) -> Option<i32> {
    match word {
        [b'-', digits @ ..] => (-unsigned::<i64>(digits)?).try_into().ok(),
        digits => unsigned(digits),
    }
}

/// Blanks, a sign, digits, and anything after a further blank. Returns (negative, magnitude).
#[inline(always)]
fn c_style(text: &[u8]) -> Option<(bool, u64)> {
    unsigned(text).map(|plain| (false, plain)).or_else(|| with_sign_or_blanks(text))
}

#[cold]
fn with_sign_or_blanks(text: &[u8]) -> Option<(bool, u64)> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t'..=b'\r');
    let text = &text[text.iter().position(|byte| !is_blank(byte))?..];
    let word = text.split(|byte| is_blank(byte) || *byte == 0).next()?;
    match word {
        [b'-', digits @ ..] => Some((true, unsigned(digits)?)),
        [b'+', digits @ ..] | digits => Some((false, unsigned(digits)?)),
    }
}

/// The number in a stored value, as `incr` and `decr` read it.
#[inline]
pub fn parse_counter(value: &[u8]) -> Option<u64> {
    c_style(value).and_then(|(negative, number)| (!negative || number == 0).then_some(number))
}

/// Keeps the low 32 bits, as memcached does.
#[inline(always)]
pub(crate) fn store_flags(word: &[u8]) -> Option<u32> {
    parse_counter(word).map(|flags| flags as u32)
}

/// Keeps the low 32 bits, as memcached does.
#[inline(always)]
pub(crate) fn store_exptime(word: &[u8]) -> Option<i32> {
    let (negative, magnitude) = c_style(word)?;
    let magnitude = i64::try_from(magnitude).ok()?;
    Some(if negative { -magnitude } else { magnitude } as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_read_like_strtoull() {
        for (text, expected) in [
            ("0", Some(0)),
            ("  +12 apples", Some(12)),
            ("9 ", Some(9)),
            ("18446744073709551615", Some(u64::MAX)),
            ("18446744073709551616", None),
            ("12apples", None),
            ("-1", None),
            (" ", None),
            ("", None),
        ] {
            assert_eq!(parse_counter(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn strict_numbers_keep_to_their_range() {
        for (text, expected) in [
            ("-2147483648", Some(i32::MIN)),
            ("2147483647", Some(i32::MAX)),
            ("2147483648", None),
            ("+1", None),
            ("1x", None),
        ] {
            assert_eq!(signed(text.as_bytes()), expected, "{text:?}");
        }
    }
}
