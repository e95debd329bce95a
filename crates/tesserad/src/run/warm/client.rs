//! One connection to the source.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConnection, StreamOwned};
use tessera_protocol::client::{self as protocol, FetchReply, Found, MAX_LINE_BYTES};
use tessera_reactor::{Expiry, Incoming, Marks, Receipt, Shipment};

use super::Shipper;
use crate::plan::source::Source;

/// They fit into the sockets' buffers, so that neither side waits for the other to read.
const MAX_REQUEST_BYTES: usize = 16 << 10;
const SHIPMENT_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    line: Vec<u8>,
    /// One shipment is installed while the next is read.
    uninstalled: Option<Receipt>,
}

/// The source's text stays text.
pub fn unexpected(line: &[u8]) -> io::Error {
    io::Error::other(format!("it says \"{}\"", line[..line.len().min(100)].escape_ascii()))
}

impl Client {
    pub fn connect(source: &Source, timeout: Duration) -> io::Result<Self> {
        let mut socket = Err(io::Error::from(ErrorKind::NotFound));
        for address in source.address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let stream: Box<dyn Stream> = match &source.tls {
            None => Box::new(socket),
            Some((config, name)) => {
                let session = ClientConnection::new(Arc::clone(config), name.clone());
                Box::new(StreamOwned::new(session.map_err(io::Error::other)?, socket))
            }
        };
        let stream = BufReader::with_capacity(BUFFER_BYTES, stream);
        let mut client = Self { stream, line: Vec::new(), uninstalled: None };
        if let Some((user, password)) = &source.login {
            let mut request = Vec::new();
            protocol::write_login(&mut request, user, password);
            client.send(&request)?;
            client.expect_line(b"STORED")?;
        }
        Ok(client)
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.stream.get_mut();
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    /// Without its ending.
    pub fn line(&mut self) -> io::Result<&[u8]> {
        self.line.clear();
        (&mut self.stream).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.line)?;
        match self.line.strip_suffix(b"\n") {
            Some(line) => Ok(line.strip_suffix(b"\r").unwrap_or(line)),
            None if self.line.len() < MAX_LINE_BYTES => Err(ErrorKind::UnexpectedEof.into()),
            None => Err(unexpected(&self.line)),
        }
    }

    /// Ships the items of these keys. If requests wait for them, it also tells which are absent.
    pub fn fetch(
        &mut self,
        mut keys: &[Box<[u8]>],
        are_awaited: bool,
        shipper: &mut Shipper,
    ) -> io::Result<()> {
        let mut shipment = shipper.cache.new_shipment();
        while !keys.is_empty() {
            let (mut requests, mut asked) = (Vec::new(), Vec::new());
            while requests.len() < MAX_REQUEST_BYTES
                && let Some(key) = keys.split_off_first()
            {
                asked.push((key, protocol::write_fetch(&mut requests, key)));
            }
            self.send(&requests)?;
            for (key, is_asked) in asked {
                if !(is_asked && self.read_item(key, &mut shipment, shipper)?) && are_awaited {
                    shipment.add_absent(key);
                }
                if shipment.bytes.len() >= SHIPMENT_BYTES {
                    self.ship(
                        std::mem::replace(&mut shipment, shipper.cache.new_shipment()),
                        shipper,
                    );
                }
            }
        }
        self.ship(shipment, shipper);
        Ok(())
    }

    pub fn await_installed(&mut self, shipper: &Shipper) {
        self.uninstalled.take().inspect(|receipt| shipper.await_installed(receipt));
    }

    fn ship(&mut self, shipment: Shipment, shipper: &mut Shipper) {
        self.await_installed(shipper);
        self.uninstalled = Some(shipper.ship(shipment));
    }

    /// False if the source lacks the item, or it is too large for this server.
    fn read_item(
        &mut self,
        key: &[u8],
        shipment: &mut Shipment,
        shipper: &Shipper,
    ) -> io::Result<bool> {
        let line = self.line()?;
        let FetchReply::Hit(found) =
            protocol::parse_fetch_reply(line).ok_or_else(|| unexpected(line))?
        else {
            return Ok(false);
        };
        let fits = shipper.cache.admits(key.len(), found.flags, found.value_bytes);
        if fits {
            let (start, bytes) = (shipment.bytes.len(), &mut shipment.bytes);
            bytes.extend_from_slice(key);
            bytes.resize(start + key.len() + found.value_bytes, 0);
            self.stream.read_exact(&mut bytes[start + key.len()..])?;
            shipment.add(start..start + key.len(), Some(incoming(key, found, shipper)));
        } else {
            io::copy(&mut (&mut self.stream).take(found.value_bytes as u64), &mut io::sink())?;
        }
        self.expect_line(b"").map(|()| fits)
    }

    fn expect_line(&mut self, expected: &[u8]) -> io::Result<()> {
        let line = self.line()?;
        if line == expected { Ok(()) } else { Err(unexpected(line)) }
    }
}

fn incoming(key: &[u8], found: Found, shipper: &Shipper) -> Incoming {
    let Found { value_bytes, flags, remaining_seconds, is_stale, is_leased } = found;
    let expiry = |seconds: u32| Expiry(shipper.unix_seconds().saturating_add(seconds));
    // The lease on a stale item may be one that our own read has taken.
    let marks = (Marks::STALE.only_if(is_stale))
        .with(Marks::WIN_SENT.only_if(is_leased && !is_stale))
        .with(Marks::BINARY_KEY.only_if(protocol::is_binary(key)));
    let expiry = remaining_seconds.map_or(Expiry::NEVER, expiry);
    Incoming { value_bytes, is_stub: false, flags, expiry, marks, cas: None, eviction: None }
}
