//! A set of sockets under epoll. Level-triggered, so one `recv` per socket per turn is enough, and
//! `epoll_ctl` is called only when a connection stalls, recovers or moves.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send, sendmsg};
use tessera_reactor::{Action, ConnectionId, Outbound, Reactor};

use crate::inquiry::{inlet, is_delivered, queues};
use crate::pulls::{Pulls, RECEIVE_BYTES_AFTER_PULL, pull};
use crate::waking::Wakers;
use crate::{CHUNKS_PER_SEND, RECEIVE_BYTES, Stream, into_stream, place};

const EVENTS_PER_TURN: usize = 256;
/// The token of the descriptors that only end a sleep.
const WAKEUP: u64 = u64::MAX;

pub(crate) struct Sockets {
    epoll: Epoll,
    events: Box<[EpollEvent]>,
    /// How many of them the last poll brought.
    ready: usize,
    table: Vec<Option<Socket>>,
    buffer: Box<[u8]>,
    pulls: Pulls,
}

struct Socket {
    stream: Stream,
    /// What epoll is watching for. With nothing, the socket is not registered, because a hangup
    /// would be reported regardless, again and again.
    watched: EpollFlags,
    is_paused: bool,
    is_pulling: bool,
    next_receive_bytes: usize,
    input_ended: bool,
    unsent: Option<Box<Outbound>>,
}

