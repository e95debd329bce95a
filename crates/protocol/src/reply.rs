/// The result of a request, unless that is an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Miss,
    Stored,
    NotStored,
    Exists,
    NotFound,
    Deleted,
    Number(u64),
    Ok,
    Reset,
    Noop,
    LoggedIn,
    Mechanisms,
    Error(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    UnknownCommand,
    BadFormat,
    BadDataChunk,
    BadExptime,
    BadDelta,
    NonNumeric,
    TooLarge,
    NoMemoryToStore,
    NoMemory,
    TooLargeForUdp,
    TooManyConnections,
    LoginFailed,
    FlushDisabled,
    DetailDisabled,
}

/// What a reply may tell about the item. Each protocol takes what it needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    pub key: &'a [u8],
    pub flags: u32,
    pub cas: u64,
    pub value_bytes: usize,
    /// The Unix time now.
    pub now: u32,
    /// As it was before the request.
    pub expires_at: Option<u32>,
    pub idle_seconds: u32,
    pub was_fetched: bool,
    pub was_created: bool,
    pub is_stale: bool,
    pub has_binary_key: bool,
    /// The client has this value already.
    pub is_known: bool,
    pub lease: Lease,
    pub class: u8,
    /// With key and header.
    pub item_bytes: usize,
}

/// The right to refresh an item, which one client at a time is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lease {
    #[default]
    None,
    Won,
    Taken,
}
