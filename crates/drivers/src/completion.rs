//! What both io_uring drivers have to track: which operations are under way on each socket, and
//! so what to start next and when the socket may be closed or given up.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::fd::AsRawFd;

use tessera_reactor::{Action, ConnectionId, Outbound, Reactor, ReactorId};

use crate::inquiry::{inlet, is_delivered, queues};
use crate::pulls::{Pulls, RECEIVE_BYTES_AFTER_PULL, pull};
use crate::{RECEIVE_BYTES, Stream, into_stream, place};

/// If all receives that ran out of buffers were started again at once, most would fail again, and
/// so on in every turn.
const RESTARTS_PER_TURN: usize = 12;

/// Starts operations whose results come back as [`Event`]s.
pub(crate) trait Operations {
    type Stream: AsRawFd + 'static;
    /// Whether its driver calls [`Sockets::pull`].
    const PULLS: bool;

    fn adopt(stream: Stream) -> Self::Stream;
    /// For a stream that has no operation under way.
    fn give_up(stream: Self::Stream) -> Stream;
    /// Ends every operation in that direction soon.
    fn shut_down(stream: &Self::Stream, how: Shutdown);
    /// It should end after about `max_bytes`.
    fn receive(&mut self, id: ConnectionId, stream: &Self::Stream, max_bytes: usize);
    fn cancel_receive(&mut self, id: ConnectionId);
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
    /// `None` if the socket has failed, else the bytes that it took.
    Sent(ConnectionId, Box<Outbound>, Option<usize>),
}

pub(crate) struct Sockets<O: Operations> {
    table: Vec<Option<Socket<O::Stream>>>,
    /// Looked at after the turn's actions, which may change what is wanted.
    changed: Vec<ConnectionId>,
    pulls: Pulls,
    /// First come first. Some may have gone since.
    starved: VecDeque<ConnectionId>,
}

struct Socket<S> {
    stream: S,
    receiving: Receiving,
    next_receive_bytes: usize,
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
    Starved,
    NeverAgain,
}

impl<O: Operations> Sockets<O> {
    pub fn new() -> Self {
        Self {
            table: Vec::new(),
            changed: Vec::new(),
            pulls: Pulls::default(),
            starved: VecDeque::new(),
        }
    }

    #[inline(always)]
    pub fn report(&mut self, event: Event<'_>, reactor: &mut Reactor) {
        match event {
            Event::Received(id, bytes) => reactor.received(id, bytes),
            Event::ReceiveEnded { id, input_ended } => {
                self.socket(id).receiving =
                    if input_ended { Receiving::NeverAgain } else { Receiving::No };
                if input_ended {
                    reactor.input_ended(id);
                } else if O::PULLS && !self.socket(id).is_going() && reactor.can_pull(id) {
                    self.socket(id).receiving = Receiving::Pulling;
                    self.pulls.push(id);
                }
                self.changed.push(id);
            }
            Event::Starved(id) => {
                self.socket(id).receiving = Receiving::Starved;
                self.starved.push_back(id);
                // It may be all that a close or a move was waiting for.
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
                        next_receive_bytes: RECEIVE_BYTES,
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
                    let inlet = inlet(&self.socket(id).stream, reactor.inlet_kind());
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
                    if socket.is_busy() {
                        O::shut_down(&socket.stream, Shutdown::Both);
                    }
                    self.changed.push(id);
                }
            }
        }
        for id in self.changed.drain(..) {
            let place = &mut self.table[id.index()];
            // The kernel holds a socket for as long as an operation does, whatever we close.
            // And a receive that is being cancelled may still bring data.
            if let Some(socket) = place.take_if(|socket| socket.is_going() && !socket.is_busy()) {
                match socket.is_detaching {
                    true => reactor.detached(id, Box::new(O::give_up(socket.stream))),
                    false => reactor.closed(id),
                }
            } else if let Some(socket) = place.as_mut().filter(|socket| !socket.is_closing) {
                socket.follow_up(id, operations);
            }
        }
    }

    #[inline(always)]
    fn socket(&mut self, id: ConnectionId) -> &mut Socket<O::Stream> {
        self.table[id.index()].as_mut().expect("a socket outlives its operations")
    }
}

impl<O: Operations<Stream = Stream>> Sockets<O> {
    /// Call before [`Self::apply`], if buffers are free.
    #[inline]
    pub fn feed_starved(&mut self, reactor: &mut Reactor) {
        if self.starved.is_empty() {
            return;
        }
        for id in self.starved.drain(..self.starved.len().min(RESTARTS_PER_TURN)) {
            let socket = self.table[id.index()].as_mut();
            if let Some(socket) = socket.filter(|socket| socket.receiving == Receiving::Starved) {
                socket.receiving = Receiving::No;
                self.changed.push(id);
            }
        }
        reactor.go_on();
    }

    /// Call after a turn's events.
    #[inline]
    pub fn pull(&mut self, reactor: &mut Reactor) {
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

    fn is_busy(&self) -> bool {
        self.is_sending || matches!(self.receiving, Receiving::Yes | Receiving::Cancelled)
    }

    fn follow_up(&mut self, id: ConnectionId, operations: &mut impl Operations<Stream = S>) {
        if let Some(outbound) = self.unsent.take() {
            self.is_sending = true;
            operations.send(id, &self.stream, outbound, Attempt::Again);
        }
        match (self.receiving, self.is_paused) {
            (Receiving::No, false) => {
                self.receiving = Receiving::Yes;
                let max_bytes = std::mem::replace(&mut self.next_receive_bytes, RECEIVE_BYTES);
                operations.receive(id, &self.stream, max_bytes);
            }
            (Receiving::Yes, true) => {
                self.receiving = Receiving::Cancelled;
                operations.cancel_receive(id);
            }
            _ => {}
        }
    }
}
