//! Requests that come without a lasting connection: over UDP, or each on a connection of its own.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use tessera_load::Spread;
use tessera_load::report::{Table, number, text};

use crate::report::Report;
use crate::servers::{Server, ServerKind, free_port};
use crate::{Bench, Result, VALUE_BYTES};

/// Few enough that the closed connections of all rounds do not use up the ports.
const REQUESTS_PER_ROUND: u32 = 500;
const GET: &[u8] = b"get key\r\n";
const UDP_HEADER: [u8; 8] = [0, 1, 0, 0, 0, 1, 0, 0];
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(5));

type Exchange = fn(&Server, &UdpSocket, &mut [u8]) -> Result<()>;

pub fn measure(bench: &Bench) -> Result<Report> {
    let value = "v".repeat(VALUE_BYTES as usize);
    let expected = format!("VALUE key 0 {VALUE_BYTES}\r\n{value}\r\nEND\r\n").into_bytes();
    let mut servers = Vec::new();
    for kind in [ServerKind::Memcached, ServerKind::Tessera] {
        let (port, socket) = (free_port()?, UdpSocket::bind("127.0.0.1:0")?);
        let server = bench.start_with(kind, &format!("-t 4 -U {port}"), &[bench.server_cpu])?;
        server.ask(&format!("set key 0 0 {VALUE_BYTES}\r\n{value}"))?;
        socket.connect(("127.0.0.1", port))?;
        socket.set_read_timeout(TIMEOUT)?;
        servers.push((server, socket));
    }
    let heading = ["Request", "memcached's CPU, µs", "Tessera's CPU against that"];
    let (mut report, mut table) = (Report::default(), Table::new(heading));
    let cases: [(_, Exchange); 2] =
        [("A get over UDP", over_udp), ("Connect, get, close", over_tcp)];
    for (name, exchange) in cases {
        let (mut rounds, mut reply) = (Vec::new(), expected.clone());
        for round in 0..bench.rounds() {
            let mut cpu_us = [0.0; 2];
            for number in [round % 2, 1 - round % 2] {
                let (server, socket) = &servers[number];
                let before = server.cpu_time()?;
                for _ in 0..REQUESTS_PER_ROUND {
                    exchange(server, socket, &mut reply)?;
                    if reply != expected {
                        return Err(format!("{} has answered wrongly", server.target.name).into());
                    }
                }
                cpu_us[number] =
                    ((server.cpu_time()? - before) / REQUESTS_PER_ROUND).as_secs_f64() * 1e6;
            }
            rounds.push(cpu_us);
        }
        let base = Spread::of(rounds.iter().map(|[theirs, _]| *theirs)).ok_or("no round")?;
        let ratio =
            Spread::of(rounds.iter().map(|[theirs, ours]| ours / theirs)).ok_or("no round")?;
        report.target(format!("{name}: no more CPU than memcached"), ratio.median <= 1.0);
        table.push([name.into(), number(base.median), text::times(ratio)]);
    }
    report.table("one-shots", table, Vec::new());
    Ok(report)
}

fn over_udp(_: &Server, socket: &UdpSocket, reply: &mut [u8]) -> Result<()> {
    socket.send(&[&UDP_HEADER, GET].concat())?;
    let datagram = &mut [0; 1500];
    let bytes = socket.recv(datagram)?;
    Ok(datagram.get(UDP_HEADER.len()..bytes).unwrap_or_default().read_exact(reply)?)
}

fn over_tcp(server: &Server, _: &UdpSocket, reply: &mut [u8]) -> Result<()> {
    let mut stream = TcpStream::connect(&server.target.address)?;
    stream.set_read_timeout(TIMEOUT)?;
    stream.write_all(GET)?;
    Ok(stream.read_exact(reply)?)
}
