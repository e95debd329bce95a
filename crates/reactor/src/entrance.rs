//! How threads that are not reactors hand things to them.
//!
//! Each call names the reactor that the caller must now wake, if it is asleep.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_protocol::{Error, Reply, Style};
use tessera_steering::ReactorId;

use crate::connection::{Connection, Ticket};
use crate::link::{Cipher, Datagram, Link, Responder, Sealed};
use crate::note::Note;
use crate::reactor::Arrival;
use crate::remote::ControlHandle;
use crate::schedule::{Placement, ReceivePath};
use crate::server::Server;

/// A driver's handle on a connection. Reactors only pass it along.
pub type Socket = Box<dyn Any + Send>;

/// Gives each client to a reactor.
#[derive(Clone)]
pub struct Admission {
    server: Arc<Server>,
    next_in_rotation: u16,
    rng: fastrand::Rng,
}

/// A connected client. It counts towards `-c` for as long as this exists.
pub struct Client {
    server: Arc<Server>,
    /// What operators know it by. Listeners have the lowest numbers.
    pub(crate) number: u32,
    pub(crate) listener: usize,
    /// `None` on a unix socket.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) placement: Placement,
}

impl Admission {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self {
            next_in_rotation: 0,
            rng: fastrand::Rng::with_seed(server.options.hash_seed),
            server,
        }
    }

    pub fn control_handle(&self) -> ControlHandle {
        ControlHandle(Arc::clone(&self.server))
    }

    pub fn is_full(&self) -> bool {
        self.server.census.open.load(Relaxed) >= self.server.options.max_connections
    }

    /// As in memcached, the number is its socket's descriptor.
    pub fn register(&self, number: u32, listener: usize, address: Option<SocketAddr>) -> Client {
        self.server.census.open.fetch_add(1, Relaxed);
        let (server, placement) = (Arc::clone(&self.server), Placement::default());
        Client { server, number, listener, address, placement }
    }

    /// `None` if it does not matter where packets come in.
    pub fn receive_path(&self) -> Option<ReceivePath> {
        self.server.roster.homes.receive_path
    }

    /// `now_ns` is by the reactors' clock.
    #[must_use]
    pub fn admit(
        &mut self,
        mut client: Client,
        socket: Socket,
        cipher: Option<Box<dyn Cipher>>,
        inlet: Option<u32>,
        now_ns: u64,
    ) -> Option<ReactorId> {
        let options = &self.server.options;
        let mut connection = Box::new(Connection::new(options, client.listener));
        let pin = options.listeners[client.listener].pin;
        let reactor = pin.unwrap_or_else(|| self.place(&mut client.placement, inlet, now_ns));
        self.server.roster.assign(&mut client.placement, Some(reactor));
        connection.client = Some(Box::new(client));
        connection.link = cipher.map(|cipher| Box::new(Link::Sealed(Sealed::new(cipher))));
        self.server.post(reactor, Note::Connection { connection, socket, arrival: Arrival::New })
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
        let reactor = self.server.options.listeners[listener].pin.unwrap_or_else(|| self.rotate());
        self.server.post(reactor, Note::Datagram { listener, requests: requests.into(), datagram })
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

    fn place(&mut self, placement: &mut Placement, inlet: Option<u32>, now_ns: u64) -> ReactorId {
        let (next, server) = (self.rotate(), &*self.server);
        let (roster, reactors) = (&server.roster, server.crew.active());
        roster.homes.count_fallback(inlet);
        roster.homes.locate(placement, inlet);
        let from_next = (0..reactors).map(|step| (next.0 + step) % reactors);
        let emptiest = server.candidate(roster.emptiest(from_next), now_ns);
        let drawn = server.draw_two(&mut self.rng, now_ns);
        let policy = server.options.scheduling.policy;
        ReactorId(policy.place(next.0, emptiest, server.home(placement, now_ns), drawn))
    }

    fn rotate(&mut self) -> ReactorId {
        let next = self.next_in_rotation % self.server.crew.active();
        self.next_in_rotation = next + 1;
        ReactorId(next)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.roster.assign(&mut self.placement, None);
        self.server.roster.homes.forget(&mut self.placement);
        self.server.census.open.fetch_sub(1, Relaxed);
    }
}

/// A text command that another thread carries out, while its connection waits.
pub struct DeferredCommand {
    pub(crate) server: Arc<Server>,
    pub(crate) reactor: ReactorId,
    pub(crate) ticket: Ticket,
    pub(crate) style: Style,
}

impl DeferredCommand {
    #[must_use]
    pub fn finish(self, reply_line: &str) -> Option<ReactorId> {
        let mut reply = Vec::new();
        self.style.write_line(&mut reply, &reply_line.replace(['\r', '\n'], " "));
        let note = Note::Answer { ticket: self.ticket, reply };
        self.server.post(self.reactor, note)
    }
}
