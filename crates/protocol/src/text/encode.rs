use std::fmt::Display;
use std::io::Write;

use crate::{Error, Hit, Reply, Style};

/// Writes the line that goes before a value.
#[inline]
pub fn write_hit_start(out: &mut Vec<u8>, hit: Hit<'_>, style: Style) {
    out.extend_from_slice(b"VALUE ");
    out.extend_from_slice(hit.key);
    out.push(b' ');
    write_number(out, hit.flags.into());
    out.push(b' ');
    write_number(out, hit.value_bytes as u64);
    if style.with_cas {
        out.push(b' ');
        write_number(out, hit.cas);
    }
    out.extend_from_slice(b"\r\n");
}

/// Writes what goes after a value.
#[inline]
pub fn write_hit_end(out: &mut Vec<u8>, style: Style) {
    if style.last_key {
        out.extend_from_slice(b"\r\nEND\r\n");
    } else {
        out.extend_from_slice(b"\r\n");
    }
}

#[inline]
pub fn write_reply(out: &mut Vec<u8>, reply: Reply, style: Style) {
    if style.silent {
        return;
    }
    out.extend_from_slice(match reply {
        Reply::Miss if style.last_key => b"END\r\n",
        Reply::Miss => return,
        Reply::Stored => b"STORED\r\n",
        Reply::NotStored => b"NOT_STORED\r\n",
        Reply::Exists => b"EXISTS\r\n",
        Reply::NotFound => b"NOT_FOUND\r\n",
        Reply::Deleted => b"DELETED\r\n",
        Reply::Touched => b"TOUCHED\r\n",
        Reply::Ok => b"OK\r\n",
        Reply::Reset => b"RESET\r\n",
        Reply::Error(error) => error_line(error),
        Reply::Number(number) => {
            write_number(out, number);
            return out.extend_from_slice(b"\r\n");
        }
    });
}

pub fn write_version(out: &mut Vec<u8>, version: &str) {
    out.extend_from_slice(b"VERSION ");
    out.extend_from_slice(version.as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Clients match on these, so the wording is memcached's.
fn error_line(error: Error) -> &'static [u8] {
    match error {
        Error::UnknownCommand => b"ERROR\r\n",
        Error::BadFormat => b"CLIENT_ERROR bad command line format\r\n",
        Error::BadDataChunk => b"CLIENT_ERROR bad data chunk\r\n",
        Error::BadExptime => b"CLIENT_ERROR invalid exptime argument\r\n",
        Error::BadDelta => b"CLIENT_ERROR invalid numeric delta argument\r\n",
        Error::NonNumeric => b"CLIENT_ERROR cannot increment or decrement non-numeric value\r\n",
        Error::TooLarge => b"SERVER_ERROR object too large for cache\r\n",
        Error::NoMemoryToStore => b"SERVER_ERROR out of memory storing object\r\n",
        Error::NoMemory => b"SERVER_ERROR out of memory\r\n",
        Error::TooManyConnections => b"ERROR Too many open connections\r\n",
    }
}

#[inline(always)]
fn write_number(out: &mut Vec<u8>, number: u64) {
    let digit = |place: u64| b'0' + (number / place % 10) as u8;
    // Most flags and lengths are short, and a copy of a fixed size needs no call to memcpy.
    match number {
        0..10 => out.push(digit(1)),
        10..100 => out.extend_from_slice(&[digit(10), digit(1)]),
        100..1000 => out.extend_from_slice(&[digit(100), digit(10), digit(1)]),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

/// Writes the reply to a `stats` command.
pub struct StatsWriter<'a>(&'a mut Vec<u8>);

impl<'a> StatsWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self(out)
    }

    pub fn stat(&mut self, name: impl Display, value: impl Display) {
        write!(self.0, "STAT {name} {value}\r\n").expect("writing to a Vec cannot fail");
    }

    pub fn finish(self) {
        self.0.extend_from_slice(b"END\r\n");
    }
}
