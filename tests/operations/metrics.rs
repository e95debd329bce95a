use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddr;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::support::{CHURNING_MODES, Client, Server, eventually, not_tested, tesserad};

crate::on_each_driver!(health_fails_while_a_reactor_is_stopped);

fn start(flags: &str) -> (Server, SocketAddr) {
    let mut server = Server::start(&format!("--set metrics.listen=127.0.0.1:0 {flags}"));
    let address = server.await_log("metrics at http://").replace("/metrics", "").parse().unwrap();
    (server, address)
}

/// The status and the body.
fn exchange(address: SocketAddr, request: impl AsRef<[u8]>) -> (u16, String) {
    let (mut client, mut response) = (Client::connect(address), String::new());
    client.send(request);
    client.0.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(address, format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
}

fn scrape(address: SocketAddr) -> HashMap<String, f64> {
    let (status, page) = get(address, "/metrics");
    assert_eq!(status, 200);
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let pairs = samples.map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(name, value)| (name.replace("tessera_", ""), value.parse().unwrap())).collect()
}

fn sum(metrics: &HashMap<String, f64>, family: &str) -> f64 {
    let is_member = |name: &str| name.split('{').next() == Some(family);
    metrics.iter().filter(|(name, _)| is_member(name)).map(|(_, value)| value).sum()
}

#[test]
fn metrics_count_what_clients_did() {
    for mode in ["-t 1", "-t 2"].into_iter().chain(CHURNING_MODES) {
        let (server, address) = start(mode);
        let mut client = server.connect();
        (0..30).for_each(|key| _ = client.set(&key.to_string(), b"1"));
        (0..50).for_each(|key| _ = client.get(&key.to_string()));
        for request in ["delete 0", "delete 0", "incr 1 1", "decr no 1", "touch 1 0"] {
            client.ask(request);
        }
        client.set("huge", &[0; 1 << 20]);
        let timed = "request_duration_seconds_count";
        eventually("the last turn has ended", || scrape(address)[timed] >= 86.0);
        let metrics = scrape(address);
        for (name, expected) in [
            ("get_hits_total", 30),
            ("get_misses_total", 20),
            ("commands_total{command=\"get\"}", 50),
            ("commands_total{command=\"delete\"}", 2),
            ("commands_total{command=\"incr\"}", 1),
            ("commands_total{command=\"decr\"}", 1),
            ("commands_total{command=\"touch\"}", 1),
            ("refused_writes_total{reason=\"too_large\"}", 1),
            ("items", 29),
            ("connections", 1),
            ("memory_limit_bytes", 64 << 20),
            ("request_duration_seconds_bucket{le=\"+Inf\"}", 86),
            ("reactor_up{reactor=\"0\"}", 1),
        ] {
            assert_eq!(metrics[name], f64::from(expected), "{name} with {mode}");
        }
        let executed = client.by_reactor("executed").iter().sum::<i64>();
        assert_eq!(sum(&metrics, "reactor_executed_total"), executed as f64);
        for name in
            ["memory_used_bytes", "process_resident_memory_bytes", "turn_duration_seconds_sum"]
        {
            assert!(metrics[name] > 0.0, "{name}");
        }
        assert_eq!(client.ask("stats reset"), "RESET");
        assert!(scrape(address)[timed] <= 1.0);
    }
}

#[test]
fn a_full_ring_and_a_full_cache_show() {
    let (server, address) = start("-t 2 -m 2 --set steering.ring_slots=1");
    let clients = [(); 8].map(|()| server.connect());
    let mut keys = 0..;
    eventually("both are counted", || {
        let mut set = |_| format!("set {} 0 0 9 noreply\r\n123456789\r\n", keys.next().unwrap());
        clients.iter().for_each(|client| client.send(String::from_iter((0..2000).map(&mut set))));
        let metrics = scrape(address);
        sum(&metrics, "reactor_ring_stalls_total") > 0.0 && metrics["evictions_total"] > 0.0
    });
}

/// Holds one thread of a server still, as a hang would.
struct Stopped(Pid);

impl Stopped {
    fn thread(server: &Server, name: &str) -> nix::Result<Self> {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        let thread = threads.find_map(|thread| {
            let thread = thread.unwrap();
            let is_it = std::fs::read_to_string(thread.path().join("comm")).ok()?.trim() == name;
            is_it.then(|| Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap()))
        });
        let thread = thread.unwrap();
        ptrace::seize(thread, ptrace::Options::empty())?;
        ptrace::interrupt(thread).unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        Ok(Self(thread))
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.0, None);
    }
}

fn health_fails_while_a_reactor_is_stopped(driver: &str) {
    let (server, address) = start(&format!("-t 2 {driver}"));
    let stopped = match Stopped::thread(&server, "reactor-1") {
        Ok(stopped) => stopped,
        Err(cause) => return not_tested(&format!("/healthz; the kernel refuses ptrace: {cause}")),
    };
    // The other has been idle for as long, and is not named.
    let failure = (503, "reactor 1 has stopped turning\n".into());
    eventually("health fails", || get(address, "/healthz") == failure);
    let metrics = scrape(address);
    assert!(metrics["reactor_up{reactor=\"1\"}"] == 0.0 && !metrics.contains_key("items"));

    server.connect().send("set key 0 0 1\r\nx\r\n");
    drop(stopped);
    eventually("health returns", || get(address, "/healthz") == (200, "ok\n".into()));
    eventually("figures return", || scrape(address).get("items") == Some(&1.0));
}

#[test]
fn a_bad_request_gets_a_status() {
    let (_server, address) = start("");
    for (request, expected) in [
        ("GET /healthz?verbose HTTP/1.0\r\n\r\n".into(), 200),
        ("GET / HTTP/1.1\r\n\r\n".into(), 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi".into(), 405),
        ("stats\r\n".into(), 400),
        ("\u{16}\u{3}\u{1}".into(), 400),
        (format!("GET /{}", "x".repeat(20_000)), 431),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(100)), 431),
    ] {
        assert_eq!(exchange(address, &request).0, expected, "{request:.40}");
    }
    assert_eq!(exchange(address, "HEAD /metrics HTTP/1.1\r\n\r\n"), (200, String::new()));
}

#[test]
fn silent_clients_are_bounded_and_lock_nobody_out() {
    let (server, address) = start("");
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let before = descriptors();
    let mut silent = Vec::from_iter((0..200).map(|_| Client::connect(address)));
    assert!(scrape(address).contains_key("items"));
    assert!(descriptors() <= before + 65);
    // The newest has not been pushed out, so only the time limit can close it.
    assert_eq!(silent[199].0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_port_in_use_stops_the_start() {
    let (_server, address) = start("");
    let output = tesserad(&format!("--set metrics.listen={address}")).output().unwrap();
    assert_eq!(output.status.code(), Some(71));
    assert!(String::from_utf8(output.stderr).unwrap().contains("change metrics.listen"));
}
