//! Where connections are served, over real sockets.

mod support;

use std::collections::HashSet;
use std::io::Write;
use std::net::Shutdown;

use support::{Client, MOVING, Server, eventually, not_tested};
use tessera_host::Cpus;

on_each_driver!(io_uring, "io-uring": cpu_affinity_follows_a_client, heavy_connections_are_spread, a_connection_keeps_its_state_and_its_replies, streams_starve_no_client_of_their_priority);
on_each_driver!(epoll, "epoll": cpu_affinity_follows_a_client, heavy_connections_are_spread, a_connection_keeps_its_state_and_its_replies, streams_starve_no_client_of_their_priority);

/// A listener whose clients all go to the second reactor. It is the second address.
const PINNED: &str = "--set listener.address=127.0.0.1:0 --set listener.reactor=1";

fn two_cpus(test: &str) -> Option<[usize; 2]> {
    let cpus = Vec::from_iter(Cpus::of_this_thread().unwrap().iter()).first_chunk().copied();
    cpus.is_none().then(|| not_tested(&format!("{test}, which needs two CPUs")));
    cpus
}

fn run_on(cpu: usize) {
    Cpus::of([cpu]).unwrap().confine_this_thread().unwrap();
}

fn cpu_affinity_follows_a_client(driver: &str) {
    let Some(cpus @ [first, second]) = two_cpus("cpu-affinity") else { return };
    let flags = format!("--set reactors.cpus={first},{second} --set scheduler.policy=cpu-affinity");
    let server = Server::start(&format!("{driver} {flags}"));
    run_on(second);
    let mut client = server.connect();
    assert_eq!(client.by_reactor("connections"), [0, 1]);
    for reactor in [0, 1, 0] {
        run_on(cpus[reactor]);
        eventually("it has followed", || client.by_reactor("connections")[reactor] == 1);
    }
    assert!(client.by_reactor("migrations").iter().sum::<i64>() >= 3);
}

#[test]
fn one_receiving_cpu_piles_nothing_up_by_default() {
    let Some([first, second]) = two_cpus("one receiving CPU") else { return };
    let server = Server::start(&format!("--set reactors.cpus={first},{second}"));
    run_on(first);
    let mut clients = Vec::from_iter((0..40).map(|_| server.connect()));
    // Long enough for each to be reviewed several times.
    for _ in 0..10 {
        clients.iter_mut().for_each(|client| assert_eq!(client.get("key"), None));
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    let connections = clients[0].by_reactor("connections");
    assert!(connections.iter().all(|&count| count >= 15), "{connections:?}");
    assert_eq!(clients[0].stats("settings")["scheduler_policy"], "hybrid");
}

fn heavy_connections_are_spread(driver: &str) {
    let server = Server::start(&format!("{driver} -t 2 --set reactors.pin=false {PINNED}"));
    let mut idle = Vec::from_iter((0..10).map(|_| Client::connect(server.addresses[1])));
    idle.iter_mut().for_each(|client| assert_eq!(client.get("key"), None));
    let mut heavy = Vec::from_iter((0..6).map(|_| server.connect()));
    heavy.iter_mut().for_each(|client| assert_eq!(client.get("key"), None));
    assert_eq!(idle[0].by_reactor("connections"), [6, 10]);

    let multiget = format!("get{}\r\n", String::from_iter((0..1000).map(|key| format!(" {key}"))));
    eventually("some have moved", || {
        for _ in 0..100 {
            heavy.iter().for_each(|client| client.send(&multiget));
            heavy.iter_mut().for_each(|client| assert_eq!(client.line(), "END"));
        }
        (2..=4).contains(&idle[0].by_reactor("connections")[0])
    });
}

fn streams_starve_no_client_of_their_priority(driver: &str) {
    const HIGH: &str = "--set listener.address=127.0.0.1:0 --set listener.priority=high";
    for rtfreq in [100, 500, 20_000] {
        let server =
            Server::start(&format!("{driver} -t 1 {HIGH} --set scheduler.rtfreq={rtfreq}"));
        let mut light = server.connect();
        for streamer in (0..24).map(|_| server.connect()) {
            let sets = "set k 0 0 1 noreply\r\nv\r\n".repeat(4000);
            // It ends with the server.
            std::thread::spawn(
                move || while streamer.stream().write_all(sets.as_bytes()).is_ok() {},
            );
        }
        eventually("the streams are served", || light.stat("", "cmd_set") > 200_000);
        (0..5).for_each(|_| assert_eq!(light.ask("mn"), "MN"));
    }
}

fn a_connection_keeps_its_state_and_its_replies(driver: &str) {
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, "ada:hunter2").unwrap();
    let server =
        Server::start_tunnelled(&format!("{driver} {MOVING} -Z -Y {}", users.path().display()));
    let (mut member, mut stranger, mut numbers) =
        (server.connect(), server.connect(), HashSet::new());
    assert_eq!(member.set("login", b"ada hunter2"), "STORED");
    for _ in 0..100 {
        assert_eq!(stranger.ask("get key"), "CLIENT_ERROR unauthenticated");
        assert_eq!(member.set("count", b"0"), "STORED");
        numbers.extend(
            member.stats("conns").into_keys().filter(|name| name.ends_with(":listen_addr")),
        );
    }
    assert_eq!(numbers.len(), 2, "a client's number has changed: {numbers:?}");

    let (flooder, floods) = (member.stream().try_clone().unwrap(), 20_000);
    std::thread::spawn(move || {
        std::io::Write::write_all(&mut &flooder, "incr count 1\r\n".repeat(floods).as_bytes())
            .unwrap();
        flooder.shutdown(Shutdown::Write).unwrap();
    });
    (1..=floods).for_each(|count| assert_eq!(member.line(), count.to_string()));
    assert_eq!(member.line(), "");
    assert_eq!(stranger.set("login", b"ada hunter2"), "STORED");
    assert!(stranger.by_reactor("migrations").iter().sum::<i64>() > floods as i64 / 10);
}

#[test]
fn a_pinned_connection_never_moves() {
    let server = Server::start(&format!("{MOVING} {PINNED}"));
    let mut client = Client::connect(server.addresses[1]);
    (0..100).for_each(|_| assert_eq!(client.by_reactor("connections"), [0, 1, 0]));
    assert_eq!(client.by_reactor("migrations"), [0; 3]);
}

#[test]
fn napi_ids_fall_back_to_rotation_where_there_is_no_queue() {
    let server = Server::start("-t 2 -N 2");
    let mut clients = [(); 4].map(|()| server.connect());
    clients.iter_mut().for_each(|client| assert_eq!(client.get("key"), None));
    let (settings, admin) = (clients[0].stats("settings"), &mut clients[1]);
    assert_eq!([&settings["num_napi_ids"], &settings["scheduler_policy"]], ["2", "cpu-affinity"]);
    assert_eq!(
        (admin.stat("", "round_robin_fallback"), admin.by_reactor("connections")),
        (4, vec![2, 2])
    );
}
