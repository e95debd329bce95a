//! Logins and TLS.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;

use crate::fixtures::{pairs, tessera};
use crate::mock::{assert_says, converse, listen, report};

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

#[test]
fn every_connection_logs_in() {
    let address = listen(|stream| {
        let mut is_in = false;
        converse(stream, tessera, |line| match line {
            _ if is_in => None,
            _ if line.starts_with("set ") => Some(String::new()),
            "ada hunter2" => {
                is_in = true;
                Some("STORED\r\n".into())
            }
            _ => Some("CLIENT_ERROR unauthenticated\r\n".into()),
        })
    });
    let (code, servers) = report(&[&address, "--auth-file", path(&file("ada:hunter2\n"))]);
    assert_eq!((code, &servers[0]["unavailable"]), (0, &serde_json::json!({})));
    assert_says(&report(&[&address]).1[0]["error"], "give --auth-file");
    let (_, servers) = report(&[&address, "--auth-file", path(&file("ada:wrong"))]);
    assert_says(&servers[0]["error"], "refuses the login");
}

#[test]
fn a_server_without_logins_is_not_sent_the_password() {
    static HAS_SEEN_IT: AtomicBool = AtomicBool::new(false);
    let note = |line: &str| {
        HAS_SEEN_IT.fetch_or(line.contains("hunter2"), Relaxed);
        None
    };
    let address = listen(move |stream| converse(stream, tessera, note));
    let (code, _) = report(&[&address, "--auth-file", path(&file("ada:hunter2"))]);
    assert_eq!((code, HAS_SEEN_IT.load(Relaxed)), (0, false));
}

/// Without `mechanisms`, it asks for no login.
fn serve_binary(mut stream: TcpStream, mechanisms: Option<&str>) -> io::Result<()> {
    let packet = |status: u8, key: &str, value: &str| {
        let mut header = [0; 24];
        (header[0], header[3], header[7]) = (0x81, key.len() as u8, status);
        header[11] = (key.len() + value.len()) as u8;
        [&header, key.as_bytes(), value.as_bytes()].concat()
    };
    let mut is_in = mechanisms.is_none();
    loop {
        let (mut header, mut body) = ([0; 24], String::new());
        stream.read_exact(&mut header)?;
        (&stream).take(header[11].into()).read_to_string(&mut body)?;
        assert!(mechanisms == Some("PLAIN") || !body.contains("hunter2"));
        is_in |= header[1] == 0x21 && body == "PLAIN\0ada\0hunter2";
        let reply = match (header[1], tessera(&body, 1)) {
            (0x20, _) => mechanisms.map_or(packet(0x81, "", ""), |names| packet(0, "", names)),
            _ if !is_in => packet(0x20, "", "Auth failure."),
            _ if body == "hotkeys" => packet(1, "", "Not found"),
            (0x21, _) => packet(0, "", "Authenticated"),
            (0x10, Some(list)) => pairs(&list)
                .chain([("", "")])
                .flat_map(|(name, value)| packet(0, name, value))
                .collect(),
            _ => packet(1, "", "Not found"),
        };
        stream.write_all(&reply)?;
    }
}

#[test]
fn sasl_gives_the_statistics_but_no_sample() {
    let address = listen(|stream| serve_binary(stream, Some("PLAIN")));
    let with = |login| report(&[&address, "--sasl", "--auth-file", path(&file(login))]).1;
    let servers = with("ada:hunter2");
    assert_eq!(servers[0]["hot_keys_by_bytes"][0]["key"], "page:/home");
    assert_says(&servers[0]["unavailable"]["prefixes"], "binary protocol");
    assert_says(&servers[0]["unavailable"]["hot_keys"], "(-X)");
    assert_says(&with("ada:wrong")[0]["error"], "refuses the login");
}

#[test]
fn sasl_sends_the_password_only_where_plain_is_offered() {
    let login = file("ada:hunter2");
    let with = |mechanisms| {
        let address = listen(move |stream| serve_binary(stream, mechanisms));
        report(&[&address, "--sasl", "--auth-file", path(&login)])
    };
    assert_eq!(with(None).0, 0);
    assert_says(&with(Some("SCRAM-SHA-256")).1[0]["error"], "does not offer SASL PLAIN");
}

#[test]
fn another_error_is_not_taken_for_a_request_to_log_in() {
    let refuse = |line: &str| (line == "version").then(|| "CLIENT_ERROR no such thing\r\n".into());
    let address = listen(move |stream| converse(stream, tessera, refuse));
    let (_, servers) = report(&[&address, "--auth-file", path(&file("ada:hunter2"))]);
    assert_says(&servers[0]["error"], "no such thing");
}

#[test]
fn tls_checks_both_sides() {
    let [own, client] = ["cache.test", "client"]
        .map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "the same provider as the program's")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let address = listen(move |stream| {
        let session = ServerConnection::new(Arc::clone(&config)).unwrap();
        converse(StreamOwned::new(session, stream), tessera, |_| None)
    });
    let authority = file(&own.cert.pem());
    let identity = file(&(client.cert.pem() + &client.signing_key.serialize_pem()));
    let (authority, identity) = (path(&authority), path(&identity));
    for (arguments, expected) in [
        (&["--ca-cert", authority, "--tls-name", "cache.test", "--client-cert", identity][..], 0),
        (&["--ca-cert", authority, "--tls-name", "cache.test"], 1),
        (&["--ca-cert", authority, "--client-cert", identity], 1),
        (&["--ca-cert", identity, "--tls-name", "cache.test", "--client-cert", identity], 1),
        (&[], 1),
    ] {
        let (code, servers) = report(&[&[&*address], arguments].concat());
        assert_eq!(code, expected, "{arguments:?}: {servers}");
    }
}
