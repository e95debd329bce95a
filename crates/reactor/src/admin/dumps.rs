//! Replies that list all items or all connections. They are made in slices. A connection asks for
//! one slice at a time, and only while it has credit, so a slow reader slows nothing but its own
//! dump.

use std::collections::BTreeMap;
use std::sync::Arc;

use tessera_protocol::{Dump, StatsWriter, Style};
use tessera_steering::{Mailboxes, ReactorId};

use super::Scope;
use super::largest::Largest;
use super::slice::{Position, Slice, SliceRequest};
use crate::batch::{ConnectionId, Ticket};
use crate::frontend::{Clients, Wait};
use crate::shared::{MILLISECOND_NS, Shared};

const FIRST_TEST_AFTER_NS: u64 = 50 * MILLISECOND_NS;

pub(crate) enum DumpMessage {
    SendSlice { asker: ReactorId, ticket: Ticket, request: SliceRequest },
    Slice { ticket: Ticket, slice: Box<Slice> },
}

pub(super) struct Dumps {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<DumpMessage>,
    /// An entry counts only while its connection says that it is dumping.
    under_way: BTreeMap<ConnectionId, DumpState>,
    /// How many slices peers owe us.
    slices_out: usize,
}

#[derive(Default)]
struct DumpState {
    /// `None` once the last slice has come.
    next: Option<Position>,
    items: usize,
    /// For `stats sizes`: how many items there are of each size.
    sizes: BTreeMap<usize, u64>,
    largest: Largest,
    /// Once the client's input has ended: since when it has been sent nothing.
    silence: Option<Silence>,
}

struct Silence {
    since_ns: u64,
    test_after_ns: u64,
}

impl Dumps {
    pub fn new(shared: Arc<Shared>, mailboxes: Mailboxes<DumpMessage>) -> Self {
        Self { shared, mailboxes, under_way: BTreeMap::new(), slices_out: 0 }
    }

    #[inline]
    pub fn awaits_slices(&self) -> bool {
        self.slices_out > 0
    }

    pub fn forget_closed(&mut self, clients: &Clients<'_>) {
        self.under_way.retain(|&id, _| clients.is_dumping(id));
    }

    /// Is called for the same command again and again, and takes it only when the dump is whole.
    pub fn advance(
        &mut self,
        id: ConnectionId,
        dump: Dump,
        style: Style,
        scope: &mut Scope<'_>,
    ) -> Result<(), Wait> {
        if scope.router.is_paused() {
            return Err(Wait::Move);
        }
        let clients = &mut scope.clients;
        let mut ticket = clients.ticket(id)?;
        if !clients.is_dumping(id) {
            self.start(ticket, dump, style, clients);
            ticket = clients.ticket(id)?;
        }
        let state = self.under_way.get_mut(&id).expect("the dump has been started");
        let max_items = match dump {
            Dump::Items { limit: limit @ 1.., .. } => limit as usize - state.items,
            _ => usize::MAX,
        };
        let Some(from) = state.next.filter(|_| max_items > 0) else {
            clients.answer(ticket, |out| state.write_end(out, dump, style));
            clients.set_dumping(id, false);
            self.under_way.remove(&id);
            return Ok(());
        };
        if clients.has_input_ended(id) && state.is_due_to_test_client(scope.turn.clock.ns) {
            // Only a send tells a client that has gone from one that has merely finished asking.
            // That is a shell pipeline, to which an empty line does no harm.
            if style.is_binary() {
                clients.answer(ticket, |_| {});
                clients.set_dumping(id, false);
                return Err(Wait::Forever);
            }
            clients.answer(ticket, |out| style.write_line(out, ""));
            ticket = clients.ticket(id)?;
        }
        let value_bytes = state.largest.value_bytes_to_beat();
        let request = SliceRequest { dump, style, from, max_items, value_bytes };
        Err(self.ask_for_slice(ticket, request, scope))
    }

