//! Each limit of `docs/limits.md`, at its edge and far beyond, on a server whose memory is capped.

mod support;

use std::io::{Read, Write};
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use support::tls::{TLS, identity};
use support::{Client, Packet, Server, eventually, tesserad, tesserad_under};

/// In KiB, for all that is writable, stacks included. An allocation beyond it ends the server.
const MEMORY_CAP: &str = "-d 131072";
const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format";
const TOO_LARGE: &str = "SERVER_ERROR object too large for cache";
const CLOSED: &str = "";

fn start(flags: &str) -> Server {
    Server::spawn(tesserad_under(MEMORY_CAP, &format!("-t 2 -m 16 {flags}")))
}

/// Sends about twice the cap, or as much as the server takes before it closes.
fn flood(client: &Client, start: &[u8], filler: &str) -> usize {
    let (mut stream, chunk) = (client.stream(), filler.repeat((1 << 20) / filler.len()));
    _ = stream.write_all(start);
    (0..240).take_while(|_| stream.write_all(chunk.as_bytes()).is_ok()).count() * chunk.len()
}

fn first_line(client: &mut Client) -> String {
    let bytes = client.ask_raw("");
    String::from_utf8_lossy(&bytes).lines().next().unwrap_or(CLOSED).into()
}

#[test]
fn a_request_is_served_up_to_each_limit_and_refused_past_it() {
    let server = start("");
    let set = |bytes| format!("set k 0 0 {bytes}\r\n{}\r\n", "v".repeat(bytes));
    let most_value_bytes = (1 << 20) - 59 - 1;
    for (request, expected) in [
        (format!("get {}\r\n", "k".repeat(250)), "END"),
        (format!("get {}\r\n", "k".repeat(251)), BAD_FORMAT),
        (set(most_value_bytes), "STORED"),
        (set(most_value_bytes + 1), TOO_LARGE),
        (format!("mg absent O{}\r\n", "1".repeat(31)), &format!("EN O{}", "1".repeat(31))),
        (format!("mg absent O{}\r\n", "1".repeat(32)), "CLIENT_ERROR opaque token too long"),
        (format!("mg absent{}\r\n", " v".repeat(18)), "CLIENT_ERROR duplicate flag"),
        (format!("mg absent{}\r\n", " v".repeat(19)), "CLIENT_ERROR options flags are too long"),
        (format!("mn{}\r\n", " ".repeat(2044)), "MN"),
        (format!("mn{}", " ".repeat(2047)), CLOSED),
    ] {
        let mut client = server.connect();
        client.send(&request);
        assert_eq!(first_line(&mut client), expected, "{:.40}", request);
    }
}

#[test]
fn what_is_far_too_large_is_not_kept_in_memory() {
    let server = start("");
    let mut client = server.connect();
    assert_eq!(client.ask("set k 0 0 2000000000"), TOO_LARGE);
    assert_eq!(flood(&client, b"", "v"), 240 << 20);

    let mut header = Packet::set(b"k", b"").request();
    header[8..12].copy_from_slice(&(1_u32 << 29).to_be_bytes());
    let mut client = server.connect();
    flood(&client, &header, "v");
    assert_eq!(Packet::read(&mut client.0).unwrap().status, 3);

    assert!(flood(&server.connect(), b"set ", "k") < 100 << 20, "an endless line is not cut off");
    let mut client = server.connect();
    flood(&client, b"get ", "k");
    assert!([BAD_FORMAT, CLOSED].contains(&&first_line(&mut client)[..]));
    assert_eq!(server.connect().ask("mn"), "MN");
}

