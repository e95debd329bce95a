//! Logins and TLS.

mod certificates;
mod in_memory;
mod records;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use nix::sys::signal::Signal;
use rcgen::KeyPair;
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use support::tls::{TLS, identity, session, trusting};
use support::{Client, Packet, Server, eventually, tesserad};
use tempfile::TempDir;

on_each_driver!(tls_carries_pipelines_and_large_values);

type Tls = BufReader<StreamOwned<ClientConnection, TcpStream>>;

fn start_in(folder: &TempDir, flags: &str) -> Server {
    let mut command = tesserad(flags);
    command.current_dir(folder).env("MEMCACHED_SASL_PWDB", "users");
    Server::spawn(command)
}

fn write(folder: &TempDir, name: &str, text: &str) {
    std::fs::write(folder.path().join(name), text).unwrap();
}

fn log_in(client: &mut Client, token: &str) -> String {
    client.set("anything", token.as_bytes())
}

#[test]
fn nothing_is_served_before_a_text_login() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "users", "\u{feff}ada:hunter2\r\n\r\nbob:two words:here");
    let mut server = start_in(&folder, "-t 2 -A -vv -Y users");
    let (mut member, mut stranger) = (server.connect(), server.connect());
    assert_eq!(log_in(&mut member, "bob two words:here"), "STORED");
    assert_eq!([member.set("key", b"v"), member.ask("mg anything")], ["STORED", "EN"]);

    for token in ["ada hunter", "ada hunter22", "bob hunter2", "adah unter2", " "] {
        assert_eq!(log_in(&mut stranger, token), "CLIENT_ERROR authentication failure");
    }
    for request in [
        "get key",
        "mg key v",
        "md key",
        "flush_all",
        "stats",
        "watch",
        "lru_crawler metadump all",
        "shutdown",
    ] {
        assert_eq!(stranger.ask(request), "CLIENT_ERROR unauthenticated");
    }
    let mut binary = server.connect();
    binary.send([Packet::new(0x00, b"key", b"").request(), b"\r\n".into()].concat());
    assert_eq!(binary.line(), "CLIENT_ERROR unauthenticated");
    assert_eq!([member.stat("", "auth_errors"), member.stat("", "curr_items")], [5, 1]);

    write(&folder, "users", "hunter3");
    server.signal(Signal::SIGHUP);
    assert!(!server.await_log("keeping the old passwords").contains("hunter"));
    assert_eq!(log_in(&mut stranger, "ada hunter2"), "STORED");
    write(&folder, "users", "ada:hunter3");
    server.signal(Signal::SIGHUP);
    server.await_log("reloaded the password file");
    assert_ne!(log_in(&mut server.connect(), "ada hunter2"), "STORED");
    assert_eq!(log_in(&mut server.connect(), "ada hunter3"), "STORED");
}

#[test]
fn nothing_is_served_before_a_sasl_login() {
    let folder = tempfile::tempdir().unwrap();
    let host = nix::unistd::gethostname().unwrap();
    write(&folder, "users", &format!("ada@{}:hunter2:more\n", host.display()));
    let server = start_in(&folder, "-t 2 -S");
    let status = |client: &mut Client, packet| client.exchange(&packet).map(|reply| reply.status);
    let login = |message| Packet::new(0x21, b"PLAIN", message);

    let mut client = server.connect();
    assert_eq!(client.exchange(&Packet::new(0x20, b"", b"")).unwrap().value, b"PLAIN");
    for wrong in [
        login(b"\0ada\0hunter"),
        login(b""),
        login(&[0; 9000]),
        Packet::new(0x22, b"PLAIN", b"\0ada\0hunter2"),
    ] {
        assert_eq!(status(&mut client, wrong), Some(0x20));
    }
    assert_eq!(status(&mut client, login(b"\0ada\0hunter2")), Some(0));
    assert_eq!(status(&mut client, Packet::set(b"key", b"v")), Some(0));

    for request in [
        Packet::new(0x00, b"key", b""),
        Packet::set(b"key", b""),
        Packet::new(0x18, b"", b""),
        Packet::new(0x10, b"", b""),
    ] {
        let mut stranger = server.connect();
        assert_eq!(status(&mut stranger, request), Some(0x20));
        assert_eq!(Packet::read(&mut stranger.0), None);
    }
    assert_eq!(server.connect().ask("get key and enough to fill a header"), "");
    assert_eq!(client.exchange(&Packet::new(0x00, b"key", b"")).unwrap().value, b"v");
}

