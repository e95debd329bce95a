//! A TLS connection whose records are damaged, cut, dropped, repeated and reordered.
//!
//! The first byte chooses the version and the server. Each further three are a step.

#![no_main]

#[path = "../../tests/access/in_memory.rs"]
mod in_memory;

use std::collections::VecDeque;
use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use rustls::version::{TLS12, TLS13};
use rustls::{ClientConnection, ProtocolVersion};
use tessera_reactor::{Options, Scheduling};
use tessera_sim::{Simulation, WireId};

use crate::in_memory::{Peers, encrypt};

const MAX_STEPS: usize = 100;
const LARGE_BYTES: usize = 40_000;
/// The odd ones use their keys up within a few replies.
static PEERS: LazyLock<[Peers; 4]> = LazyLock::new(|| {
    [(&TLS12, 1 << 24), (&TLS12, 8), (&TLS13, 1 << 24), (&TLS13, 8)]
        .map(|(version, records_per_key)| Peers::new(version, records_per_key))
});
const REQUESTS: [&str; 9] = [
    "mn\r\n",
    "get a large b\r\n",
    "set a 0 0 1\r\n1\r\n",
    "incr a 1\r\n",
    "mg large v\r\n",
    "ms b 20000\r\n",
    "get a",
    "\r\n",
    "quit\r\n",
];
/// Their replies depend on timing.
const STREAMS: [&str; 3] = ["watch\r\n", "lru_crawler metadump all\r\n", "stats\r\n"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, steps @ ..] = input else { return };
    let mut run = Run::new(*choice);
    steps.as_chunks().0.iter().take(MAX_STEPS).for_each(|&step| run.step(step));
    run.finish();
});

struct Run {
    server: Simulation,
    wire: WireId,
    client: ClientConnection,
    /// What the client has encrypted and the network still holds, one entry for each write.
    held: VecDeque<Vec<u8>>,
    /// All that the client has encrypted, as plaintext.
    requests: Vec<u8>,
    received: Vec<u8>,
    /// Nothing has happened that allows the server to stop early.
    is_intact: bool,
    has_stream: bool,
    has_reset: bool,
}

impl Run {
    fn new(choice: u8) -> Self {
        let (client, session) = PEERS[usize::from(choice % 4)].shake_hands();
        let mut server = server(choice & 4 != 0);
        Self {
            wire: server.connect_with(session),
            server,
            client,
            held: VecDeque::new(),
            requests: Vec::new(),
            received: Vec::new(),
            is_intact: choice % 4 != 1,
            has_stream: false,
            has_reset: false,
        }
    }

    fn step(&mut self, [kind, first, second]: [u8; 3]) {
        let (small, large) = (usize::from(first), usize::from(u16::from_le_bytes([first, second])));
        let wire = self.server.wire(self.wire);
        match kind % 20 {
            0..3 => {
                let request = REQUESTS[small % REQUESTS.len()];
                self.write(request.repeat(1 + usize::from(second % 4)).as_bytes());
            }
            3 => self.write(&filler(large % 21_000)),
            4 => {
                self.write(STREAMS[small % STREAMS.len()].as_bytes());
                self.has_stream = true;
            }
            5 if self.client.protocol_version() == Some(ProtocolVersion::TLSv1_3) => {
                // The server allows only so many changes of key in a row.
                self.is_intact = false;
                _ = self.client.refresh_traffic_keys();
                self.write(b"");
            }
            5 | 6 => self.held.drain(..).for_each(|records| wire.send(&records)),
            7 => {
                let Some(records) = self.held.front_mut() else { return };
                wire.send(records.drain(..large.min(records.len())).as_slice());
            }
            8 => wire.window_bytes = (large > 0).then_some(large),
            9 => self.received.append(&mut wire.replies),
            10 => self.server.turn(small % 2, |bytes| bytes.min(1 + 16 * usize::from(second))),
            11 => self.server.settle(),
            12 => self.server.pass(Duration::from_millis((first % 32).into())),
            damage => {
                self.is_intact = false;
                self.damage(damage - 13, small, second);
            }
        }
    }

