//! Connections under TLS, and datagrams.

use tessera_protocol::{Error, Reply, udp};

use super::{Action, Reactor};
use crate::connection::{Connection, ConnectionId, Farewell, SocketState, Wait};
use crate::link::{CipherFailed, Datagram, Flow, Link, Sealed};
use crate::outbound::Outbound;
use crate::spares::Reusable;
use crate::stats::Counter;

/// What is enciphered at a time, so that a large value is neither a long step nor copied whole.
const SEALED_PIECE_BYTES: usize = 32 << 10;
/// A datagram's reply is gathered whole, since it starts with its length. It may have this much
/// beyond one item.
const DATAGRAM_REPLY_BYTES: usize = 256 << 10;

impl Reactor {
    #[cold]
    pub(super) fn received_sealed(&mut self, id: ConnectionId, bytes: &[u8]) {
        let mut plain = std::mem::take(&mut self.plain_bytes);
        plain.clear();
        let flow = self.sealed(id).map_or(Ok(Flow::Open), |link| link.decrypt(bytes, &mut plain));
        self.take_input(id, &plain);
        self.plain_bytes = plain;
        match flow {
            Ok(Flow::Open) => {}
            Ok(Flow::Ended) => self.input_ended(id),
            Err(CipherFailed) => self.cipher_failed(id),
        }
    }

    /// The connection's next send is the alert, and its last.
    fn cipher_failed(&mut self, id: ConnectionId) {
        self.counters()[Counter::TlsErrors] += 1;
        self.stop_parsing(id);
        self.connections.touch(id).farewell = Farewell::Error;
    }

    /// Sends the next piece of `plain`.
    #[cold]
    pub(super) fn send_sealed(&mut self, id: ConnectionId, mut plain: Box<Outbound>) {
        let (mut piece, mut outbound) =
            (std::mem::take(&mut self.plain_bytes), self.connections.spare_output());
        piece.clear();
        plain.copy_unsent(SEALED_PIECE_BYTES, &mut piece);
        let link = self.sealed(id).expect("only a sealed connection gets here");
        let taken = link.encrypt(&piece, &mut outbound.bytes);
        plain.advance(*taken.as_ref().unwrap_or(&0));
        let is_last = plain.unsent_bytes() == 0 && !plain.has_blobs();
        link.plain = Some(plain);
        self.plain_bytes = piece;
        if taken.is_err() {
            self.cipher_failed(id);
        }
        let report_promptly = !is_last || self.connections[id].awaits_send();
        self.actions.push(Action::Send { id, outbound, report_promptly });
    }

    #[cold]
    pub(super) fn sent_sealed(&mut self, id: ConnectionId, piece: Box<Outbound>) {
        let has_failed = piece.unsent_bytes() > 0;
        self.connections.recycle_output(piece);
        // Replies that are left over after the alert count as a failed send, which closes.
        let is_open = self.connections[id].socket.is_open()
            && !has_failed
            && self.sealed(id).is_some_and(|link| !link.is_closed());
        match self.sealed(id).and_then(|link| link.plain.take()) {
            Some(plain) if is_open && plain.unsent_bytes() > 0 => {
                self.connections.touch(id).progressed_ns = self.clock.ns;
                self.send_sealed(id, plain);
            }
            Some(plain) => self.sent_plain(id, plain),
            None => self.connections.touch(id).is_sending = false,
        }
        if has_failed {
            self.abort(id);
        }
    }

    /// Starts the last send of a sealed connection. False if there is none to make.
    pub(super) fn say_goodbye(&mut self, id: ConnectionId) -> bool {
        let Some(link) = self.sealed(id).filter(|link| !link.is_closed()) else {
            return false;
        };
        let mut outbound = Box::<Outbound>::default();
        link.close(&mut outbound.bytes);
        self.connections[id].is_sending = true;
        self.actions.push(Action::Send { id, outbound, report_promptly: true });
        true
    }

    pub(super) fn open_datagram(&mut self, listener: usize, requests: &[u8], datagram: Datagram) {
        let id = self.enrol(Connection::new(&self.server.options, listener), listener as u32);
        let connection = &mut self.connections[id];
        (connection.socket, connection.link) =
            (SocketState::None, Some(Box::new(Link::Datagram(datagram))));
        self.take_input(id, requests);
    }

    #[cold]
    pub(super) fn settle_datagram(&mut self, id: ConnectionId) {
        let max_bytes =
            udp::MAX_REPLY_BYTES.min(self.server.limits.max_item_bytes + DATAGRAM_REPLY_BYTES);
        let Some(Link::Datagram(mut datagram)) = self.connections[id].link.take().map(|link| *link)
        else {
            unreachable!("only a datagram has no socket");
        };
        if let Some(outbound) = self.connections.take_output(id) {
            let reply = &mut datagram.reply.bytes;
            datagram.has_overflowed |= reply.total_bytes() + outbound.total_bytes() > max_bytes;
            if datagram.has_overflowed {
                reply.clear();
                Reply::Error(Error::TooLargeForUdp).write(&mut reply.bytes, datagram.style);
            } else {
                reply.append(&outbound);
            }
            self.connections.return_output(id, outbound);
        }
        if self.connections[id].wait == Wait::Input || datagram.has_overflowed {
            self.stop_parsing(id);
        }
        self.must_go_on |= !self.connections.queued.is_empty();
        let connection = &mut self.connections[id];
        if connection.wait == Wait::Forever && connection.replies.is_settled() {
            self.counters()[Counter::BytesWritten] += datagram.reply.bytes.total_bytes() as u64;
            (datagram.responder)(datagram.reply);
            self.forget(id);
        } else {
            connection.link = Some(Box::new(Link::Datagram(datagram)));
        }
    }

    fn sealed(&mut self, id: ConnectionId) -> Option<&mut Sealed> {
        match self.connections[id].link.as_deref_mut()? {
            Link::Sealed(link) => Some(link),
            Link::Datagram(_) => None,
        }
    }
}
