//! Clients that behave badly, each over and over on a new connection.

use std::io::Write;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::support::Client;

type BadClient = fn(Client, &mut Rng);

pub const ALL: [BadClient; 6] = [never_read, stop_in_a_value, trickle, reset, send_garbage, watch];

pub fn repeat(bad_client: BadClient, address: SocketAddr, goes_on: &dyn Fn() -> bool) {
    let mut rng = Rng::with_seed(1);
    while goes_on() {
        bad_client(Client::connect(address), &mut rng);
        sleep(Duration::from_millis(20));
    }
}

/// The server may close on any of these.
fn offer(client: &Client, bytes: impl AsRef<[u8]>) {
    _ = client.stream().write_all(bytes.as_ref());
}

fn linger(rng: &mut Rng) {
    sleep(Duration::from_millis(rng.u64(..2000)));
}

fn never_read(client: Client, rng: &mut Rng) {
    let bytes = [2000, 900_000][rng.usize(..2)];
    offer(&client, format!("set unread 0 0 {bytes}\r\n{}\r\n", "v".repeat(bytes)));
    offer(&client, "get unread\r\n".repeat(3000));
    linger(rng);
}

fn stop_in_a_value(client: Client, rng: &mut Rng) {
    offer(&client, format!("set half 0 0 1000000\r\n{}", "v".repeat(rng.usize(..1_000_000))));
    linger(rng);
}

fn trickle(mut client: Client, rng: &mut Rng) {
    let value = rng.u64(..).to_string();
    for byte in format!("set slow 0 0 {}\r\n{value}\r\nget slow\r\n", value.len()).bytes() {
        client.send([byte]);
        sleep(Duration::from_millis(rng.u64(..10)));
    }
    assert_eq!(client.line(), "STORED");
    assert!(client.value().is_none_or(|found| found == value.as_bytes()));
}

fn reset(client: Client, rng: &mut Rng) {
    let requests = "get unread\r\nms reset 5 T1\r\nvalue\r\nstats\r\n".repeat(20);
    offer(&client, &requests[..rng.usize(..requests.len())]);
    socket2::SockRef::from(client.stream()).set_linger(Some(Duration::ZERO)).unwrap();
}

fn send_garbage(client: Client, rng: &mut Rng) {
    let mut bytes = vec![0; rng.usize(1..5000)];
    rng.fill(&mut bytes);
    // That would begin a binary request, which could be a flush.
    bytes[0] &= 0x7f;
    offer(&client, bytes);
}

/// Seldom, because watchers switch the replicas of hot keys off.
fn watch(client: Client, rng: &mut Rng) {
    offer(&client, "watch mutations evictions\r\n");
    linger(rng);
    drop(client);
    (0..3).for_each(|_| linger(rng));
}
