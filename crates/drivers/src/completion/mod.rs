//! What both io_uring drivers have to track: which operations are under way on each socket, and
//! so what to start next and when the socket may be closed or given up.

mod direct_reads;
mod overruns;

use std::net::Shutdown;
use std::os::fd::AsRawFd;

use tessera_reactor::{Action, ConnectionId, Outbound, Reactor, ReactorId};

use self::direct_reads::{DirectReads, Input};
pub(crate) use self::overruns::BUFFER_BYTES;
use self::overruns::Overruns;
use crate::inquiry::{inlet, is_delivered, queues};
use crate::pulls::{Pulls, RECEIVE_BYTES_AFTER_PULL, pull};
use crate::{RECEIVE_BYTES, Stream, into_stream, place};

/// Starts operations whose results come back as [`Event`]s.
pub(crate) trait Operations {
    type Stream: AsRawFd + 'static;
    /// Whether a receive can bring many buffers. If so, its driver calls [`Sockets::read`].
    const IS_MULTISHOT: bool;

    fn adopt(stream: Stream) -> Self::Stream;
    /// For a stream that has no operation under way.
    fn give_up(stream: Self::Stream) -> Stream;
    /// Ends every operation in that direction soon.
    fn shut_down(stream: &Self::Stream, how: Shutdown);
    /// It should end after about `max_bytes`.
    fn receive(&mut self, id: ConnectionId, stream: &Self::Stream, max_bytes: usize);
    fn cancel_receive(&mut self, id: ConnectionId);
    /// Only if receives are multishot. It ends with [`Event::HungUp`], even if it is cancelled.
    fn watch_hangup(&mut self, id: ConnectionId, stream: &Self::Stream);
    fn cancel_hangup_watch(&mut self, id: ConnectionId);
    fn send(&mut self, id: ConnectionId, stream: &Self::Stream, data: Box<Outbound>, how: Attempt);
    fn wake(&mut self, peer: ReactorId);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First {
        report_promptly: bool,
    },
    /// The socket did not take everything last time.
    Again,
}

pub(crate) enum Event<'a> {
    Received(ConnectionId, &'a [u8]),
    /// If input has not ended, receiving can be started again.
    ReceiveEnded {
        id: ConnectionId,
        input_ended: bool,
    },
    /// A receive has ended for lack of buffers.
    Starved(ConnectionId),
    /// The socket may be shut down for reading, from either end, or have failed.
    HungUp(ConnectionId),
    /// `None` if the socket has failed, else the bytes that it took.
    Sent(ConnectionId, Box<Outbound>, Option<usize>),
}

pub(crate) struct Sockets<O: Operations> {
    table: Vec<Option<Socket<O::Stream>>>,
    /// Looked at after the turn's actions, which may change what is wanted.
    changed: Vec<ConnectionId>,
    pulls: Pulls,
    direct_reads: DirectReads,
    overruns: Overruns,
}

struct Socket<S> {
    stream: S,
    receiving: Receiving,
    hangup: Hangup,
    next_receive_bytes: usize,
    /// Its part of what [`Overruns`] counts.
    overrun_bytes: usize,
    is_paused: bool,
    is_sending: bool,
    is_closing: bool,
    is_detaching: bool,
    unsent: Option<Box<Outbound>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiving {
    No,
    Yes,
    Cancelled,
    Pulling,
    AwaitingDirectRead,
    NeverAgain,
}

/// A multishot receive stops once the socket is empty, and waits to be woken. If the last bytes
/// and the end of the input came with one wakeup, it waits for ever. Linux 7.0 made that rarer, but
/// it still happens when both come as the receive starts. So each socket has a poll for its end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hangup {
    Unwatched,
    Watched,
    WatchCancelled,
    /// What is left is read directly.
    Seen,
}

impl<O: Operations> Sockets<O> {
    pub fn new() -> Self {
        Self {
            table: Vec::new(),
            changed: Vec::new(),
            pulls: Pulls::default(),
            direct_reads: DirectReads::default(),
            overruns: Overruns::default(),
        }
    }

