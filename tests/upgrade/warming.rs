//! `warm.from`. The source is a Tessera, or the memcached that `TESSERA_WARM_SOURCE` names.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::tls::{self, TLS};
use crate::support::{Client, FORCED_TO_FLASH, Server, eventually, tesserad};
use crate::{count_hits, fill, value};

const ITEMS: usize = 20_000;
/// A busy machine must not be taken for a source that hangs.
const PATIENT: &str = "--set warm.timeout_ms=30000";

fn source(flags: &str, items: usize) -> Server {
    let server = match std::env::var_os("TESSERA_WARM_SOURCE") {
        None => Server::start(flags),
        Some(memcached) => {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let mut command = Command::new(memcached);
            command.args(
                format!("-l 127.0.0.1 -u root -p {} {flags}", address.port()).split_whitespace(),
            );
            let mut server = Server::launch(command);
            eventually("memcached listens", || TcpStream::connect(address).is_ok());
            server.addresses.push(address);
            server
        }
    };
    fill(&mut server.connect(), items);
    server
}

fn warming_from(source: SocketAddr, flags: &str) -> Server {
    Server::start(&format!("--set warm.from={source} {PATIENT} {flags}"))
}

fn await_state(client: &mut Client, state: &str) {
    eventually("warming ends", || client.stats("")["warm_state"] != "running");
    assert_eq!(client.stats("")["warm_state"], state);
}

#[test]
fn nothing_misses_from_the_first_request_and_nothing_comes_back() {
    let source = source("", ITEMS);
    let churn = "-t 3 --set partition.churn=true";
    for flags in ["-t 1", churn, "-t 3 --set partition.mode=shared-everything", FORCED_TO_FLASH] {
        let server = warming_from(source.address(0), &format!("--set warm.rate=10000 {flags}"));
        let mut client = server.connect();
        for number in (0..1000).step_by(5) {
            let [deleted, replaced, removed, expired, kept] =
                [0, 1, 2, 3, 4].map(|n| format!("k{}", number + n));
            assert_eq!(client.ask(&format!("delete {deleted}")), "DELETED");
            assert_eq!(
                [client.set(&replaced, b"new"), client.set(&removed, b"new")],
                ["STORED"; 2]
            );
            assert_eq!(client.ask(&format!("delete {removed}")), "DELETED");
            assert_eq!(client.ask(&format!("touch {expired} -1")), "TOUCHED");
            assert_eq!(client.ask(&format!("add {kept} 0 0 0\r\n")), "NOT_STORED");
            assert_eq!(client.get(&format!("never{number}")), None);
        }
        assert_eq!(count_hits(&mut client, 1000..3000), 2000);
        await_state(&mut client, "done");
        assert_eq!(count_hits(&mut client, 1000..ITEMS), ITEMS - 1000);
        for number in 0..1000 {
            let expected = [None, Some(b"new".into()), None, None, Some(value(number))];
            assert_eq!(
                client.get(&format!("k{number}")),
                expected[number % 5],
                "k{number} with {flags}"
            );
        }
        assert_eq!(client.stat("", "warm_source_items") as usize, ITEMS);
        assert_eq!(client.stat("", "curr_items") as usize, ITEMS - 600);
    }
    assert_eq!(count_hits(&mut source.connect(), 0..ITEMS), ITEMS);
}

#[test]
fn flags_lifetimes_and_binary_keys_are_copied() {
    let source = source("-I 2m", 0);
    let mut client = source.connect();
    client.ask("ms a 1 F4000000000 T1000\r\nv");
    client.ask("ms YSBi 1 b\r\nv");
    client.set("large", &[0; 1_500_000]);
    let server = warming_from(source.address(0), "");
    let mut client = server.connect();
    await_state(&mut client, "done");
    let remaining: u32 =
        client.ask("mg a f t").strip_prefix("HD f4000000000 t").unwrap().parse().unwrap();
    assert!((900..=1001).contains(&remaining));
    assert_eq!([client.ask("mg YSBi b t"), client.ask("mg large")], ["HD t-1", "EN"]);
}

#[test]
fn what_is_flushed_refused_or_evicted_stays_gone() {
    let source = source("", 2000);
    let server = warming_from(source.address(0), "-m 8 --set warm.rate=1");
    let mut client = server.connect();
    assert!(client.set("k1", &[0; 2 << 20]).starts_with("SERVER_ERROR"));
    assert_eq!(client.set("k2", b"new"), "STORED");
    (0..200).for_each(|number| _ = client.set(&format!("filler{number}"), &[0; 100_000]));
    assert_eq!(count_hits(&mut client, 1..3), 0);
    assert_eq!(client.ask("flush_all"), "OK");
    assert_eq!(count_hits(&mut client, 0..2000), 0);
    await_state(&mut client, "done");
}

#[test]
fn a_source_that_dies_or_refuses_dumps_leaves_misses() {
    let refusing = source("-X", 10);
    let mut refused = warming_from(refusing.address(0), "");
    assert!(refused.await_log("warming has failed").contains("metadump not allowed"));

    let source = source("", 2000);
    let server = warming_from(source.address(0), "--set warm.rate=1");
    let mut client = server.connect();
    assert_eq!(count_hits(&mut client, 0..100), 100);
    let mut second = warming_from(server.address(0), "");
    assert!(second.await_log("warming has failed").contains("still warming itself"));
    source.stop(Signal::SIGKILL);
    assert!(count_hits(&mut client, 0..2000) < 200);
    await_state(&mut client, "failed");
}

#[test]
fn a_source_that_is_silent_or_sends_nonsense_costs_only_the_timeout() {
    let (endless, huge) =
        (vec![b'x'; 1 << 20], b"END\r\nkey=a\nEND\r\nVA 4000000000 f0 t-1\r\n".to_vec());
    for reply in [Vec::new(), endless, huge, b"\x1b[2J\r\n".into()] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                _ = stream.write_all(&reply);
                std::thread::spawn(move || stream.read_to_end(&mut Vec::new()));
            }
        });
        let mut server = warming_from(address, "--set warm.timeout_ms=100");
        let mut client = server.connect();
        assert_eq!((client.get("a"), client.set("a", b"v")), (None, "STORED".into()));
        await_state(&mut client, "failed");
        assert!(!server.await_log("warming has failed").contains('\x1b'));
    }
}

#[test]
fn the_source_may_need_tls_and_a_login() {
    let folder = tempfile::tempdir().unwrap();
    let config = tls::trusting(&tls::identity(&folder, "server"), None);
    std::fs::write(folder.path().join("users"), "ann:secret\n").unwrap();
    let start = |flags: &str| {
        let mut command = tesserad(flags);
        command.current_dir(&folder);
        Server::spawn(command)
    };
    let source = start(&format!("{TLS} -Y users"));
    let mut writer = rustls::StreamOwned::new(
        tls::session(&config),
        TcpStream::connect(source.address(0)).unwrap(),
    );
    writer.write_all(b"set auth 0 0 10\r\nann secret\r\nset a 0 0 1\r\nv\r\nquit\r\n").unwrap();
    writer.read_to_end(&mut Vec::new()).unwrap();
    let from = format!(
        "--set warm.from=localhost:{} {PATIENT} --set warm.ca_cert=server.pem",
        source.address(0).port()
    );
    assert!(start(&from).await_log("warming has failed").contains("unauthenticated"));
    assert_eq!(
        start(&format!("{from} --set warm.auth_file=users")).connect().get("a").unwrap(),
        b"v"
    );
}
