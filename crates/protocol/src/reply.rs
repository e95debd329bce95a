/// The result of a request, unless it is a [`Hit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Miss,
    Stored,
    NotStored,
    Exists,
    NotFound,
    Deleted,
    Touched,
    Number(u64),
    Ok,
    Reset,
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
    TooManyConnections,
}

/// A found item without its value, which the caller may send from where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    pub key: &'a [u8],
    pub flags: u32,
    pub cas: u64,
    pub value_bytes: usize,
}