impl Sockets {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            events: [EpollEvent::empty(); EVENTS_PER_TURN].into(),
            ready: 0,
            table: Vec::new(),
            buffer: vec![0; RECEIVE_BYTES].into(),
            pulls: Pulls::default(),
        })
    }

    /// From now on, each signal on this descriptor ends a wait.
    pub fn wake_on(&self, wakeup: impl AsFd) -> io::Result<()> {
        Ok(self
            .epoll
            .add(wakeup, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKEUP))?)
    }

    /// Gives the number of events, for [`Self::serve`]. Those beyond `most` come first next time.
    #[inline]
    pub fn poll(&mut self, most: usize, timeout: EpollTimeout) -> io::Result<usize> {
        let events = &mut self.events[..most.min(EVENTS_PER_TURN)];
        self.ready = match (most > 0).then(|| self.epoll.wait(events, timeout)) {
            None | Some(Err(Errno::EINTR)) => 0,
            Some(ready) => ready?,
        };
        Ok(self.ready)
    }

    #[inline]
    pub fn serve(&mut self, reactor: &mut Reactor) {
        for place in 0..self.ready {
            let event = self.events[place];
            if event.data() != WAKEUP {
                self.serve_one(ConnectionId(event.data() as u32), event.events(), reactor);
            }
        }
        self.pull(reactor);
    }

    #[inline]
    fn serve_one(&mut self, id: ConnectionId, events: EpollFlags, reactor: &mut Reactor) {
        let socket = self.table[id.index()].as_mut().expect(IS_OPEN);
        if events != EpollFlags::EPOLLIN
            && let Some(outbound) = socket.unsent.take()
        {
            socket.send(id, outbound, reactor);
        }
        if events != EpollFlags::EPOLLOUT
            && socket.watched.contains(EpollFlags::EPOLLIN)
            && !socket.is_pulling
        {
            let max_bytes = std::mem::replace(&mut socket.next_receive_bytes, RECEIVE_BYTES);
            match recv(
                socket.stream.as_raw_fd(),
                &mut self.buffer[..max_bytes],
                MsgFlags::MSG_DONTWAIT,
            ) {
                Ok(count @ 1..) => {
                    reactor.received(id, &self.buffer[..count]);
                    if count == max_bytes && reactor.can_receive_direct(id) {
                        socket.is_pulling = true;
                        self.pulls.push(id);
                    }
                }
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Ok(0) | Err(_) => {
                    socket.input_ended = true;
                    reactor.input_ended(id);
                }
            }
        }
        self.watch(id, reactor);
    }

    #[inline]
    fn pull(&mut self, reactor: &mut Reactor) {
        self.pulls.serve(reactor, |id, reactor| {
            let socket = self.table[id.index()].as_mut().expect(IS_OPEN);
            let pulled = pull(id, &socket.stream, reactor);
            socket.is_pulling = pulled.wants_more;
            socket.next_receive_bytes = RECEIVE_BYTES_AFTER_PULL;
            pulled
        });
    }

    #[inline]
    pub fn apply(&mut self, action: Action, reactor: &mut Reactor, wakers: &Wakers) {
        let id = match action {
            Action::Send { id, outbound, .. } => {
                self.socket(id).send(id, outbound, reactor);
                id
            }
            Action::Open(id, socket) => {
                *place(&mut self.table, id.index()) = Some(Socket::new(into_stream(socket)));
                id
            }
            Action::Pause(id) | Action::Resume(id) => {
                self.socket(id).is_paused = matches!(action, Action::Pause(_));
                id
            }
            Action::Close(id) => {
                drop(self.remove(id));
                return reactor.closed(id);
            }
            Action::EndInput(id) => {
                // Fails only if the connection is dead, which ends its input too.
                _ = self.socket(id).stream.shutdown(Shutdown::Read);
                id
            }
            Action::CheckDelivery(id) => {
                is_delivered(&self.socket(id).stream).then(|| reactor.delivered(id));
                return;
            }
            Action::Probe(id) => return reactor.probed(id, queues(&self.socket(id).stream)),
            Action::Locate(id) => {
                let inlet = inlet(&self.socket(id).stream, reactor.receive_path());
                return reactor.located(id, inlet);
            }
            Action::Detach(id) => {
                let stream = self.remove(id);
                return reactor.detached(id, Box::new(stream));
            }
            Action::Wake(peer) => return wakers.wake(peer),
        };
        self.watch(id, reactor);
    }

    /// Closing alone would leave it in the set, and its events coming, for as long as anybody else
    /// holds the socket. A reader of `/proc/PID/fd` does, for a moment.
    fn remove(&mut self, id: ConnectionId) -> Stream {
        let Socket { stream, watched, .. } = self.table[id.index()].take().expect(IS_OPEN);
        if !watched.is_empty() {
            // This fails only if it is not in the set.
            _ = self.epoll.delete(&stream);
        }
        self.pulls.forget(id);
        stream
    }

    #[inline]
    fn watch(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        let socket = self.table[id.index()].as_mut().expect(IS_OPEN);
        let mut wanted = EpollFlags::empty();
        wanted.set(EpollFlags::EPOLLIN, !socket.is_paused && !socket.input_ended);
        wanted.set(EpollFlags::EPOLLOUT, socket.unsent.is_some());
        if wanted == socket.watched {
            return;
        }
        let mut event = EpollEvent::new(wanted, id.0.into());
        let changed = match (socket.watched.is_empty(), wanted.is_empty()) {
            (true, _) => self.epoll.add(&socket.stream, event),
            (false, false) => self.epoll.modify(&socket.stream, &mut event),
            (false, true) => self.epoll.delete(&socket.stream),
        };
        match changed {
            Ok(()) => socket.watched = wanted,
            Err(cause) => {
                tracing::warn!("closing a connection that epoll cannot watch: {cause}");
                socket.input_ended = true;
                reactor.input_ended(id);
                socket.unsent.take().into_iter().for_each(|unsent| reactor.sent(id, unsent));
            }
        }
    }

    #[inline]
    fn socket(&mut self, id: ConnectionId) -> &mut Socket {
        self.table[id.index()].as_mut().expect(IS_OPEN)
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

const IS_OPEN: &str = "neither epoll nor the reactor names a closed socket";

impl Socket {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            watched: EpollFlags::empty(),
            is_paused: false,
            is_pulling: false,
            next_receive_bytes: RECEIVE_BYTES,
            input_ended: false,
            unsent: None,
        }
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, mut outbound: Box<Outbound>, reactor: &mut Reactor) {
        let (fd, flags) =
            (self.stream.as_raw_fd(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
        let result = match outbound.unsent_slice() {
            Some(bytes) => send(fd, bytes, flags),
            None => {
                let chunks = outbound.unsent_chunks().take(CHUNKS_PER_SEND).map(IoSlice::new);
                let chunks: ArrayVec<_, CHUNKS_PER_SEND> = chunks.collect();
                sendmsg::<()>(fd, &chunks, &[], flags, None)
            }
        };
        match result {
            Ok(count) if count < outbound.unsent_bytes() => {
                outbound.advance(count);
                reactor.send_progressed(id);
                self.unsent = Some(outbound);
            }
            Err(Errno::EAGAIN | Errno::EINTR) => self.unsent = Some(outbound),
            _ => {
                outbound.advance(result.unwrap_or(0));
                reactor.sent(id, outbound);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_closed_socket_brings_no_event_though_somebody_else_holds_it() {
        let (ours, client) = Stream::pair(Domain::UNIX, Type::STREAM, None).unwrap();
        let (mut sockets, _held) = (Sockets::new().unwrap(), ours.try_clone().unwrap());
        sockets.epoll.add(&ours, EpollEvent::new(EpollFlags::EPOLLIN, 0)).unwrap();
        sockets.table.push(Some(Socket { watched: EpollFlags::EPOLLIN, ..Socket::new(ours) }));
        client.send(b"get a").unwrap();
        assert_eq!(sockets.poll(1, EpollTimeout::ZERO).unwrap(), 1);
        drop(sockets.remove(ConnectionId(0)));
        assert_eq!(sockets.poll(1, EpollTimeout::ZERO).unwrap(), 0);
    }
}