/// `None` unless the server answers a request.
fn connect(address: SocketAddr, config: &Arc<ClientConfig>) -> Option<Tls> {
    let mut tls =
        BufReader::new(StreamOwned::new(session(config), Client::connect(address).0.into_inner()));
    matches!(&*ask(&mut tls, "get absent")?, "END" | "CLIENT_ERROR unauthenticated").then_some(tls)
}

fn ask(tls: &mut Tls, request: &str) -> Option<String> {
    let mut line = String::new();
    tls.get_mut().write_all(format!("{request}\r\n").as_bytes()).ok()?;
    tls.read_line(&mut line).ok()?;
    Some(line.trim_end().into())
}

fn tls_carries_pipelines_and_large_values(driver: &str) {
    let folder = tempfile::tempdir().unwrap();
    let config = trusting(&identity(&folder, "server"), None);
    let server = start_in(&folder, &format!("{driver} -t 2 {TLS}"));
    let _never_finishes = server.connect();
    assert!(
        !server.connect().ask_raw("get key\r\n").starts_with(b"END"),
        "no service in the clear"
    );

    let mut tls = connect(server.addresses[0], &config).unwrap();
    let value: String = (0..140_000).map(|number| format!("{number:07}")).collect();
    let sizes = [0, 20, 16_384, value.len()];
    for size in sizes {
        assert_eq!(
            ask(&mut tls, &format!("ms {size} {size}\r\n{}", &value[..size])).unwrap(),
            "HD"
        );
    }
    let gets = sizes.repeat(8).iter().map(|size| format!("mg {size} v\r\n")).collect::<String>();
    tls.get_mut().write_all((gets + "quit\r\n").as_bytes()).unwrap();
    let mut replies = String::new();
    tls.read_to_string(&mut replies).expect("it ends with a close_notify");
    assert!(
        replies
            == sizes.map(|size| format!("VA {size}\r\n{}\r\n", &value[..size])).concat().repeat(8)
    );

    let mut tls = connect(server.addresses[0], &config).unwrap();
    tls.get_mut().sock.write_all(b"not a TLS record").unwrap();
    assert_eq!(tls.read(&mut [0]).ok().filter(|&count| count > 0), None);
}

#[test]
fn each_listener_has_its_own_rule_for_client_certificates() {
    let folder = tempfile::tempdir().unwrap();
    let [own, member, stranger] =
        ["server", "member", "stranger"].map(|name| identity(&folder, name));
    let listeners = "-l mtls:127.0.0.1,btls:127.0.0.1,notls:127.0.0.1";
    let server =
        start_in(&folder, &format!("{TLS},ssl_ca_cert=member.pem,ssl_verify_mode=1 {listeners}"));
    let admitted = |listener: usize| {
        [Some(&member), Some(&stranger), None]
            .map(|client| connect(server.addresses[listener], &trusting(&own, client)).is_some())
    };
    assert_eq!([0, 1, 2].map(admitted), [[true, false, true], [true, false, false], [true; 3]]);
    assert_eq!(Client::connect(server.addresses[3]).stat("", "ssl_handshake_errors"), 3);

    let unverifiable = start_in(&folder, &format!("{TLS},ssl_verify_mode=2"));
    assert!(connect(unverifiable.addresses[0], &trusting(&own, Some(&member))).is_none());
}

