//! Listen addresses that the machine does not have yet.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::process::Command;

use crate::namespace::in_namespace;
use crate::support::{BINARY, Client, PATIENCE, Server, eventually};
use crate::tools::run;

#[test]
fn an_address_is_served_from_when_it_appears() {
    in_namespace(|namespace| {
        // Alone, and beside one that the machine has.
        for (late, listen) in
            [("192.0.2.7", "192.0.2.7"), ("[2001:db8::7]", "127.0.0.1,2001:db8::7")]
        {
            let flags = format!("-u root -l {listen} -U 11211 --set metrics.listen={late}:9150");
            let (code, text) = run(&format!("doctor {flags}"));
            assert!(
                code == 0 && text.contains("warn  ports           this machine lacks"),
                "{text}"
            );

            let mut command = Command::new(BINARY);
            command.args(flags.split(' '));
            let mut server = Server::launch(command);
            for (service, port) in [("TCP", 11211), ("UDP", 11211), ("metrics", 9150)] {
                server.await_log(&format!("{service} will be served on {late}:{port} only once"));
            }
            let address = format!("{late}:11211").parse().unwrap();
            assert!(TcpStream::connect(address).is_err());

            let ip = late.trim_matches(['[', ']']).parse().unwrap();
            match ip {
                IpAddr::V4(ip) => namespace.add_v4(ip),
                IpAddr::V6(ip) => namespace.add_v6(ip),
            }
            eventually("the address is usable", || {
                UdpSocket::bind((ip, 0)).is_ok() && TcpStream::connect(address).is_ok()
            });
            assert_eq!(Client::connect(address).set("key", b"value"), "STORED");

            let (socket, mut reply) = (UdpSocket::bind((ip, 0)).unwrap(), [0; 64]);
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.send_to(b"\0\x01\0\0\0\x01\0\0get key\r\n", address).unwrap();
            socket.recv(&mut reply).unwrap();
            assert!(reply[8..].starts_with(b"VALUE key"));

            let mut scraper = TcpStream::connect((ip, 9150)).unwrap();
            scraper.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            scraper.read_exact(&mut reply).unwrap();
            assert!(String::from_utf8_lossy(&reply).contains(" 200 OK"));
        }
    });
}
