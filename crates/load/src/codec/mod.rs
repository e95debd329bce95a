//! The client's side of the three protocols, as far as gets and sets need it.

mod binary;
mod lines;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    Text,
    Meta,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply<'a> {
    Hit {
        key: &'a [u8],
        value: &'a [u8],
    },
    /// Ends a get of one key, and names it.
    Miss {
        key: &'a [u8],
    },
    /// The keys of a get that have had no hit are misses.
    End,
    Stored,
    Error(&'a [u8]),
}

/// A reply and its length, `None` until more has come, or what is wrong with it.
pub(crate) type Parsed<'a> = Result<Option<(Reply<'a>, usize)>, String>;

/// A key's place among those of its get.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub is_first: bool,
    pub is_last: bool,
}

impl Place {
    fn is_alone(self) -> bool {
        self.is_first && self.is_last
    }
}

impl Protocol {
    #[inline]
    pub(crate) fn write_get(self, out: &mut Vec<u8>, key: &[u8], place: Place) {
        match self {
            Self::Text => lines::write_text_get(out, key, place),
            Self::Meta => lines::write_meta_get(out, key, place),
            Self::Binary => binary::write_get(out, key, place),
        }
    }

    #[inline]
    pub(crate) fn write_set(self, out: &mut Vec<u8>, key: &[u8], value: &[u8], ttl_seconds: u32) {
        match self {
            Self::Text => lines::write_text_set(out, key, value, ttl_seconds),
            Self::Meta => lines::write_meta_set(out, key, value, ttl_seconds),
            Self::Binary => binary::write_set(out, key, value, ttl_seconds),
        }
    }

    #[inline]
    pub(crate) fn parse(self, input: &[u8], max_value_bytes: usize) -> Parsed<'_> {
        match self {
            Self::Text => lines::parse_text(input, max_value_bytes),
            Self::Meta => lines::parse_meta(input, max_value_bytes),
            Self::Binary => binary::parse(input, max_value_bytes),
        }
    }

    /// Whether nothing more follows this reply to a get of so many keys. In meta and binary, a
    /// multiget is quiet gets and a no-op, each of which can fail alone.
    #[inline]
    pub(crate) fn ends_get(self, reply: Reply<'_>, keys: usize) -> bool {
        match reply {
            Reply::Hit { .. } => self != Self::Text && keys == 1,
            Reply::Error(_) => self == Self::Text || keys == 1,
            Reply::Miss { .. } | Reply::End | Reply::Stored => true,
        }
    }
}

/// Says so at once, instead of waiting for gigabytes that will never come.
fn check_length(value_bytes: usize, max_value_bytes: usize) -> Result<(), String> {
    if value_bytes <= max_value_bytes {
        return Ok(());
    }
    Err(format!("a value of {value_bytes} bytes, where none has more than {max_value_bytes}"))
}
