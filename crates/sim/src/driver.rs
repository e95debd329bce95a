//! The in-memory driver of one reactor.

use std::io::{self, Read};

use tessera_reactor::{
    Action, ConnectionId, DiskOperation, Outbound, Priority, Reactor, ReactorId, Rest,
};

use crate::wire::{Wire, WireId};

/// What the real drivers take from one socket in one turn.
const RECEIVE_BYTES: usize = 32 << 10;

pub(crate) struct SimDriver {
    pub reactor: Reactor,
    /// By connection.
    sockets: Vec<Option<SimSocket>>,
    /// `None` while awake.
    sleeps_until_ns: Option<u64>,
    actions: Vec<Action>,
    /// As under io_uring, these may receive once more before they are given up.
    detaching: Vec<ConnectionId>,
    /// By priority: where reading goes on, if a turn had no time for all.
    next_sockets: [usize; 2],
    /// The peers that the caller has to wake.
    pub woken: Vec<ReactorId>,
    /// The caller has to carry these out.
    pub disk_requests: Vec<DiskOperation>,
    /// The next turn reports these.
    pub disk_results: Vec<(DiskOperation, io::Result<usize>)>,
}

struct SimSocket {
    wire: WireId,
    is_paused: bool,
    input_ended: bool,
    unsent: Option<Box<Outbound>>,
}

impl SimDriver {
    pub fn new(reactor: Reactor) -> Self {
        Self {
            reactor,
            sockets: Vec::new(),
            sleeps_until_ns: None,
            actions: Vec::new(),
            detaching: Vec::new(),
            next_sockets: [0; 2],
            woken: Vec::new(),
            disk_requests: Vec::new(),
            disk_results: Vec::new(),
        }
    }

    pub fn wake(&mut self) {
        self.sleeps_until_ns = None;
    }

    pub fn sleeps_until_ns(&self) -> Option<u64> {
        self.sleeps_until_ns
    }

    pub fn wire_ids(&mut self) -> impl Iterator<Item = &mut WireId> {
        self.sockets.iter_mut().flatten().map(|socket| &mut socket.wire)
    }

    pub fn is_runnable(&self, wires: &[Wire], now_ns: u64) -> bool {
        self.sleeps_until_ns.is_none_or(|until_ns| until_ns <= now_ns)
            || self.sockets.iter().flatten().any(|socket| {
                let wire = &wires[socket.wire.0];
                socket.can_receive(wire) || socket.can_send(wire)
            })
    }

    /// A turn, up to its rest.
    pub fn work(&mut self, wires: &mut [Wire], now_ns: u64, mut cut: impl FnMut(usize) -> usize) {
        self.reactor.begin_turn(now_ns);
        if self.reactor.has_priorities() {
            self.serve_pass(Priority::High, wires, &mut cut);
            self.reactor.finish_priority_pass(&mut self.actions);
            self.apply(wires, &mut cut);
            self.serve_pass(Priority::Normal, wires, &mut cut);
        } else {
            for (id, socket) in (0..).map(ConnectionId).zip(&mut self.sockets) {
                let Some(socket) = socket else { continue };
                socket.send(id, &mut wires[socket.wire.0], &mut self.reactor, &mut cut);
                socket.receive(id, &mut wires[socket.wire.0], &mut self.reactor, &mut cut);
            }
        }
        while let Some(id) = self.detaching.pop() {
            let socket = self.sockets[id.index()].take().expect(IS_OPEN);
            self.reactor.detached(id, Box::new(socket.wire));
        }
        while let Some((operation, moved)) = self.disk_results.pop() {
            self.reactor.disk_finished(operation, moved);
        }
        self.reactor.finish_turn(&mut self.actions);
        self.apply(wires, &mut cut);
    }

    #[inline]
    pub fn rest(&mut self, now_ns: u64) {
        self.sleeps_until_ns = match self.reactor.rest(now_ns) {
            Rest::Sleep { until_ns } => Some(until_ns),
            Rest::None | Rest::Spin | Rest::Yield => None,
        };
    }

    fn serve_pass(
        &mut self,
        priority: Priority,
        wires: &mut [Wire],
        mut cut: impl FnMut(usize) -> usize,
    ) {
        let (reactor, next) = (&mut self.reactor, &mut self.next_sockets[priority as usize]);
        let mut reads = reactor.begin_pass(priority);
        for index in (*next..self.sockets.len()).chain(0..*next) {
            let id = ConnectionId(index as u32);
            let socket = self.sockets[index].as_mut();
            let Some(socket) = socket.filter(|_| reactor.priority(id) == priority) else {
                continue;
            };
            let wire = &mut wires[socket.wire.0];
            socket.send(id, wire, reactor, &mut cut);
            if reads > 0 && socket.can_receive(wire) {
                socket.receive(id, wire, reactor, &mut cut);
                (reads, *next) = (reads - 1, index + 1);
            }
        }
    }

