//! The threads that run handshakes, each for many clients at once.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustls::{HandshakeKind, ServerConfig, ServerConnection};
use slab::Slab;
use tessera_reactor::{Admission, Client};

use super::failure_log::{FailureLog, describe};
use super::running_clock::{RunningClock, TICK_MS};
use super::{TlsSession, TlsSlot};
use crate::admission::{AcceptCounters, admit};
use crate::stream::Stream;
use crate::wakeup::{Wakers, WakeupFd};

/// Until then, a client that never finishes counts against `-c`.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const CHECK_EVERY: Duration = Duration::from_secs(1);
const WAKEUP: u64 = u64::MAX;

/// Bounded by `-c`.
type NewClient = (Client, Stream, Arc<ServerConfig>);

pub(crate) struct Handshakers {
    threads: Vec<(Sender<NewClient>, Arc<WakeupFd>)>,
    next: usize,
}

struct Handshaker {
    epoll: Epoll,
    new_clients: Receiver<NewClient>,
    pending: Slab<Handshake>,
    admission: Admission,
    wakers: Wakers,
    counters: Arc<AcceptCounters>,
    /// Shared, so that more threads do not mean more warnings.
    failure_log: Arc<Mutex<FailureLog>>,
}

struct Handshake {
    client: Client,
    stream: Stream,
    /// The kernel no longer gives it after a reset.
    peer: Option<SocketAddr>,
    session: ServerConnection,
    /// By the thread's [`RunningClock`].
    deadline: Duration,
    has_sent_data: bool,
}

impl Handshakers {
    pub fn spawn(
        count: usize,
        admission: &Admission,
        wakers: &Wakers,
        counters: &Arc<AcceptCounters>,
    ) -> io::Result<Self> {
        let failure_log = Arc::default();
        let spawn = |_| -> io::Result<_> {
            let wakeup = Arc::new(WakeupFd::new()?);
            let (epoll, (sender, new_clients)) =
                (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, unbounded());
            epoll
                .add(&wakeup, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKEUP))?;
            let (admission, wakers, counters) =
                (admission.clone(), wakers.clone(), Arc::clone(counters));
            let (pending, failure_log) = (Slab::new(), Arc::clone(&failure_log));
            let handshaker = Handshaker {
                epoll,
                new_clients,
                pending,
                admission,
                wakers,
                counters,
                failure_log,
            };
            std::thread::Builder::new().name("tls-handshake".into()).spawn(move || {
                let Err(cause) = handshaker.run();
                panic!("waiting for handshakes failed: {cause}");
            })?;
            Ok((sender, wakeup))
        };
        Ok(Self { threads: (0..count).map(spawn).collect::<Result<_, _>>()?, next: 0 })
    }

    pub fn start(&mut self, client: Client, stream: Stream, slot: &TlsSlot) {
        self.next = (self.next + 1) % self.threads.len();
        let (new_clients, wakeup) = &self.threads[self.next];
        let config = Arc::clone(&slot.read().expect("nothing panics while it holds the slot"));
        new_clients.send((client, stream, config)).expect("the thread never ends");
        wakeup.signal();
    }
}

impl Handshaker {
    fn run(mut self) -> io::Result<Infallible> {
        let mut events = [EpollEvent::empty(); 64];
        let (mut clock, mut checked) = (RunningClock::new(Instant::now()), Duration::ZERO);
        loop {
            let timeout = if self.pending.is_empty() { EpollTimeout::NONE } else { TICK_MS.into() };
            let ready = match self.epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            for event in events[..ready].iter().filter(|event| event.data() != WAKEUP) {
                let key = event.data() as usize;
                self.advance(key).unwrap_or_else(|cause| self.fail(key, &cause));
            }
            let now = clock.advance(Instant::now());
            while let Ok(client) = self.new_clients.try_recv() {
                self.begin(client, now + TIME_LIMIT)
                    .unwrap_or_else(|cause| tracing::warn!("cannot begin a handshake: {cause}"));
            }
            if now >= checked + CHECK_EVERY {
                checked = now;
                let late =
                    self.pending.iter().filter(|(_, handshake)| handshake.deadline <= checked);
                for key in late.map(|(key, _)| key).collect::<Vec<_>>() {
                    self.fail(key, &ErrorKind::TimedOut.into());
                }
            }
        }
    }

    fn begin(&mut self, (client, stream, config): NewClient, deadline: Duration) -> io::Result<()> {
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        stream.set_nonblocking(true)?;
        let entry = self.pending.vacant_entry();
        self.epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, entry.key() as u64))?;
        let peer = stream.peer_addr().ok().and_then(|address| address.as_socket());
        entry.insert(Handshake { client, stream, peer, session, deadline, has_sent_data: false });
        Ok(())
    }

    fn advance(&mut self, key: usize) -> io::Result<()> {
        let handshake = &mut self.pending[key];
        match handshake.exchange() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        let Handshake { session, stream, .. } = handshake;
        if session.is_handshaking() || session.wants_write() {
            let wanted =
                if session.wants_write() { EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
            return Ok(self.epoll.modify(stream, &mut EpollEvent::new(wanted, key as u64))?);
        }
        self.epoll.delete(&*stream)?;
        stream.set_nonblocking(false)?;
        let Handshake { client, stream, session, .. } = self.pending.remove(key);
        let is_new = session.handshake_kind() != Some(HandshakeKind::Resumed);
        self.counters.new_sessions.fetch_add(is_new.into(), Relaxed);
        let cipher = Box::new(TlsSession::new(session));
        admit(&mut self.admission, &self.wakers, client, stream, Some(cipher));
        Ok(())
    }

    fn fail(&mut self, key: usize, cause: &io::Error) {
        let Handshake { stream, peer, has_sent_data, .. } = self.pending.remove(key);
        // Closing is not enough while anybody else holds the socket, as a reader of /proc may.
        _ = self.epoll.delete(&stream);
        // A probe that only connects is not a failed handshake.
        if !has_sent_data {
            return;
        }
        self.counters.failed_handshakes.fetch_add(1, Relaxed);
        let failure_log = self.failure_log.lock();
        let warning =
            failure_log.expect("a panic ends the process").warning(peer, cause, Instant::now());
        match warning {
            Some(warning) => tracing::warn!("{warning}"),
            None => tracing::debug!("{}", describe(peer, cause)),
        }
    }
}

impl Handshake {
    /// Reads once, so that no client keeps the others waiting, and writes all that it can.
    fn exchange(&mut self) -> io::Result<()> {
        if !self.session.wants_write() {
            if self.session.read_tls(&mut self.stream)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.has_sent_data = true;
            if let Err(cause) = self.session.process_new_packets() {
                // The alert tells the client why, if it gets through.
                let _ = self.session.write_tls(&mut self.stream);
                return Err(io::Error::other(cause));
            }
        }
        while self.session.wants_write() {
            self.session.write_tls(&mut self.stream)?;
        }
        Ok(())
    }
}
