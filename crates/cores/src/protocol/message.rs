//! One message is one packet. Its first byte is its kind, and numbers are little-endian.

use super::{LEVELS, MAX_SEATS, Word};

const VERSION: u8 = 1;
const SEAT_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToArbiter {
    Hello { seats: u8 },
    Wishes(Wishes),
    Status,
}

/// All that a client has to say. Each replaces the last, so none needs to be queued.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wishes {
    /// By priority.
    pub cores: [u8; LEVELS],
    pub seats: Vec<SeatReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SeatReport {
    /// As the client's own pid namespace numbers it, or 0 for a vacant seat.
    pub thread: u32,
    /// As the client sees it. An ended grant gives that grant's core back.
    pub word: Word,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToClient {
    /// Carries the page's file descriptor.
    Welcome {
        is_exclusive: bool,
    },
    /// The page has changed.
    Changed,
    /// The last message of a connection.
    Refused(String),
    Status(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error(
        "the client speaks version {0} and the arbiter {VERSION}; use the same release of both"
    )]
    Version(u8),
    #[error("the message is not of the arbiter's protocol; check the socket's path")]
    Unknown,
}

impl ToArbiter {
    pub const MAX_BYTES: usize = 1 + LEVELS + MAX_SEATS * SEAT_BYTES;

    pub fn decode(packet: &[u8]) -> Result<Self, Malformed> {
        match *packet {
            [b'H', VERSION, seats @ 1..=u8::MAX] => Ok(Self::Hello { seats }),
            [b'S', VERSION] => Ok(Self::Status),
            [b'H' | b'S', version, ..] if version != VERSION => Err(Malformed::Version(version)),
            [b'W', ref rest @ ..] => {
                Wishes::decode(rest).map(Self::Wishes).ok_or(Malformed::Unknown)
            }
            _ => Err(Malformed::Unknown),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Hello { seats } => vec![b'H', VERSION, *seats],
            Self::Status => vec![b'S', VERSION],
            Self::Wishes(wishes) => {
                let mut packet = Vec::new();
                Wishes::encode(wishes.cores, wishes.seats.iter().copied(), &mut packet);
                packet
            }
        }
    }
}

impl Wishes {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (&cores, seats) = bytes.split_first_chunk()?;
        let (seats, rest) = seats.as_chunks::<SEAT_BYTES>();
        let seat = |&bytes| {
            let both = u64::from_le_bytes(bytes);
            SeatReport { thread: both as u32, word: Word((both >> 32) as u32) }
        };
        (rest.is_empty() && (1..=MAX_SEATS).contains(&seats.len()))
            .then(|| Self { cores, seats: seats.iter().map(seat).collect() })
    }

    /// Takes the parts and a buffer, so that a client's hot thread allocates nothing.
    pub(crate) fn encode(
        cores: [u8; LEVELS],
        seats: impl Iterator<Item = SeatReport>,
        packet: &mut Vec<u8>,
    ) {
        packet.clear();
        packet.push(b'W');
        packet.extend(cores);
        for SeatReport { thread, word } in seats {
            packet.extend(thread.to_le_bytes());
            packet.extend(word.0.to_le_bytes());
        }
    }
}

impl ToClient {
    pub const MAX_BYTES: usize = 128 << 10;

    pub fn decode(packet: &[u8]) -> Result<Self, Malformed> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match packet {
            [b'w', flag @ (0 | 1)] => Ok(Self::Welcome { is_exclusive: *flag == 1 }),
            [b'c'] => Ok(Self::Changed),
            [b'r', reason @ ..] => Ok(Self::Refused(text(reason))),
            [b's', report @ ..] => Ok(Self::Status(text(report))),
            _ => Err(Malformed::Unknown),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Welcome { is_exclusive } => vec![b'w', u8::from(*is_exclusive)],
            Self::Changed => vec![b'c'],
            Self::Refused(reason) => [b"r", reason.as_bytes()].concat(),
            Self::Status(report) => [b"s", report.as_bytes()].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_read_strictly() {
        let wishes = Wishes {
            cores: [0, 0, 2, 0, 0, 0, 0, 1],
            seats: vec![SeatReport { thread: 258, word: Word(5) }],
        };
        let too_long = [&b"W"[..], &[0; LEVELS + (MAX_SEATS + 1) * SEAT_BYTES]].concat();
        let cases: [(&[u8], _); 10] = [
            (b"H\x01\x04", Ok(ToArbiter::Hello { seats: 4 })),
            (b"S\x01", Ok(ToArbiter::Status)),
            (b"W\0\0\x02\0\0\0\0\x01\x02\x01\0\0\x05\0\0\0", Ok(ToArbiter::Wishes(wishes))),
            (b"H\x02\x04more", Err(Malformed::Version(2))),
            (b"H\x01\0", Err(Malformed::Unknown)),
            (b"H\x01\x04\0", Err(Malformed::Unknown)),
            (b"W\0\0\0\0\0\0\0\0", Err(Malformed::Unknown)),
            (b"W\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0", Err(Malformed::Unknown)),
            (&too_long, Err(Malformed::Unknown)),
            (b"", Err(Malformed::Unknown)),
        ];
        for (packet, expected) in cases {
            assert_eq!(ToArbiter::decode(packet), expected, "{packet:?}");
        }
    }

    #[test]
    fn whatever_is_accepted_encodes_to_the_same_bytes() {
        let mut accepted = 0;
        for seed in 0..50_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut packet = vec![random.choice(*b"HSWwcx").unwrap()];
            let longest = random.choice([3, 40]).unwrap();
            packet.extend((0..random.usize(..longest)).map(|_| random.u8(..3)));
            if let Ok(message) = ToArbiter::decode(&packet) {
                assert_eq!(message.encode(), packet, "seed {seed}");
                accepted += 1;
            }
            if let Ok(message) = ToClient::decode(&packet) {
                assert_eq!(message.encode(), packet, "seed {seed}");
            }
        }
        assert!(accepted > 500);
    }
}