#[test]
fn multigets_and_pipelines_have_no_limit() {
    let (server, key) = (start(""), "k".repeat(240));
    let mut client = server.connect();
    assert!(flood(&client, b"get", &format!(" {key}")) > 200 << 20);
    assert_eq!(client.ask(""), "END");
    assert!(flood(&client, b"", &format!("mg {key} v q\r\n")) > 200 << 20);
    assert_eq!(client.ask("mn"), "MN");

    // These replies are more than the cap, and are all asked for before any is read.
    assert_eq!(client.set("k", &[b'v'; 3000]), "STORED");
    client.send(format!("get{}\r\nquit\r\n", " k".repeat(50_000)));
    assert!(std::io::copy(&mut client.0, &mut std::io::sink()).unwrap() > 150_000_000);
}

#[test]
fn connections_and_watchers_are_counted() {
    let server = start("-c 200");
    let mut clients = Vec::from_iter((0..200).map(|_| server.connect()));
    clients[..20].iter_mut().for_each(|client| assert_eq!(client.ask("watch evictions"), "OK"));
    assert_eq!(clients[20].ask("watch evictions"), "WATCHER_TOO_MANY log watcher limit reached");
    assert_eq!(clients[199].ask("mn"), "MN");
    (0..200).for_each(|_| assert_eq!(server.connect().line(), "ERROR Too many open connections"));
}

#[test]
fn a_handshake_that_does_not_end_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    identity(&folder, "server");
    let mut command = tesserad_under(MEMORY_CAP, &format!("-t 2 -m 16 {TLS}"));
    command.current_dir(&folder);
    let (server, started) = (Server::spawn(command), Instant::now());
    let mut client = server.connect();
    client.stream().set_read_timeout(Some(2 * support::PATIENCE)).unwrap();
    client.send([0x16, 3, 1]);
    assert_eq!((client.0.read(&mut [0]).unwrap(), started.elapsed().as_secs() >= 30), (0, true));
}

#[test]
fn files_of_settings_have_a_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let users = |count| String::from_iter((0..count).map(|number| format!("user{number}:word\n")));
    for (flag, text, expected) in [
        ("--config", "#".repeat(1 << 20), "is valid"),
        ("--config", "#".repeat((1 << 20) + 1), "over 1 MiB"),
        ("-Y", users(1024), "is valid"),
        ("-Y", users(1025), "1024"),
    ] {
        std::fs::write(&file, text).unwrap();
        let output = tesserad(&format!("--check-config {flag}")).arg(file.path()).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains(expected), "{flag}: {said}");
    }
    for flag in ["--config", "-Y"] {
        let mut server = Server::launch(tesserad_under(MEMORY_CAP, &format!("{flag} /dev/zero")));
        server.await_log("/dev/zero");
        assert_eq!(server.await_exit().code(), Some(64));
    }
}

#[test]
fn the_budget_cannot_be_raised_beyond_the_cap() {
    let server = start("");
    assert!(server.connect().ask("cache_memlimit 128").starts_with("MEMLIMIT_ADJUST_FAILED"));
    assert_eq!(server.connect().ask("cache_memlimit 32"), "OK");
}

#[test]
fn memory_that_the_kernel_refuses_is_logged_counted_and_asked_for_again() {
    let mut server = Server::start("-t 2 -m 256");
    let (mut client, pid) = (server.connect(), Pid::from_raw(server.pid() as i32));
    let hard = getrlimit(Resource::Data).maximum;
    let cap = server.resident_bytes("VmData") as u64 + (24 << 20);
    prlimit(pid, Resource::Data, Rlimit { current: Some(cap), maximum: hard }).unwrap();
    // Small requests one at a time, since the heap may have no room to grow either.
    let mut fill = || {
        (0..40_000).for_each(|key| assert_eq!(client.set(&key.to_string(), &[0; 1000]), "STORED"));
    };
    fill();
    server.await_log("because the kernel refuses more");

    prlimit(pid, Resource::Data, Rlimit { current: hard, maximum: hard }).unwrap();
    eventually("all items fit", || {
        fill();
        server.connect().stat("", "curr_items") == 40_000
    });
    server.await_log("the kernel grants memory again");
    assert!(client.stat("", "malloc_fails") > 0 && client.stat("", "evictions") > 0);
}
