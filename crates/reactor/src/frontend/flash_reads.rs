//! Completes deferred replies, by reading their values from flash.
//!
//! A value is read only when there is memory for it. The one that its client is waiting for may use
//! all of flash's read budget, and a small one is read in any case. Those behind it are read ahead
//! within half of the budget, so that they can never keep the first from being read.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use slab::Slab;
use tessera_flash::{Admission, Counter, Flash, Io, Lookup, ReadValue};

use super::Downstream;
use super::connection::{CREDIT_BYTES, Connection, Connections, SocketState};
use crate::batch::{ConnectionId, DeferredReply, ReplyRun, ReplySink, Ticket};
use crate::buffers::{LargeValue, Outbound};
use crate::shard::Recache;
use crate::shared::MILLISECOND_NS;
use crate::turn::{DiskPurpose, Due, Turn};

/// For each reactor.
const MAX_READS: usize = 256;
/// For each connection, together with its unsent replies.
const READ_AHEAD_BYTES: usize = 16 << 20;
/// Other reactors free read buffers without telling us.
const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
const TIME_EVERY_NS: u64 = 50 * MILLISECOND_NS;

pub(super) struct FlashReads {
    flash: Arc<Flash>,
    /// By connection.
    queues: Vec<Queue>,
    /// The connections whose queue is not empty. They take turns.
    waiting: VecDeque<ConnectionId>,
    reads: Slab<Read>,
    /// Among those: the ones that have timed out, and whose end the disk has not reported.
    abandoned: usize,
    timed_ns: u64,
    due: Due,
}

#[derive(Default)]
struct Queue {
    /// In request order.
    replies: VecDeque<(Ticket, DeferredReply)>,
    reading_bytes: usize,
}

struct Read {
    reply: DeferredReply,
    /// `None` once it has been answered as a miss.
    ticket: Option<Ticket>,
    began_ns: u64,
}

/// Whether a reply's value is to be read now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Read,
    Miss,
    AwaitClient,
    AwaitBudget,
}

impl FlashReads {
    pub fn new(flash: &Arc<Flash>) -> Self {
        Self {
            flash: Arc::clone(flash),
            queues: Vec::new(),
            waiting: VecDeque::new(),
            reads: Slab::new(),
            abandoned: 0,
            timed_ns: 0,
            due: Due::NEVER,
        }
    }

    /// Takes the replies that were deferred in this turn, and starts the reads that can start.
    #[inline(never)]
    pub fn advance(
        &mut self,
        connections: &mut Connections,
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) {
        let (now_ns, mut deferred) = (turn.clock.ns, std::mem::take(&mut connections.deferred));
        deferred.drain(..).for_each(|(ticket, reply)| self.enqueue(ticket, reply));
        connections.deferred = deferred;
        if now_ns >= self.timed_ns + TIME_EVERY_NS {
            self.time_out(connections, now_ns);
        }
        let mut awaits_budget = false;
        for _ in 0..self.waiting.len() {
            let has_room = self.reads.len() - self.abandoned < MAX_READS;
            let Some(id) = has_room.then(|| self.waiting.pop_front()).flatten() else { break };
            let verdict = self.start_reads(id, connections, downstream, turn);
            awaits_budget |= verdict == Verdict::AwaitBudget;
            if verdict == Verdict::AwaitClient && !connections[id].is_tracked {
                // So that the end of its send is reported at once.
                connections.track_holder(id, now_ns);
            }
            match &mut self.queues[id.index()].replies {
                replies if replies.is_empty() => replies.shrink_to(4),
                _ => self.waiting.push_back(id),
            }
        }
        self.due = match self.waiting.is_empty() && self.reads.len() == self.abandoned {
            true => Due::NEVER,
            false if awaits_budget => Due::at(now_ns + RETRY_EVERY_NS),
            false => Due::at(self.timed_ns + TIME_EVERY_NS),
        };
    }

    pub fn finish(
        &mut self,
        (number, io, moved): (usize, Io, io::Result<usize>),
        connections: &mut Connections,
        downstream: &mut impl Downstream,
        turn: &Turn,
    ) {
        let Read { reply, ticket, .. } = self.reads.remove(number);
        let Some(ticket) = ticket else {
            self.abandoned -= 1;
            return reply.entry.finish_abandoned_read(io, moved, turn.clock.ns);
        };
        let value = reply.entry.finish_read(io, moved, turn.clock.ns);
        self.queues[ticket.connection.index()].reading_bytes -= reply.value_bytes();
        self.answer(ticket, reply, value, connections, downstream, turn);
    }

    pub fn next_turn(&self) -> Due {
        self.due
    }

    fn enqueue(&mut self, ticket: Ticket, reply: DeferredReply) {
        let id = ticket.connection;
        self.flash.count(Counter::Gets);
        self.queues.resize_with(self.queues.len().max(id.index() + 1), Queue::default);
        let replies = &mut self.queues[id.index()].replies;
        self.waiting.extend(replies.is_empty().then_some(id));
        // Replies from different owners come in any order.
        let is_earlier =
            |(other, _): &(Ticket, _)| (other.number.wrapping_sub(ticket.number) as i32) < 0;
        replies.insert(replies.partition_point(is_earlier), (ticket, reply));
    }

