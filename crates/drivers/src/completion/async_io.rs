//! The operations that a back end can start, and their results.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};

use tessera_reactor::{ConnectionId, DiskOperation, Outbound};

use crate::stream::Stream;
use crate::wakeup::WakeupFd;

/// Starts operations whose results come back as [`Completion`]s.
pub(crate) trait AsyncIo {
    type Stream: AsRawFd + 'static;
    /// Whether a receive can bring many buffers. If so, the back end must call
    /// `SocketTable::read_outside_ring` in each turn.
    const IS_MULTISHOT: bool;

    fn wrap_stream(stream: Stream) -> Self::Stream;
    /// For a stream that has no operation under way.
    fn unwrap_stream(stream: Self::Stream) -> Stream;
    /// Ends every operation in that direction soon.
    fn shut_down(stream: &Self::Stream, how: Shutdown);
    /// The receive should end after about `max_bytes`.
    fn receive(&mut self, id: ConnectionId, stream: &Self::Stream, max_bytes: usize);
    fn cancel_receive(&mut self, id: ConnectionId);
    /// Only if receives are multishot. It ends with [`Completion::HungUp`], even if cancelled.
    fn watch_hangup(&mut self, id: ConnectionId, stream: &Self::Stream);
    fn cancel_hangup_watch(&mut self, id: ConnectionId);
    fn send(&mut self, id: ConnectionId, stream: &Self::Stream, data: Box<Outbound>, how: Attempt);
    fn wake(&mut self, peer: &WakeupFd);

    /// As in `SocketSet`.
    fn start_disk(
        &mut self,
        _file: BorrowedFd<'_>,
        operation: Box<DiskOperation>,
    ) -> Result<(), Box<DiskOperation>> {
        Err(operation)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First {
        report_promptly: bool,
    },
    /// The socket did not take everything last time.
    Again,
}

pub(crate) enum Completion<'a> {
    Received(ConnectionId, &'a [u8]),
    /// If input has not ended, receiving can be started again.
    ReceiveEnded {
        id: ConnectionId,
        input_ended: bool,
    },
    /// A receive has ended for lack of buffers.
    OutOfBuffers(ConnectionId),
    /// The socket may be shut down for reading, from either end, or have failed.
    HungUp(ConnectionId),
    /// `None` if the socket has failed, else the bytes that it took.
    Sent(ConnectionId, Box<Outbound>, Option<usize>),
    Disk(Box<DiskOperation>, io::Result<usize>),
}
