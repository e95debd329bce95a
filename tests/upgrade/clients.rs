//! What becomes of each kind of client, and of each item's details.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use nix::sys::signal::{Signal, kill};

use crate::support::tls::{self, TLS};
use crate::support::upgrading::{Upgrading, has_ended};
use crate::support::{Client, PATIENCE, Packet, Server, eventually};
use crate::{count_hits, fill};

#[test]
fn an_upgrade_may_come_at_any_byte_of_a_request() {
    let upgrading = Upgrading::start("-I 64k -o slab_chunk_max=16");
    let (large, too_large) = (vec![b'v'; 40_000], vec![b'v'; 70_000]);
    let set = |value: &[u8]| {
        [format!("set a 5 0 {}\r\n", value.len()).as_bytes(), value, b"\r\n"].concat()
    };
    let hit = "VALUE b 0 1\r\nv\r\n";
    let cases = [
        (set(&large), b"STORED\r\n".to_vec()),
        (
            [&set(&too_large)[..], b"mn\r\n"].concat(),
            b"SERVER_ERROR object too large for cache\r\nMN\r\n".into(),
        ),
        (b"gat 0 b b b\r\n".into(), format!("{hit}{hit}{hit}END\r\n").into()),
        (Packet::set(b"c", &large).request(), vec![0x81, 1, 0, 0, 0, 0, 0, 0]),
    ];
    upgrading.server.connect().set("b", b"v");
    let mut halfway = Vec::new();
    for (request, reply) in &cases {
        let end = request.len();
        for cut in [0, 1, 9, 10, 30.min(end), end / 2, end - 2, end - 1] {
            let client = upgrading.server.connect();
            client.send(&request[..cut]);
            halfway.push((client, &request[cut..], reply));
        }
    }
    (0..2).for_each(|number| upgrading.upgrade_to_shape(number));
    for (mut client, rest, expected) in halfway {
        client.send(rest);
        let mut reply = vec![0; expected.len()];
        client.0.read_exact(&mut reply).unwrap();
        assert_eq!(reply.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }
    assert!(upgrading.server.connect().get("c").unwrap() == large);
}

#[test]
fn a_slow_reader_holds_up_nobody_and_loses_nothing() {
    let upgrading = Upgrading::start("-I 32m -m 256");
    let (mut slow, mut other, old) =
        (upgrading.server.connect(), upgrading.server.connect(), upgrading.pid());
    // More than the sockets hold. Between two replies, the connection could leave at once.
    let large = vec![7; 30_000_000];
    slow.set("large", &large);
    slow.send("get large\r\n".repeat(3));
    slow.0.get_ref().peek(&mut [0]).unwrap();
    kill(old, Signal::SIGUSR2).unwrap();
    eventually("the successor serves", || other.stat("", "pid") != i64::from(old.as_raw()));
    eventually("it has a pid file", || upgrading.pid() != old);
    assert!(upgrading.upgrade().unwrap_err().contains("another upgrade is under way"));
    (0..3).for_each(|_| assert!(slow.value().unwrap() == large));
    eventually("the old process exits", || has_ended(old));
    assert_eq!(slow.ask("mn"), "MN");
}

#[test]
fn items_keep_their_details_and_a_flush_stays_pending() {
    let upgrading = Upgrading::start("-e restart");
    let mut client = upgrading.server.connect();
    client.ask("ms a 1 F9 T1000 E77\r\nv");
    client.ask("md a I T1000 E78");
    client.set("b", b"v");
    let cas = |client: &mut Client| client.ask("mg b c")[4..].parse::<u64>().unwrap();
    let before = cas(&mut client);
    upgrading.upgrade_to_shape(0);
    assert_eq!(client.ask("mg a f c"), "HD f9 c78 X W");
    assert!(
        (900..=1001)
            .contains(&client.ask("mg a t")[4..].split(' ').next().unwrap().parse().unwrap())
    );
    assert_eq!(cas(&mut client), before);
    client.set("b", b"w");
    assert!(cas(&mut client) > before);
    assert_eq!(client.stats("")["warm_state"], "done");

    assert_eq!(client.ask("flush_all 3"), "OK");
    upgrading.upgrade_to_shape(1);
    eventually("the flush comes", || client.get("b").is_none());
    let second =
        crate::support::tesserad("-e restart").current_dir(&upgrading.folder).output().unwrap();
    assert!(String::from_utf8(second.stderr).unwrap().contains("another server has"));
}

#[test]
fn a_smaller_cache_keeps_the_newest() {
    let upgrading = Upgrading::start("");
    let mut client = upgrading.server.connect();
    fill(&mut client, 100_000);
    upgrading.configure("memory.limit = \"8 MiB\"");
    assert!(upgrading.upgrade().unwrap().contains("were evicted"));
    assert_eq!(
        [count_hits(&mut client, 0..10_000), count_hits(&mut client, 90_000..100_000)],
        [0, 10_000]
    );
}

#[test]
fn logins_outlast_an_upgrade_and_a_new_one_cannot_be_dodged() {
    let upgrading = Upgrading::start("");
    let mut early = upgrading.server.connect();
    early.set("a", b"v");
    std::fs::write(upgrading.path("users"), "ann:secret\n").unwrap();
    upgrading.configure("auth.file = \"users\"");
    upgrading.upgrade().unwrap();
    assert_eq!(early.line(), "");
    let (mut known, mut unknown) = (upgrading.server.connect(), upgrading.server.connect());
    assert_eq!(known.set("auth", b"ann secret"), "STORED");
    assert_eq!(unknown.ask("get a"), "CLIENT_ERROR unauthenticated");
    upgrading.upgrade().unwrap();
    assert_eq!(known.get("a").unwrap(), b"v");
    assert_eq!(unknown.ask("get a"), "CLIENT_ERROR unauthenticated");
}

#[test]
fn a_tls_client_finishes_its_request_and_is_then_closed() {
    let folder = tempfile::tempdir().unwrap();
    let config = tls::trusting(&tls::identity(&folder, "server"), None);
    let mut upgrading = Upgrading::start_in(folder, TLS, Server::spawn);
    let address = upgrading.server.address(0);
    let connect =
        || rustls::StreamOwned::new(tls::session(&config), TcpStream::connect(address).unwrap());
    let (mut client, mut replies) = (connect(), String::new());
    client.write_all(b"mn\r\nset a 0 0 2\r\nv").unwrap();
    client.read_exact(&mut [0; 4]).unwrap();
    kill(upgrading.pid(), Signal::SIGUSR2).unwrap();
    upgrading.server.await_log("handing over");
    client.write_all(b"v\r\n").unwrap();
    // It fails unless the server has sent its closing alert.
    client.read_to_string(&mut replies).unwrap();
    let mut client = connect();
    client.write_all(b"mg a v\r\nquit\r\n").unwrap();
    client.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, "STORED\r\nVA 2\r\nvv\r\n");
    upgrading.server.await_log("has taken over");
}

