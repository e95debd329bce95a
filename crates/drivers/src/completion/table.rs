//! All of a reactor's sockets. It decides what to start next on each, and when a socket may be
//! closed or detached.

use tessera_reactor::{ConnectionId, Reactor};

use super::async_io::{AsyncIo, Completion};
use super::fallback_reads::{FallbackReads, ReadResult};
use super::overruns::Overruns;
use super::socket::{AsyncSocket, Hangup, Receiving};
use crate::direct_receive::{DirectReceiveQueue, RECEIVE_BYTES_AFTER_DIRECT, receive_direct};
use crate::stream::{RECEIVE_BYTES, Stream, slot};

pub(crate) struct SocketTable<I: AsyncIo> {
    table: Vec<Option<AsyncSocket<I>>>,
    /// Looked at after the turn's actions, which may change what is wanted.
    changed: Vec<ConnectionId>,
    direct_receives: DirectReceiveQueue,
    fallback_reads: FallbackReads,
    overruns: Overruns,
}

impl<I: AsyncIo> SocketTable<I> {
    pub(super) fn new() -> Self {
        Self {
            table: Vec::new(),
            changed: Vec::new(),
            direct_receives: DirectReceiveQueue::default(),
            fallback_reads: FallbackReads::default(),
            overruns: Overruns::default(),
        }
    }

    pub(super) fn insert(&mut self, id: ConnectionId, stream: I::Stream) {
        *slot(&mut self.table, id) = Some(AsyncSocket::new(stream));
        self.changed.push(id);
    }

    #[inline(always)]
    pub(super) fn socket(&mut self, id: ConnectionId) -> &mut AsyncSocket<I> {
        self.table[id.index()].as_mut().expect("a socket outlives its operations")
    }

    /// Like [`Self::socket`], but [`Self::start_operations`] will look at the socket afterwards.
    pub(super) fn change(&mut self, id: ConnectionId) -> &mut AsyncSocket<I> {
        self.changed.push(id);
        self.socket(id)
    }

    pub(super) fn cancel_direct_receive(&mut self, id: ConnectionId) {
        self.direct_receives.remove(id);
    }

    #[inline(always)]
    pub fn report(&mut self, completion: Completion<'_>, reactor: &mut Reactor) {
        match completion {
            Completion::Received(id, bytes) => {
                self.overruns.record(id, bytes.len());
                reactor.received(id, bytes);
            }
            Completion::ReceiveEnded { id, input_ended } => {
                self.end_receive(id, input_ended, reactor)
            }
            Completion::OutOfBuffers(id) => {
                self.socket(id).receiving = Receiving::Fallback;
                self.fallback_reads.push(id);
                // The end of this receive may be all that a close or a move was waiting for.
                self.changed.push(id);
            }
            Completion::Disk(operation, moved) => reactor.disk_finished(*operation, moved),
            Completion::HungUp(id) => self.change(id).hangup = Hangup::Seen,
            Completion::Sent(id, mut outbound, taken) => {
                let socket = self.socket(id);
                socket.is_sending = false;
                outbound.advance(taken.unwrap_or(0));
                if !socket.is_closing && (taken.is_none() || outbound.unsent_bytes() == 0) {
                    return reactor.sent(id, outbound);
                }
                socket.unsent = Some(outbound);
                reactor.send_progressed(id);
                self.changed.push(id);
            }
        }
    }

    /// Starts whatever the turn's completions and actions call for.
    #[inline]
    pub fn start_operations(&mut self, io: &mut I, reactor: &mut Reactor) {
        if self.overruns.has_runs() {
            self.count_overruns(io);
        }
        if !self.changed.is_empty() {
            self.update_changed(io, reactor);
        }
    }

    fn count_overruns(&mut self, io: &mut I) {
        let must_restrict = self.overruns.end_turn(|id, bytes| {
            let paused = self.table[id.index()].as_mut().filter(|socket| socket.is_paused);
            paused.map(|socket| socket.overrun_bytes += bytes).is_some()
        });
        if must_restrict {
            for (id, entry) in (0..).map(ConnectionId).zip(&mut self.table) {
                entry.iter_mut().for_each(|socket| socket.cancel_receive(id, io));
            }
        }
    }

