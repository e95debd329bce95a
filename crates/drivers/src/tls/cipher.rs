use std::io::{BufRead, ErrorKind, Write};

use rustls::ServerConnection;
use tessera_reactor::{Cipher, Flow};

pub(super) struct Session(pub ServerConnection);

impl Cipher for Session {
    fn open(&mut self, mut sealed: &[u8], plain: &mut Vec<u8>) -> Flow {
        loop {
            let mut reader = self.0.reader();
            loop {
                let count = match reader.fill_buf() {
                    Ok([]) => return Flow::Ended,
                    Ok(bytes) => plain.write(bytes).expect(INTO_VEC),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => return Flow::Broken,
                };
                reader.consume(count);
            }
            if sealed.is_empty() {
                return Flow::Open;
            }
            if self.0.read_tls(&mut sealed).is_err() || self.0.process_new_packets().is_err() {
                return Flow::Broken;
            }
        }
    }

    fn seal(&mut self, plain: &[u8], sealed: &mut Vec<u8>) {
        self.0.writer().write_all(plain).expect("its buffer has no limit");
        self.drain(sealed);
    }

    fn close(&mut self, sealed: &mut Vec<u8>) {
        self.0.send_close_notify();
        self.drain(sealed);
    }
}

impl Session {
    fn drain(&mut self, sealed: &mut Vec<u8>) {
        while self.0.wants_write() {
            self.0.write_tls(sealed).expect(INTO_VEC);
        }
    }
}

const INTO_VEC: &str = "writing to a Vec cannot fail";
