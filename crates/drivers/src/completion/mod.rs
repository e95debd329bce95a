//! What the two back ends on io_uring share. There an operation is started in one turn and
//! completes in a later one, so they must track what is under way on each socket.

mod async_io;
mod backend;
mod fallback_reads;
mod overruns;
mod socket;
mod table;

pub(crate) use self::async_io::{AsyncIo, Attempt, Completion};
pub(crate) use self::backend::CompletionBackend;
pub(crate) use self::overruns::BUFFER_BYTES;