    fn damage(&mut self, kind: u8, index: usize, value: u8) {
        let last = self.held.len().saturating_sub(1);
        match (kind, self.held.back_mut()) {
            (0, _) => self.held.push_back(vec![20 + value % 4, 3, 3, 0, index as u8 % 3, value]),
            (1, _) if value < 128 => {
                self.client.send_close_notify();
                self.write(b"");
            }
            (1, _) => {
                self.server.wire(self.wire).reset();
                self.has_reset = true;
            }
            (2, Some(records)) if !records.is_empty() => {
                let index = index % records.len();
                records[index] ^= value;
            }
            (3, Some(records)) => records.truncate(index),
            (4, Some(_)) => self.held.push_back(self.held[index % (last + 1)].clone()),
            (5, Some(_)) => self.held.swap(index % (last + 1), last),
            (6, Some(_)) => _ = self.held.remove(index % (last + 1)),
            _ => {}
        }
    }

    fn write(&mut self, plaintext: &[u8]) {
        self.requests.extend(plaintext);
        self.held.push_back(encrypt(&mut self.client, plaintext));
    }

    fn finish(mut self) {
        let wire = self.server.wire(self.wire);
        self.held.drain(..).for_each(|records| wire.send(&records));
        wire.half_close();
        wire.window_bytes = None;
        tessera_fuzz::check_serves(&mut self.server);
        let wire = self.server.wire(self.wire);
        assert!(wire.is_closed_by_server(), "the connection is stuck");
        self.received.append(&mut wire.replies);

        let (replies, has_alert) = decrypt(&mut self.client, &self.received);
        assert!(has_alert || self.has_reset, "it was closed without an alert");
        if !self.has_stream {
            let expected = replies_without_tls(&self.requests);
            assert!(expected.starts_with(&replies), "a reply is to something that was not sent");
            assert!(!self.is_intact || replies == expected, "replies are missing");
        }
    }
}

/// In short lines: whether a long one is answered depends on how it arrives, under TLS or not.
fn filler(bytes: usize) -> Vec<u8> {
    Vec::from_iter((0..bytes).rev().map(|left| if left % 1000 == 0 { b'\n' } else { b'x' }))
}

/// It has the item `large`, which takes several records.
fn server(moves_connections: bool) -> Simulation {
    let mut server = Simulation::new(Options {
        partitions: 2.try_into().unwrap(),
        memory_bytes: 4 << 20,
        max_item_bytes: 2 * LARGE_BYTES,
        scheduling: Scheduling { churn: moves_connections, ..Scheduling::default() },
        ..tessera_sim::options(2)
    });
    let writer = server.connect();
    let request = format!("ms large {LARGE_BYTES}\r\n{}\r\n", "v".repeat(LARGE_BYTES));
    server.wire(writer).send(request.as_bytes());
    server.settle();
    server
}

fn replies_without_tls(requests: &[u8]) -> Vec<u8> {
    let mut server = server(false);
    let client = server.connect();
    server.wire(client).send(requests);
    server.settle();
    std::mem::take(&mut server.wire(client).replies)
}

/// Gives the replies, and whether an alert ends them. The server's records must all be valid.
fn decrypt(client: &mut ClientConnection, mut ciphertext: &[u8]) -> (Vec<u8>, bool) {
    let mut replies = Vec::new();
    while !ciphertext.is_empty() {
        client.read_tls(&mut ciphertext).unwrap();
        let processed = client.process_new_packets();
        let is_closed = client.reader().read_to_end(&mut replies).is_ok();
        match processed {
            Ok(_) if !is_closed => {}
            Ok(_) | Err(rustls::Error::AlertReceived(_)) => return (replies, true),
            Err(cause) => panic!("the server sent a bad record: {cause}"),
        }
    }
    (replies, false)
}
