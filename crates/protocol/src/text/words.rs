use crate::Style;

/// Words between runs of spaces. A tab is part of a word.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(pub &'a [u8]);

impl Words<'_> {
    pub fn has_more(&self) -> bool {
        self.0.iter().any(|&byte| byte != b' ')
    }

    #[inline]
    pub fn style(&self) -> Style {
        let end = self.0.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        Style { quiet: self.0[..end].ends_with(b" noreply"), ..Style::default() }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = &self.0[self.0.iter().position(|&byte| byte != b' ')?..];
        let word;
        (word, self.0) = rest.split_at(word_bytes(rest));
        Some(word)
    }
}

/// Most words are a digit or two, for which a call to `memchr` costs several times this.
#[inline(always)]
fn word_bytes(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let (eights, rest) = text.as_chunks::<8>();
    for (number, eight) in eights.iter().enumerate() {
        // Spaces become zero, and the lowest byte that borrows is the first of them.
        let bytes = u64::from_le_bytes(*eight) ^ (ONES * u64::from(b' '));
        let spaces = bytes.wrapping_sub(ONES) & !bytes & (ONES << 7);
        if spaces != 0 {
            return 8 * number + spaces.trailing_zeros() as usize / 8;
        }
    }
    8 * eights.len() + rest.iter().position(|&byte| byte == b' ').unwrap_or(rest.len())
}
