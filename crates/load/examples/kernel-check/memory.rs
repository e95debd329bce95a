//! Clients that have to wait. A kernel without a limit on receives delivers too much of theirs.

use std::time::Duration;

use tessera_load::{Items, Keys, Limit, Session, Sizes, Workload};

use crate::Fallible;
use crate::server::{Server, clients};

const LIMIT_MIB: usize = 256;
const MOST_TIMES_LIMIT: f64 = 1.2;
const PAIRS: usize = 400;
const VALUE_BYTES: usize = 1_000_000;

/// Each sends more than all of a ring's buffers hold, and never reads.
pub fn flooding_clients(binary: &str) -> Fallible<String> {
    const CLIENTS: usize = 100;
    /// What `docs/limits.md` gives, with each client's part of a reactor's allowance.
    const MOST_KIB_EACH: f64 = 200.0;
    let server = Server::start(binary, "", "io-uring")?;
    let mut ordinary = server.connect()?;
    ordinary.expect(format!("set key 0 0 3000\r\n{:3000}\r\n", "").as_bytes(), "STORED")?;
    let flooders = (0..CLIENTS).map(|_| server.connect()).collect::<Fallible<Vec<_>>>()?;
    let (before, requests) = (server.peak_bytes()?, "get key\r\n".repeat(70_000));
    for client in &flooders {
        client.socket().set_recv_buffer_size(4096)?;
        client.socket().set_send_buffer_size(requests.len())?;
        client.socket().set_nonblocking(true)?;
        server.while_frozen(|| Ok(client.socket().send(requests.as_bytes())?))?;
        // Every reactor answers this, so the client's has had a turn.
        ordinary.stat("", "pid")?;
    }
    let kib_each = (server.peak_bytes()? - before) / 1024.0 / CLIENTS as f64;
    serves_others(&server)?;
    let finding = format!("{kib_each:.0} KiB for each of {CLIENTS} clients that never read");
    if kib_each <= MOST_KIB_EACH { Ok(finding) } else { Err(finding.into()) }
}

/// Beside such clients a reactor may receive in another way. The generator checks every reply.
fn serves_others(server: &Server) -> Fallible<()> {
    let items = Items::new(Sizes::fixed(30), Sizes::Between(0..=60_000));
    let gets = Workload::gets(items, Keys::Uniform { count: 100 });
    let workload = Workload { set_share: 0.5, depth: 4, ..gets };
    let mut session = Session::connect(&server.target, clients(16))?;
    let outcome = session.measure(&workload, Limit::Requests(1000), &|_| {})?;
    Ok(outcome.check(&server.target.name)?)
}

/// Half never read their large values, and half stop in the middle of sending one.
pub fn stalled_clients(binary: &str) -> Fallible<String> {
    let server = Server::start(binary, &format!("-m {LIMIT_MIB}"), "io-uring")?;
    let value = "v".repeat(VALUE_BYTES);
    let set = |key: usize| format!("set {key} 0 0 {VALUE_BYTES}\r\n{value}\r\n").into_bytes();
    let mut ordinary = server.connect()?;
    (0..300).try_for_each(|key| ordinary.expect(&set(key), "STORED"))?;

    let connect = |_| Ok((server.connect()?, server.connect()?));
    let stalled = (0..PAIRS).map(connect).collect::<Fallible<Vec<_>>>()?;
    let half = &set(0)[..VALUE_BYTES / 2];
    for (number, (reader, writer)) in stalled.iter().enumerate() {
        let gets = (number..number + 1000).map(|key| format!("get {}\r\n", key % 300));
        reader.send(gets.collect::<String>().as_bytes())?;
        writer.socket().set_write_timeout(Some(Duration::from_millis(10)))?;
        // The server may close it, or stop reading from it.
        _ = writer.socket().send(half);
    }
    ordinary.expect(b"mn\r\n", "MN")?;

    let times = server.peak_bytes()? / (LIMIT_MIB << 20) as f64;
    let finding = format!("a peak of {times:.2} times -m with {} stalled clients", 2 * PAIRS);
    if times <= MOST_TIMES_LIMIT { Ok(finding) } else { Err(finding.into()) }
}
