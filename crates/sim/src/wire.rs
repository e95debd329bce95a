//! A simulated connection.

use std::collections::VecDeque;

use tessera_reactor::SocketQueues;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireId(pub(crate) usize);

/// A connection, as its client sees it.
#[derive(Default)]
pub struct Wire {
    pub(crate) requests: VecDeque<u8>,
    /// What has arrived. The client reads by taking bytes out.
    pub replies: Vec<u8>,
    /// The server cannot send while this much is unread.
    pub window_bytes: Option<usize>,
    /// The CPU or queue at which its packets come in.
    pub receive_source: Option<u32>,
    pub(crate) reactor: Option<usize>,
    pub(crate) half_closed: bool,
    pub(crate) is_reset: bool,
    pub(crate) closed_by_server: bool,
}

impl Wire {
    pub fn send(&mut self, bytes: &[u8]) {
        self.requests.extend(bytes);
    }

    /// What was sent and the server has not read.
    pub fn backlog_bytes(&self) -> usize {
        self.requests.len()
    }

    /// The reactor that has it, or had it last.
    pub fn reactor(&self) -> Option<usize> {
        self.reactor
    }

    pub fn half_close(&mut self) {
        self.half_closed = true;
    }

    /// Resets the connection: what the server has not read is lost, and its sends fail.
    pub fn reset(&mut self) {
        (self.half_closed, self.is_reset) = (true, true);
        self.requests.clear();
    }

    pub fn is_closed_by_server(&self) -> bool {
        self.closed_by_server
    }

    pub(crate) fn queues(&self) -> SocketQueues {
        let [unread_bytes, undelivered_bytes] =
            [self.requests.len(), self.replies.len()].map(|bytes| bytes as u32);
        SocketQueues { unread_bytes, undelivered_bytes }
    }

    pub(crate) fn free_window_bytes(&self) -> usize {
        self.window_bytes.unwrap_or(usize::MAX).saturating_sub(self.replies.len())
    }
}