    fn update_changed(&mut self, io: &mut I, reactor: &mut Reactor) {
        for id in self.changed.drain(..) {
            let entry = &mut self.table[id.index()];
            let Some(socket) = entry else { continue };
            if !socket.is_paused || socket.is_leaving() {
                self.overruns.release(std::mem::take(&mut socket.overrun_bytes));
            }
            if socket.is_leaving() && socket.hangup == Hangup::Watched {
                socket.hangup = Hangup::WatchCancelled;
                io.cancel_hangup_watch(id);
            }
            if !socket.is_closing {
                socket.send_unsent(id, io);
                if socket.is_paused || socket.hangup == Hangup::Seen {
                    socket.cancel_receive(id, io);
                }
                match (socket.receiving, socket.is_paused, socket.hangup) {
                    (Receiving::No, false, Hangup::Seen) => {
                        socket.receiving = Receiving::Fallback;
                        self.fallback_reads.push(id);
                        reactor.request_turn();
                    }
                    (Receiving::No, false, _) => {
                        socket.receive(id, self.overruns.max_receive_bytes(), io);
                    }
                    _ => {}
                }
            }
            // The kernel holds a socket for as long as an operation does, whatever we close.
            // And a receive that is being cancelled may still bring data.
            if let Some(socket) =
                entry.take_if(|socket| socket.is_leaving() && !socket.has_operations())
            {
                match socket.is_detaching {
                    true => reactor.detached(id, Box::new(I::unwrap_stream(socket.stream))),
                    false => reactor.closed(id),
                }
            }
        }
    }

    fn end_receive(&mut self, id: ConnectionId, input_ended: bool, reactor: &mut Reactor) {
        self.socket(id).receiving = if input_ended { Receiving::InputEnded } else { Receiving::No };
        if input_ended {
            reactor.input_ended(id);
        } else if I::IS_MULTISHOT && !self.socket(id).is_leaving() && reactor.can_receive_direct(id)
        {
            self.socket(id).receiving = Receiving::Direct;
            self.direct_receives.push(id);
        }
        self.changed.push(id);
    }
}

impl<I: AsyncIo<Stream = Stream>> SocketTable<I> {
    /// Gives how many of the turn's reads to keep for [`Self::read_outside_ring`].
    #[inline]
    pub fn reserve_fallback_reads(&mut self, max_reads: usize) -> usize {
        self.fallback_reads.reserve(max_reads)
    }

    /// During a round of fallback reads, new events should stay in the kernel.
    #[inline]
    pub fn is_in_fallback_round(&self) -> bool {
        self.fallback_reads.is_within_round()
    }

    /// Does the fallback reads and the direct receives. Call it after reporting completions.
    #[inline]
    pub fn read_outside_ring(&mut self, max_reads: usize, reactor: &mut Reactor) {
        if !self.fallback_reads.is_empty() {
            for _ in 0..self.fallback_reads.begin_turn(max_reads) {
                let id = self.fallback_reads.pop();
                self.read_fallback(id, reactor);
            }
            if !self.fallback_reads.is_empty() {
                reactor.request_turn();
            }
        }
        self.serve_direct_receives(reactor);
    }

    fn read_fallback(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        let socket = self.table[id.index()].as_mut();
        let Some(socket) = socket.filter(|one| one.receiving == Receiving::Fallback) else {
            return;
        };
        if socket.is_paused || socket.is_leaving() {
            socket.receiving = Receiving::No;
            return;
        }
        let max_bytes = std::mem::replace(&mut socket.next_receive_bytes, RECEIVE_BYTES);
        match self.fallback_reads.read(&socket.stream, max_bytes) {
            ReadResult::Bytes(bytes) => {
                reactor.received(id, bytes);
                match reactor.can_receive_direct(id) {
                    true => self.end_receive(id, false, reactor),
                    false => self.fallback_reads.requeue(id),
                }
            }
            ReadResult::WouldBlock => {
                // Whatever ended the watch, it was not the end of the input.
                if socket.hangup == Hangup::Seen {
                    socket.hangup = Hangup::Unwatched;
                }
                self.end_receive(id, false, reactor);
            }
            ReadResult::Ended => self.end_receive(id, true, reactor),
        }
    }

    #[inline]
    fn serve_direct_receives(&mut self, reactor: &mut Reactor) {
        self.direct_receives.serve(reactor, |id, reactor| {
            let socket = self.table[id.index()].as_mut().expect("a close cancels a direct receive");
            let received = receive_direct(id, &socket.stream, reactor);
            if !received.wants_more {
                socket.receiving = Receiving::No;
                socket.next_receive_bytes = RECEIVE_BYTES_AFTER_DIRECT;
                self.changed.push(id);
            }
            received
        });
    }
}
