//! The driver for where io_uring is blocked. Level-triggered, so one `recv` per socket per turn
//! is enough, and `epoll_ctl` is called only when a connection stalls or recovers.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send, sendmsg};
use tessera_reactor::{Action, ConnectionId, Outbound, Reactor, Rest};

use crate::pulls::{Pulls, RECEIVE_BYTES_AFTER_PULL, pull};
use crate::waking::{Alarm, Wakers};
use crate::{CHUNKS_PER_SEND, RECEIVE_BYTES, Stream, into_stream, place};

const EVENTS_PER_TURN: usize = 256;
/// The token of the two descriptors that only end a sleep.
const WAKEUP: u64 = u64::MAX;

pub(crate) struct Prepared {
    epoll: Epoll,
    alarm: Alarm,
}

struct Sockets {
    epoll: Epoll,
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

impl Prepared {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, alarm: Alarm::new()? })
    }

    pub fn run(self, mut reactor: Reactor, wakers: &Wakers) -> io::Result<Infallible> {
        let Self { epoll, mut alarm } = self;
        let wakeup = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKEUP);
        epoll.add(wakers.bell(reactor.id()), wakeup)?;
        epoll.add(&alarm, wakeup)?;
        let mut sockets = Sockets {
            epoll,
            table: Vec::new(),
            buffer: vec![0; RECEIVE_BYTES].into(),
            pulls: Pulls::default(),
        };
        let mut events = [EpollEvent::empty(); EVENTS_PER_TURN];
        let (mut actions, mut timeout) = (Vec::new(), EpollTimeout::ZERO);
        loop {
            let ready = match sockets.epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            reactor.begin_turn(wakers.now_ns());
            for event in events[..ready].iter().filter(|event| event.data() != WAKEUP) {
                sockets.serve(ConnectionId(event.data() as u32), event.events(), &mut reactor);
            }
            sockets.pull(&mut reactor);
            reactor.finish_turn(&mut actions);
            actions.drain(..).for_each(|action| sockets.apply(action, &mut reactor, wakers));

            let now_ns = wakers.now_ns();
            timeout = EpollTimeout::ZERO;
            match reactor.rest(now_ns) {
                Rest::None | Rest::Spin => {}
                Rest::Sleep { .. } if !sockets.pulls.is_empty() => {}
                Rest::Yield => std::thread::yield_now(),
                Rest::Sleep { until_ns } => {
                    alarm.set(until_ns, now_ns)?;
                    timeout = EpollTimeout::NONE;
                }
            }
        }
    }
}

impl Sockets {
    #[inline]
    fn serve(&mut self, id: ConnectionId, events: EpollFlags, reactor: &mut Reactor) {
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
                    if count == max_bytes && reactor.can_pull(id) {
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
        self.pulls.serve(|id| {
            let socket = self.table[id.index()].as_mut().expect(IS_OPEN);
            let pulled = pull(id, &socket.stream, reactor);
            socket.is_pulling = pulled.wants_more;
            socket.next_receive_bytes = RECEIVE_BYTES_AFTER_PULL;
            pulled
        });
    }

    #[inline]
    fn apply(&mut self, action: Action, reactor: &mut Reactor, wakers: &Wakers) {
        let id = match action {
            Action::Send { id, outbound, .. } => {
                self.socket(id).send(id, outbound, reactor);
                id
            }
            Action::Open(id, socket) => {
                *place(&mut self.table, id.index()) = Some(Socket {
                    stream: into_stream(socket),
                    watched: EpollFlags::empty(),
                    is_paused: false,
                    is_pulling: false,
                    next_receive_bytes: RECEIVE_BYTES,
                    input_ended: false,
                    unsent: None,
                });
                id
            }
            Action::Pause(id) | Action::Resume(id) => {
                self.socket(id).is_paused = matches!(action, Action::Pause(_));
                id
            }
            Action::Close(id) => {
                self.table[id.index()] = None;
                self.pulls.forget(id);
                return reactor.closed(id);
            }
            Action::Wake(peer) => return wakers.wake(peer),
        };
        self.watch(id, reactor);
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

const IS_OPEN: &str = "neither epoll nor the reactor names a closed socket";

impl Socket {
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
