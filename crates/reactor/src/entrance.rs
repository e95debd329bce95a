//! How threads that are not reactors hand things to them.
//!
//! Each call names the reactor that the caller must now wake, if it is asleep.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Error, Reply, Style};
use tessera_steering::ReactorId;

use crate::connection::Ticket;
use crate::link::{Cipher, Datagram, Responder};
use crate::note::Note;
use crate::remote::Remote;
use crate::server::Server;

/// A driver's handle on a connection. Reactors only pass it along.
pub type Socket = Box<dyn Any + Send>;

/// Deals clients out to the reactors in rotation.
#[derive(Clone)]
pub struct Entrance {
    server: Arc<Server>,
    next: usize,
}

/// A connected client. It counts towards `-c` for as long as this exists.
pub struct Client {
    server: Arc<Server>,
    pub(crate) listener: usize,
    /// `None` on a unix socket.
    pub(crate) address: Option<SocketAddr>,
}

impl Entrance {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { server, next: 0 }
    }

    pub fn remote(&self) -> Remote {
        Remote(Arc::clone(&self.server))
    }

    pub fn is_full(&self) -> bool {
        self.server.census.open.load(Relaxed) >= self.server.options.max_connections
    }

    pub fn register(&self, listener: usize, address: Option<SocketAddr>) -> Client {
        self.server.census.open.fetch_add(1, Relaxed);
        Client { server: Arc::clone(&self.server), listener, address }
    }

    #[must_use]
    pub fn admit(
        &mut self,
        client: Client,
        socket: Socket,
        cipher: Option<Box<dyn Cipher>>,
    ) -> Option<ReactorId> {
        self.post(Note::Connection { client: Box::new(client), socket, cipher })
    }

    /// A datagram that is no whole request is dropped, and `responder` with it. The caller bounds
    /// how many responders are out.
    #[must_use]
    pub fn deliver(
        &mut self,
        listener: usize,
        datagram: &[u8],
        responder: Responder,
    ) -> Option<ReactorId> {
        let (request_id, requests) = tessera_protocol::udp::split_request(datagram)?;
        let datagram = Datagram::new(request_id, requests, responder);
        self.post(Note::Datagram { listener, requests: requests.into(), datagram })
    }

    /// Counts a client that is turned away, and gives what to tell it.
    pub fn reject(&self) -> Vec<u8> {
        self.server.census.rejected.fetch_add(1, Relaxed);
        let mut farewell = Vec::new();
        Reply::Error(Error::TooManyConnections).write(&mut farewell, Style::default());
        farewell
    }

    /// For a thread of its own, which then spares the reactors the page faults of a growing cache.
    pub fn keep_memory_warm(&self) -> ! {
        self.server.pool.keep_warm()
    }

    fn post(&mut self, note: Note) -> Option<ReactorId> {
        let reactor = ReactorId(self.next as u16);
        self.next = (self.next + 1) % self.server.reactors();
        self.server.post(reactor, note)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.census.open.fetch_sub(1, Relaxed);
    }
}

/// A text command that another thread carries out, while its connection waits.
pub struct Errand {
    pub(crate) server: Arc<Server>,
    pub(crate) reactor: ReactorId,
    pub(crate) ticket: Ticket,
    pub(crate) style: Style,
}

impl Errand {
    #[must_use]
    pub fn finish(self, reply_line: &str) -> Option<ReactorId> {
        let mut reply = Vec::new();
        self.style.write_line(&mut reply, &reply_line.replace(['\r', '\n'], " "));
        let note = Note::Answer { ticket: self.ticket, reply };
        self.server.post(self.reactor, note)
    }
}
