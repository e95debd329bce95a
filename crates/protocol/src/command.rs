use crate::{Error, Reply};

/// One thing that a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Command(Command<'a>),
    /// A storage command whose value follows as `ValuePart`s and one `ValueEnd`.
    ValueStart {
        command: Command<'a>,
        value_bytes: usize,
    },
    ValuePart(&'a [u8]),
    /// `intact` is false if the value did not end where the client had said it would.
    ValueEnd {
        intact: bool,
    },
    Admin(Admin, Style),
    /// The answer follows from the request alone.
    Answered(Reply, Style),
    /// Bytes that need no answer, such as the value of a refused command.
    Skipped,
    /// Send the replies so far, then close.
    Quit,
}

/// An operation on one key. A multiget is a run of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    pub operation: Operation,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Get,
    GetAndTouch(Exptime),
    Touch(Exptime),
    Delete,
    Store {
        mode: StoreMode,
        flags: u32,
        exptime: Exptime,
    },
    Arithmetic {
        direction: Direction,
        delta: u64,
    },
    /// A store that cannot happen. It still goes to the key's owner, because a failed `set`
    /// must not leave the old value behind.
    RefusedStore {
        mode: StoreMode,
        error: Error,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreMode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    Cas(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Increment,
    Decrement,
}

/// How the reply is to be written. It travels with the command, so the key's owner can write it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub(crate) silent: bool,
    pub(crate) with_cas: bool,
    pub(crate) last_key: bool,
}

/// A request about the server and not about a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admin {
    FlushAll(Exptime),
    Stats(StatsGroup),
    Verbosity(u32),
    Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsGroup {
    General,
    Settings,
    Items,
    Slabs,
    Sizes,
    Reactors,
    Reset,
}

/// A time as clients write it: seconds from now up to 30 days, and a Unix time above that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exptime(pub i32);

impl Exptime {
    const MAX_RELATIVE: i32 = 30 * 24 * 60 * 60;

    /// The Unix time meant, or `None` for zero. A negative time has already passed.
    #[inline]
    pub fn deadline(self, now: u32) -> Option<u32> {
        match self.0 {
            0 => None,
            ..0 => Some(now),
            seconds @ ..=Self::MAX_RELATIVE => Some(now.saturating_add(seconds as u32)),
            unix_time => Some(unix_time as u32),
        }
    }
}
