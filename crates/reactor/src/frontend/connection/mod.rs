//! One client's state.

mod overlap;
mod probes;
mod replies;
mod table;
mod transport;
mod unparsed;
mod upload;
mod usage;
mod waiting;

use tessera_protocol::Parser;
use tessera_steering::Priority;

pub(super) use self::overlap::Overlap;
use self::probes::ProbeHistory;
use self::replies::ReplyQueue;
pub(super) use self::replies::{CREDIT_BYTES, MAX_OVERDRAFT_BYTES};
pub(super) use self::table::Connections;
pub use self::transport::{Cipher, Datagrams, Flow, Responder};
pub(super) use self::transport::{CipherFailed, Datagram, TlsTransport, Transport};
use self::unparsed::Unparsed;
pub(super) use self::upload::Upload;
pub(super) use self::usage::Usage;
pub(crate) use self::waiting::Wait;
use super::client::{Client, CloseReason};
use crate::batch::{ConnectionId, Ticket};
use crate::buffers::LargeValue;
use crate::shared::{Listener, Options, WatcherId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SocketState {
    #[default]
    Receiving,
    Paused,
    /// The driver has been told to give it up.
    Detaching,
    /// The driver has been told to close it.
    Closing,
    /// The driver is done with it. Only requests in flight keep the connection's id in use.
    Closed,
    /// It is a datagram, of which the driver knows nothing.
    None,
}

impl SocketState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Receiving | Self::Paused)
    }
}

/// What the kernel holds for a socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SocketQueues {
    pub unread_bytes: u32,
    /// Taken from us, and not yet by the client's side.
    pub undelivered_bytes: u32,
}

#[derive(Default)]
pub(super) struct Connection {
    pub parser: Parser,
    pub unparsed: Option<Box<Unparsed>>,
    pub upload: Option<Box<Upload>>,
    pub overlap: Overlap,
    pub replies: ReplyQueue,
    pub priority: Priority,
    pub usage: Usage,
    pub wait: Wait,
    pub socket: SocketState,
    /// How many more requests it may make in this turn.
    pub quota: u16,
    pub input_ended: bool,
    pub is_sending: bool,
    /// On the list of connections to settle at the end of the turn.
    pub is_touched: bool,
    /// On the list of holders, whose stalls are timed.
    pub is_tracked: bool,
    /// The large values that are with the driver.
    pub sending_blobs: Vec<LargeValue>,
    /// When it last got further with what it holds.
    pub progressed_ns: u64,
    pub probes: ProbeHistory,
    /// The Unix second in which it last sent something.
    pub heard_at: u32,
    /// Whole seconds in which it was idle and the reactor ran. Kept only under an idle timeout.
    pub idle_seconds: u32,
    /// `None` for a datagram, and once the socket is closed.
    pub client: Option<Box<Client>>,
    /// `None` for a plain stream.
    pub transport: Option<Box<Transport>>,
    pub is_dumping: bool,
    pub watcher: Option<WatcherId>,
    pub close_reason: CloseReason,
}

impl Connection {
    pub fn new(options: &Options, listener: usize) -> Self {
        let Listener { protocol, priority, .. } = options.listeners[listener];
        Self { parser: Parser::new(protocol, options.login.is_some()), priority, ..Self::default() }
    }

    /// Watchers and dumps have state that is their reactor's.
    pub fn can_move(&self) -> bool {
        self.socket.is_open()
            && !matches!(self.wait, Wait::Migration | Wait::Forever)
            && self.watcher.is_none()
            && !self.is_dumping
            && !self.client.as_ref().is_some_and(|client| client.is_pinned())
    }

    /// Whether nothing happens until the client sends more.
    pub fn is_idle(&self) -> bool {
        self.socket == SocketState::Receiving
            && self.wait == Wait::Input
            && self.watcher.is_none()
            && self.replies.is_settled()
    }

    pub fn tls_session(&mut self) -> Option<&mut TlsTransport> {
        match self.transport.as_deref_mut()? {
            Transport::Tls(session) => Some(session),
            Transport::Udp(_) => None,
        }
    }

    /// Lets a request join those in flight, if it may go now.
    #[inline(always)]
    pub fn admit(&mut self, next: Overlap, is_tight: bool) -> Result<(), Wait> {
        let joined = match self.replies.in_flight() {
            _ if !self.replies.has_credit(is_tight) => None,
            0 => Some(next),
            _ => self.overlap.join(next),
        };
        self.overlap = joined.ok_or(Wait::Replies)?;
        Ok(())
    }

    /// A value that the request carries takes credit as a reply does.
    #[inline(always)]
    pub fn ticket(&mut self, id: ConnectionId, value_bytes: usize) -> Ticket {
        Ticket { connection: id, number: self.replies.add_request(value_bytes) }
    }

    #[inline]
    pub fn unparsed(&self) -> &[u8] {
        self.unparsed.as_ref().map_or(&[], |unparsed| unparsed.bytes())
    }

    pub fn is_within_request(&self) -> bool {
        self.unparsed.is_some() || self.parser.is_within_value()
    }

    /// Whether anything is held up until its send has ended.
    #[inline]
    pub fn awaits_send(&self) -> bool {
        self.wait != Wait::Input || self.is_tracked || self.watcher.is_some()
    }

    /// Whether it holds large values, or replies beyond its credit.
    pub fn is_holder(&self) -> bool {
        self.upload.is_some() || self.replies.overdraft_bytes() > 0 || self.blobs().next().is_some()
    }

    /// Whether what it holds stays held until the client does something.
    pub fn awaits_client(&self) -> bool {
        self.socket.is_open() && (self.is_sending || self.awaits_value())
    }

    pub fn record_probe(&mut self, queues: SocketQueues) {
        let heard_at = self.awaits_value().then_some(self.heard_at);
        self.probes.update(queues, self.is_sending, heard_at);
    }

    pub fn awaits_value(&self) -> bool {
        self.upload.is_some() && self.wait == Wait::Input
    }

    pub fn arriving_bytes(&self) -> usize {
        let builder = self.upload.as_ref().and_then(|upload| upload.builder.as_ref());
        builder.map_or(0, |builder| builder.transit_bytes())
    }

    pub fn orphaned_bytes(&self) -> usize {
        self.blobs().map(LargeValue::orphaned_bytes).sum()
    }

    pub fn read_buffer_bytes(&self) -> usize {
        self.blobs().map(LargeValue::read_buffer_bytes).sum()
    }

    fn blobs(&self) -> impl Iterator<Item = &LargeValue> {
        self.sending_blobs.iter().chain(self.replies.blobs())
    }
}
