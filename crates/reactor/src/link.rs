//! What lies between a connection and the network, where that is not a plain stream.

use tessera_protocol::{Style, udp};

use crate::outbound::Outbound;

pub(crate) enum Link {
    Sealed(Sealed),
    /// A datagram is served as a connection that sends its bytes and closes.
    Datagram(Datagram),
}

/// TLS, after the handshake.
pub trait Cipher: Send {
    /// Appends to `plain` what can be deciphered by now.
    fn open(&mut self, sealed: &[u8], plain: &mut Vec<u8>) -> Flow;
    fn seal(&mut self, plain: &[u8], sealed: &mut Vec<u8>);
    /// Appends what tells the client that nothing more follows.
    fn close(&mut self, sealed: &mut Vec<u8>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    Ended,
    Broken,
}

pub(crate) struct Sealed {
    pub cipher: Box<dyn Cipher>,
    /// The replies that are going out, a piece at a time.
    pub plain: Option<Box<Outbound>>,
    pub has_said_goodbye: bool,
}

impl Sealed {
    pub fn new(cipher: Box<dyn Cipher>) -> Self {
        Self { cipher, plain: None, has_said_goodbye: false }
    }
}

/// Takes a datagram's reply. It is called on a reactor, so it only passes that on.
pub type Responder = Box<dyn FnOnce(Datagrams) + Send>;

pub(crate) struct Datagram {
    pub reply: Datagrams,
    pub responder: Responder,
    pub style: Style,
    pub has_overflowed: bool,
}

/// The reply to one datagram.
pub struct Datagrams {
    request_id: u16,
    pub(crate) bytes: Box<Outbound>,
}

impl Datagram {
    pub fn new(request_id: u16, requests: &[u8], responder: Responder) -> Self {
        Self {
            reply: Datagrams { request_id, bytes: Box::default() },
            responder,
            style: udp::style_of(requests),
            has_overflowed: false,
        }
    }
}

impl Datagrams {
    pub fn for_each(mut self, mut send: impl FnMut(&[u8])) {
        let total = self.bytes.unsent_bytes().div_ceil(udp::PAYLOAD_BYTES) as u16;
        let mut datagram = Vec::new();
        for sequence in 0..total {
            datagram.clear();
            datagram.extend(udp::reply_header(self.request_id, sequence, total));
            let taken = self.bytes.copy_unsent(udp::PAYLOAD_BYTES, &mut datagram);
            self.bytes.advance(taken);
            send(&datagram);
        }
    }
}
