//! Takes new connections on a thread of its own, so that a storm of them delays no request.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{MsgFlags, send};
use socket2::{Domain, Socket, Type};
use tessera_reactor::Entrance;

use crate::Wakers;

/// From one listener, before the others and the signals get a look.
const ACCEPTS_PER_ROUND: usize = 64;
/// A listener that cannot be served stays readable, so watching it would spin.
const BACKOFF_MS: u8 = 20;
/// What the kernel takes beyond what the client can receive. It would take megabytes, and then a
/// client that reads steadily would seem to stall in between.
const UNSENT_BYTES: u32 = 256 << 10;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// The port is never shared: `SO_REUSEPORT` would let a second server split the cache unnoticed.
pub fn listen(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // Connections inherit these three.
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(socket.into())
}

pub fn accept_until_signal(
    listeners: &[TcpListener],
    signals: &SignalFd,
    entrance: &mut Entrance,
    wakers: &Wakers,
) -> io::Result<Signal> {
    let sources = std::iter::once(signals.as_fd()).chain(listeners.iter().map(AsFd::as_fd));
    let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let mut warned: Option<Instant> = None;
    loop {
        if let Some(received) = signals.read_signal()? {
            return Ok(Signal::try_from(received.ssi_signo as i32)?);
        }
        let accepted = listeners.iter().try_for_each(|one| accept_some(one, entrance, wakers));
        let waited = match accepted {
            Ok(()) => poll(&mut sources, PollTimeout::NONE),
            Err(cause) => {
                if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                    tracing::warn!("new connections have to wait until others close: {cause}");
                    warned = Some(Instant::now());
                }
                poll(&mut sources[..1], BACKOFF_MS)
            }
        };
        if waited != Err(Errno::EINTR) {
            waited?;
        }
    }
}

fn accept_some(listener: &TcpListener, entrance: &mut Entrance, wakers: &Wakers) -> io::Result<()> {
    for _ in 0..ACCEPTS_PER_ROUND {
        match listener.accept() {
            Ok((stream, peer)) if entrance.is_full() => {
                tracing::debug!(%peer, "turned away, because the connection limit is reached");
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                // The client may be gone already, and then there is nobody to tell.
                let _ = send(stream.as_raw_fd(), &entrance.reject(), flags);
            }
            Ok((stream, peer)) => {
                tracing::trace!(%peer, "connected");
                if let Some(sleeper) = entrance.admit(Box::new(stream)) {
                    wakers.wake(sleeper);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