    #[inline(always)]
    fn apply(&mut self, wires: &mut [Wire], mut cut: impl FnMut(usize) -> usize) {
        let Self { reactor, sockets, .. } = self;
        for action in self.actions.drain(..) {
            match action {
                Action::Open(id, socket) => {
                    let wire: WireId = *socket.downcast().expect("a simulation admits only wires");
                    wires[wire.0].reactor = Some(reactor.id().index());
                    sockets.resize_with(sockets.len().max(id.index() + 1), || None);
                    let socket =
                        SimSocket { wire, is_paused: false, input_ended: false, unsent: None };
                    assert!(sockets[id.index()].replace(socket).is_none(), "the id is in use");
                }
                Action::Send { id, outbound, .. } => {
                    let socket = sockets[id.index()].as_mut().expect(IS_OPEN);
                    assert!(socket.unsent.replace(outbound).is_none(), "a send is under way");
                    socket.send(id, &mut wires[socket.wire.0], reactor, &mut cut);
                }
                Action::Pause(id) | Action::Resume(id) => {
                    let socket = sockets[id.index()].as_mut().expect(IS_OPEN);
                    socket.is_paused = matches!(action, Action::Pause(_));
                }
                Action::Close(id) => {
                    wires[sockets[id.index()].take().expect(IS_OPEN).wire.0].closed_by_server =
                        true;
                    reactor.closed(id);
                }
                Action::EndInput(_) | Action::CheckDelivery(_) => {
                    unreachable!("a simulated server is never stopped")
                }
                Action::Probe(id) => {
                    let socket = sockets[id.index()].as_ref().expect(IS_OPEN);
                    reactor.probed(id, wires[socket.wire.0].queues());
                }
                Action::Locate(id) => {
                    let socket = sockets[id.index()].as_ref().expect(IS_OPEN);
                    reactor.located(id, wires[socket.wire.0].receive_source);
                }
                Action::Detach(id) => {
                    assert!(sockets[id.index()].as_ref().expect(IS_OPEN).unsent.is_none());
                    self.detaching.push(id);
                    reactor.request_turn();
                }
                Action::Wake(peer) => self.woken.push(peer),
                Action::Disk(operation) => self.disk_requests.push(*operation),
            }
        }
    }
}

const IS_OPEN: &str = "the reactor names only open sockets";

impl SimSocket {
    fn can_receive(&self, wire: &Wire) -> bool {
        !self.is_paused && !self.input_ended && (wire.half_closed || !wire.requests.is_empty())
    }

    fn can_send(&self, wire: &Wire) -> bool {
        self.unsent.is_some() && (wire.is_reset || wire.free_window_bytes() > 0)
    }

    fn receive(
        &mut self,
        id: ConnectionId,
        wire: &mut Wire,
        reactor: &mut Reactor,
        mut cut: impl FnMut(usize) -> usize,
    ) {
        if !self.can_receive(wire) {
            return;
        }
        if wire.requests.is_empty() {
            self.input_ended = true;
            return reactor.input_ended(id);
        }
        let waiting = wire.requests.as_slices().0;
        if reactor.can_receive_direct(id) {
            let mut taken = &waiting[..cut(waiting.len())];
            let received =
                reactor.receive_direct(id, |slices| taken.read_vectored(slices).unwrap_or(0));
            if received.bytes > 0 {
                return drop(wire.requests.drain(..received.bytes));
            }
        }
        let count = cut(waiting.len().min(RECEIVE_BYTES));
        reactor.received(id, &waiting[..count]);
        wire.requests.drain(..count);
    }

    fn send(
        &mut self,
        id: ConnectionId,
        wire: &mut Wire,
        reactor: &mut Reactor,
        cut: impl FnOnce(usize) -> usize,
    ) {
        let can_send = self.can_send(wire);
        let Some(mut outbound) = self.unsent.take_if(|_| can_send) else { return };
        if !wire.is_reset {
            let count = cut(outbound.unsent_bytes().min(wire.free_window_bytes()));
            match outbound.unsent_slice() {
                Some(bytes) => wire.replies.extend_from_slice(&bytes[..count]),
                None => _ = outbound.copy_unsent(count, &mut wire.replies),
            }
            outbound.advance(count);
        }
        if wire.is_reset || outbound.unsent_bytes() == 0 {
            reactor.sent(id, outbound);
        } else {
            reactor.send_progressed(id);
            self.unsent = Some(outbound);
        }
    }
}
