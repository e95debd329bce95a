//! Dumps: asking for slices on a connection's behalf, and making them for whoever asks.

use tessera_protocol::{Classes, Dump, StatsWriter, Style, dump};
use tessera_steering::ReactorId;
use tessera_store::PartitionId;

use super::Reactor;
use crate::connection::{Connection, ConnectionId, Ticket, Wait};
use crate::dump::{Dumping, Place, Slice, SliceOrder};
use crate::note::Note;

const CONNECTIONS_PER_SLICE: usize = 64;
/// `stats sizes` rounds up to this.
const SIZE_STEP: usize = 32;

impl Reactor {
    /// Is called for the same request again and again, and takes it only when the dump is whole.
    pub(super) fn go_on_dumping(
        &mut self,
        id: ConnectionId,
        dump: Dump,
        style: Style,
    ) -> Result<(), Wait> {
        if self.moving.is_some() {
            return Err(Wait::Move);
        }
        let ticket = self.plain_ticket(id)?;
        let Some(mut dumping) = self.connections[id].dumping.take() else {
            self.start_dump(ticket, dump, style);
            return self.go_on_dumping(id, dump, style);
        };
        let max_items = match dump {
            Dump::Items { limit: limit @ 1.., .. } => limit as usize - dumping.items,
            _ => usize::MAX,
        };
        let Some(place) = dumping.next.filter(|_| max_items > 0) else {
            self.connections.answer(ticket, |out| end_dump(&mut out.bytes, &dumping, dump, style));
            return Ok(());
        };
        if self.connections[id].input_ended && dumping.is_due_to_test_client(self.clock.ns) {
            // Only a send tells a client that has gone from one that has merely finished asking.
            // That is a shell pipeline, to which an empty line does no harm.
            if style.is_binary() {
                self.connections.answer(ticket, |_| {});
                return Err(Wait::Forever);
            }
            self.connections.answer(ticket, |out| style.write_line(&mut out.bytes, ""));
            self.connections[id].dumping = Some(dumping);
            return self.go_on_dumping(id, dump, style);
        }
        self.connections[id].dumping = Some(dumping);
        let order = SliceOrder { dump, style, place, max_items };
        let maker = match dump {
            Dump::Connections => ReactorId(place.part),
            _ => self.shard.holdings.homes[usize::from(place.part)],
        };
        if maker != self.id() {
            self.mesh.post(maker, Note::SendSlice { asker: self.id(), ticket, order });
            self.slices_out += 1;
            return Err(Wait::Replies);
        }
        let slice = self.make_slice(order);
        self.add_slice(ticket, slice);
        self.must_go_on = true;
        Err(Wait::NextTurn)
    }

    pub(super) fn make_slice(&mut self, order: SliceOrder) -> Slice {
        let classes = match order.dump {
            Dump::Connections => return self.list_connections(order),
            Dump::Metadata(classes) | Dump::Keys(classes) => classes.unwrap_or(Classes::ALL),
            Dump::Items { classes, .. } => classes,
            Dump::Sizes => Classes::ALL,
        };
        let (place, mut slice) = (order.place, Slice::default());
        let from = (PartitionId(place.part), place.cursor);
        let cursor = self.shard.scan(from, classes, &self.clock, |item| {
            if order.dump == Dump::Sizes {
                slice.sizes.push(item.item_bytes.next_multiple_of(SIZE_STEP));
            } else if slice.items < order.max_items {
                let bytes_before = slice.text.len();
                dump::write_item(&mut slice.text, order.dump, item);
                slice.items += usize::from(slice.text.len() > bytes_before);
            }
        });
        let partitions = self.server.options.partitions.get().into();
        slice.next = cursor.map(|cursor| Place { cursor, ..place }).or(place.next_part(partitions));
        slice
    }

    pub(super) fn add_slice(&mut self, ticket: Ticket, slice: Slice) {
        if let Some(dumping) = &mut self.connections[ticket.connection].dumping {
            (dumping.next, dumping.items) = (slice.next, dumping.items + slice.items);
            dumping.silence.take_if(|_| !slice.text.is_empty());
            slice.sizes.iter().for_each(|&size| *dumping.sizes.entry(size).or_default() += 1);
        }
        self.connections.answer(ticket, |out| out.bytes.extend_from_slice(&slice.text));
    }

    fn start_dump(&mut self, ticket: Ticket, dump: Dump, style: Style) {
        let has_slices = dump != Dump::Sizes || self.server.options.features.stats_sizes;
        let dumping = Dumping { next: has_slices.then(Place::default), ..Dumping::default() };
        self.connections[ticket.connection].dumping = Some(Box::new(dumping));
        self.connections.answer(ticket, |out| match dump {
            Dump::Metadata(_) | Dump::Keys(_) => style.write_line(&mut out.bytes, "OK"),
            Dump::Sizes if !has_slices => {
                StatsWriter::new(&mut out.bytes, style).stat("sizes_status", "disabled");
            }
            Dump::Connections => {
                let mut out = StatsWriter::new(&mut out.bytes, style);
                for (number, listener) in self.server.options.listeners.iter().enumerate() {
                    out.stat(format_args!("{number}:addr"), &listener.name);
                    out.stat(format_args!("{number}:state"), "conn_listening");
                }
            }
            Dump::Sizes | Dump::Items { .. } => {}
        });
    }

    fn list_connections(&self, SliceOrder { style, place, .. }: SliceOrder) -> Slice {
        let (mut text, end) = (Vec::new(), place.connection + CONNECTIONS_PER_SLICE);
        let mut out = StatsWriter::new(&mut text, style);
        for (_, connection) in self.connections.within(place.connection..end) {
            let Some(client) = &connection.client else { continue };
            let number = client.number;
            let listener = &self.server.options.listeners[client.listener].name;
            let address = client.address.map_or(listener.clone(), |address| {
                format!("{}:{address}", if address.is_ipv6() { "tcp6" } else { "tcp" })
            });
            out.stat(format_args!("{number}:addr"), address);
            out.stat(format_args!("{number}:listen_addr"), listener);
            out.stat(format_args!("{number}:state"), state_name(connection));
            let idle_seconds = self.clock.unix_seconds - connection.heard_at;
            out.stat(format_args!("{number}:secs_since_last_cmd"), idle_seconds);
        }
        let more =
            (end < self.connections.id_limit()).then_some(Place { connection: end, ..place });
        Slice { text, next: more.or(place.next_part(self.server.reactors())), ..Slice::default() }
    }
}

fn end_dump(out: &mut Vec<u8>, dumping: &Dumping, dump: Dump, style: Style) {
    match dump {
        Dump::Keys(_) => style.write_line(out, "EN"),
        Dump::Metadata(_) | Dump::Items { .. } => style.write_line(out, "END"),
        Dump::Sizes | Dump::Connections => {
            let mut out = StatsWriter::new(out, style);
            dumping.sizes.iter().for_each(|(size, count)| out.stat(size, count));
            out.finish();
        }
    }
}

/// The nearest of memcached's states.
fn state_name(connection: &Connection) -> &'static str {
    match connection.wait {
        _ if connection.watcher.is_some() => "conn_watch",
        _ if connection.dumping.is_some() => "conn_parse_cmd",
        _ if connection.is_sending => "conn_mwrite",
        Wait::Forever => "conn_closing",
        Wait::Input if connection.is_within_request() => "conn_nread",
        Wait::Input => "conn_waiting",
        _ => "conn_parse_cmd",
    }
}
