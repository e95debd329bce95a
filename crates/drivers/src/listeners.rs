//! All listening sockets, TCP, unix and UDP. One reactor serves them within its turns, so that a
//! datagram or a short connection needs no second thread.
//!
//! They are in an epoll set of their own, which that reactor's back end watches. A ring that watched
//! them directly would keep their ports taken for a moment after the process had been killed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use tessera_reactor::{ConnectionState, ReactorId};

use crate::acceptor::Acceptor;
use crate::datagrams::DatagramSockets;

/// The reactor that serves the listeners. It is never parked.
pub const LISTENING_REACTOR: ReactorId = ReactorId(0);
/// The most accepts from one listener in a turn.
const ROUNDS_PER_TURN: usize = 64;
const EVENTS_PER_ROUND: usize = 16;
/// Marks a UDP socket's token. The rest of a token is the socket's index.
const DATAGRAMS: u64 = 1 << 32;

pub struct ListenerSet {
    epoll: Epoll,
    /// Other threads take this lock only to open and to close.
    sockets: Mutex<Sockets>,
}

struct Sockets {
    /// `None` once it is closed.
    acceptor: Option<Acceptor>,
    datagrams: DatagramSockets,
}

/// What is left on a socket after it has been served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remainder {
    /// Look again in the next turn.
    More,
    /// It cannot be served now, and no event will tell when it can.
    RetryAfterNs(u64),
    /// Whatever comes next will signal the set.
    Nothing,
}

impl ListenerSet {
    pub fn new(acceptor: Acceptor, datagrams: DatagramSockets) -> io::Result<Self> {
        let sockets = Sockets { acceptor: Some(acceptor), datagrams }.into();
        Ok(Self { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, sockets })
    }

    /// Until this is called, clients wait in the kernel.
    pub fn open(&self) -> io::Result<()> {
        let Sockets { acceptor, datagrams } = &*self.lock();
        let streams = acceptor.iter().flat_map(Acceptor::sockets).zip(0..);
        for (socket, token) in streams.chain(datagrams.sockets().zip(DATAGRAMS..)) {
            self.epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        }
        Ok(())
    }

    /// Takes no more connections. Datagrams are still served.
    pub fn close(&self) {
        let mut sockets = self.lock();
        if let Some(acceptor) = sockets.acceptor.take() {
            // This fails only if the set was never opened.
            acceptor.sockets().for_each(|socket| _ = self.epoll.delete(socket));
            drop(sockets);
            acceptor.close();
        }
    }

    /// Copies of all its sockets, for another process.
    pub fn duplicate(&self) -> io::Result<Vec<OwnedFd>> {
        let Sockets { acceptor, datagrams } = &*self.lock();
        let streams = acceptor.iter().flat_map(Acceptor::sockets);
        streams.chain(datagrams.sockets()).map(|socket| socket.try_clone_to_owned()).collect()
    }

    /// From now on, new TLS clients wait in the kernel for another process.
    pub fn leave_tls(&self) {
        let sockets = self.lock();
        let tls = sockets.acceptor.iter().flat_map(Acceptor::tls_sockets);
        // This fails only for a socket that has been left already.
        tls.for_each(|socket| _ = self.epoll.delete(socket));
    }

    /// The same for all new clients and datagrams.
    pub fn leave(&self) {
        let Sockets { acceptor, datagrams } = &*self.lock();
        let streams = acceptor.iter().flat_map(Acceptor::sockets);
        streams.chain(datagrams.sockets()).for_each(|socket| _ = self.epoll.delete(socket));
    }

    /// Serves a connection that an earlier process has accepted. It is closed if its listener is
    /// gone, or now has TLS.
    pub fn adopt(&self, stream: OwnedFd, state: &ConnectionState) {
        self.lock().acceptor.iter_mut().zip([stream]).for_each(|(acceptor, stream)| {
            acceptor.adopt(stream.into(), state);
        });
    }

    #[inline(never)]
    pub(crate) fn serve(&self, now_ns: u64) -> io::Result<Remainder> {
        let Sockets { acceptor, datagrams } = &mut *self.lock();
        let mut events = [EpollEvent::empty(); EVENTS_PER_ROUND];
        let mut of_datagrams = Remainder::Nothing;
        for round in 0..ROUNDS_PER_TURN {
            let ready = match self.epoll.wait(&mut events, EpollTimeout::ZERO) {
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            let mut of_streams = Remainder::Nothing;
            for token in events[..ready].iter().map(EpollEvent::data) {
                let index = token as u32 as usize;
                if let (0, Some(acceptor)) = (token & DATAGRAMS, &mut *acceptor) {
                    of_streams = of_streams.min(acceptor.accept_one(index, now_ns));
                } else if round == 0 {
                    of_datagrams = of_datagrams.min(datagrams.receive_some(index, now_ns));
                } else {
                    of_datagrams = of_datagrams.min(datagrams.remainder(index));
                }
            }
            if of_streams != Remainder::More {
                acceptor.iter_mut().for_each(|acceptor| acceptor.record(of_streams, now_ns));
                let unseen =
                    if ready == EVENTS_PER_ROUND { Remainder::More } else { Remainder::Nothing };
                return Ok(of_streams.min(of_datagrams).min(unseen));
            }
        }
        Ok(Remainder::More)
    }

    fn lock(&self) -> MutexGuard<'_, Sockets> {
        self.sockets.lock().expect("a panic ends the process")
    }
}

impl AsFd for ListenerSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
