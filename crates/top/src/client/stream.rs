//! A connection, with or without TLS, on which a whole exchange has one deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};
use socket2::{SockAddr, Socket, Type};

use super::{Target, Tls};

pub enum Stream {
    Plain(TimedSocket),
    Tls(Box<StreamOwned<ClientConnection, TimedSocket>>),
}

/// A timeout for each read would let a server that drips bytes hold us for ever. The deadline is
/// below TLS, so that it covers the handshake too.
pub struct TimedSocket {
    socket: Socket,
    deadline: Instant,
}

impl Stream {
    pub fn connect(target: &Target, tls: Option<&Tls>, timeout: Duration) -> io::Result<Self> {
        let addresses = match target.host() {
            Some(_) => Vec::from_iter(target.address.to_socket_addrs()?.map(SockAddr::from)),
            None => vec![SockAddr::unix(&target.address)?],
        };
        let mut socket = Err(io::Error::other("the name has no address"));
        for address in &addresses {
            socket = socket.or_else(|_| connect(address, timeout));
        }
        let socket = TimedSocket { socket: socket?, deadline: Instant::now() + timeout };
        // Servers never use TLS on a unix socket.
        Ok(match tls.zip(target.host()) {
            Some((tls, host)) => Self::Tls(Box::new(StreamOwned::new(tls.session(host)?, socket))),
            None => Self::Plain(socket),
        })
    }

    /// Sends a request, whose reply must have been read within `timeout`.
    pub fn send(&mut self, request: &[u8], timeout: Duration) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        let writer: &mut dyn Write = match self {
            Self::Plain(socket) => {
                socket.deadline = deadline;
                socket
            }
            Self::Tls(stream) => {
                stream.sock.deadline = deadline;
                stream
            }
        };
        writer.write_all(request).and_then(|()| writer.flush())
    }
}

fn connect(address: &SockAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if address.is_unix() {
        // This also bounds the wait for room in the listener's backlog.
        socket.set_write_timeout(Some(timeout))?;
        socket.connect(address)?;
    } else {
        socket.connect_timeout(address, timeout)?;
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl TimedSocket {
    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        // The kernel takes a timeout that rounds to zero for none.
        if left < Duration::from_millis(1) { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

/// rustls would take the kernel's word for a timeout as an invitation to try again.
fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
}

impl Read for TimedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(self.time_left()?))?;
        self.socket.read(buffer).map_err(name_timeout)
    }
}

impl Write for TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(self.time_left()?))?;
        self.socket.write(bytes).map_err(name_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
