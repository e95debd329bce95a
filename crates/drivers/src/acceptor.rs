//! Accepts connections within the limit of `-c`, and passes them on.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::socket::{MsgFlags, send};
use socket2::Socket;
use tessera_reactor::{Admission, ConnectionState};

use crate::admission::{AcceptCounters, admit};
use crate::listeners::{LISTENING_REACTOR, Remainder};
use crate::socket_info::receive_source;
use crate::tls::{Handshakers, TlsSlot};
use crate::wakeup::Wakers;

/// Enough for any backlog, but not for clients that never stop coming.
const ACCEPTS_AT_CLOSE: usize = 1 << 16;
const BACKOFF_NS: u64 = 10_000_000;
const WARN_EVERY_NS: u64 = 60_000_000_000;

pub struct ListeningSocket {
    pub socket: Socket,
    /// Its index among the listeners that the reactors know.
    pub number: usize,
    pub tls: Option<TlsSlot>,
}

pub struct Acceptor {
    listeners: Vec<ListeningSocket>,
    /// At `-c`, tell further clients so. Otherwise they wait in the backlog.
    rejects_surplus: bool,
    admission: Admission,
    wakers: Wakers,
    handshakers: Handshakers,
    counters: Arc<AcceptCounters>,
    warned_ns: Option<u64>,
    /// While connections have to wait: until when that has been counted.
    paused_ns: Option<u64>,
}

impl Acceptor {
    pub fn new(
        listeners: Vec<ListeningSocket>,
        rejects_surplus: bool,
        admission: Admission,
        wakers: Wakers,
        counters: Arc<AcceptCounters>,
    ) -> io::Result<Self> {
        let has_tls = listeners.iter().any(|listener| listener.tls.is_some());
        let threads = if has_tls { wakers.reactors().div_ceil(4) } else { 0 };
        let handshakers = Handshakers::spawn(threads, &admission, &wakers, &counters)?;
        let admission = admission.on(LISTENING_REACTOR);
        Ok(Self {
            listeners,
            rejects_surplus,
            admission,
            wakers,
            handshakers,
            counters,
            warned_ns: None,
            paused_ns: None,
        })
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(|listener| listener.socket.as_fd())
    }

    pub(crate) fn tls_sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().filter(|one| one.tls.is_some()).map(|one| one.socket.as_fd())
    }

    /// It may exceed `-c`, since closing a client is worse.
    pub(crate) fn adopt(&mut self, stream: Socket, state: &ConnectionState) {
        let is_plain = |&number: &usize| {
            self.listeners
                .iter()
                .any(|listener| listener.number == number && listener.tls.is_none())
        };
        let Some(listener) = self.admission.find_listener(&state.listener).filter(is_plain) else {
            return;
        };
        let peer = stream.peer_addr().ok().and_then(|address| address.as_socket());
        let client = self.admission.register(stream.as_raw_fd() as u32, listener, peer);
        let (source, now_ns) =
            (receive_source(&stream, self.admission.receive_path()), self.wakers.now_ns());
        self.wakers.wake_any(self.admission.adopt(client, Box::new(stream), state, source, now_ns));
    }

    pub(crate) fn accept_one(&mut self, index: usize, now_ns: u64) -> Remainder {
        let Err(cause) = self.accept(index) else { return Remainder::More };
        if cause.kind() == ErrorKind::WouldBlock {
            return Remainder::Nothing;
        }
        if self.warned_ns.is_none_or(|at_ns| now_ns >= at_ns + WARN_EVERY_NS) {
            tracing::warn!("new connections have to wait until others close: {cause}");
            self.warned_ns = Some(now_ns);
        }
        Remainder::RetryAfterNs(BACKOFF_NS)
    }

    /// Counts the pauses. Call it with what all listeners together have left.
    pub(crate) fn record(&mut self, remainder: Remainder, now_ns: u64) {
        let is_paused = matches!(remainder, Remainder::RetryAfterNs(_));
        let AcceptCounters { pauses, paused_us, .. } = &*self.counters;
        match std::mem::replace(&mut self.paused_ns, is_paused.then_some(now_ns)) {
            Some(since_ns) => paused_us.fetch_add((now_ns - since_ns) / 1000, Relaxed),
            None if is_paused => pauses.fetch_add(1, Relaxed),
            None => return,
        };
        self.counters.is_paused.store(is_paused, Relaxed);
    }

    /// Clients in the backlog may have sent requests already, so they are let in first.
    pub(crate) fn close(mut self) {
        for index in 0..self.listeners.len() {
            _ = (0..ACCEPTS_AT_CLOSE).try_for_each(|_| self.accept(index));
        }
    }

    fn accept(&mut self, index: usize) -> io::Result<()> {
        let listener = &self.listeners[index];
        if !self.rejects_surplus && self.admission.is_full() {
            return Err(io::Error::other("the limit set by -c is reached"));
        }
        let (stream, peer) = match listener.socket.accept() {
            Ok((stream, address)) => (stream, address.as_socket()),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => return Ok(()),
            Err(error) => return Err(error),
        };
        if self.admission.is_full() {
            tracing::debug!(?peer, "turned away, because the connection limit is reached");
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            // The client may be gone already, and then there is nobody to tell.
            let _ = send(stream.as_raw_fd(), &self.admission.reject(), flags);
            return Ok(());
        }
        tracing::trace!(?peer, "connected");
        let client = self.admission.register(stream.as_raw_fd() as u32, listener.number, peer);
        match &listener.tls {
            Some(slot) => self.handshakers.start(client, stream, slot),
            None => admit(&mut self.admission, &self.wakers, client, stream, None),
        }
        Ok(())
    }
}
