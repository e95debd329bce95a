//! Cuts a byte stream into requests.

use memchr::{memchr, memchr2, memrchr};

use super::line::{self, Line, StoreHeader, error};
use crate::{Command, Error, Limits, MAX_KEY_BYTES, Operation, Reply, Request, Style};

/// Only a get may run longer than this without a line end.
const MAX_UNFINISHED_LINE_BYTES: usize = 2048;
/// A get line up to this long is checked whole, so that a bad key voids all of it. A longer one is
/// answered as it arrives, which is what lets a multiget have any number of keys.
const MAX_BUFFERED_LINE_BYTES: usize = 16 * 1024;
const MIN_LINE_BYTES: usize = 4;
const CRLF: &[u8] = b"\r\n";

/// Where in the stream a connection stands.
///
/// Parsing changes nothing: the caller moves on by keeping [`Step::next`]. So a request that cannot
/// be taken yet is simply parsed again later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parser(State);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    LineStart,
    Keys {
        operation: Operation,
        style: Style,
    },
    Value {
        remaining: usize,
    },
    SkipBytes(usize),
    SkipLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step<'a> {
    pub request: Request<'a>,
    pub consumed: usize,
    pub next: Parser,
}

impl Parser {
    /// The request at the start of `input`, or `None` until more bytes have come.
    #[inline]
    pub fn parse<'a>(&self, input: &'a [u8], limits: &Limits) -> Option<Step<'a>> {
        if input.is_empty() {
            return None;
        }
        match self.0 {
            State::LineStart => single_get(input).or_else(|| command_line(input, limits)),
            State::Keys { operation, style } => next_key(input, operation, style),
            State::Value { remaining: 0 } => {
                let intact = input.get(..CRLF.len())? == CRLF;
                step(Request::ValueEnd { intact }, CRLF.len(), State::LineStart)
            }
            State::Value { remaining } => {
                let part = &input[..input.len().min(remaining)];
                let remaining = remaining - part.len();
                step(Request::ValuePart(part), part.len(), State::Value { remaining })
            }
            State::SkipBytes(count) if input.len() < count => {
                step(Request::Skipped, input.len(), State::SkipBytes(count - input.len()))
            }
            State::SkipBytes(count) => step(Request::Skipped, count, State::LineStart),
            State::SkipLine => match memchr(b'\n', input) {
                Some(end) => step(Request::Skipped, end + 1, State::LineStart),
                None => step(Request::Skipped, input.len(), State::SkipLine),
            },
        }
    }

    /// Whether `unparsed`, for which [`Self::parse`] wants more, is a line too long to wait for.
    pub fn is_overlong(&self, unparsed: &[u8]) -> bool {
        unparsed.len() > MAX_UNFINISHED_LINE_BYTES
            && self.0 == State::LineStart
            && !is_get(unparsed)
            && memchr(b'\n', unparsed).is_none()
    }
}

#[inline(always)]
fn step(request: Request<'_>, consumed: usize, next: State) -> Option<Step<'_>> {
    Some(Step { request, consumed, next: Parser(next) })
}

/// The most common request, found in one pass. The general path gives the same result.
#[inline(always)]
fn single_get(input: &[u8]) -> Option<Step<'_>> {
    let rest = input.strip_prefix(b"get ")?;
    let end = memchr2(b' ', b'\n', rest)?;
    let key = without_cr(&rest[..end]);
    if rest[end] != b'\n' || key.is_empty() || key.len() > MAX_KEY_BYTES {
        return None;
    }
    let style = Style { last_key: true, ..Style::default() };
    let command = Command { operation: Operation::Get, key, value: &[], style };
    step(Request::Command(command), b"get ".len() + end + 1, State::LineStart)
}

