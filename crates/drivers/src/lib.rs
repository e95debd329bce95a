//! The loops that connect reactors to the kernel. Each owns its thread and calls the reactor.
//!
//! Nothing here knows a protocol or the store.

mod acceptor;
mod bind;
mod completion;
mod datagrams;
mod epoll;
mod express;
#[allow(unsafe_code)]
mod inquiry;
mod pulls;
mod tls;
mod tokio_driver;
mod uring;
mod waking;

use std::{fmt, io};

use tessera_reactor::{Admission, Cipher, Client, Reactor, Socket};

pub use acceptor::{Acceptor, Door, DoorCounters};
pub use bind::{Presence, bind_tcp, bind_udp, bind_unix, probe_port};
pub use datagrams::serve_datagrams;
pub use tls::{TlsSession, TlsSlot};
pub use waking::Wakers;

/// The most that one socket delivers at a time, so that a pause bites before it has all buffers.
const RECEIVE_BYTES: usize = 32 << 10;
const CHUNKS_PER_SEND: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    IoUring,
    TokioUring,
    Epoll,
}

impl Backend {
    /// `tokio-uring` cannot cancel a receive, and so cannot give a socket up.
    pub fn can_move_connections(self) -> bool {
        self != Self::TokioUring
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io-uring",
            Self::TokioUring => "tokio-uring",
            Self::Epoll => "epoll",
        })
    }
}

/// A loop that has what it needs from the kernel. It must stay on the thread that prepared it.
pub struct Driver(Kind);

enum Kind {
    IoUring(Box<uring::Prepared>),
    TokioUring(tokio_driver::Prepared),
    Epoll(Box<epoll::Prepared>),
}

impl Driver {
    /// Fails if the backend does not work here. That is found by trying, never from a version.
    pub fn prepare(backend: Backend) -> io::Result<Self> {
        Ok(Self(match backend {
            Backend::IoUring => Kind::IoUring(Box::new(uring::Prepared::new()?)),
            Backend::TokioUring => Kind::TokioUring(tokio_driver::Prepared::new()?),
            Backend::Epoll => Kind::Epoll(Box::new(epoll::Prepared::new()?)),
        }))
    }

    /// Gives the reactor back when it has halted.
    pub fn run(self, reactor: Reactor, wakers: &Wakers) -> io::Result<Reactor> {
        match self.0 {
            Kind::IoUring(driver) => driver.run(reactor, wakers),
            Kind::TokioUring(driver) => driver.run(reactor, wakers),
            Kind::Epoll(driver) => driver.run(reactor, wakers),
        }
    }
}

/// A connected TCP or unix socket.
type Stream = socket2::Socket;

/// Gives a client to its first reactor.
fn admit(
    admission: &mut Admission,
    wakers: &Wakers,
    client: Client,
    stream: Stream,
    cipher: Option<Box<dyn Cipher>>,
) {
    let inlet = inquiry::inlet(&stream, admission.receive_path());
    wakers.wake_any(admission.admit(client, Box::new(stream), cipher, inlet, wakers.now_ns()));
}

fn into_stream(socket: Socket) -> Stream {
    *socket.downcast().expect("the acceptor hands over streams")
}

/// The place at `index`, in a table that grows as needed.
fn place<T>(table: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if index >= table.len() {
        table.resize_with(index + 1, || None);
    }
    &mut table[index]
}
