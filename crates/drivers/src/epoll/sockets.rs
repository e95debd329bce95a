//! A set of sockets under epoll. Level-triggered, so one `recv` per socket per turn is enough, and
//! `epoll_ctl` is called only when a connection stalls, recovers or moves.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send, sendmsg};
use tessera_reactor::{ConnectionId, Outbound, Reactor};

use crate::backend::{Signal, SocketSet};
use crate::direct_receive::{DirectReceiveQueue, RECEIVE_BYTES_AFTER_DIRECT, receive_direct};
use crate::stream::{CHUNKS_PER_SEND, RECEIVE_BYTES, Stream, slot};
use crate::wakeup::WakeupFd;

const EVENTS_PER_TURN: usize = 256;
/// The tokens of the descriptors that are no connections.
const SILENT: u64 = u64::MAX;
const REPORTED: u64 = u64::MAX - 1;

pub(crate) struct EpollSockets {
    epoll: Epoll,
    events: Box<[EpollEvent]>,
    /// How many of them the last poll brought.
    ready: usize,
    pub(super) is_signalled: bool,
    table: Vec<Option<EpollSocket>>,
    buffer: Box<[u8]>,
    direct_receives: DirectReceiveQueue,
}

struct EpollSocket {
    stream: Stream,
    /// What epoll is watching for. With nothing, the socket is not registered, because a hangup
    /// would be reported regardless, again and again.
    watched: EpollFlags,
    is_paused: bool,
    receives_direct: bool,
    next_receive_bytes: usize,
    input_ended: bool,
    unsent: Option<Box<Outbound>>,
}

impl EpollSockets {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            events: [EpollEvent::empty(); EVENTS_PER_TURN].into(),
            ready: 0,
            is_signalled: false,
            table: Vec::new(),
            buffer: vec![0; RECEIVE_BYTES].into(),
            direct_receives: DirectReceiveQueue::default(),
        })
    }

    /// From now on, each signal on this descriptor ends a wait.
    pub(super) fn add_wakeup(&self, wakeup: impl AsFd, signal: Signal) -> io::Result<()> {
        let token = if signal == Signal::Reported { REPORTED } else { SILENT };
        Ok(self
            .epoll
            .add(wakeup, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token))?)
    }

    /// Only waits. A socket stays ready until it is read, so the next poll finds it again.
    pub(super) fn await_event(&mut self) -> io::Result<()> {
        self.is_signalled |=
            self.poll(1, EpollTimeout::NONE)? > 0 && self.events[0].data() == REPORTED;
        Ok(())
    }

    /// Fetches events for [`Self::serve`], and gives their number. Those beyond `max_events` come
    /// first next time.
    #[inline]
    pub fn poll(&mut self, max_events: usize, timeout: EpollTimeout) -> io::Result<usize> {
        let events = &mut self.events[..max_events.min(EVENTS_PER_TURN)];
        self.ready = match (max_events > 0).then(|| self.epoll.wait(events, timeout)) {
            None | Some(Err(Errno::EINTR)) => 0,
            Some(ready) => ready?,
        };
        Ok(self.ready)
    }

    #[inline]
    pub fn serve(&mut self, reactor: &mut Reactor) {
        for index in 0..self.ready {
            let event = self.events[index];
            match event.data() {
                SILENT => {}
                REPORTED => self.is_signalled = true,
                id => self.serve_one(ConnectionId(id as u32), event.events(), reactor),
            }
        }
        self.serve_direct_receives(reactor);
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
            && !socket.receives_direct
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
                        socket.receives_direct = true;
                        self.direct_receives.push(id);
                    }
                }
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Ok(0) | Err(_) => {
                    socket.input_ended = true;
                    reactor.input_ended(id);
                }
            }
        }
        self.update_interest(id, reactor);
    }

    #[inline]
    fn serve_direct_receives(&mut self, reactor: &mut Reactor) {
        self.direct_receives.serve(reactor, |id, reactor| {
            let socket = self.table[id.index()].as_mut().expect(IS_OPEN);
            let received = receive_direct(id, &socket.stream, reactor);
            socket.receives_direct = received.wants_more;
            socket.next_receive_bytes = RECEIVE_BYTES_AFTER_DIRECT;
            received
        });
    }

    /// Closing alone would leave it in the set, and its events coming, for as long as anybody else
    /// holds the socket. A reader of `/proc/PID/fd` does, for a moment.
    fn remove(&mut self, id: ConnectionId) -> Stream {
        let EpollSocket { stream, watched, .. } = self.table[id.index()].take().expect(IS_OPEN);
        if !watched.is_empty() {
            // This fails only if it is not in the set.
            _ = self.epoll.delete(&stream);
        }
        self.direct_receives.remove(id);
        stream
    }

    #[inline]
    fn update_interest(&mut self, id: ConnectionId, reactor: &mut Reactor) {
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
    fn socket(&mut self, id: ConnectionId) -> &mut EpollSocket {
        self.table[id.index()].as_mut().expect(IS_OPEN)
    }
}

impl SocketSet for EpollSockets {
    fn open(&mut self, id: ConnectionId, stream: Stream, reactor: &mut Reactor) {
        *slot(&mut self.table, id) = Some(EpollSocket::new(stream));
        self.update_interest(id, reactor);
    }

    #[inline(always)]
    fn send(&mut self, id: ConnectionId, outbound: Box<Outbound>, _: bool, reactor: &mut Reactor) {
        self.socket(id).send(id, outbound, reactor);
        self.update_interest(id, reactor);
    }

    fn set_paused(&mut self, id: ConnectionId, is_paused: bool, reactor: &mut Reactor) {
        self.socket(id).is_paused = is_paused;
        self.update_interest(id, reactor);
    }

    fn end_input(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        // Fails only if the connection is dead, which ends its input too.
        _ = self.socket(id).stream.shutdown(Shutdown::Read);
        self.update_interest(id, reactor);
    }

    fn detach(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        reactor.detached(id, Box::new(self.remove(id)));
    }

    fn close(&mut self, id: ConnectionId, reactor: &mut Reactor) {
        drop(self.remove(id));
        reactor.closed(id);
    }

    #[inline(always)]
    fn wake(&mut self, peer: &WakeupFd) {
        peer.signal();
    }

    fn stream(&mut self, id: ConnectionId) -> &impl AsRawFd {
        &self.socket(id).stream
    }
}

impl AsFd for EpollSockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

const IS_OPEN: &str = "neither epoll nor the reactor names a closed socket";

impl EpollSocket {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            watched: EpollFlags::empty(),
            is_paused: false,
            receives_direct: false,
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
        let (mut sockets, _held) = (EpollSockets::new().unwrap(), ours.try_clone().unwrap());
        sockets.epoll.add(&ours, EpollEvent::new(EpollFlags::EPOLLIN, 0)).unwrap();
        sockets
            .table
            .push(Some(EpollSocket { watched: EpollFlags::EPOLLIN, ..EpollSocket::new(ours) }));
        client.send(b"get a").unwrap();
        assert_eq!(sockets.poll(1, EpollTimeout::ZERO).unwrap(), 1);
        drop(sockets.remove(ConnectionId(0)));
        assert_eq!(sockets.poll(1, EpollTimeout::ZERO).unwrap(), 0);
    }
}