fn command_line<'a>(input: &'a [u8], limits: &Limits) -> Option<Step<'a>> {
    let window = &input[..input.len().min(MAX_BUFFERED_LINE_BYTES)];
    let Some(end) = memchr(b'\n', window) else {
        return if window.len() == MAX_BUFFERED_LINE_BYTES { long_line(window) } else { None };
    };
    let (text, line_bytes) = (without_cr(&input[..end]), end + 1);
    let bad_format = error(Error::BadFormat, Style::default());
    if line_bytes < MIN_LINE_BYTES {
        return step(bad_format, line_bytes, State::LineStart);
    }
    match line::parse(text) {
        Line::Whole(request) => step(request, line_bytes, State::LineStart),
        Line::Keys { keys_at, .. } if has_overlong_word(&text[keys_at..]) => {
            step(bad_format, line_bytes, State::LineStart)
        }
        Line::Keys { operation, style, keys_at } => {
            step(Request::Skipped, keys_at, State::Keys { operation, style })
        }
        Line::Storage { header: Some(header), value_bytes, style } => {
            storage(input, line_bytes, header, value_bytes, style, limits)
        }
        Line::Storage { header: None, value_bytes, style } => {
            let skip = State::SkipBytes(value_bytes + CRLF.len());
            step(error(Error::BadFormat, style), line_bytes, skip)
        }
    }
}

#[cold]
fn long_line(start: &[u8]) -> Option<Step<'_>> {
    match is_get(start).then(|| line::parse(start)) {
        Some(Line::Keys { operation, style, keys_at }) => {
            step(Request::Skipped, keys_at, State::Keys { operation, style })
        }
        Some(Line::Whole(refusal)) => step(refusal, start.len(), State::SkipLine),
        _ => step(Request::Quit, start.len(), State::SkipLine),
    }
}

#[inline(always)]
fn storage<'a>(
    input: &'a [u8],
    line_bytes: usize,
    StoreHeader { key, mode, flags, exptime }: StoreHeader<'a>,
    value_bytes: usize,
    style: Style,
    limits: &Limits,
) -> Option<Step<'a>> {
    let operation = Operation::Store { mode, flags, exptime };
    let command = Command { operation, key, value: &[], style };
    let data_bytes = value_bytes + CRLF.len();
    if !limits.item_fits(key.len(), flags, value_bytes) {
        let operation = Operation::RefusedStore { mode, error: Error::TooLarge };
        let refusal = Request::Command(Command { operation, ..command });
        return step(refusal, line_bytes, State::SkipBytes(data_bytes));
    }
    if value_bytes > limits.max_buffered_value_bytes {
        let start = Request::ValueStart { command, value_bytes };
        return step(start, line_bytes, State::Value { remaining: value_bytes });
    }
    let request = match input[line_bytes..].get(..data_bytes)?.strip_suffix(CRLF) {
        Some(value) => Request::Command(Command { value, ..command }),
        None => error(Error::BadDataChunk, style),
    };
    step(request, line_bytes + data_bytes, State::LineStart)
}

#[inline(always)]
fn next_key(input: &[u8], operation: Operation, style: Style) -> Option<Step<'_>> {
    let more_keys = State::Keys { operation, style };
    let spaces = input.iter().position(|&byte| byte != b' ').unwrap_or(input.len());
    if spaces > 0 {
        return step(Request::Skipped, spaces, more_keys);
    }
    let overlong = || step(error(Error::BadFormat, style), 0, State::SkipLine);
    let Some(end) = memchr2(b' ', b'\n', input) else {
        return if without_cr(input).len() > MAX_KEY_BYTES { overlong() } else { None };
    };
    let last_key = input[end] == b'\n';
    let key = if last_key { without_cr(&input[..end]) } else { &input[..end] };
    let style = Style { last_key, ..style };
    let request = match key.len() {
        0 => Request::Answered(Reply::Miss, style),
        1..=MAX_KEY_BYTES => Request::Command(Command { operation, key, value: &[], style }),
        _ => return overlong(),
    };
    step(request, end + 1, if last_key { State::LineStart } else { more_keys })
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
