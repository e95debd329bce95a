//! Direct receive: a large value is read straight into the cache's memory. Such connections are
//! served in rotation, so that together they hold up a turn no longer than a few of them would.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recvmsg};
use tessera_reactor::{ConnectionId, DirectReceive, Reactor};

use crate::stream::Stream;

/// A client that has sent one large value is likely to send another. So its next usual receive
/// ends after this much, and little of the value goes through the back end's buffers.
pub(crate) const RECEIVE_BYTES_AFTER_DIRECT: usize = 4 << 10;
const BYTES_PER_TURN: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct DirectReceiveQueue(VecDeque<ConnectionId>);

impl DirectReceiveQueue {
    pub fn push(&mut self, id: ConnectionId) {
        self.0.push_back(id);
    }

    /// For a connection that closes or moves.
    pub fn remove(&mut self, id: ConnectionId) {
        self.0.retain(|&queued| queued != id);
    }

    /// `receive` must call [`receive_direct`], and return the socket to usual receives unless the
    /// result wants more.
    #[inline]
    pub fn serve(
        &mut self,
        reactor: &mut Reactor,
        mut receive: impl FnMut(ConnectionId, &mut Reactor) -> DirectReceive,
    ) {
        let mut bytes = 0;
        while bytes < BYTES_PER_TURN
            && let Some(id) = self.0.pop_front()
        {
            let received = receive(id, reactor);
            bytes += received.bytes;
            self.0.extend(received.wants_more.then_some(id));
        }
        if !self.0.is_empty() {
            reactor.request_turn();
        }
    }
}

/// An error or the end of input is left for the next usual receive to find.
pub(crate) fn receive_direct(
    id: ConnectionId,
    stream: &Stream,
    reactor: &mut Reactor,
) -> DirectReceive {
    reactor.receive_direct(id, |slices| {
        let message = recvmsg::<()>(stream.as_raw_fd(), slices, None, MsgFlags::MSG_DONTWAIT);
        message.map_or(0, |message| message.bytes)
    })
}
