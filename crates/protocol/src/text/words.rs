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

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = &self.0[self.0.iter().position(|&byte| byte != b' ')?..];
        let word;
        (word, self.0) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
        Some(word)
    }
}
