//! Gets and sets as clients usually write them, found in one pass. Anything else gives `None`,
//! and is left to the full grammar.

use crate::parser::{CRLF, State};
use crate::{Command, Exptime, Limits, MAX_KEY_BYTES, Operation, Store, StoreMode, Style};

/// Nine digits fit any field.
const MAX_DIGITS: usize = 9;

/// A get of one key, or the next key of a multiget. Returns its length and the state after it.
#[inline(always)]
pub(crate) fn get(input: &[u8], state: State) -> Option<(Command<'_>, usize, State)> {
    let (rest, with_cas) = match state {
        State::Line => (input.strip_prefix(b"get ")?, false),
        State::Keys { touch: None, with_cas } => (input, with_cas),
        _ => return None,
    };
    let (key, rest) = key(rest)?;
    let (last_key, rest) = match rest {
        [b'\r', b'\n', rest @ ..] => (true, rest),
        // A multiget's line is checked whole before its first key is taken.
        [b' ', rest @ ..] if !matches!(state, State::Line) => (false, rest),
        _ => return None,
    };
    let style = Style { last_key, with_cas, ..Style::default() };
    let next = if last_key { State::Line } else { state };
    Some((Command::new(Operation::Get, key, style), input.len() - rest.len(), next))
}

/// A set whose value has arrived. Returns its length.
#[inline(always)]
pub(crate) fn set<'a>(input: &'a [u8], limits: &Limits) -> Option<(Command<'a>, usize)> {
    let (key, rest) = key(input.strip_prefix(b"set ")?)?;
    let (flags, rest) = number(rest)?;
    let (exptime, rest) = number(rest)?;
    let (value_bytes, rest) = number(rest).map(|(bytes, rest)| (bytes as usize, rest))?;
    let (quiet, rest) = match rest.strip_prefix(CRLF) {
        Some(rest) => (false, rest),
        None => (true, rest.strip_prefix(b" noreply\r\n")?),
    };
    let (value, rest) = rest.split_at_checked(value_bytes)?;
    let rest = rest.strip_prefix(CRLF)?;
    if value_bytes > limits.max_buffered_value_bytes
        || !limits.item_fits(key.len(), flags, value_bytes)
    {
        return None;
    }
    let store = Store::new(StoreMode::Set, flags, Exptime::from_signed(exptime as i32), 0);
    let command = Command::new(Operation::Store(store), key, Style { quiet, ..Style::default() });
    Some((Command { value, ..command }, input.len() - rest.len()))
}

/// Splits at the first space or control character.
#[inline(always)]
fn key(input: &[u8]) -> Option<(&[u8], &[u8])> {
    const STEP: usize = 16;
    let mut start = 0;
    let end = loop {
        // At the end of the input, a step back over bytes that are known to be part of the key.
        let from = start.min(input.len().saturating_sub(STEP));
        let Some(step) = input[from..].first_chunk::<STEP>() else {
            break input.iter().position(|&byte| byte <= b' ')?;
        };
        // Written so that it becomes one vector comparison.
        let stops = u128::from_le_bytes(step.map(|byte| if byte <= b' ' { u8::MAX } else { 0 }));
        if stops != 0 {
            break from + stops.trailing_zeros() as usize / 8;
        }
        start += STEP;
        if start >= input.len().min(MAX_KEY_BYTES + 1) {
            return None;
        }
    };
    (1..=MAX_KEY_BYTES).contains(&end).then(|| input.split_at(end))
}

/// A space, then digits.
#[inline(always)]
fn number(input: &[u8]) -> Option<(u32, &[u8])> {
    let [b' ', first @ b'0'..=b'9', rest @ ..] = input else { return None };
    let (mut sum, mut rest) = (u32::from(first - b'0'), rest);
    for _ in 1..MAX_DIGITS {
        let [digit @ b'0'..=b'9', later @ ..] = rest else { break };
        (sum, rest) = (sum * 10 + u32::from(digit - b'0'), later);
    }
    Some((sum, rest))
}
