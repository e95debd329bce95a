use tessera_steering::{Mode, ReactorId};
use tessera_store::ReclaimSource;

use crate::connection::{Connection, Ticket};
use crate::dump::{Slice, SliceOrder};
use crate::entrance::Socket;
use crate::link::Datagram;
use crate::reactor::{Arrival, Stage, Step};
use crate::room::Need;
use crate::shard::Parcel;
use crate::stats::{Question, Snapshot, SnapshotOrder};

/// A message to a reactor that is not a batch of requests.
///
/// Their number is bounded: connections by `-c`, datagrams by their receiver, settings by the
/// operator, those of the scheduler because it leaves a stalled reactor alone, and the rest because
/// the sender awaits their effect before it sends another.
pub(crate) enum Note {
    Connection {
        connection: Box<Connection>,
        socket: Socket,
        arrival: Arrival,
    },
    Steal {
        thief: ReactorId,
    },
    Datagram {
        listener: usize,
        requests: Box<[u8]>,
        datagram: Datagram,
    },
    MakeRoom {
        asker: ReactorId,
        need: Need,
        source: ReclaimSource,
    },
    RoomMade,
    Question(Question),
    SendSnapshot {
        asker: ReactorId,
        order: SnapshotOrder,
    },
    Snapshot(Box<Snapshot>),
    SendSlice {
        asker: ReactorId,
        ticket: Ticket,
        order: SliceOrder,
    },
    Slice {
        ticket: Ticket,
        slice: Box<Slice>,
    },
    Answer {
        ticket: Ticket,
        reply: Vec<u8>,
    },
    Steering {
        mode: Mode,
        spin_us: u32,
    },
    Stage(Stage),
    Step(Step),
    Partition(Parcel),
    /// A watcher on this reactor has lines to send, a peer has work to spare, or the arbiter news.
    Wake,
}
