//! How a reply finds its way back to its place in its connection's output.

use super::DeferredReply;
use crate::buffers::{Outbound, Reusable};

/// A small number, unique within a reactor. It is used again only when the driver has reported
/// the close and all its requests are back, so nothing late can reach the next connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u32);

impl ConnectionId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a request's reply belongs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub connection: ConnectionId,
    /// Counts the connection's requests, and wraps around.
    pub number: u32,
}

impl Ticket {
    /// The ticket that follows a run which starts with this one.
    #[inline(always)]
    pub fn after(self, run: ReplyRun) -> Self {
        Self { number: self.number.wrapping_add(run.replies), ..self }
    }
}

/// Replies to consecutive requests of one connection. They are accounted for, and put in order, as
/// one.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReplyRun {
    pub replies: u32,
    pub largest_bytes: u32,
}

impl ReplyRun {
    /// A run ends with the reply that takes it past this, so that credit is checked often enough.
    pub const FULL_BYTES: usize = 8 << 10;
    /// A larger reply counts as this large, since that already takes a connection's whole credit.
    pub const MAX_COUNTED_BYTES: usize = 64 << 10;

    #[inline(always)]
    pub fn with(self, reply_bytes: usize) -> Self {
        let largest_bytes = self.largest_bytes.max(reply_bytes.min(Self::MAX_COUNTED_BYTES) as u32);
        Self { replies: self.replies + 1, largest_bytes }
    }
}

/// Where an owner writes replies: straight to its own connections, or into a peer's batch.
pub(crate) trait ReplySink {
    /// `write` answers a run of requests from `first` on, which may be empty.
    fn reply(&mut self, first: Ticket, write: impl FnOnce(&mut Outbound) -> ReplyRun);

    /// Takes a reply that has to wait for its value.
    fn defer(&mut self, ticket: Ticket, reply: DeferredReply);

    /// Writes one reply.
    fn answer(&mut self, ticket: Ticket, write: impl FnOnce(&mut Outbound)) {
        self.reply(ticket, |out| {
            let bytes_before = out.total_bytes();
            write(out);
            ReplyRun::default().with(out.total_bytes() - bytes_before)
        });
    }
}

/// The replies to a peer's batch.
#[derive(Default)]
pub(crate) struct Replies {
    text: Outbound,
    /// Each with where it ends in `text`.
    runs: Vec<(Ticket, ReplyRun, u32)>,
    deferred: Vec<(Ticket, DeferredReply)>,
}

impl ReplySink for Replies {
    #[inline(always)]
    fn reply(&mut self, first: Ticket, write: impl FnOnce(&mut Outbound) -> ReplyRun) {
        let run = write(&mut self.text);
        if run.replies > 0 {
            self.runs.push((first, run, self.text.bytes.len() as u32));
        }
    }

    fn defer(&mut self, ticket: Ticket, reply: DeferredReply) {
        self.deferred.push((ticket, reply));
    }
}

impl Replies {
    /// Moves all to the end of `other`.
    #[inline]
    pub fn move_to(&mut self, other: &mut Self) {
        let shift = other.text.bytes.len() as u32;
        other.runs.extend(self.runs.drain(..).map(|(first, run, end)| (first, run, end + shift)));
        other.text.append(&self.text);
        self.text.clear();
        if !self.deferred.is_empty() {
            other.deferred.append(&mut self.deferred);
        }
    }

    #[inline]
    pub fn deliver(&mut self, sink: &mut impl ReplySink) {
        if !self.deferred.is_empty() {
            self.deferred.drain(..).for_each(|(ticket, reply)| sink.defer(ticket, reply));
        }
        let mut start = 0;
        for &(first, run, end) in &self.runs {
            let range = std::mem::replace(&mut start, end as usize)..end as usize;
            sink.reply(first, |out| {
                out.copy_reply(&self.text, range);
                run
            });
        }
    }
}

impl Reusable for Replies {
    #[inline]
    fn clear(&mut self) {
        self.text.clear();
        self.runs.clear();
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.text.heap_bytes()
    }
}
