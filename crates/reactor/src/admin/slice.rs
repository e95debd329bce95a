//! One slice of a dump, made by the reactor that has the items or the connections.

use tessera_protocol::{Classes, Dump, StatsWriter, Style, dump};
use tessera_store::{Cursor, PartitionId};

use super::Scope;
use super::largest::Largest;
use crate::frontend::ConnectionInfo;
use crate::shared::Options;

const CONNECTIONS_PER_SLICE: usize = 64;
/// `stats sizes` rounds up to this.
const SIZE_STEP: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// A partition, or for connections a reactor.
    pub part: u16,
    cursor: Cursor,
    connection: usize,
}

impl Position {
    /// `cursor` is where to go on in the same partition.
    fn next_items(self, cursor: Option<Cursor>, options: &Options) -> Option<Self> {
        cursor.map(|cursor| Self { cursor, ..self }).or(self.next_part(options.partitions.get()))
    }

    /// The start of the next of `parts`.
    fn next_part(self, parts: u16) -> Option<Self> {
        (self.part + 1 < parts).then(|| Self { part: self.part + 1, ..Self::default() })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SliceRequest {
    pub(super) dump: Dump,
    pub(super) style: Style,
    pub(super) from: Position,
    pub(super) max_items: usize,
    /// For `stats bigkeys`: no value is wanted unless it has more than this.
    pub(super) value_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Slice {
    pub(super) text: Vec<u8>,
    pub(super) items: usize,
    /// For `stats sizes`, in place of text.
    pub(super) sizes: Vec<usize>,
    /// The same for `stats bigkeys`.
    pub(super) largest: Largest,
    /// `None` after the last slice.
    pub(super) next: Option<Position>,
}

impl Slice {
    pub(super) fn make(request: SliceRequest, options: &Options, scope: &mut Scope<'_>) -> Self {
        let classes = match request.dump {
            Dump::Connections => return Self::of_connections(request, options, scope),
            Dump::Largest => return Self::of_largest(request, options, scope),
            Dump::Metadata(classes) | Dump::Keys(classes) => classes.unwrap_or(Classes::ALL),
            Dump::Items { classes, .. } => classes,
            Dump::Sizes => Classes::ALL,
        };
        let (from, mut slice) = (request.from, Self::default());
        let cursor =
            scope.shard.scan((PartitionId(from.part), from.cursor), classes, scope.turn, |item| {
                if request.dump == Dump::Sizes {
                    slice.sizes.push(item.item_bytes.next_multiple_of(SIZE_STEP));
                } else if slice.items < request.max_items {
                    let bytes_before = slice.text.len();
                    dump::write_item(&mut slice.text, request.dump, item);
                    slice.items += usize::from(slice.text.len() > bytes_before);
                }
            });
        Self { next: from.next_items(cursor, options), ..slice }
    }

    fn of_largest(request: SliceRequest, options: &Options, scope: &mut Scope<'_>) -> Self {
        let (SliceRequest { from, value_bytes, .. }, mut largest) = (request, Largest::default());
        let start = (PartitionId(from.part), from.cursor);
        let cursor =
            scope.shard.scan_larger(start, value_bytes, scope.turn, |one| largest.add(one));
        Self { next: from.next_items(cursor, options), largest, ..Self::default() }
    }

    fn of_connections(request: SliceRequest, options: &Options, scope: &Scope<'_>) -> Self {
        let (from, mut text) = (request.from, Vec::new());
        let end = from.connection + CONNECTIONS_PER_SLICE;
        let mut out = StatsWriter::new(&mut text, request.style);
        for ConnectionInfo { client, state, heard_at } in scope.clients.list(from.connection..end) {
            let (number, listener) = (client.number, &options.listeners[client.listener].name);
            let address = client.address.map_or(listener.clone(), |address| {
                format!("{}:{address}", if address.is_ipv6() { "tcp6" } else { "tcp" })
            });
            out.stat(format_args!("{number}:addr"), address);
            out.stat(format_args!("{number}:listen_addr"), listener);
            out.stat(format_args!("{number}:state"), state);
            let idle_seconds = scope.turn.clock.unix_seconds - heard_at;
            out.stat(format_args!("{number}:secs_since_last_cmd"), idle_seconds);
        }
        let more = (end < scope.clients.id_limit()).then_some(Position { connection: end, ..from });
        Self { text, next: more.or(from.next_part(options.reactors())), ..Self::default() }
    }
}
