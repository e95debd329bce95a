//! Gives each new connection and each datagram to a reactor.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tessera_policy::{Lifetimes, Policy, may_take_short_connection};
use tessera_protocol::{Error, Reply, Style};
use tessera_steering::ReactorId;

use super::ControlHandle;
use crate::frontend::{
    ArrivingConnection, ArrivingDatagram, Cipher, Client, ConnectionState, Message, Responder,
};
use crate::message::ControlMessage;
use crate::shared::{Placement, ReceivePath};
use crate::turn::Socket;

#[derive(Clone)]
pub struct Admission {
    control: ControlHandle,
    /// The reactor on whose thread this is used, if any. What stays there needs no wakeup.
    here: Option<ReactorId>,
    lifetimes: Lifetimes,
    next_in_rotation: u16,
    rng: fastrand::Rng,
}

impl Admission {
    pub(crate) fn new(control: ControlHandle) -> Self {
        let rng = fastrand::Rng::with_seed(control.shared.options.hash_seed);
        Self { control, here: None, lifetimes: Lifetimes::default(), next_in_rotation: 0, rng }
    }

    /// For use on this reactor's thread.
    pub fn on(self, reactor: ReactorId) -> Self {
        Self { here: Some(reactor), ..self }
    }

    pub fn control_handle(&self) -> ControlHandle {
        self.control.clone()
    }

    pub fn is_full(&self) -> bool {
        self.control.connections() >= self.control.shared.options.max_connections
    }

    /// As in memcached, the number is its socket's descriptor.
    pub fn register(&self, number: u32, listener: usize, address: Option<SocketAddr>) -> Client {
        Client::new(Arc::clone(&self.control.shared), number, listener, address)
    }

    /// `None` if it does not matter where packets are received.
    pub fn receive_path(&self) -> Option<ReceivePath> {
        self.control.shared.nearest.receive_path
    }

    /// `received_on` is a CPU or a queue, as [`Self::receive_path`] says. `now_ns` is by the
    /// reactors' clock.
    #[must_use]
    pub fn admit(
        &mut self,
        client: Client,
        socket: Socket,
        cipher: Option<Box<dyn Cipher>>,
        received_on: Option<u32>,
        now_ns: u64,
    ) -> Option<ReactorId> {
        let arriving =
            ArrivingConnection::new(&self.control.shared.options, client, socket, cipher);
        self.pass_on(arriving, received_on, now_ns)
    }

    /// The same for a connection that an earlier process has served. It is closed if it cannot go
    /// on here.
    #[must_use]
    pub fn adopt(
        &mut self,
        client: Client,
        socket: Socket,
        state: &ConnectionState,
        received_on: Option<u32>,
        now_ns: u64,
    ) -> Option<ReactorId> {
        let options = &self.control.shared.options;
        let arriving =
            ArrivingConnection::new(options, client, socket, None).resuming(state, options)?;
        self.pass_on(arriving, received_on, now_ns)
    }

    /// The index of the listener with that name.
    pub fn find_listener(&self, name: &str) -> Option<usize> {
        self.control.shared.options.listeners.iter().position(|listener| listener.name == name)
    }

    /// A datagram that is no whole request is dropped, and `responder` with it. The caller bounds
    /// how many responders are out.
    #[must_use]
    pub fn deliver(
        &mut self,
        listener: usize,
        datagram: &[u8],
        responder: Responder,
        now_ns: u64,
    ) -> Option<ReactorId> {
        let arriving = ArrivingDatagram::parse(listener, datagram, responder)?;
        let pin = self.control.shared.options.listeners[listener].pin;
        let reactor =
            pin.or_else(|| self.here_if_it_has_time(now_ns)).unwrap_or_else(|| self.rotate());
        self.control.post(reactor, ControlMessage::Frontend(Message::Datagram(arriving)))
    }

    /// Counts a client that is turned away, and gives what to tell it.
    pub fn reject(&self) -> Vec<u8> {
        self.control.shared.connection_counts.rejected.fetch_add(1, Relaxed);
        let mut reply = Vec::new();
        Reply::Error(Error::TooManyConnections).write(&mut reply, Style::default());
        reply
    }

    /// For a thread of its own, which then spares the reactors the page faults of a growing cache.
    pub fn keep_memory_warm(&self) -> ! {
        self.control.shared.pool.run_prefaulter()
    }

    fn pass_on(
        &mut self,
        mut arriving: ArrivingConnection,
        received_on: Option<u32>,
        now_ns: u64,
    ) -> Option<ReactorId> {
        let client = arriving.client();
        let pin = self.control.shared.options.listeners[client.listener].pin;
        let reactor = pin.unwrap_or_else(|| self.place(&mut client.placement, received_on, now_ns));
        self.control.shared.load_table.assign(&mut client.placement, Some(reactor));
        self.control.post(reactor, ControlMessage::Frontend(Message::Connection(arriving)))
    }

    fn place(
        &mut self,
        placement: &mut Placement,
        received_on: Option<u32>,
        now_ns: u64,
    ) -> ReactorId {
        let are_short = self.lifetimes.add_connection(self.control.connections());
        let (next, shared) = (self.rotate(), &*self.control.shared);
        shared.nearest.count_fallback(received_on);
        shared.nearest.locate(placement, received_on);
        let reactors = shared.active_set.len();
        if are_short
            && shared.options.scheduling.policy == Policy::Hybrid
            && let Some(here) = self.here_if_it_has_time(now_ns)
            && may_take_short_connection(
                shared.load_table.connections(here),
                self.control.connections(),
                reactors,
            )
        {
            return here;
        }
        let from_next = (0..reactors).map(|step| (next.0 + step) % reactors);
        let emptiest = shared.candidate(shared.load_table.emptiest(from_next), now_ns);
        let drawn = shared.draw_two(&mut self.rng, now_ns);
        let nearest = shared.nearest_candidate(placement, now_ns);
        ReactorId(shared.options.scheduling.policy.place(next.0, emptiest, nearest, drawn))
    }

    fn here_if_it_has_time(&self, now_ns: u64) -> Option<ReactorId> {
        self.here
            .filter(|&here| self.control.shared.candidate(here, now_ns).gauge.has_time_to_spare())
    }

    fn rotate(&mut self) -> ReactorId {
        let next = self.next_in_rotation % self.control.shared.active_set.len();
        self.next_in_rotation = next + 1;
        ReactorId(next)
    }
}
