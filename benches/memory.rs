//! The server's resident memory and idle CPU, against their targets. Arguments after `--` go to
//! every server, as in `-- --set io.backend=epoll`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use support::{Client, Server};

const MIB: f64 = (1 << 20) as f64;
const KEY_BYTES: usize = 30;

fn main() -> ExitCode {
    let rows = [
        ("Empty, -m 1024 (MiB)", empty(), 16.0),
        ("Per item of 30 + 20 bytes, at 3,000,000 (bytes)", overhead(20), 32.0),
        ("Per item of 30 + 200 bytes, at 3,000,000 (bytes)", overhead(200), 32.0),
        // Memory comes in huge pages, each of which is a twentieth of the smaller figure.
        ("Ten times the items (times the memory per item)", scaled(10, 1), 1.05),
        ("Ten times the connections (the same)", scaled(1, 10), 1.05),
        ("Peak of -m 64 -t 4 as sizes change (MiB)", changing_sizes(), 76.0),
        ("Peak of -m 256 with 800 stalled clients (times -m)", stalled_clients(), 1.2),
        ("Each of 10,000 idle connections (bytes)", idle_connection(), 2000.0),
        ("Idle, adaptive (% of a core)", idle("adaptive"), 1.0),
        ("Idle, eventfd (% of a core)", idle("eventfd"), 1.0),
    ];
    for (name, figure, target) in rows {
        let verdict = if figure <= target { "met" } else { "MISSED" };
        println!("{name:52}{figure:8.3}  target at most {target}: {verdict}");
    }
    let all_met = rows.iter().all(|(_, figure, target)| figure <= target);
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn start(flags: &str) -> Server {
    let mut command = support::tesserad(flags);
    command.args(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    Server::spawn(command)
}

fn key(value_bytes: usize, number: usize) -> String {
    format!("{value_bytes:010}{number:020}")
}

fn fill(client: &mut Client, items: usize, value_bytes: usize) {
    let (mut out, value) = (std::io::BufWriter::new(client.stream()), "v".repeat(value_bytes));
    for number in 0..items {
        write!(out, "set {} 0 0 {value_bytes} noreply\r\n{value}\r\n", key(value_bytes, number))
            .unwrap();
    }
    out.into_inner().unwrap();
    assert!(client.get(&key(value_bytes, items - 1)).is_some());
}

fn empty() -> f64 {
    let server = start("-m 1024");
    server.connect().stats("");
    server.resident_bytes("VmRSS") / MIB
}

/// Counts the whole process, not only its growth.
fn overhead(value_bytes: usize) -> f64 {
    const ITEMS: usize = 3_000_000;
    resident_bytes(ITEMS, value_bytes, 1) / ITEMS as f64 - (KEY_BYTES + value_bytes) as f64
}

/// Counts what the second half of the items adds, so that no fixed cost is spread thinner.
fn scaled(more_items: usize, more_connections: usize) -> f64 {
    let per_item = |items: usize, connections| {
        let [half, all] = [items / 2, items].map(|items| resident_bytes(items, 20, connections));
        (all - half) / (items / 2) as f64
    };
    per_item(1_200_000 * more_items, 64 * more_connections) / per_item(1_200_000, 64)
}

fn resident_bytes(items: usize, value_bytes: usize, connections: usize) -> f64 {
    let server = start("-m 1024");
    let mut clients = Vec::from_iter((0..connections).map(|_| server.connect()));
    fill(&mut clients[0], items, value_bytes);
    for (number, client) in clients.iter_mut().enumerate() {
        assert!(client.get(&key(value_bytes, number)).is_some());
    }
    assert_eq!(clients[0].stat("", "curr_items"), items as i64);
    server.resident_bytes("VmRSS")
}

fn changing_sizes() -> f64 {
    let server = start("-m 64 -t 4");
    for value_bytes in [10, 4000, 300] {
        let items = (192 << 20) / (KEY_BYTES + value_bytes);
        // One client on each reactor, each of which writes the same keys.
        let mut clients = [(); 4].map(|()| server.connect());
        std::thread::scope(|threads| {
            for client in &mut clients {
                threads.spawn(move || fill(client, items, value_bytes));
            }
        });
    }
    server.resident_bytes("VmHWM") / MIB
}

/// 400 clients ask for large values and never read, and 400 stop halfway through sending one.
fn stalled_clients() -> f64 {
    const VALUE_BYTES: usize = 1_000_000;
    let server = start("-m 256");
    let (mut ordinary, value) = (server.connect(), vec![b'v'; VALUE_BYTES]);
    fill(&mut ordinary, 400, VALUE_BYTES);
    let mut stalled = Vec::new();
    for number in 0..400 {
        let (reader, writer) = (server.connect(), server.connect());
        let gets =
            (0..1000).map(|next| format!("get {}\r\n", key(VALUE_BYTES, (number + next) % 400)));
        reader.send(gets.collect::<String>());
        let half =
            [format!("set {number} 0 0 {VALUE_BYTES}\r\n").as_bytes(), &value[..500_000]].concat();
        // The server may close it, or stop reading from it.
        writer.stream().set_write_timeout(Some(Duration::from_millis(10))).unwrap();
        let _ = writer.stream().write_all(&half);
        stalled.extend([reader, writer]);
    }
    for number in 0..600 {
        let (key, value) = (format!("ordinary{number}"), &value[..[100, VALUE_BYTES][number % 2]]);
        assert_eq!(ordinary.set(&key, value), "STORED");
        assert!(ordinary.get(&key).is_some_and(|got| got == value));
    }
    server.resident_bytes("VmHWM") / (256.0 * MIB)
}

/// Each has stored and read a value, so that it has had buffers.
fn idle_connection() -> f64 {
    const CONNECTIONS: usize = 10_000;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let (server, value) = (start("-t 2 -c 20000"), [b'v'; 2000]);
    let connect = |_| {
        let mut client = server.connect();
        assert_eq!(client.set("key", &value), "STORED");
        assert!(client.get("key").is_some());
        client
    };
    let first = connect(0);
    let before = server.resident_bytes("VmRSS");
    let others = Vec::from_iter((0..CONNECTIONS).map(connect));
    let grown = server.resident_bytes("VmRSS") - before;
    drop((first, others));
    grown / CONNECTIONS as f64
}

fn idle(mode: &str) -> f64 {
    const SECONDS: u64 = 3;
    let server = start(&format!("-t 2 --set steering.mode={mode}"));
    let mut client = server.connect();
    fill(&mut client, 100_000, 100);
    let mut cpu_seconds = || {
        let stats = client.stats("");
        ["rusage_user", "rusage_system"]
            .iter()
            .map(|name| stats[*name].parse::<f64>().unwrap())
            .sum()
    };
    let before: f64 = cpu_seconds();
    std::thread::sleep(Duration::from_secs(SECONDS));
    (cpu_seconds() - before) / SECONDS as f64 * 100.0
}