#[test]
fn sessions_resume_only_with_a_session_cache() {
    let folder = tempfile::tempdir().unwrap();
    let own = identity(&folder, "server");
    for (option, expected) in
        [("", HandshakeKind::Full), (",ssl_session_cache", HandshakeKind::Resumed)]
    {
        let (server, config) = (start_in(&folder, &format!("{TLS}{option}")), trusting(&own, None));
        let kind =
            || connect(server.addresses[0], &config).unwrap().get_ref().conn.handshake_kind();
        assert_eq!([kind(), kind()], [Some(HandshakeKind::Full), Some(expected)]);
    }
}

#[test]
fn certificates_are_reloaded_and_a_bad_one_leaves_the_old() {
    let folder = tempfile::tempdir().unwrap();
    let first = trusting(&identity(&folder, "server"), None);
    let server = start_in(&folder, TLS);
    let (address, mut old) = (server.addresses[0], connect(server.addresses[0], &first).unwrap());

    write(&folder, "server.key", &KeyPair::generate().unwrap().serialize_pem());
    let refusal = ask(&mut old, "refresh_certs").unwrap();
    assert!(
        refusal.starts_with("SERVER_ERROR keeping the old") && refusal.contains("server.key"),
        "{refusal}"
    );
    assert!(connect(address, &first).is_some());

    let second = trusting(&identity(&folder, "server"), None);
    assert_eq!(ask(&mut old, "refresh_certs").unwrap(), "OK");
    assert!(connect(address, &second).is_some() && connect(address, &first).is_none());
    let third = trusting(&identity(&folder, "server"), None);
    server.signal(Signal::SIGHUP);
    eventually("the third is served", || connect(address, &third).is_some());
    assert_eq!(ask(&mut old, "mn").unwrap(), "MN");
}

#[test]
fn a_reload_follows_the_files_that_the_configuration_names() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| {
        write(&folder, name, &format!("ada:{name}"));
        trusting(&identity(&folder, name), None)
    });
    let configure = |users: &str, name: &str| {
        let tls = format!("enabled = true\nchain_cert = '{name}.pem'\nkey = '{name}.key'");
        write(&folder, "a.toml", &format!("auth.file = '{users}'\n[tls]\n{tls}"));
    };
    configure("first", "first");
    let mut server = start_in(&folder, "--config a.toml");
    let address = server.addresses[0];
    let admits = |trust, password: &str| {
        let login = format!("set x 0 0 {}\r\nada {password}", 4 + password.len());
        connect(address, trust).and_then(|mut client| ask(&mut client, &login)).as_deref()
            == Some("STORED")
    };

    configure("second", "absent");
    server.signal(Signal::SIGHUP);
    assert!(server.await_log("keeping the old configuration").contains("absent.pem"));
    assert!(admits(&first, "first") && !admits(&first, "second"));

    configure("second", "second");
    server.signal(Signal::SIGHUP);
    server.await_log("tls.key = ");
    assert!(admits(&second, "second") && !admits(&second, "first") && !admits(&first, "second"));

    for file in ["second", "second.key"].map(|name| folder.path().join(name)) {
        std::fs::remove_file(&file).unwrap();
        nix::unistd::mkfifo(&file, nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    server.signal(Signal::SIGHUP);
    assert!(server.await_log("keeping the old passwords").contains("not a regular file"));
    assert!(admits(&second, "second"));
}

#[test]
fn a_reload_keeps_the_authority_that_listeners_still_need() {
    let folder = tempfile::tempdir().unwrap();
    let member = trusting(&identity(&folder, "server"), Some(&identity(&folder, "client")));
    write(&folder, "a.toml", "tls = { client_certs = 'required', ca_cert = 'client.pem' }");
    let mut server = start_in(&folder, &format!("{TLS} --config a.toml"));
    write(&folder, "a.toml", "tls.session_cache = true");
    server.signal(Signal::SIGHUP);
    assert_eq!(server.await_log("a restart is needed for "), "tls.ca_cert, tls.client_certs");
    server.await_log("reloaded the certificates");
    assert!(connect(server.addresses[0], &member).is_some());
}
