//! What the two processes say to each other. It is promised like the restart file: every later
//! release must be able to take over from this one.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tessera_flash::Geometry;
use tessera_protocol::{MAX_KEY_BYTES, SavedParser};
use tessera_reactor::ConnectionState;

pub const FORMAT: u32 = 1;
/// It is set for a process whose standard input leads to its predecessor.
pub const VARIABLE: &str = "TESSERA_UPGRADE";
/// With this value, the process leaves its parent first. systemd does not wait for a main process
/// that was not its child when it was named, and would kill it in the middle of a stop.
pub const AS_ORPHAN: &str = "orphan";

// From the old process, in this order.
pub const OFFER: u8 = b'O';
pub const LISTENER: u8 = b'L';
pub const LOCK: u8 = b'K';
pub const ITEM_CHANNEL: u8 = b'I';
pub const HEADER: u8 = b'H';
pub const CONNECTION: u8 = b'C';
pub const END: u8 = b'E';

// From the new process, at once, if it has left its parent.
pub const PROCESS_ID: u8 = b'P';
// From the new process: one of the first two before the header, and one of the others at the end.
pub const READY: u8 = b'R';
pub const REFUSAL: u8 = b'N';
pub const DONE: u8 = b'D';
pub const FAILED: u8 = b'F';

// On the item channel: a question, and one of the two answers.
pub const WANTED: u8 = b'W';
pub const ITEMS: u8 = b'A';
pub const LAST_ITEMS: u8 = b'Z';

#[derive(Debug, PartialEq, Eq)]
pub struct Offer {
    /// The longest that either process waits for the other.
    pub timeout: Duration,
    /// See [`flash_shape`].
    pub flash: Vec<u8>,
}

pub fn out_of_place() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a message is damaged or out of place")
}

/// The size of a segment, and of each file. It is empty without flash.
pub fn flash_shape(geometry: Option<&Geometry>) -> Vec<u8> {
    let sizes = geometry.map(|one| [&[one.segment_bytes() as u64], one.file_bytes()].concat());
    sizes.into_iter().flatten().flat_map(u64::to_le_bytes).collect()
}

impl Offer {
    pub fn write(&self) -> Vec<u8> {
        let timeout_ms = self.timeout.as_millis() as u32;
        let numbers = [FORMAT, tessera_restart::LATEST_FORMAT, timeout_ms].map(u32::to_le_bytes);
        [numbers.as_flattened(), &self.flash].concat()
    }

    pub fn read(mut body: &[u8]) -> io::Result<Self> {
        for (name, latest) in [("upgrade", FORMAT), ("restart", tessera_restart::LATEST_FORMAT)] {
            let format = u32::from_le_bytes(field(&mut body)?);
            if !(1..=latest).contains(&format) {
                let problem =
                    format!("it has {name} format {format}, and this release knows {latest}");
                return Err(io::Error::other(problem));
            }
        }
        let timeout = Duration::from_millis(u32::from_le_bytes(field(&mut body)?).into());
        Ok(Self { timeout, flash: body.into() })
    }
}

pub fn write_connection(state: &ConnectionState) -> Vec<u8> {
    let ConnectionState { listener, had_login, parser, input } = state;
    let (bytes, name_bytes) =
        ([u8::from(*had_login), parser.boundary, parser.activity], listener.len() as u16);
    [
        &bytes[..],
        &parser.number.to_le_bytes(),
        &name_bytes.to_le_bytes(),
        listener.as_bytes(),
        input,
    ]
    .concat()
}

pub fn read_connection(mut body: &[u8]) -> io::Result<ConnectionState> {
    let [had_login, boundary, activity] = field(&mut body)?;
    let parser = SavedParser { boundary, activity, number: i64::from_le_bytes(field(&mut body)?) };
    let name_bytes = u16::from_le_bytes(field(&mut body)?).into();
    let (name, input) = body.split_at_checked(name_bytes).ok_or_else(out_of_place)?;
    let listener = String::from_utf8_lossy(name).into();
    Ok(ConnectionState { listener, had_login: had_login != 0, parser, input: input.into() })
}

pub fn write_keys(keys: &[Box<[u8]>]) -> Vec<u8> {
    keys.iter().flat_map(|key| [key.len() as u8].into_iter().chain(key.iter().copied())).collect()
}

/// It ends early at a length that is impossible.
pub fn read_keys(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from(*body.split_off_first()?);
        body.split_off(..length).filter(|_| (1..=MAX_KEY_BYTES).contains(&length))
    })
}

pub fn field<const BYTES: usize>(from: &mut &[u8]) -> io::Result<[u8; BYTES]> {
    from.split_off(..BYTES).and_then(|field| field.try_into().ok()).ok_or_else(out_of_place)
}
