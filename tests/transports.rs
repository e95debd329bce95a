//! Unix sockets, UDP, and listeners that have a protocol of their own.

mod support;

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use support::{Client, PATIENCE, Packet, Server, tesserad};

on_each_driver!(a_unix_socket_serves_and_is_never_shared, udp_carries_both_protocols);

fn a_unix_socket_serves_and_is_never_shared(driver: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let flags = format!("{driver} -t 2 -a 660 -s {}", path.display());
    // The first server is killed, and leaves its socket behind.
    for _ in 0..2 {
        let server = Server::start(&flags);
        assert!(server.addresses.is_empty(), "-s turns TCP off");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
        assert_eq!(tesserad(&flags).output().unwrap().status.code(), Some(71));

        let (mut stream, value) = (UnixStream::connect(&path).unwrap(), "v".repeat(900_000));
        stream
            .write_all(format!("ms key 900000\r\n{value}\r\nmg key v\r\nquit\r\n").as_bytes())
            .unwrap();
        let mut replies = String::new();
        stream.read_to_string(&mut replies).unwrap();
        assert!(replies == format!("HD\r\nVA 900000\r\n{value}\r\n"));
    }
    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "precious").unwrap();
    assert_eq!(tesserad(&flags).output().unwrap().status.code(), Some(71));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}

fn udp_carries_both_protocols(driver: &str) {
    let server = Server::start(&format!("{driver} -t 3 -U -1"));
    let (mut tcp, socket) = (server.connect(), UdpSocket::bind("127.0.0.1:0").unwrap());
    socket.connect(("127.0.0.1", tcp.stat("settings", "udpport") as u16)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut request_id = 0;
    let mut ask = |request: &[u8]| {
        request_id += 1;
        socket.send(&[&[0, request_id, 0, 0, 0, 1, 0, 0], request].concat()).unwrap();
        let (mut reply, mut datagram) = (Vec::new(), [0; 2000]);
        for sequence in 0.. {
            let bytes = socket.recv(&mut datagram).unwrap();
            assert!(bytes <= 1400 && datagram[..4] == [0, request_id, 0, sequence]);
            reply.extend(&datagram[8..bytes]);
            if datagram[5] == sequence + 1 {
                break;
            }
        }
        reply
    };

    let value = "v".repeat(30_000);
    assert_eq!(ask(format!("set key 0 0 30000\r\n{value}\r\n").as_bytes()), b"STORED\r\n");
    assert!(
        ask(b"get miss key\r\n") == format!("VALUE key 0 30000\r\n{value}\r\nEND\r\n").as_bytes()
    );
    assert!(
        Packet::read(&mut &ask(&Packet::new(0, b"key", b"").request())[..]).unwrap().value
            == value.as_bytes()
    );
    assert_eq!(
        ask(format!("get{}\r\n", " key".repeat(5000)).as_bytes()),
        b"SERVER_ERROR reply too large for UDP\r\n"
    );

    // None of these is answered, and there are more of them than may be in flight.
    let header = [0, 0, 0, 0, 0, 1, 0, 0];
    let unanswered = [
        &b"short"[..],
        b"\0\0\0\0\0\x02\0\0get key\r\n",
        &header,
        &[&header[..], b"set key 0 0 99999\r\nv"].concat(),
    ];
    for datagram in unanswered.repeat(40) {
        socket.send(datagram).unwrap();
        assert_eq!(ask(b"mn\r\n"), b"MN\r\n");
    }
    assert_eq!(tcp.stat("", "curr_connections"), 1);
}

#[test]
fn a_listener_may_speak_one_protocol_only() {
    let server = Server::start("-B binary -l proto[ascii]:127.0.0.1,proto[negotiating]:127.0.0.1");
    let speaks = |&address| {
        let text = Client::connect(address).ask_raw("get key-that-fills-a-whole-header\r\n");
        let binary = Client::connect(address)
            .ask_raw([Packet::new(0x0a, b"", b"").request(), b"\r\n".into()].concat());
        [text.starts_with(b"END"), binary.starts_with(&[0x81])]
    };
    assert_eq!(
        Vec::from_iter(server.addresses.iter().map(speaks)),
        [[false, true], [true, false], [true, true]]
    );
}
