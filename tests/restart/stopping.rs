//! What clients see when the server stops.

use std::io::{BufRead, Write};
use std::net::TcpStream;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};

use crate::support::{Client, MOVING, RESIZING, SHORT_TURNS, Server, eventually};
use crate::{CacheFolder, on_each_driver};

on_each_driver!(
    what_was_received_is_answered,
    a_client_that_goes_on_sending_gets_a_reply_to_all_that_was_done,
    every_acknowledged_write_is_saved,
    a_client_that_never_reads_does_not_hold_it_up,
);

fn what_was_received_is_answered(driver: &str) {
    let mut server = Server::start(&format!("{driver} -t 2 {SHORT_TURNS}"));
    let connect = |number| Client::connect(server.address(number));
    let mut clients = Vec::from_iter((0..4).map(connect));
    clients.iter_mut().for_each(|client| assert_eq!(client.set("key", &[b'v'; 3000]), "STORED"));
    // So that the requests, and more clients, are still in the kernel when the signal comes.
    server.signal(SIGSTOP);
    clients.extend([0; 100].map(connect));
    clients
        .iter()
        .for_each(|client| client.send("get key\r\n".repeat(100) + "set half 0 0 9\r\nx"));
    server.signal(SIGTERM);
    server.signal(SIGCONT);
    for client in &mut clients {
        (0..100).for_each(|_| assert!(client.value().is_some()));
        assert_eq!(client.line(), "");
    }
    assert!(server.await_exit().success());
    assert!(TcpStream::connect(server.address(0)).is_err());
}

fn a_client_that_goes_on_sending_gets_a_reply_to_all_that_was_done(driver: &str) {
    const PAIR: &str = "get key\r\nincr count 1\r\n";
    let cache = CacheFolder::new();
    let server = cache.start(driver);
    let mut client = server.connect();
    assert_eq!([client.set("key", &[b'v'; 3000]), client.set("count", b"0")], ["STORED"; 2]);
    client.send(PAIR.repeat(200));
    let mut admin = server.connect();
    eventually("replies pile up in the kernel", || admin.stat("", "incr_hits") > 50);
    server.signal(SIGTERM);
    assert_eq!(admin.line(), "");
    std::thread::sleep(Duration::from_millis(100));
    _ = client.stream().write_all(PAIR.as_bytes());
    let last_count =
        client.0.lines().map_while(Result::ok).filter(|line| line.parse::<u8>().is_ok()).last();
    assert!(server.stop(SIGTERM).success());
    assert_eq!(cache.start("").connect().get("count"), last_count.map(String::into_bytes));
}

fn every_acknowledged_write_is_saved(driver: &str) {
    let (cache, flags) =
        (CacheFolder::new(), format!("{MOVING} {RESIZING} --set partition.churn=true"));
    for round in 0..4 {
        let server = cache.start(&format!("{driver} {flags}"));
        let (clients, mut admin) = ([(); 4].map(|()| server.connect()), server.connect());
        let acknowledged = std::thread::scope(|threads| {
            let writers = Vec::from_iter((0..).zip(clients).map(|(writer, client)| {
                threads.spawn(move || write_until_closed(client, &format!("{round}-{writer}")))
            }));
            eventually("they are under way", || admin.stat("", "cmd_set") > 1000);
            assert!(server.stop(SIGTERM).success());
            Vec::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()))
        });
        let server = cache.start("");
        let mut client = server.connect();
        assert!(
            acknowledged.len() > 900 && acknowledged.iter().all(|key| client.get(key).is_some())
        );
    }
}

/// Gives the keys that were acknowledged.
fn write_until_closed(mut client: Client, prefix: &str) -> Vec<String> {
    let mut acknowledged = Vec::new();
    loop {
        let keys =
            Vec::from_iter((0..10).map(|next| format!("{prefix}-{}", acknowledged.len() + next)));
        let sets = String::from_iter(keys.iter().map(|key| format!("set {key} 0 0 1\r\nv\r\n")));
        // A failure shows below.
        _ = client.stream().write_all(sets.as_bytes());
        for key in keys {
            match (&mut client.0).lines().next() {
                Some(Ok(line)) if line == "STORED" => acknowledged.push(key),
                _ => return acknowledged,
            }
        }
    }
}

fn a_client_that_never_reads_does_not_hold_it_up(driver: &str) {
    let cache = CacheFolder::new();
    let mut server = cache.start(driver);
    let mut client = server.connect();
    assert_eq!(client.set("key", &[b'v'; 500_000]), "STORED");
    client.send("get key\r\n".repeat(1000));
    server.signal(SIGTERM);
    assert_eq!(server.await_log("have not finished in 2s: "), "1");
    assert!(server.await_exit().success());
    assert_eq!(cache.start("").connect().get("key").unwrap().len(), 500_000);
}
