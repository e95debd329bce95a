//! A datagram is served as a connection that sends its bytes and closes.

use tessera_protocol::{Error, Reply, udp};

use super::connection::{
    Connection, Connections, Datagram, Responder, SocketState, Transport, Wait,
};
use crate::batch::ConnectionId;
use crate::buffers::Reusable;
use crate::turn::{Counter, Turn};

/// A datagram's reply is gathered whole, since it starts with its length. It may have this much
/// beyond one item.
const EXTRA_REPLY_BYTES: usize = 256 << 10;

/// A datagram on its way to the reactor that will serve it.
pub(crate) struct ArrivingDatagram {
    listener: usize,
    requests: Box<[u8]>,
    datagram: Datagram,
}

impl ArrivingDatagram {
    /// `None` if the bytes are no whole request.
    pub fn parse(listener: usize, bytes: &[u8], responder: Responder) -> Option<Self> {
        let (request_id, requests) = udp::split_request(bytes)?;
        let datagram = Datagram::new(request_id, requests, responder);
        Some(Self { listener, requests: requests.into(), datagram })
    }
}

/// Gives the connection that stands for the datagram, and its input.
pub(super) fn open(
    ArrivingDatagram { listener, requests, datagram }: ArrivingDatagram,
    connections: &mut Connections,
    turn: &mut Turn,
) -> (ConnectionId, Box<[u8]>) {
    let mut connection = Connection::new(&connections.shared.options, listener);
    connection.socket = SocketState::None;
    connection.transport = Some(Box::new(Transport::Udp(datagram)));
    (connections.insert(connection, listener as u32, turn), requests)
}

/// Gathers the replies that are ready, and responds once it has them all.
#[cold]
pub(super) fn settle(id: ConnectionId, connections: &mut Connections, turn: &mut Turn) {
    let max_item_bytes = connections.shared.limits.max_item_bytes;
    let max_bytes = udp::MAX_REPLY_BYTES.min(max_item_bytes + EXTRA_REPLY_BYTES);
    let Some(Transport::Udp(mut datagram)) = connections[id].transport.take().map(|one| *one)
    else {
        unreachable!("only a datagram has no socket");
    };
    if let Some(outbound) = connections.take_output(id) {
        let reply = &mut datagram.reply.bytes;
        datagram.has_overflowed |= reply.total_bytes() + outbound.total_bytes() > max_bytes;
        if datagram.has_overflowed {
            reply.clear();
            Reply::Error(Error::TooLargeForUdp).write(&mut reply.bytes, datagram.style);
        } else {
            reply.append(&outbound);
        }
        connections.return_output(id, outbound);
    }
    if connections[id].wait == Wait::Input || datagram.has_overflowed {
        connections.stop_parsing(id);
    }
    let connection = &mut connections[id];
    if connection.wait == Wait::Forever && connection.replies.is_settled() {
        turn.counters[Counter::BytesWritten] += datagram.reply.bytes.total_bytes() as u64;
        (datagram.responder)(datagram.reply);
        connections.remove(id);
    } else {
        connection.transport = Some(Box::new(Transport::Udp(datagram)));
    }
}
