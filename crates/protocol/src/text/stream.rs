//! Finds lines in the stream, and the keys of a get within a line.

use memchr::{memchr, memchr2, memrchr};

use super::line::{self, Line};
use crate::parser::{Boundary, CRLF, State, skip, step, with_value};
use crate::{
    Command, Error, Exptime, Fetch, Limits, MAX_KEY_BYTES, Operation, Reply, Request, Scratch,
    Step, Style,
};

/// Only a get may run longer than this without a line end.
const MAX_UNFINISHED_LINE_BYTES: usize = 2048;
/// A get line up to this long is checked whole, so that a bad key voids all of it. A longer one is
/// answered as it arrives, which is what lets a multiget have any number of keys.
const MAX_BUFFERED_LINE_BYTES: usize = 16 * 1024;
const MIN_LINE_BYTES: usize = 4;

pub(crate) fn is_overlong(unparsed: &[u8], allows_gets: bool) -> bool {
    unparsed.len() > MAX_UNFINISHED_LINE_BYTES
        && !(allows_gets && is_get(unparsed))
        && memchr(b'\n', unparsed).is_none()
}

#[inline(always)]
pub(crate) fn command_line<'a>(
    input: &'a [u8],
    limits: &Limits,
    scratch: &'a mut Scratch,
) -> Option<Step<'a>> {
    let window = &input[..input.len().min(MAX_BUFFERED_LINE_BYTES)];
    let Some(end) = memchr(b'\n', window) else {
        return (window.len() == MAX_BUFFERED_LINE_BYTES).then(|| long_line(window, scratch))?;
    };
    let (text, line_bytes) = (without_cr(&input[..end]), end + 1);
    let bad_format = Request::error(Error::BadFormat, Style::default());
    if line_bytes < MIN_LINE_BYTES {
        return step(bad_format, line_bytes, State::Line);
    }
    match line::parse(text, scratch) {
        Line::Storage { request: Request::Command(command), value_bytes } => {
            with_value(command, (input, line_bytes, value_bytes), limits, Boundary::Line)
        }
        Line::Storage { request, value_bytes } => {
            step(request, line_bytes, skip(value_bytes + CRLF.len(), Boundary::Line))
        }
        Line::Whole(request) => step(request, line_bytes, State::Line),
        Line::Keys { keys_at, .. } if has_overlong_word(&text[keys_at..]) => {
            step(bad_format, line_bytes, State::Line)
        }
        Line::Keys { touch, with_cas, keys_at } => {
            step(Request::Skipped, keys_at, State::Keys { touch, with_cas })
        }
    }
}

#[cold]
fn long_line<'a>(start: &'a [u8], scratch: &'a mut Scratch) -> Option<Step<'a>> {
    match is_get(start).then(|| line::parse(start, scratch)) {
        Some(Line::Keys { touch, with_cas, keys_at }) => {
            step(Request::Skipped, keys_at, State::Keys { touch, with_cas })
        }
        Some(Line::Whole(refusal)) => step(refusal, start.len(), State::SkipLine),
        _ => step(Request::CLOSE_ON_ERROR, start.len(), State::SkipLine),
    }
}

#[inline(always)]
pub(crate) fn next_key(input: &[u8], touch: Option<Exptime>, with_cas: bool) -> Option<Step<'_>> {
    let (more_keys, style) = (State::Keys { touch, with_cas }, Style::default());
    let spaces = input.iter().position(|&byte| byte != b' ').unwrap_or(input.len());
    if spaces > 0 {
        return step(Request::Skipped, spaces, more_keys);
    }
    let overlong = || step(Request::error(Error::BadFormat, style), 0, State::SkipLine);
    let Some(end) = memchr2(b' ', b'\n', input) else {
        return if without_cr(input).len() > MAX_KEY_BYTES { overlong() } else { None };
    };
    let last_key = input[end] == b'\n';
    let key = if last_key { without_cr(&input[..end]) } else { &input[..end] };
    let style = Style { last_key, with_cas, ..style };
    let operation =
        touch.map_or(Operation::Get, |_| Operation::Fetch(Fetch { touch, ..<_>::default() }));
    let request = match key.len() {
        0 => Request::Answered(Reply::Miss, style),
        1..=MAX_KEY_BYTES => Request::Command(Command::new(operation, key, style)),
        _ => return overlong(),
    };
    step(request, end + 1, if last_key { State::Line } else { more_keys })
}

/// Hops from space to space as far as a key may reach, so it looks at few of them.
fn has_overlong_word(mut words: &[u8]) -> bool {
    while let Some(reach) = words.get(..=MAX_KEY_BYTES) {
        match memrchr(b' ', reach) {
            Some(space) => words = &words[space + 1..],
            None => return true,
        }
    }
    false
}

fn is_get(line: &[u8]) -> bool {
    [&b"get "[..], b"gets ", b"gat ", b"gats "].iter().any(|name| line.starts_with(name))
}

#[inline(always)]
fn without_cr(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r").unwrap_or(text)
}
