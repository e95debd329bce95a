use crate::style::Form;
use crate::{Error, Facts, Reply, Style};

/// Writes the line that goes before a value.
#[inline(always)]
pub fn write_hit_start(out: &mut Vec<u8>, hit: &Facts<'_>, style: Style) {
    out.extend_from_slice(b"VALUE ");
    out.extend_from_slice(hit.key);
    match hit.flags {
        0 => out.extend_from_slice(b" 0 "),
        flags => {
            out.push(b' ');
            write_number(out, flags.into());
            out.push(b' ');
        }
    }
    write_number(out, hit.value_bytes as u64);
    if style.with_cas {
        out.push(b' ');
        write_number(out, hit.cas);
    }
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
pub fn write_reply(out: &mut Vec<u8>, reply: Reply, style: Style) {
    let line = match reply {
        Reply::Stored | Reply::LoggedIn => "STORED",
        Reply::Miss if style.last_key => "END",
        Reply::Miss if style.form == Form::Text => return,
        Reply::Miss | Reply::NotFound => "NOT_FOUND",
        Reply::NotStored => "NOT_STORED",
        Reply::Exists => "EXISTS",
        Reply::Deleted => "DELETED",
        Reply::Ok => "OK",
        Reply::Reset => "RESET",
        Reply::Noop => "MN",
        Reply::Mechanisms => error_line(Error::UnknownCommand),
        Reply::Error(error) => error_line(error),
        Reply::Number(number) => return write_line(out, itoa::Buffer::new().format(number), style),
    };
    write_line(out, line, style);
}

#[inline(always)]
pub fn write_line(out: &mut Vec<u8>, line: &str, style: Style) {
    if !style.quiet {
        out.extend_from_slice(line.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
}

/// Clients match on these, so the wording is memcached's.
pub fn error_line(error: Error) -> &'static str {
    match error {
        Error::UnknownCommand => "ERROR",
        Error::BadFormat => "CLIENT_ERROR bad command line format",
        Error::BadDataChunk => "CLIENT_ERROR bad data chunk",
        Error::BadExptime => "CLIENT_ERROR invalid exptime argument",
        Error::BadDelta => "CLIENT_ERROR invalid numeric delta argument",
        Error::NonNumeric => "CLIENT_ERROR cannot increment or decrement non-numeric value",
        Error::TooLarge => "SERVER_ERROR object too large for cache",
        Error::NoMemoryToStore => "SERVER_ERROR out of memory storing object",
        Error::NoMemory => "SERVER_ERROR out of memory",
        Error::TooLargeForUdp => "SERVER_ERROR reply too large for UDP",
        Error::TooManyConnections => "ERROR Too many open connections",
        Error::LoginFailed => "CLIENT_ERROR authentication failure",
        Error::FlushDisabled => "CLIENT_ERROR flush_all not allowed",
        Error::DetailDisabled => "CLIENT_ERROR stats detail not allowed",
    }
}

#[inline(always)]
pub fn write_number(out: &mut Vec<u8>, number: u64) {
    let digit = |place: u16| b'0' + (number as u16 / place % 10) as u8;
    // Most flags and lengths are short, and a copy of a fixed size needs no call to memcpy.
    match number {
        0..10 => out.push(digit(1)),
        10..100 => out.extend_from_slice(&[digit(10), digit(1)]),
        100..1000 => out.extend_from_slice(&[digit(100), digit(10), digit(1)]),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}
