//! Connections that are read with a plain `recv`, because the ring's receive cannot serve them: it
//! ran out of buffers, or may miss the end of the input.
//!
//! Before Linux 6.13, one call into the kernel runs every receive that is ready, however few
//! buffers there are. Those that get none are read here, a round at a time. The back end asks for
//! no new events during a round, or the connections that did get a buffer would be served again and
//! again ahead of them.
//!
//! A connection goes back to the ring only when a read finds nothing. Until then it keeps its place
//! in each round. A new receive would cost more than the read, only to run out of buffers again,
//! and Linux 6.1 reports the latest first, so the longest wait would double.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use tessera_reactor::ConnectionId;

use crate::stream::RECEIVE_BYTES;

/// Keeps a turn as short as one that uses all of the ring's buffers.
const READS_PER_TURN: usize = 128;

#[derive(Default)]
pub(super) struct FallbackReads {
    /// Some of these may have closed or moved since they were queued.
    queue: VecDeque<ConnectionId>,
    /// They begin the next round, since they may have waited in the kernel for all of the last.
    newly_added: Vec<ConnectionId>,
    left_in_round: usize,
    /// Whether the last reservation got the odd read.
    rounds_up: bool,
    /// Empty until it is needed.
    buffer: Vec<u8>,
}

pub(super) enum ReadResult<'a> {
    Bytes(&'a [u8]),
    WouldBlock,
    Ended,
}

impl FallbackReads {
    pub fn push(&mut self, id: ConnectionId) {
        self.newly_added.push(id);
    }

    /// Puts the connection that was just popped into the next round.
    pub fn requeue(&mut self, id: ConnectionId) {
        self.queue.push_back(id);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.newly_added.is_empty()
    }

    #[inline]
    pub fn is_within_round(&self) -> bool {
        self.left_in_round > 0
    }

    /// Gives how many of the turn's reads the ring must leave over. That is half of them, rounded
    /// up and down in alternation, so that neither side starves even if a turn has only one read.
    #[inline]
    pub fn reserve(&mut self, max_reads: usize) -> usize {
        if self.is_empty() {
            return 0;
        }
        self.rounds_up = !self.rounds_up;
        if self.rounds_up { max_reads.div_ceil(2) } else { max_reads / 2 }
    }

    /// Gives how often to call [`Self::pop`] in this turn.
    pub fn begin_turn(&mut self, max_reads: usize) -> usize {
        if !self.is_within_round() {
            self.newly_added.drain(..).rev().for_each(|id| self.queue.push_front(id));
            self.left_in_round = self.queue.len();
        }
        self.left_in_round.min(max_reads).min(READS_PER_TURN)
    }

    pub fn pop(&mut self) -> ConnectionId {
        self.left_in_round -= 1;
        self.queue.pop_front().expect("a round is no longer than the queue")
    }

    pub fn read(&mut self, socket: &impl AsRawFd, max_bytes: usize) -> ReadResult<'_> {
        self.buffer.resize(RECEIVE_BYTES, 0);
        match recv(socket.as_raw_fd(), &mut self.buffer[..max_bytes], MsgFlags::MSG_DONTWAIT) {
            Ok(count @ 1..) => ReadResult::Bytes(&self.buffer[..count]),
            Err(Errno::EAGAIN | Errno::EINTR) => ReadResult::WouldBlock,
            Ok(0) | Err(_) => ReadResult::Ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_ends_however_many_join_it_and_those_begin_the_next() {
        let (mut reads, mut served) = (FallbackReads::default(), Vec::new());
        (0..300).for_each(|id| reads.push(ConnectionId(id)));
        for (max_reads, expected, goes_on) in
            [(usize::MAX, 128, true), (0, 0, true), (50, 50, true), (usize::MAX, 122, false)]
        {
            assert_eq!(reads.begin_turn(max_reads), expected);
            for _ in 0..expected {
                let id = reads.pop();
                served.push(id.0);
                reads.requeue(id);
            }
            reads.push(ConnectionId(1000 + expected as u32));
            assert_eq!(reads.is_within_round(), goes_on);
        }
        assert_eq!(served, Vec::from_iter(0..300));
        assert_eq!(reads.begin_turn(6), 6);
        assert_eq!([(); 6].map(|()| reads.pop().0), [1128, 1000, 1050, 1122, 0, 1]);
    }
}
