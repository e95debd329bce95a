//! A cipher that fails ends its connection with an alert, and nothing else.

use std::io::{self, Read, Write};

use rustls::{ALL_VERSIONS, AlertDescription, ClientConnection, Stream};
use tessera_sim::{Simulation, WireId};

use crate::in_memory::{Peers, encrypt};
use crate::support::tls::{TLS, identity, speaking};
use crate::support::{Client, eventually};

crate::on_each_driver!(a_damaged_record_ends_only_its_connection);

const RECORDS_PER_KEY: u64 = 50;

/// `requests` and then a record with one bit flipped.
fn encrypt_damaged(client: &mut ClientConnection, requests: &str) -> Vec<u8> {
    let mut ciphertext =
        [encrypt(client, requests.as_bytes()), encrypt(client, &[b'x'; 6000])].concat();
    *ciphertext.last_mut().unwrap() ^= 1;
    ciphertext
}

fn assert_told_of_damage(outcome: io::Result<usize>) {
    let error = outcome.unwrap_err().downcast::<rustls::Error>().unwrap();
    assert_eq!(error, rustls::Error::AlertReceived(AlertDescription::BadRecordMac));
}

fn a_damaged_record_ends_only_its_connection(driver: &str) {
    let folder = tempfile::tempdir().unwrap();
    let own = identity(&folder, "server");
    let server = crate::start_in(&folder, &format!("{driver} -t 2 {TLS} -l notls:127.0.0.1"));
    let (mut bystander, mut failures) = (Client::connect(server.addresses[1]), 0);
    assert_eq!(bystander.set("large", &[b'v'; 900_000]), "STORED");
    for version in ALL_VERSIONS {
        for requests in
            ["", "get a\r\n", "get a\r\nquit\r\n", "get large\r\n", "set a 0 0 9\r\nhalf"]
        {
            let mut tls = crate::connect(server.addresses[0], &speaking(&[version], &own, None));
            let tls = tls.as_mut().unwrap().get_mut();
            tls.sock.write_all(&encrypt_damaged(&mut tls.conn, requests)).unwrap();
            let outcome = tls.read_to_end(&mut Vec::new());
            // A `quit` may be done with before the damage has been read.
            if !(requests.contains("quit") && outcome.is_ok()) {
                assert_told_of_damage(outcome);
                failures += 1;
            }
        }
    }
    eventually("they are closed", || bystander.stat("", "curr_connections") == 1);
    assert_eq!(bystander.stat("", "ssl_proto_errors"), failures);
}

/// A TLS client of simulated reactors, whose keys are soon used up.
struct Simulated {
    server: Simulation,
    wire: WireId,
    client: ClientConnection,
}

impl Simulated {
    fn new(version: &'static rustls::SupportedProtocolVersion) -> Self {
        let (client, session) = Peers::new(version, RECORDS_PER_KEY).shake_hands();
        let mut server = Simulation::new(tessera_sim::options(2));
        let wire = server.connect_with(session);
        Self { server, wire, client }
    }

    fn send(&mut self, ciphertext: &[u8]) {
        self.server.wire(self.wire).send(ciphertext);
        self.server.settle();
    }

    fn request(&mut self, plaintext: &[u8]) {
        let ciphertext = encrypt(&mut self.client, plaintext);
        self.send(&ciphertext);
    }

    /// `Ok` after a `close_notify`, and `WouldBlock` while the connection is open.
    fn receive(&mut self, replies: &mut Vec<u8>) -> io::Result<usize> {
        let mut network = Network { server: &mut self.server, wire: self.wire };
        Stream::new(&mut self.client, &mut network).read_to_end(replies)
    }

    fn assert_closed_alone(&mut self) {
        assert!(self.server.wire(self.wire).is_closed_by_server());
        let other = self.server.connect();
        self.server.wire(other).send(b"stats\r\n");
        self.server.settle();
        let stats = String::from_utf8_lossy(&self.server.wire(other).replies);
        assert!(stats.contains("STAT curr_connections 1\r\n"), "{stats}");
    }
}

struct Network<'a> {
    server: &'a mut Simulation,
    wire: WireId,
}

impl Read for Network<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.server.settle();
        let wire = self.server.wire(self.wire);
        if wire.replies.is_empty() && !wire.is_closed_by_server() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = wire.replies.as_slice().read(buffer)?;
        wire.replies.drain(..count);
        Ok(count)
    }
}

impl Write for Network<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.server.wire(self.wire).send(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_used_up_key_is_changed_under_tls13_and_ends_the_connection_under_tls12() {
    let value = "v".repeat(60_000);
    let large = (String::from("mg k v\r\n"), format!("VA 60000\r\n{value}\r\n"));
    for (request, reply) in [("mn\r\n".into(), "MN\r\n".into()), large] {
        for version in ALL_VERSIONS {
            let (mut tls, mut replies) = (Simulated::new(version), Vec::new());
            tls.request(format!("ms k 60000 q\r\n{value}\r\n").as_bytes());
            let rounds = 3 * RECORDS_PER_KEY as usize;
            let has_ended = (0..rounds).any(|_| {
                tls.request(request.as_bytes());
                let outcome = tls.receive(&mut replies);
                outcome
                    .inspect_err(|error| assert_eq!(error.kind(), io::ErrorKind::WouldBlock))
                    .is_ok()
            });
            let expected = reply.repeat(rounds).into_bytes();
            assert_eq!(has_ended, version.version == rustls::ProtocolVersion::TLSv1_2);
            if has_ended {
                assert!(replies.len() > reply.len() && expected.starts_with(&replies));
                tls.assert_closed_alone();
            } else {
                assert!(replies == expected);
            }
        }
    }
}

#[test]
fn damage_behind_a_quit_gets_its_alert() {
    for version in ALL_VERSIONS {
        for window_bytes in [None, Some(1)] {
            let mut tls = Simulated::new(version);
            tls.server.wire(tls.wire).window_bytes = window_bytes;
            let damaged = encrypt_damaged(&mut tls.client, "get a\r\nquit\r\n");
            tls.send(&damaged);
            assert_told_of_damage(tls.receive(&mut Vec::new()));
            tls.assert_closed_alone();
        }
    }
}

#[test]
fn the_alert_waits_its_turn_behind_a_reply_that_is_half_sent() {
    for version in ALL_VERSIONS {
        let mut tls = Simulated::new(version);
        tls.request(format!("ms k 60000 q\r\n{}\r\n", "v".repeat(60_000)).as_bytes());
        tls.server.wire(tls.wire).window_bytes = Some(1000);
        tls.request(b"mg k v\r\n");
        let damaged = encrypt_damaged(&mut tls.client, "ms sound 1\r\nv\r\n");
        tls.send(&damaged);
        assert_told_of_damage(tls.receive(&mut Vec::new()));
        tls.assert_closed_alone();

        let other = tls.server.connect();
        tls.server.wire(other).send(b"mg sound\r\n");
        tls.server.settle();
        assert_eq!(tls.server.wire(other).replies, b"HD\r\n");
    }
}
