use super::{Parsed, Place, Reply, check_length};
use crate::error::excerpt;

const HEADER_BYTES: usize = 24;
const REQUEST: u8 = 0x80;
const RESPONSE: u8 = 0x81;

const SET: u8 = 0x01;
const NOOP: u8 = 0x0a;
const GET_WITH_KEY: u8 = 0x0c;
const QUIET_GET_WITH_KEY: u8 = 0x0d;

const SUCCESS: u16 = 0;
const NOT_FOUND: u16 = 1;
const MAX_MESSAGE_BYTES: usize = 1024;

#[inline]
pub(super) fn write_get(out: &mut Vec<u8>, key: &[u8], place: Place) {
    if place.is_alone() {
        return write(out, GET_WITH_KEY, [&[], key, &[]]);
    }
    write(out, QUIET_GET_WITH_KEY, [&[], key, &[]]);
    if place.is_last {
        write(out, NOOP, [&[]; 3]);
    }
}

#[inline]
pub(super) fn write_set(out: &mut Vec<u8>, key: &[u8], value: &[u8], ttl_seconds: u32) {
    let zero_flags_and_ttl = u64::from(ttl_seconds).to_be_bytes();
    write(out, SET, [&zero_flags_and_ttl, key, value]);
}

#[inline]
fn write(out: &mut Vec<u8>, opcode: u8, body @ [extras, key, value]: [&[u8]; 3]) {
    let mut header = [0; HEADER_BYTES];
    header[..5].copy_from_slice(&[REQUEST, opcode, 0, key.len() as u8, extras.len() as u8]);
    header[8..12].copy_from_slice(&((extras.len() + key.len() + value.len()) as u32).to_be_bytes());
    out.extend_from_slice(&header);
    body.into_iter().for_each(|part| out.extend_from_slice(part));
}

#[inline]
pub(super) fn parse(input: &[u8], max_value_bytes: usize) -> Parsed<'_> {
    let malformed = || format!("\"{}\" is no binary answer to what was asked", excerpt(input));
    if input.first().is_some_and(|&magic| magic != RESPONSE) {
        return Err(malformed());
    }
    let Some(header) = input.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let short = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let (key_at, status) = (HEADER_BYTES + usize::from(header[4]), short(6));
    let value_at = key_at + usize::from(short(2));
    let end = HEADER_BYTES + (usize::from(short(8)) << 16 | usize::from(short(10)));
    let max_bytes = if status == SUCCESS { max_value_bytes } else { MAX_MESSAGE_BYTES };
    check_length(end.checked_sub(value_at).ok_or_else(malformed)?, max_bytes)?;
    let Some(value) = input.get(value_at..end) else { return Ok(None) };
    let key = &input[key_at..value_at];
    let reply = match (header[1], status) {
        (GET_WITH_KEY | QUIET_GET_WITH_KEY, SUCCESS) => {
            if input[HEADER_BYTES..key_at] != [0; 4] {
                return Err(format!("\"{}\" lacks the flags 0 that were stored", excerpt(input)));
            }
            Reply::Hit { key, value }
        }
        (GET_WITH_KEY, NOT_FOUND) if !key.is_empty() => Reply::Miss { key },
        (GET_WITH_KEY, NOT_FOUND) | (NOOP, SUCCESS) => Reply::End,
        (SET, SUCCESS) => Reply::Stored,
        (GET_WITH_KEY | QUIET_GET_WITH_KEY | SET, _) => Reply::Error(value),
        _ => return Err(malformed()),
    };
    Ok(Some((reply, end)))
}