    /// Gives the verdict on the first reply that is left.
    fn start_reads(
        &mut self,
        id: ConnectionId,
        connections: &mut Connections,
        downstream: &mut impl Downstream,
        turn: &mut Turn,
    ) -> Verdict {
        while self.reads.len() - self.abandoned < MAX_READS {
            let is_gone =
                matches!(connections[id].socket, SocketState::Closing | SocketState::Closed);
            let verdict = if is_gone {
                Verdict::Read
            } else {
                self.judge(id, &connections[id], turn.clock.ns)
            };
            let queue = &mut self.queues[id.index()];
            let is_due = matches!(verdict, Verdict::Read | Verdict::Miss);
            let next = is_due.then(|| queue.replies.pop_front()).flatten();
            let Some((ticket, reply)) = next else { return verdict };
            if is_gone {
                self.flash.count(Counter::AbortedGets);
                connections.answer(ticket, |_| {});
                continue;
            }
            let is_read = verdict == Verdict::Read && self.abandoned < MAX_READS;
            match is_read.then(|| reply.entry.look_up()) {
                Some(Lookup::Pending(io)) => {
                    queue.reading_bytes += reply.value_bytes();
                    let read = Read { reply, ticket: Some(ticket), began_ns: turn.clock.ns };
                    turn.ask_disk(io, DiskPurpose::Reply(self.reads.insert(read)));
                }
                Some(Lookup::Done(value)) => {
                    self.answer(ticket, reply, value, connections, downstream, turn);
                }
                None => self.answer(ticket, reply, None, connections, downstream, turn),
            }
        }
        Verdict::Read
    }

    fn judge(&self, id: ConnectionId, connection: &Connection, now_ns: u64) -> Verdict {
        let (queue, replies) = (&self.queues[id.index()], &connection.replies);
        let Some((ticket, reply)) = queue.replies.front() else { return Verdict::Read };
        let bytes = reply.value_bytes();
        let is_awaited = ticket.number == replies.numbers_in_flight().start
            && !connection.is_sending
            && !replies.has_ready();
        if is_awaited {
            return match self.flash.admit_read(bytes, now_ns) {
                Admission::Read => Verdict::Read,
                Admission::Wait => Verdict::AwaitBudget,
                Admission::Miss => Verdict::Miss,
            };
        }
        if replies.backlog_bytes() + queue.reading_bytes + bytes > READ_AHEAD_BYTES {
            return Verdict::AwaitClient;
        }
        if self.flash.may_read_ahead(bytes) {
            return Verdict::Read;
        }
        // A client that is stuck itself does not need the memory.
        if !connection.is_sending {
            self.flash.record_read_shortage(now_ns);
        }
        Verdict::AwaitClient
    }

    fn answer(
        &self,
        ticket: Ticket,
        reply: DeferredReply,
        value: Option<ReadValue>,
        connections: &mut Connections,
        downstream: &mut impl Downstream,
        turn: &Turn,
    ) {
        let Some(value) = value.map(Arc::new) else {
            return self.answer_with_miss(ticket, &reply, connections);
        };
        let connection = &connections[ticket.connection];
        // A datagram keeps its replies until it has them all, and must not keep the budget too.
        let is_copied = connection.replies.backlog_bytes() + value.len() < CREDIT_BYTES
            || connection.socket == SocketState::None;
        let write_value = |out: &mut Outbound| match is_copied {
            true => out.bytes.extend_from_slice(&value),
            false => out.push_large(LargeValue::FromFlash(Arc::clone(&value))),
        };
        connections.reply(ticket, |out| {
            reply.write_hit(out, write_value);
            // Its size takes no credit from later reads, since these limit themselves.
            ReplyRun::default().with(0)
        });
        if reply.is_hot {
            downstream.recache(Recache { entry: reply.entry, value, read_ns: turn.clock.ns });
        }
    }

    fn answer_with_miss(
        &self,
        ticket: Ticket,
        reply: &DeferredReply,
        connections: &mut Connections,
    ) {
        self.flash.count(Counter::Misses);
        connections.answer(ticket, |out| reply.write_miss(out));
    }

    fn time_out(&mut self, connections: &mut Connections, now_ns: u64) {
        self.timed_ns = now_ns;
        let mut reads = std::mem::take(&mut self.reads);
        for (_, Read { reply, ticket, began_ns }) in &mut reads {
            if let Some(ticket) = ticket.take_if(|_| self.flash.times_out(*began_ns, now_ns)) {
                self.abandoned += 1;
                self.queues[ticket.connection.index()].reading_bytes -= reply.value_bytes();
                self.answer_with_miss(ticket, reply, connections);
            }
        }
        self.reads = reads;
    }
}
