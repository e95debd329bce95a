//! A connection's records, once its handshake is done.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::ServerConnection;
use tessera_reactor::{Cipher, Flow};

pub struct TlsSession(ServerConnection);

impl TlsSession {
    /// For a connection whose handshake is done.
    pub fn new(mut connection: ServerConnection) -> Self {
        // The reactor bounds what it hands over at a time.
        connection.set_buffer_limit(None);
        Self(connection)
    }

    fn take_plaintext(&mut self, plaintext: &mut Vec<u8>) -> io::Result<Flow> {
        let mut reader = self.0.reader();
        loop {
            let count = match reader.fill_buf() {
                Ok([]) => return Ok(Flow::Ended),
                Ok(bytes) => plaintext.write(bytes)?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Open),
                Err(error) => return Err(error),
            };
            reader.consume(count);
        }
    }

    fn take_ciphertext(&mut self, ciphertext: &mut Vec<u8>) {
        // A `Vec` takes everything, so only an empty queue ends this.
        while let Ok(1..) = self.0.write_tls(ciphertext) {}
    }
}

impl Cipher for TlsSession {
    fn decrypt(&mut self, mut ciphertext: &[u8], plaintext: &mut Vec<u8>) -> io::Result<Flow> {
        let mut flow = self.take_plaintext(plaintext)?;
        while flow == Flow::Open && !ciphertext.is_empty() {
            self.0.read_tls(&mut ciphertext)?;
            let processed = self.0.process_new_packets();
            // Valid records before a bad one count, however the network has cut them up.
            flow = self.take_plaintext(plaintext)?;
            processed.map_err(io::Error::other)?;
        }
        Ok(flow)
    }

    /// TLS 1.2 cannot change keys, so this fails when the key has encrypted all that it safely can.
    fn encrypt(&mut self, plaintext: &[u8], ciphertext: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plaintext)?;
        self.take_ciphertext(ciphertext);
        Ok(())
    }

    fn close(&mut self, ciphertext: &mut Vec<u8>) {
        // This adds nothing if an error has queued an alert of its own.
        self.0.send_close_notify();
        self.take_ciphertext(ciphertext);
    }
}
