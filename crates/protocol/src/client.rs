//! The client's side of the few commands with which another server is read.
//!
//! That server may send anything. Each function here takes one line, without its ending.

use std::io::Write;

use percent_encoding::percent_decode;

use crate::MAX_KEY_BYTES;
use crate::dump::write_base64;

/// Longer than any line of a dump or a reply.
pub const MAX_LINE_BYTES: usize = 4096;

/// A line of `lru_crawler metadump`.
#[derive(Debug, PartialEq, Eq)]
pub enum DumpLine {
    /// Only later releases begin with this.
    Start,
    Key(Vec<u8>),
    End,
    /// A crawl is under way, or the hash table is growing.
    Busy,
}

/// The reply to [`write_fetch`]. After a hit's line comes its value, and a line ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchReply {
    Miss,
    Hit(Found),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub value_bytes: usize,
    pub flags: u32,
    /// `None` if it never expires.
    pub remaining_seconds: Option<u32>,
    pub is_stale: bool,
    /// A client has been told to fill it again.
    pub is_leased: bool,
}

pub fn parse_dump_line(line: &[u8]) -> Option<DumpLine> {
    let word = line.split(|&byte| byte == b' ').next()?;
    match word {
        b"OK" => Some(DumpLine::Start),
        b"END" => Some(DumpLine::End),
        b"BUSY" => Some(DumpLine::Busy),
        b"ERROR" if line.starts_with(b"ERROR locked") => Some(DumpLine::Busy),
        _ => {
            let key = Vec::from_iter(percent_decode(word.strip_prefix(b"key=")?));
            (1..=MAX_KEY_BYTES).contains(&key.len()).then_some(DumpLine::Key(key))
        }
    }
}

/// Whether a key has to be written in base64.
pub fn is_binary(key: &[u8]) -> bool {
    key.iter().any(|byte| b" \r\n\0".contains(byte))
}

/// Asks for an item without counting as a use of it. False if no text command can name the key.
pub fn write_fetch(out: &mut Vec<u8>, key: &[u8]) -> bool {
    let is_binary = is_binary(key);
    if is_binary && key.len().div_ceil(3) * 4 > MAX_KEY_BYTES {
        return false;
    }
    out.extend_from_slice(b"mg ");
    if is_binary {
        write_base64(out, key);
        out.extend_from_slice(b" b");
    } else {
        out.extend_from_slice(key);
    }
    out.extend_from_slice(b" v f t u\r\n");
    true
}

pub fn parse_fetch_reply(line: &[u8]) -> Option<FetchReply> {
    let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let value_bytes = match words.next()? {
        "EN" => return Some(FetchReply::Miss),
        "VA" => words.next()?.parse::<u32>().ok()? as usize,
        _ => return None,
    };
    let (mut found, mut flags, mut remaining) =
        (Found { value_bytes, ..Found::default() }, None, None);
    for word in words {
        match word.split_at_checked(1)? {
            ("f", number) => flags = Some(number.parse().ok()?),
            ("t", "-1") => remaining = Some(None),
            ("t", number) => remaining = Some(Some(number.parse().ok()?)),
            ("X", "") => found.is_stale = true,
            ("Z", "") => found.is_leased = true,
            _ => {}
        }
    }
    Some(FetchReply::Hit(Found { flags: flags?, remaining_seconds: remaining?, ..found }))
}

/// The number in a line of `stats`, if that has this name.
pub fn parse_stat(line: &[u8], name: &str) -> Option<u64> {
    str::from_utf8(line)
        .ok()?
        .strip_prefix("STAT ")?
        .strip_prefix(name)?
        .strip_prefix(' ')?
        .parse()
        .ok()
}

/// The reply is `STORED`.
pub fn write_login(out: &mut Vec<u8>, user: &str, password: &str) {
    let bytes = user.len() + 1 + password.len();
    write!(out, "set auth 0 0 {bytes}\r\n{user} {password}\r\n").expect("a Vec takes it all");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_needs_its_flags_and_its_lifetime() {
        let found = Found { value_bytes: 3, flags: 7, is_stale: true, ..Found::default() };
        assert_eq!(parse_fetch_reply(b"VA 3 f7 t-1 X W"), Some(FetchReply::Hit(found)));
        for bad in ["VA 3 f7", "VA 3 t1", "VA -3 f7 t1", "VA 3 f7 t-2", "VA 3 é", "ERROR", ""] {
            assert_eq!(parse_fetch_reply(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn any_key_of_a_dump_can_be_asked_for() {
        assert_eq!(parse_dump_line(b"key=a%20b exp=-1"), Some(DumpLine::Key(b"a b".into())));
        assert_eq!(parse_dump_line(b"key= exp=-1"), None);
        let mut out = Vec::new();
        assert!(write_fetch(&mut out, b"a b") && !write_fetch(&mut out, &[b' '; 250]));
        assert_eq!(out, b"mg YSBi b v f t u\r\n");
    }
}
