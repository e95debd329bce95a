//! The operations that are under way on one socket.

use tessera_reactor::{ConnectionId, Outbound};

use super::async_io::{AsyncIo, Attempt};
use crate::stream::RECEIVE_BYTES;

pub(super) struct AsyncSocket<I: AsyncIo> {
    pub stream: I::Stream,
    pub receiving: Receiving,
    pub hangup: Hangup,
    pub next_receive_bytes: usize,
    /// Its part of what `Overruns` counts.
    pub overrun_bytes: usize,
    pub is_paused: bool,
    pub is_sending: bool,
    pub is_closing: bool,
    pub is_detaching: bool,
    pub unsent: Option<Box<Outbound>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Receiving {
    No,
    Yes,
    /// The receive has not reported its end yet, and may still bring data.
    Cancelled,
    /// The socket is in the queue for direct receives.
    Direct,
    /// The socket is in the queue for fallback reads.
    Fallback,
    InputEnded,
}

/// A multishot receive stops once the socket is empty, and waits to be woken. If the last bytes
/// and the end of the input came with one wakeup, it waits for ever. Linux 7.0 made that rarer, but
/// it still happens when both come as the receive starts. So each socket has a poll for its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hangup {
    Unwatched,
    Watched,
    WatchCancelled,
    /// Fallback reads take the rest of the input.
    Seen,
}

impl<I: AsyncIo> AsyncSocket<I> {
    pub fn new(stream: I::Stream) -> Self {
        Self {
            stream,
            receiving: Receiving::No,
            hangup: Hangup::Unwatched,
            next_receive_bytes: RECEIVE_BYTES,
            overrun_bytes: 0,
            is_paused: false,
            is_sending: false,
            is_closing: false,
            is_detaching: false,
            unsent: None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.is_closing || self.is_detaching
    }

    pub fn is_transferring(&self) -> bool {
        self.is_sending || matches!(self.receiving, Receiving::Yes | Receiving::Cancelled)
    }

    pub fn has_operations(&self) -> bool {
        self.is_transferring() || matches!(self.hangup, Hangup::Watched | Hangup::WatchCancelled)
    }

    pub fn send_unsent(&mut self, id: ConnectionId, io: &mut I) {
        if let Some(outbound) = self.unsent.take() {
            self.is_sending = true;
            io.send(id, &self.stream, outbound, Attempt::Again);
        }
    }

    pub fn receive(&mut self, id: ConnectionId, max_bytes: usize, io: &mut I) {
        self.receiving = Receiving::Yes;
        let wanted_bytes = std::mem::replace(&mut self.next_receive_bytes, RECEIVE_BYTES);
        io.receive(id, &self.stream, wanted_bytes.min(max_bytes));
        if I::IS_MULTISHOT && self.hangup == Hangup::Unwatched {
            self.hangup = Hangup::Watched;
            io.watch_hangup(id, &self.stream);
        }
    }

    pub fn cancel_receive(&mut self, id: ConnectionId, io: &mut I) {
        if self.receiving == Receiving::Yes {
            self.receiving = Receiving::Cancelled;
            io.cancel_receive(id);
        }
    }
}