#[test]
fn udp_and_metrics_keep_their_ports() {
    let mut upgrading = Upgrading::start("-U -1 --set metrics.listen=127.0.0.1:0");
    let metrics = upgrading.server.await_log("metrics at http://").replace("/metrics", "");
    let udp = upgrading.server.await_log(", udp:");
    upgrading.server.connect().set("a", b"v");
    upgrading.upgrade_to_shape(1);
    let (socket, mut reply, mut page) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 99], String::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(b"\0\0\0\0\0\x01\0\0mg a v\r\n", udp).unwrap();
    let bytes = socket.recv(&mut reply).unwrap();
    assert_eq!(&reply[8..bytes], b"VA 1\r\nv\r\n");
    let mut scraper = Client::connect(metrics.parse().unwrap());
    scraper.send("GET /metrics HTTP/1.1\r\n\r\n");
    scraper.0.read_to_string(&mut page).unwrap();
    assert!(page.contains("tessera_warm_state{state=\"done\"} 1\n"), "{page}");
}

#[test]
fn a_daemon_on_a_unix_socket_upgrades_and_tells_systemd() {
    let folder = tempfile::tempdir().unwrap();
    let notices = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&notices).unwrap();
    let spawn = |mut command: Command| {
        command.env("NOTIFY_SOCKET", notices);
        Server::launch(command)
    };
    let upgrading = Upgrading::start_in(folder, "-d -s socket", spawn);
    let (old, mut client) =
        (upgrading.pid(), UnixStream::connect(upgrading.path("socket")).unwrap());
    client.write_all(b"set a 0 0 1 noreply\r\nv\r\n").unwrap();
    (0..2).for_each(|number| upgrading.upgrade_to_shape(number));
    let mut reply = String::new();
    client.write_all(b"mg a v\r\nquit\r\n").unwrap();
    client.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "VA 1\r\nv\r\n");
    eventually("the old process exits", || has_ended(old));
    systemd.set_nonblocking(true).unwrap();
    let mut notice = [0; 256];
    let mut notices =
        std::iter::from_fn(|| systemd.recv(&mut notice).ok().map(|bytes| notice[..bytes].to_vec()));
    assert!(notices.any(|notice| notice == format!("MAINPID={}", upgrading.pid()).as_bytes()));
}

#[test]
fn clients_wait_in_an_activated_socket_while_the_server_restarts() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    for _ in 0..2 {
        let mut waiting = Client::connect(address);
        waiting.send("mn\r\n");
        let server = activate(&socket, &format!("-p {}", address.port()));
        assert_eq!(waiting.line(), "MN");
        assert!(server.stop(Signal::SIGTERM).success());
    }
}

#[test]
fn an_activated_socket_gets_the_rules_of_its_own_address() {
    let socket = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = socket.local_addr().unwrap();
    let flags = format!("-p {} -l proto[binary]:127.0.0.2", address.port());
    let _server = activate(&socket, &flags);
    assert!(
        Client::connect(address).ask_raw("get a_key_longer_than_a_packets_header\r\n").is_empty()
    );
}

fn activate(socket: &TcpListener, flags: &str) -> Server {
    let (server, mut command) = (crate::support::tesserad(flags), Command::new("sh"));
    command.args(["-c", "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$@\" 3<&0 </dev/null", "sh"]);
    command.arg(server.get_program()).args(server.get_args());
    command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    Server::spawn(command)
}