    pub fn receive(&mut self, message: DumpMessage, scope: &mut Scope<'_>) {
        match message {
            DumpMessage::SendSlice { asker, ticket, request } => {
                let slice = Box::new(Slice::make(request, &self.shared.options, scope));
                scope.turn.post(&self.mailboxes, asker, DumpMessage::Slice { ticket, slice });
            }
            DumpMessage::Slice { ticket, slice } => {
                self.slices_out -= 1;
                self.add_slice(ticket, &slice, &mut scope.clients);
            }
        }
    }

    fn start(&mut self, ticket: Ticket, dump: Dump, style: Style, clients: &mut Clients<'_>) {
        let options = &self.shared.options;
        let has_slices = dump != Dump::Sizes || options.features.stats_sizes;
        let state = DumpState { next: has_slices.then(Position::default), ..DumpState::default() };
        self.under_way.insert(ticket.connection, state);
        clients.set_dumping(ticket.connection, true);
        clients.answer(ticket, |out| match dump {
            Dump::Metadata(_) | Dump::Keys(_) => style.write_line(out, "OK"),
            Dump::Sizes if !has_slices => {
                StatsWriter::new(out, style).stat("sizes_status", "disabled")
            }
            Dump::Connections => {
                let mut out = StatsWriter::new(out, style);
                for (number, listener) in options.listeners.iter().enumerate() {
                    out.stat(format_args!("{number}:addr"), &listener.name);
                    out.stat(format_args!("{number}:state"), "conn_listening");
                }
            }
            Dump::Sizes | Dump::Largest | Dump::Items { .. } => {}
        });
    }

    /// Gives what the connection has to wait for before it asks for the next.
    fn ask_for_slice(
        &mut self,
        ticket: Ticket,
        request: SliceRequest,
        scope: &mut Scope<'_>,
    ) -> Wait {
        let asker = scope.turn.id();
        let maker = match request.dump {
            Dump::Connections => ReactorId(request.from.part),
            _ => scope.shard.owners()[usize::from(request.from.part)],
        };
        if maker != asker || !scope.shard.gather_partitions(scope.turn) {
            scope.turn.post(
                &self.mailboxes,
                maker,
                DumpMessage::SendSlice { asker, ticket, request },
            );
            self.slices_out += 1;
            return Wait::Replies;
        }
        let slice = Slice::make(request, &self.shared.options, scope);
        self.add_slice(ticket, &slice, &mut scope.clients);
        Wait::NextTurn
    }

    fn add_slice(&mut self, ticket: Ticket, slice: &Slice, clients: &mut Clients<'_>) {
        if let Some(state) = self.under_way.get_mut(&ticket.connection) {
            (state.next, state.items) = (slice.next, state.items + slice.items);
            state.largest.merge(&slice.largest);
            state.silence.take_if(|_| !slice.text.is_empty());
            slice.sizes.iter().for_each(|&size| *state.sizes.entry(size).or_default() += 1);
        }
        clients.answer(ticket, |out| out.extend_from_slice(&slice.text));
    }
}

impl DumpState {
    /// For a client whose input has ended. It is true ever more seldom while nothing is sent.
    fn is_due_to_test_client(&mut self, now_ns: u64) -> bool {
        let first = Silence { since_ns: now_ns, test_after_ns: FIRST_TEST_AFTER_NS };
        let Silence { since_ns, test_after_ns } = self.silence.get_or_insert(first);
        let is_due = now_ns - *since_ns >= *test_after_ns;
        if is_due {
            *test_after_ns = 2 * (now_ns - *since_ns);
        }
        is_due
    }

    fn write_end(&self, out: &mut Vec<u8>, dump: Dump, style: Style) {
        match dump {
            Dump::Keys(_) => style.write_line(out, "EN"),
            Dump::Metadata(_) | Dump::Items { .. } => style.write_line(out, "END"),
            Dump::Sizes | Dump::Largest | Dump::Connections => {
                let mut out = StatsWriter::new(out, style);
                self.sizes.iter().for_each(|(size, count)| out.stat(size, count));
                self.largest.write(&mut out);
                out.finish();
            }
        }
    }
}
