use std::num::NonZeroU64;

use crate::{Error, Style};

/// An operation on one key. A multiget is a run of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    pub operation: Operation,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub style: Style,
    /// What a meta reply is to contain. Only the functions that write replies can read it.
    pub echo: &'a [u8],
}

impl<'a> Command<'a> {
    #[inline(always)]
    pub(crate) fn new(operation: Operation, key: &'a [u8], style: Style) -> Self {
        Self { operation, key, value: &[], style, echo: &[] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The plain case of [`Self::Fetch`], which most requests are.
    Get,
    Fetch(Fetch),
    /// Describes an item without counting as a use.
    Inspect,
    Store(Store),
    Delete(Delete),
    Arithmetic(Arithmetic),
    /// A write that cannot happen. It still goes to the key's owner, because a failed `set` must
    /// not leave the old value behind.
    Refused {
        store: Option<Store>,
        error: Error,
    },
}

impl Operation {
    /// Whether it leaves an item that it finds as it is, leases aside.
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Get | Self::Fetch(Fetch { touch: None, .. }))
    }

    /// What a write becomes when there is no memory for it.
    pub fn without_memory(self) -> Self {
        match self {
            Self::Store(store) => {
                Self::Refused { store: Some(store), error: Error::NoMemoryToStore }
            }
            _ => Self::Refused { store: None, error: Error::NoMemory },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fetch {
    pub touch: Option<Exptime>,
    /// On a miss, create an empty item with this time to live, and win its lease.
    pub create: Option<Exptime>,
    pub recache: Option<Recache>,
    /// Whether the client takes part in leases, and so can win that of a stale item.
    pub leases: bool,
    /// Do not count this as a use of the item.
    pub peek: bool,
    /// Leave the value out if the item still has this id.
    pub known_cas: Option<u64>,
    /// The id of an item that is created.
    pub new_cas: Option<NonZeroU64>,
}

/// Win the lease if the item expires within this time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recache {
    pub within: Exptime,
    /// Judge by the expiry that the same request sets.
    pub after_touch: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Store {
    pub mode: StoreMode,
    pub flags: u32,
    pub exptime: Exptime,
    /// The id that the old item must have. Zero fails a `Cas`, and is no condition on an `Append`
    /// or `Prepend`.
    pub compare: u64,
    pub new_cas: Option<NonZeroU64>,
    /// An `Append` or `Prepend` to nothing stores the value.
    pub creates: bool,
    /// A `Cas` with an older id stores the value, marked stale.
    pub allows_stale: bool,
    /// If the value is too large or finds no memory, the old one is removed.
    pub drops_old_if_refused: bool,
}

impl Store {
    #[inline(always)]
    pub(crate) fn new(mode: StoreMode, flags: u32, exptime: Exptime, compare: u64) -> Self {
        let drops_old_if_refused = mode == StoreMode::Set;
        Self { mode, flags, exptime, compare, drops_old_if_refused, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StoreMode {
    #[default]
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    Cas,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delete {
    pub compare: Option<u64>,
    /// Keep the item, with an empty value and these flags.
    pub empty: Option<u32>,
    /// Keep the item, marked stale and with a new id.
    pub invalidate: bool,
    /// For an item that is kept.
    pub exptime: Option<Exptime>,
    pub new_cas: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arithmetic {
    pub direction: Direction,
    pub delta: u64,
    pub compare: Option<NonZeroU64>,
    /// On a miss, create the counter with this time to live and the value `initial`.
    pub create: Option<Exptime>,
    pub initial: u64,
    pub touch: Option<Exptime>,
    pub new_cas: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Increment,
    Decrement,
}

/// A time as clients write it: seconds from now up to 30 days, and a Unix time above that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exptime(pub u32);

impl Exptime {
    const MAX_RELATIVE: u32 = 30 * 24 * 60 * 60;

    /// A negative time has already passed.
    #[inline]
    pub(crate) fn from_signed(time: i32) -> Self {
        Self(time.try_into().unwrap_or(Self::MAX_RELATIVE + 1))
    }

    #[inline]
    pub fn is_absolute(self) -> bool {
        self.0 > Self::MAX_RELATIVE
    }

    /// The Unix time meant, or `None` for zero.
    #[inline]
    pub fn deadline(self, now: u32) -> Option<u32> {
        match self.0 {
            0 => None,
            seconds @ ..=Self::MAX_RELATIVE => Some(now.saturating_add(seconds)),
            unix_time => Some(unix_time),
        }
    }
}
