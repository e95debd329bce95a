//! Takes new connections outside the reactors, so that a storm of them delays no request.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{MsgFlags, send};
use socket2::Socket;
use tessera_reactor::Admission;

use crate::admission::{AcceptCounters, admit};
use crate::tls::{Handshakers, TlsSlot};
use crate::wakeup::Wakers;

/// The most accepts from one listener before the other listeners and the signals are checked.
const ACCEPTS_PER_ROUND: usize = 64;
/// Enough for any backlog, but not for clients that never stop coming.
const ACCEPTS_AT_CLOSE: usize = 1 << 16;
/// A listener that cannot be served stays readable, so watching it would spin.
const BACKOFF_MS: u8 = 10;
const WARN_EVERY: Duration = Duration::from_secs(60);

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
    warned: Option<Instant>,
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
        Ok(Self {
            listeners,
            rejects_surplus,
            admission,
            wakers,
            handshakers,
            counters,
            warned: None,
        })
    }

    pub fn accept_until_signal(&mut self, signals: &SignalFd) -> io::Result<Signal> {
        loop {
            if let Some(received) = signals.read_signal()? {
                return Ok(Signal::try_from(received.ssi_signo as i32)?);
            }
            let accepted = (0..self.listeners.len())
                .try_for_each(|index| self.accept_some(index, ACCEPTS_PER_ROUND));
            let was_paused = self.counters.is_paused.swap(accepted.is_err(), Relaxed);
            let sources = [signals.as_fd()]
                .into_iter()
                .chain(self.listeners.iter().map(|listener| listener.socket.as_fd()));
            let mut sources: Vec<_> =
                sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let waited = match accepted {
                Ok(()) => poll(&mut sources, PollTimeout::NONE),
                Err(cause) => {
                    let since = Instant::now();
                    if self.warned.is_none_or(|at| since >= at + WARN_EVERY) {
                        tracing::warn!("new connections have to wait until others close: {cause}");
                        self.warned = Some(since);
                    }
                    self.counters.pauses.fetch_add((!was_paused).into(), Relaxed);
                    let waited = poll(&mut sources[..1], BACKOFF_MS);
                    self.counters.paused_us.fetch_add(since.elapsed().as_micros() as u64, Relaxed);
                    waited
                }
            };
            if waited != Err(Errno::EINTR) {
                waited?;
            }
        }
    }

    /// Clients in the backlog may have sent requests already, so they are let in first.
    pub fn close(mut self) {
        (0..self.listeners.len()).for_each(|index| _ = self.accept_some(index, ACCEPTS_AT_CLOSE));
    }

    fn accept_some(&mut self, index: usize, max_accepts: usize) -> io::Result<()> {
        let listener = &self.listeners[index];
        for _ in 0..max_accepts {
            if !self.rejects_surplus && self.admission.is_full() {
                return Err(io::Error::other("the limit set by -c is reached"));
            }
            let (stream, peer) = match listener.socket.accept() {
                Ok((stream, address)) => (stream, address.as_socket()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            if self.admission.is_full() {
                tracing::debug!(?peer, "turned away, because the connection limit is reached");
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                // The client may be gone already, and then there is nobody to tell.
                let _ = send(stream.as_raw_fd(), &self.admission.reject(), flags);
                continue;
            }
            tracing::trace!(?peer, "connected");
            let client = self.admission.register(stream.as_raw_fd() as u32, listener.number, peer);
            match &listener.tls {
                Some(slot) => self.handshakers.start(client, stream, slot),
                None => admit(&mut self.admission, &self.wakers, client, stream, None),
            }
        }
        Ok(())
    }
}
