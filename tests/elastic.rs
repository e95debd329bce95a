//! A real server that grows with its load, and shrinks after it.

mod support;

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use support::{Client, Server, eventually, tesserad};

on_each_driver!(it_grows_under_load_and_shrinks_with_all_its_items);

const ELASTIC: &str = "--set cores.elastic=true --set cores.max=2";
const ITEMS: usize = 100_000;
const KEYS_PER_GET: usize = 500;

fn fill(client: &mut Client) {
    let mut sets = Vec::new();
    (0..ITEMS).for_each(|key| write!(sets, "set {key} 0 0 8 noreply\r\n{key:8}\r\n").unwrap());
    client.send(sets);
    assert_eq!(client.stat("", "curr_items"), ITEMS as i64);
}

fn check_from(client: &mut Client, first: usize) {
    let keys = first..first + KEYS_PER_GET;
    client.send(format!("get{}\r\n", String::from_iter(keys.clone().map(|key| format!(" {key}")))));
    for key in keys {
        assert_eq!(
            [client.line(), client.line()],
            [format!("VALUE {key} 0 8"), format!("{key:8}")]
        );
    }
    assert_eq!(client.line(), "END");
}

/// Runs `meanwhile` under a load that costs the server far more than it costs us.
fn saturate(server: &Server, meanwhile: impl FnOnce()) {
    let (misses, is_over) = (format!("get{}\r\n", " x".repeat(20_000)), AtomicBool::new(false));
    let flood = || {
        let mut client = server.connect();
        while !is_over.load(Relaxed) {
            assert_eq!(client.ask_raw(&misses), b"END\r\n");
            client.line();
        }
    };
    std::thread::scope(|threads| {
        (0..8).for_each(|_| _ = threads.spawn(flood));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
}

fn it_grows_under_load_and_shrinks_with_all_its_items(driver: &str) {
    let server = Server::start(&format!("{driver} {ELASTIC}"));
    let mut clients = [(); 4].map(|()| server.connect());
    let mut admin = server.connect();
    assert_eq!(
        (admin.by_reactor("active"), admin.by_reactor("partitions")),
        (vec![1, 0], vec![16, 0])
    );
    fill(&mut admin);
    saturate(&server, || {
        eventually("it has grown", || admin.by_reactor("active") == [1, 1]);
        clients.iter_mut().for_each(|client| check_from(client, 0));
        eventually("the new reactor works", || admin.by_reactor("executed")[1] > 0);
    });
    eventually("it has shrunk", || admin.by_reactor("active") == [1, 0]);
    if !driver.contains("tokio-uring") {
        eventually("all connections are back", || admin.by_reactor("connections") == [5, 0]);
    }
    for (number, first) in (0..ITEMS).step_by(KEYS_PER_GET).enumerate() {
        check_from(&mut clients[number % 4], first);
    }
    assert!(admin.by_reactor("parks")[1] > 0);
    check_from(&mut server.connect(), 0);
}

#[test]
fn an_absent_arbiter_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("absent").display().to_string();
    let output = tesserad(&format!("--set cores.arbiter={socket}")).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(71), "{error}");
    assert!(error.contains("cores.arbiter: ") && error.contains(&socket), "{error}");
}
