//! What the targets for the wire protocols share.

#[path = "../crates/protocol/tests/parser/feed.rs"]
mod feed;

use std::time::Duration;

use tessera_reactor::Options;
use tessera_sim::Simulation;

/// A new one for each input, so that a finding can be replayed.
pub fn server() -> Simulation {
    let partitions = 2.try_into().unwrap();
    let (memory_bytes, max_item_bytes) = (1 << 20, 6000);
    Simulation::new(Options { partitions, memory_bytes, max_item_bytes, ..tessera_sim::options(2) })
}

/// Whatever has happened to it, it must answer a new client.
pub fn check_serves(server: &mut Simulation) {
    server.pass(Duration::from_secs(1));
    let other = server.connect();
    server.wire(other).send(b"set other 0 0 1\r\nv\r\n");
    server.settle();
    assert_eq!(server.wire(other).replies, b"STORED\r\n");
}

/// First through the parser alone, whole and in pieces, and then through two reactors.
pub fn check_stream(input: &[u8]) {
    let piece_bytes = 1 + input.len() % 47 + input.len() / 64;
    assert_eq!(feed::parse(input.chunks(piece_bytes)), feed::parse([input]));
    feed::check_nothing_passes_before_login(input);

    let mut server = server();
    let client = server.connect();
    for piece in input.chunks(8 * piece_bytes) {
        server.wire(client).send(piece);
        server.settle();
    }
    server.wire(client).half_close();
    check_serves(&mut server);
    assert!(server.wire(client).is_closed_by_server(), "the connection is stuck");
}
