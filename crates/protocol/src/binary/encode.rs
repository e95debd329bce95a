use super::{HEADER_BYTES, Verb};
use crate::{Error, Facts, Reply, StoreMode, Style};

const RESPONSE_MAGIC: u8 = 0x81;

/// A status, and the message that goes with it. Clients show these, so they are memcached's.
type ErrorStatus = (u8, &'static str);

const NOT_FOUND: ErrorStatus = (0x01, "Not found");
const EXISTS: ErrorStatus = (0x02, "Data exists for key.");

#[derive(Default)]
struct ResponseHead<'a> {
    status: u8,
    cas: u64,
    extras: &'a [u8],
    key: &'a [u8],
    value_bytes: usize,
}

#[inline(always)]
pub(crate) fn write_hit_start(out: &mut Vec<u8>, hit: &Facts<'_>, style: Style) -> bool {
    let verb = Verb::of(style.opcode);
    let key = if verb.returns_key() { hit.key } else { &[] };
    let value_bytes = if verb == Verb::Touch { 0 } else { hit.value_bytes };
    ResponseHead { status: 0, cas: hit.cas, extras: &hit.flags.to_be_bytes(), key, value_bytes }
        .write(out, style);
    verb != Verb::Touch
}

#[inline(always)]
pub(crate) fn write_reply(out: &mut Vec<u8>, reply: Reply, facts: &Facts<'_>, style: Style) {
    write_result(out, reply, facts.key, facts.cas, style);
}

/// A success that concerns no item.
pub(crate) fn write_packet(out: &mut Vec<u8>, style: Style, key: &[u8], value: &[u8]) {
    ResponseHead { key, value_bytes: value.len(), ..ResponseHead::default() }.write(out, style);
    out.extend_from_slice(value);
}

#[inline(never)]
fn write_result(out: &mut Vec<u8>, reply: Reply, key: &[u8], cas: u64, style: Style) {
    let verb = Verb::of(style.opcode);
    let (status, message) = match reply {
        Reply::Error(error) => error_status(error),
        Reply::NotFound => NOT_FOUND,
        Reply::Exists => EXISTS,
        Reply::NotStored if verb == Verb::Store(StoreMode::Add) => EXISTS,
        Reply::NotStored if verb == Verb::Store(StoreMode::Replace) => NOT_FOUND,
        Reply::NotStored => (0x05, "Not stored."),
        _ if style.quiet => return,
        Reply::Miss if verb.returns_key() => {
            return ResponseHead { status: NOT_FOUND.0, key, ..ResponseHead::default() }
                .write(out, style);
        }
        Reply::Miss => NOT_FOUND,
        Reply::Stored => return ResponseHead { cas, ..ResponseHead::default() }.write(out, style),
        Reply::Number(number) => {
            ResponseHead { cas, value_bytes: size_of::<u64>(), ..ResponseHead::default() }
                .write(out, style);
            return out.extend_from_slice(&number.to_be_bytes());
        }
        Reply::LoggedIn => (0, "Authenticated"),
        Reply::Mechanisms => (0, "PLAIN"),
        Reply::Deleted | Reply::Ok | Reply::Reset | Reply::Noop => (0, ""),
    };
    ResponseHead { status, value_bytes: message.len(), ..ResponseHead::default() }
        .write(out, style);
    out.extend_from_slice(message.as_bytes());
}

fn error_status(error: Error) -> ErrorStatus {
    match error {
        Error::DetailDisabled => NOT_FOUND,
        Error::TooLarge | Error::TooLargeForUdp => (0x03, "Too large."),
        Error::BadFormat | Error::BadDataChunk | Error::BadExptime | Error::BadDelta => {
            (0x04, "Invalid arguments")
        }
        Error::NonNumeric => (0x06, "Non-numeric server-side value for incr or decr"),
        Error::LoginFailed | Error::FlushDisabled => (0x20, "Auth failure."),
        Error::UnknownCommand => (0x81, "Unknown command"),
        Error::NoMemoryToStore => (0x82, "Out of memory allocating item"),
        Error::NoMemory | Error::TooManyConnections => (0x82, "Out of memory"),
    }
}

impl ResponseHead<'_> {
    /// Writes all of the packet but its value.
    #[inline(always)]
    fn write(self, out: &mut Vec<u8>, style: Style) {
        let body_bytes = self.extras.len() + self.key.len() + self.value_bytes;
        let mut header = [0; HEADER_BYTES];
        (header[0], header[1], header[3]) = (RESPONSE_MAGIC, style.opcode, self.key.len() as u8);
        (header[4], header[7]) = (self.extras.len() as u8, self.status);
        header[8..12].copy_from_slice(&(body_bytes as u32).to_be_bytes());
        header[12..16].copy_from_slice(&style.opaque);
        header[16..].copy_from_slice(&self.cas.to_be_bytes());
        out.extend_from_slice(&header);
        out.extend_from_slice(self.extras);
        out.extend_from_slice(self.key);
    }
}
