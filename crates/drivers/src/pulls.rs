//! Connections whose large values are read straight into the cache's memory. They take turns, so
//! that together they hold up a turn no longer than a few of them would.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recvmsg};
use tessera_reactor::{ConnectionId, DirectReceive, Reactor};

use crate::Stream;

/// A client that has sent one large value is likely to send another. So its next usual receive
/// ends after this much, and little of the value goes through the driver's buffers.
pub(crate) const RECEIVE_BYTES_AFTER_PULL: usize = 4 << 10;
const BYTES_PER_TURN: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Pulls(VecDeque<ConnectionId>);

impl Pulls {
    pub fn push(&mut self, id: ConnectionId) {
        self.0.push_back(id);
    }

    /// For a connection that closes or moves.
    pub fn forget(&mut self, id: ConnectionId) {
        self.0.retain(|&queued| queued != id);
    }

    /// `visit` calls [`pull`], and goes back to receiving as usual unless that wants more.
    #[inline]
    pub fn serve(
        &mut self,
        reactor: &mut Reactor,
        mut visit: impl FnMut(ConnectionId, &mut Reactor) -> DirectReceive,
    ) {
        let mut bytes = 0;
        while bytes < BYTES_PER_TURN
            && let Some(id) = self.0.pop_front()
        {
            let pulled = visit(id, reactor);
            bytes += pulled.bytes;
            self.0.extend(pulled.wants_more.then_some(id));
        }
        if !self.0.is_empty() {
            reactor.request_turn();
        }
    }
}

/// An error or the end of input is left for the next usual receive to find.
pub(crate) fn pull(id: ConnectionId, stream: &Stream, reactor: &mut Reactor) -> DirectReceive {
    reactor.receive_direct(id, |slices| {
        let message = recvmsg::<()>(stream.as_raw_fd(), slices, None, MsgFlags::MSG_DONTWAIT);
        message.map_or(0, |message| message.bytes)
    })
}