    #[inline(always)]
    pub fn report(&mut self, event: Event<'_>, reactor: &mut Reactor) {
        match event {
            Event::Received(id, bytes) => {
                self.overruns.note(id, bytes.len());
                reactor.received(id, bytes);
            }
            Event::ReceiveEnded { id, input_ended } => self.end_receive(id, input_ended, reactor),
            Event::Starved(id) => {
                self.socket(id).receiving = Receiving::AwaitingDirectRead;
                self.direct_reads.push(id);
                // It may be all that a close or a move was waiting for.
                self.changed.push(id);
            }
            Event::HungUp(id) => {
                self.socket(id).hangup = Hangup::Seen;
                self.changed.push(id);
            }
            Event::Sent(id, mut outbound, taken) => {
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

    /// Starts what the reactor asks for, and whatever the turn's events call for.
    #[inline]
    pub fn apply(&mut self, actions: &mut Vec<Action>, operations: &mut O, reactor: &mut Reactor) {
        for action in actions.drain(..) {
            match action {
                Action::Send { id, outbound, report_promptly } => {
                    let socket = self.socket(id);
                    socket.is_sending = true;
                    operations.send(
                        id,
                        &socket.stream,
                        outbound,
                        Attempt::First { report_promptly },
                    );
                }
                Action::Wake(peer) => operations.wake(peer),
                Action::Open(id, socket) => {
                    *place(&mut self.table, id.index()) = Some(Socket {
                        stream: O::adopt(into_stream(socket)),
                        receiving: Receiving::No,
                        hangup: Hangup::Unwatched,
                        next_receive_bytes: RECEIVE_BYTES,
                        overrun_bytes: 0,
                        is_paused: false,
                        is_sending: false,
                        is_closing: false,
                        is_detaching: false,
                        unsent: None,
                    });
                    self.changed.push(id);
                }
                Action::Pause(id) | Action::Resume(id) => {
                    self.socket(id).is_paused = matches!(action, Action::Pause(_));
                    self.changed.push(id);
                }
                Action::EndInput(id) => O::shut_down(&self.socket(id).stream, Shutdown::Read),
                Action::CheckDelivery(id) => {
                    is_delivered(&self.socket(id).stream).then(|| reactor.delivered(id));
                }
                Action::Probe(id) => reactor.probed(id, queues(&self.socket(id).stream)),
                Action::Locate(id) => {
                    let inlet = inlet(&self.socket(id).stream, reactor.receive_path());
                    reactor.located(id, inlet);
                }
                Action::Detach(id) => {
                    self.pulls.forget(id);
                    let socket = self.socket(id);
                    (socket.is_detaching, socket.is_paused) = (true, true);
                    self.changed.push(id);
                }
                Action::Close(id) => {
                    self.pulls.forget(id);
                    let socket = self.socket(id);
                    socket.is_closing = true;
                    if socket.is_transferring() {
                        O::shut_down(&socket.stream, Shutdown::Both);
                    }
                    self.changed.push(id);
                }
            }
        }
        if self.overruns.has_runs() {
            self.count_overruns(operations);
        }
        if !self.changed.is_empty() {
            self.follow_up(operations, reactor);
        }
    }

    fn count_overruns(&mut self, operations: &mut O) {
        let must_restrict = self.overruns.end_turn(|id, bytes| {
            let paused = self.table[id.index()].as_mut().filter(|socket| socket.is_paused);
            paused.map(|socket| socket.overrun_bytes += bytes).is_some()
        });
        if must_restrict {
            for (id, place) in (0..).map(ConnectionId).zip(&mut self.table) {
                place.iter_mut().for_each(|socket| socket.cancel_receive(id, operations));
            }
        }
    }

    fn follow_up(&mut self, operations: &mut O, reactor: &mut Reactor) {
        for id in self.changed.drain(..) {
            let place = &mut self.table[id.index()];
            let Some(socket) = place else { continue };
            if !socket.is_paused || socket.is_going() {
                self.overruns.release(std::mem::take(&mut socket.overrun_bytes));
            }
            if socket.is_going() && socket.hangup == Hangup::Watched {
                socket.hangup = Hangup::WatchCancelled;
                operations.cancel_hangup_watch(id);
            }
            if !socket.is_closing {
                socket.send_rest(id, operations);
                if socket.is_paused || socket.hangup == Hangup::Seen {
                    socket.cancel_receive(id, operations);
                }
                match (socket.receiving, socket.is_paused, socket.hangup) {
                    (Receiving::No, false, Hangup::Seen) => {
                        socket.receiving = Receiving::AwaitingDirectRead;
                        self.direct_reads.push(id);
                        reactor.request_turn();
                    }
                    (Receiving::No, false, _) => {
                        socket.receive(id, self.overruns.max_receive_bytes(), operations);
                    }
                    _ => {}
                }
            }
            // The kernel holds a socket for as long as an operation does, whatever we close.
            // And a receive that is being cancelled may still bring data.
            if let Some(socket) = place.take_if(|socket| socket.is_going() && !socket.is_busy()) {
                match socket.is_detaching {
                    true => reactor.detached(id, Box::new(O::give_up(socket.stream))),
                    false => reactor.closed(id),
                }
            }
        }
    }

    fn end_receive(&mut self, id: ConnectionId, input_ended: bool, reactor: &mut Reactor) {
        self.socket(id).receiving = if input_ended { Receiving::NeverAgain } else { Receiving::No };
        if input_ended {
            reactor.input_ended(id);
        } else if O::IS_MULTISHOT && !self.socket(id).is_going() && reactor.can_receive_direct(id) {
            self.socket(id).receiving = Receiving::Pulling;
            self.pulls.push(id);
        }
        self.changed.push(id);
    }

    #[inline(always)]
    fn socket(&mut self, id: ConnectionId) -> &mut Socket<O::Stream> {
        self.table[id.index()].as_mut().expect("a socket outlives its operations")
    }
}

impl<O: Operations<Stream = Stream>> Sockets<O> {
    /// Whether [`Self::read`] has a use for a share of the turn's reads.
    #[inline]
    pub fn awaits_reads(&self) -> bool {
        !self.direct_reads.is_empty()
    }

    /// If so, new events should stay in the kernel for now.
    #[inline]
    pub fn is_catching_up(&self) -> bool {
        self.direct_reads.is_within_round()
    }

    /// Reads what does not come through the ring. Call after a turn's events.
    #[inline]
    pub fn read(&mut self, most_reads: usize, reactor: &mut Reactor) {
        if self.awaits_reads() {
            for _ in 0..self.direct_reads.begin_turn(most_reads) {
                let id = self.direct_reads.pop();
                self.read_directly(id, reactor);
            }
            if self.awaits_reads() {
                reactor.request_turn();
            }
        }
        self.pull(reactor);
    }

    fn read_directly(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        let socket = self.table[id.index()].as_mut();
        let Some(socket) = socket.filter(|one| one.receiving == Receiving::AwaitingDirectRead)
        else {
            return;
        };
        if socket.is_paused || socket.is_going() {
            socket.receiving = Receiving::No;
            return;
        }
        let max_bytes = std::mem::replace(&mut socket.next_receive_bytes, RECEIVE_BYTES);
        match self.direct_reads.read(&socket.stream, max_bytes) {
            Input::Bytes(bytes) => {
                reactor.received(id, bytes);
                match reactor.can_receive_direct(id) {
                    true => self.end_receive(id, false, reactor),
                    false => self.direct_reads.keep(id),
                }
            }
            Input::NotYet => {
                // Whatever ended the watch, it was not the end of the input.
                if socket.hangup == Hangup::Seen {
                    socket.hangup = Hangup::Unwatched;
                }
                self.end_receive(id, false, reactor);
            }
            Input::Ended => self.end_receive(id, true, reactor),
        }
    }

    #[inline]
    fn pull(&mut self, reactor: &mut Reactor) {
        self.pulls.serve(reactor, |id, reactor| {
            let socket = self.table[id.index()].as_mut().expect("a close ends its pulls");
            let pulled = pull(id, &socket.stream, reactor);
            if !pulled.wants_more {
                socket.receiving = Receiving::No;
                socket.next_receive_bytes = RECEIVE_BYTES_AFTER_PULL;
                self.changed.push(id);
            }
            pulled
        });
    }
}

impl<S> Socket<S> {
    fn is_going(&self) -> bool {
        self.is_closing || self.is_detaching
    }

    fn is_transferring(&self) -> bool {
        self.is_sending || matches!(self.receiving, Receiving::Yes | Receiving::Cancelled)
    }

    fn is_busy(&self) -> bool {
        self.is_transferring() || matches!(self.hangup, Hangup::Watched | Hangup::WatchCancelled)
    }

    fn send_rest(&mut self, id: ConnectionId, operations: &mut impl Operations<Stream = S>) {
        if let Some(outbound) = self.unsent.take() {
            self.is_sending = true;
            operations.send(id, &self.stream, outbound, Attempt::Again);
        }
    }

    fn receive<O>(&mut self, id: ConnectionId, max_bytes: usize, operations: &mut O)
    where
        O: Operations<Stream = S>,
    {
        self.receiving = Receiving::Yes;
        let wanted_bytes = std::mem::replace(&mut self.next_receive_bytes, RECEIVE_BYTES);
        operations.receive(id, &self.stream, wanted_bytes.min(max_bytes));
        if O::IS_MULTISHOT && self.hangup == Hangup::Unwatched {
            self.hangup = Hangup::Watched;
            operations.watch_hangup(id, &self.stream);
        }
    }

    fn cancel_receive(&mut self, id: ConnectionId, operations: &mut impl Operations<Stream = S>) {
        if self.receiving == Receiving::Yes {
            self.receiving = Receiving::Cancelled;
            operations.cancel_receive(id);
        }
    }
}
