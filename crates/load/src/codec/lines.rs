//! The text and meta protocols.

use super::{Parsed, Place, Reply, check_length};
use crate::error::excerpt;

const CRLF: &[u8] = b"\r\n";
const MAX_LINE_BYTES: usize = 1024;

#[inline]
pub(super) fn write_text_get(out: &mut Vec<u8>, key: &[u8], place: Place) {
    if place.is_first {
        out.extend_from_slice(b"get");
    }
    write(out, [b" ", key]);
    if place.is_last {
        out.extend_from_slice(CRLF);
    }
}

#[inline]
pub(super) fn write_meta_get(out: &mut Vec<u8>, key: &[u8], place: Place) {
    let ending: &[u8] = match place {
        _ if place.is_alone() => CRLF,
        Place { is_last: false, .. } => b" q\r\n",
        Place { is_last: true, .. } => b" q\r\nmn\r\n",
    };
    write(out, [b"mg ", key, b" v k", ending]);
}

#[inline]
pub(super) fn write_text_set(out: &mut Vec<u8>, key: &[u8], value: &[u8], ttl_seconds: u32) {
    write(out, [b"set ", key, b" 0 ", itoa::Buffer::new().format(ttl_seconds).as_bytes(), b" "]);
    write(out, [itoa::Buffer::new().format(value.len()).as_bytes(), CRLF, value, CRLF]);
}

#[inline]
pub(super) fn write_meta_set(out: &mut Vec<u8>, key: &[u8], value: &[u8], ttl_seconds: u32) {
    write(out, [b"ms ", key, b" ", itoa::Buffer::new().format(value.len()).as_bytes(), b" T"]);
    write(out, [itoa::Buffer::new().format(ttl_seconds).as_bytes(), CRLF, value, CRLF]);
}

#[inline]
pub(super) fn parse_text(input: &[u8], max_value_bytes: usize) -> Parsed<'_> {
    if input.starts_with(b"END\r\n") {
        return Ok(Some((Reply::End, b"END\r\n".len())));
    }
    let Some(line) = first_line(input)? else { return Ok(None) };
    let Some(words) = line.strip_prefix(b"VALUE ") else {
        return if line == b"STORED" { whole(Reply::Stored, line) } else { error(line) };
    };
    let hit = split_last_word(words).and_then(|(rest, length)| {
        let (key, flags) = split_last_word(rest)?;
        (flags == b"0").then_some((key, number(length)?))
    });
    with_value(input, line, hit, max_value_bytes)
}

#[inline]
pub(super) fn parse_meta(input: &[u8], max_value_bytes: usize) -> Parsed<'_> {
    let Some(line) = first_line(input)? else { return Ok(None) };
    match line {
        [b'V', b'A', b' ', words @ ..] => {
            let mut words = words.split(|&byte| byte == b' ');
            let value_bytes = words.next().and_then(number);
            let key = words.find_map(|flag| flag.strip_prefix(b"k"));
            with_value(input, line, key.zip(value_bytes), max_value_bytes)
        }
        b"MN" | b"EN" | [b'E', b'N', b' ', ..] => whole(Reply::End, line),
        b"HD" => whole(Reply::Stored, line),
        _ => error(line),
    }
}

#[inline(always)]
fn write<const N: usize>(out: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
}

#[inline]
fn first_line(input: &[u8]) -> Result<Option<&[u8]>, String> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
        Some(end) if input[..end].ends_with(b"\r") => Ok(Some(&input[..end - 1])),
        None if input.len() < MAX_LINE_BYTES => Ok(None),
        _ => Err(format!("the line \"{}\" does not end in \\r\\n", excerpt(input))),
    }
}

#[inline]
fn with_value<'a>(
    input: &'a [u8],
    line: &[u8],
    hit: Option<(&'a [u8], usize)>,
    max_value_bytes: usize,
) -> Parsed<'a> {
    let (key, value_bytes) = hit.ok_or_else(|| not_understood(line))?;
    check_length(value_bytes, max_value_bytes)?;
    let (start, end) = (line.len() + CRLF.len(), line.len() + value_bytes + 2 * CRLF.len());
    let Some(data) = input.get(start..end) else { return Ok(None) };
    match data.strip_suffix(CRLF) {
        Some(value) => Ok(Some((Reply::Hit { key, value }, end))),
        None => Err(format!("the value after \"{}\" has another length", excerpt(line))),
    }
}

#[inline]
fn whole<'a>(reply: Reply<'a>, line: &[u8]) -> Parsed<'a> {
    Ok(Some((reply, line.len() + CRLF.len())))
}

#[cold]
fn error(line: &[u8]) -> Parsed<'_> {
    match line.split(|&byte| byte == b' ').next() {
        Some(b"SERVER_ERROR" | b"NOT_STORED" | b"NS") => whole(Reply::Error(line), line),
        // After these, nobody can tell which reply belongs to which request.
        Some(b"ERROR" | b"CLIENT_ERROR") => {
            Err(format!("it turned a request down with \"{}\"", excerpt(line)))
        }
        _ => Err(not_understood(line)),
    }
}

fn not_understood(line: &[u8]) -> String {
    format!("\"{}\" is no answer to what was asked", excerpt(line))
}

#[inline]
fn split_last_word(words: &[u8]) -> Option<(&[u8], &[u8])> {
    let space = words.iter().rposition(|&byte| byte == b' ')?;
    Some((&words[..space], &words[space + 1..]))
}

#[inline]
fn number(digits: &[u8]) -> Option<usize> {
    let is_number = (1..=10).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0')))
}
