//! What lies between a connection and the network, where that is not a plain stream.

use std::io;

use tessera_protocol::{Style, udp};

use crate::buffers::Outbound;

pub(in crate::frontend) enum Transport {
    Tls(TlsTransport),
    Udp(Datagram),
}

/// TLS, after the handshake. After an error only `close` is called, and after that nothing.
pub trait Cipher: Send {
    /// Appends to `plaintext` what can be decrypted by now. On an error, that is what came before it.
    fn decrypt(&mut self, ciphertext: &[u8], plaintext: &mut Vec<u8>) -> io::Result<Flow>;
    /// On an error, it appends nothing.
    fn encrypt(&mut self, plaintext: &[u8], ciphertext: &mut Vec<u8>) -> io::Result<()>;
    /// Appends the alert that tells the client that nothing more follows, and why.
    fn close(&mut self, ciphertext: &mut Vec<u8>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    Ended,
}

/// A cipher, and the guard that keeps it from being used once it has failed or is closed.
pub(in crate::frontend) struct TlsTransport {
    cipher: Box<dyn Cipher>,
    state: CipherState,
    /// The replies that are going out, a piece at a time.
    pub replies: Option<Box<Outbound>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CipherState {
    Working,
    Failed,
    Closed,
}

/// Given once for a connection, when its cipher fails.
pub(in crate::frontend) struct CipherFailed;

impl TlsTransport {
    pub fn new(cipher: Box<dyn Cipher>) -> Self {
        Self { cipher, state: CipherState::Working, replies: None }
    }

    /// Input that comes after a failure or the alert is dropped.
    pub fn decrypt(
        &mut self,
        ciphertext: &[u8],
        plaintext: &mut Vec<u8>,
    ) -> Result<Flow, CipherFailed> {
        if self.state != CipherState::Working {
            return Ok(Flow::Open);
        }
        self.cipher.decrypt(ciphertext, plaintext).map_err(|_| self.fail())
    }

    /// Gives how much of `plaintext` it took. If the cipher has failed, now or earlier, that is
    /// nothing, and the alert is appended instead.
    pub fn encrypt(
        &mut self,
        plaintext: &[u8],
        ciphertext: &mut Vec<u8>,
    ) -> Result<usize, CipherFailed> {
        let outcome = match self.state {
            CipherState::Working => match self.cipher.encrypt(plaintext, ciphertext) {
                Ok(()) => return Ok(plaintext.len()),
                Err(_) => Err(self.fail()),
            },
            CipherState::Failed | CipherState::Closed => Ok(0),
        };
        self.close(ciphertext);
        outcome
    }

    /// Appends the alert, the first time.
    pub fn close(&mut self, ciphertext: &mut Vec<u8>) {
        if std::mem::replace(&mut self.state, CipherState::Closed) != CipherState::Closed {
            self.cipher.close(ciphertext);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == CipherState::Closed
    }

    fn fail(&mut self) -> CipherFailed {
        self.state = CipherState::Failed;
        CipherFailed
    }
}

/// Takes a datagram's reply. It is called on a reactor, so it must not wait.
pub type Responder = Box<dyn FnOnce(Datagrams) + Send>;

pub(in crate::frontend) struct Datagram {
    pub reply: Datagrams,
    pub responder: Responder,
    pub style: Style,
    pub has_overflowed: bool,
}

/// The reply to one datagram.
pub struct Datagrams {
    request_id: u16,
    sent: u16,
    pub(in crate::frontend) bytes: Outbound,
}

impl Datagram {
    pub fn new(request_id: u16, requests: &[u8], responder: Responder) -> Self {
        Self {
            reply: Datagrams { request_id, sent: 0, bytes: Outbound::default() },
            responder,
            style: udp::style_of(requests),
            has_overflowed: false,
        }
    }
}

impl Datagrams {
    /// How many datagrams are left.
    pub fn unsent(&self) -> usize {
        self.bytes.unsent_bytes().div_ceil(udp::PAYLOAD_BYTES)
    }

    /// Stops at the first datagram for which `send` gives false. That one stays unsent.
    pub fn send_while(&mut self, mut send: impl FnMut(&[u8]) -> bool) {
        let total = self.sent + self.unsent() as u16;
        let mut datagram = Vec::with_capacity(
            udp::HEADER_BYTES + udp::PAYLOAD_BYTES.min(self.bytes.unsent_bytes()),
        );
        while self.sent < total {
            datagram.clear();
            datagram.extend(udp::reply_header(self.request_id, self.sent, total));
            let taken = self.bytes.copy_unsent(udp::PAYLOAD_BYTES, &mut datagram);
            if !send(&datagram) {
                break;
            }
            self.bytes.advance(taken);
            self.sent += 1;
        }
    }
}
