//! The server over real sockets, on each driver.

mod support;

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use socket2::{SockAddr, SockRef, Socket, Type};
use support::{Client, PATIENCE, SHORT_TURNS, Server, eventually, tesserad};

on_each_driver!(
    requests_cross_cores_in_every_steering_mode,
    a_slow_reader_gets_every_byte,
    a_burst_from_many_connections_is_answered,
    more_input_at_once_than_there_are_buffers_keeps_its_order,
    an_end_of_input_that_comes_with_the_last_bytes_is_noticed,
    a_client_that_never_reads_is_pushed_back,
    clients_may_vanish_with_requests_in_flight,
    stalled_large_values_give_way,
    hard_clients_fare_the_same_under_moves_and_time_budgets,
    the_connection_limit_turns_clients_away,
    running_out_of_descriptors_only_makes_clients_wait,
    signals_end_the_server_cleanly,
);

fn pattern(bytes: usize, seed: usize) -> Vec<u8> {
    (seed..seed + bytes).map(|at| (at % 251) as u8).collect()
}

/// All that `act` does to its sockets reaches the server at once.
fn while_frozen(server: &Server, act: impl FnOnce()) {
    server.signal(Signal::SIGSTOP);
    waitpid(Pid::from_raw(server.pid() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
    act();
    server.signal(Signal::SIGCONT);
}

fn requests_cross_cores_in_every_steering_mode(driver: &str) {
    for mode in ["adaptive", "eventfd", "busy-poll"] {
        // Each client stays on its own reactor, however busy the machine is.
        let flags = format!("--set scheduler.policy=queue-affinity --set steering.mode={mode}");
        let server = Server::start(&format!("{driver} -t 2 {flags}"));
        let mut clients = [server.connect(), server.connect()];
        for number in 0..500 {
            let (key, value) = (format!("key{number}"), pattern(number, number));
            assert_eq!(clients[number % 2].set(&key, &value), "STORED");
            assert_eq!(clients[number / 2 % 2].get(&key), Some(value));
        }
        let client = &mut clients[0];
        let settings = client.stats("settings");
        assert_eq!(settings["steering_mode"], mode);
        assert!(driver.ends_with(&format!("={}", settings["io_backend"])));
        let mut sum =
            |name| [0, 1].map(|id| client.stat("reactors", &format!("reactor{id}_{name}")));
        assert_eq!(sum("received"), [500, 500]);
        assert_eq!(sum("executed").iter().sum::<i64>(), 1000);
        let [forwarded, borrowed] = ["forwarded", "borrowed"].map(&mut sum);
        assert!((0..2).all(|id| (150..350).contains(&(forwarded[id] + borrowed[id]))));
        assert!(borrowed.iter().all(|&count| (count > 0) == (mode == "adaptive")), "{borrowed:?}");
        assert!(mode != "busy-poll" || sum("wakeups") == [0, 0]);
    }
}

fn a_slow_reader_gets_every_byte(driver: &str) {
    let server = Server::start(&format!("{driver} -t 3 -I 8m"));
    let mut client = server.connect();
    let sizes = [0, 100, 14_000, 14_337, 16_384, 70_000, 5_000_000, 9000, 3];
    for (number, &bytes) in sizes.iter().enumerate() {
        assert_eq!(client.set(&number.to_string(), &pattern(bytes, number)), "STORED");
    }
    // Many small replies fill the socket too, and take the other way of sending.
    let keys = (0..sizes.len()).chain([2; 1000]).chain(0..sizes.len());
    client.send(keys.clone().map(|key| format!("get {key}\r\n")).collect::<String>());
    client.stream().shutdown(Shutdown::Write).unwrap();
    for (number, key) in keys.enumerate() {
        if number % 500 < sizes.len() + 1 {
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(client.value() == Some(pattern(sizes[key], key)), "reply {number}");
    }
    assert_eq!(client.line(), "");
}

fn a_burst_from_many_connections_is_answered(driver: &str) {
    let server = Server::start(&format!("{driver} -t 1"));
    let mut clients: Vec<_> = (0..300).map(|_| server.connect()).collect();
    for (number, client) in clients.iter().enumerate() {
        let set = format!("set {number} 0 0 3000 noreply\r\n{number:03000}\r\n");
        client.send(format!("{}get {number}\r\n", set.repeat(10)));
    }
    for (number, client) in clients.iter_mut().enumerate() {
        assert!(client.value() == Some(format!("{number:03000}").into()), "client {number}");
    }
}

fn more_input_at_once_than_there_are_buffers_keeps_its_order(driver: &str) {
    let server = Server::start(&format!("{driver} -t 1"));
    let mut clients = Vec::from_iter((0..60).map(|_| server.connect()));
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("mn"), "MN"));
    // 36 kB each: as a pipeline, or as one value that is large enough to be read in place.
    let values = |number: usize| {
        let count = [12, 12, 1][number % 3];
        (0..count).map(move |place| pattern(36_000 / count, number + place))
    };
    while_frozen(&server, || {
        for (number, client) in clients.iter().enumerate() {
            let requests = values(number).flat_map(|value| {
                let set = format!("set {number} 0 0 {} noreply\r\n", value.len());
                [set.into(), value, format!("\r\nget {number}\r\n").into()]
            });
            client.send(Vec::from_iter(requests).concat());
            if number % 2 == 0 {
                client.stream().shutdown(Shutdown::Write).unwrap();
            }
        }
    });
    for (number, client) in clients.iter_mut().enumerate() {
        assert!(values(number).all(|value| client.value() == Some(value)), "client {number}");
        match number % 2 {
            0 => assert_eq!(client.line(), ""),
            _ => assert_eq!(client.ask("mn"), "MN"),
        }
    }
}

fn an_end_of_input_that_comes_with_the_last_bytes_is_noticed(driver: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    for flags in [String::new(), format!("-s {}", path.display())] {
        let server = Server::start(&format!("{driver} -t 2 {flags}"));
        let tcp = server.addresses.first().copied().map(SockAddr::from);
        let address = tcp.unwrap_or_else(|| SockAddr::unix(&path).unwrap());
        // Once it has been answered, the server is waiting for it.
        let connect = || {
            let mut socket = Socket::new(address.domain(), Type::STREAM, None).unwrap();
            socket.connect(&address).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.write_all(b"mn\r\n").unwrap();
            socket.read_exact(&mut [0; 4]).unwrap();
            socket
        };
        let _first = connect();
        let descriptors = server.descriptors();
        let [reset, closed, mut half_closed] = [(); 3].map(|()| [(); 20].map(|()| connect()));
        while_frozen(&server, || {
            reset.iter().for_each(|socket| socket.set_linger(Some(Duration::ZERO)).unwrap());
            for mut socket in reset.into_iter().chain(closed) {
                socket.write_all(b"set key 0 0 1 noreply\r\nv\r\n").unwrap();
            }
            for socket in &mut half_closed {
                socket.write_all("get absent\r\n".repeat(1000).as_bytes()).unwrap();
                socket.shutdown(Shutdown::Write).unwrap();
            }
        });
        for socket in half_closed {
            assert!(std::io::read_to_string(socket).unwrap() == "END\r\n".repeat(1000));
        }
        eventually("all are closed", || server.descriptors() == descriptors);
    }
}

fn a_client_that_never_reads_is_pushed_back(driver: &str) {
    let server = Server::start(&format!("{driver} -t 2"));
    let (mut ordinary, greedy) = (server.connect(), server.connect());
    ordinary.set("key", &pattern(5000, 0));
    greedy.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let requests = "get key\r\n".repeat(100_000);
    let is_blocked = (0..200).any(|_| greedy.stream().write_all(requests.as_bytes()).is_err());
    assert!(is_blocked && ordinary.stat("", "bytes_read") < 2 << 20);
    assert_eq!(ordinary.get("key"), Some(pattern(5000, 0)));

    drop(greedy);
    eventually("it is gone", || ordinary.stat("", "curr_connections") == 1);
}

fn clients_may_vanish_with_requests_in_flight(driver: &str) {
    let server = Server::start(&format!("{driver} -t 4 --set steering.ring_slots=1"));
    let mut ordinary = server.connect();
    (0..20).for_each(|key| _ = ordinary.set(&key.to_string(), &pattern(key * 2000, key)));
    let gets: String = (0..400).map(|key| format!("get {}\r\n", key % 20)).collect();
    for round in 0..200 {
        let doomed = server.connect();
        doomed.send(format!("{gets}set half 0 0 50000\r\n{}", "v".repeat(round * 100)));
        SockRef::from(doomed.stream())
            .set_linger((round % 2 == 0).then_some(Duration::ZERO))
            .unwrap();
        drop(doomed);
        assert!(server.connect().get("1") == Some(pattern(2000, 1)), "another's reply");
    }
    eventually("they are gone", || ordinary.stat("", "curr_connections") == 1);
    assert_eq!(ordinary.get("half"), None);
}

fn stalled_large_values_give_way(driver: &str) {
    let server = Server::start(&format!("{driver} -t 2 -m 16"));
    let (mut ordinary, value) = (server.connect(), pattern(1_000_000, 0));
    let mut stalled = Vec::new();
    for _ in 0..12 {
        assert_eq!(ordinary.set("large", &value), "STORED");
        let (mut reader, writer) = (server.connect(), server.connect());
        reader.send("get large\r\n".repeat(50));
        assert_eq!(reader.line(), "VALUE large 0 1000000");
        writer.send([b"set half 0 0 1000000\r\n", &value[..50_000]].concat());
        stalled.extend([reader, writer]);
    }
    for number in 0..40 {
        assert_eq!(ordinary.set(&format!("other{number}"), &value), "STORED");
    }
    assert!(ordinary.get("other39") == Some(value));
    eventually("some are closed", || ordinary.stat("", "stalled_kicks") > 0);
}

fn hard_clients_fare_the_same_under_moves_and_time_budgets(driver: &str) {
    for flags in ["--set scheduler.churn=true", SHORT_TURNS].map(|more| format!("{driver} {more}"))
    {
        a_slow_reader_gets_every_byte(&flags);
        a_burst_from_many_connections_is_answered(&flags);
        more_input_at_once_than_there_are_buffers_keeps_its_order(&flags);
        a_client_that_never_reads_is_pushed_back(&flags);
        clients_may_vanish_with_requests_in_flight(&flags);
        stalled_large_values_give_way(&flags);
    }
}

fn the_connection_limit_turns_clients_away(driver: &str) {
    let server = Server::start(&format!("{driver} -t 2 -c 3"));
    let [mut first, _second, third] = [(); 3].map(|()| server.connect());
    let mut surplus = server.connect();
    assert_eq!([surplus.line(), surplus.line()], ["ERROR Too many open connections", ""]);
    assert_eq!(first.stat("", "rejected_connections"), 1);

    drop(third);
    eventually("there is room", || first.stat("", "curr_connections") == 2);
    assert!(server.connect().ask("version").starts_with("VERSION 1.6.45-tessera-"));
}

fn running_out_of_descriptors_only_makes_clients_wait(driver: &str) {
    // `-c` is beyond what even root may raise the limit to.
    let flags = format!("{driver} -t 1 -c 2147483647");
    let mut server = Server::spawn(support::tesserad_under("-n 40", &flags));
    let clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
    server.await_log("new connections have to wait");
    for mut client in clients {
        assert_eq!(client.ask("get key"), "END");
    }
}

fn signals_end_the_server_cleanly(driver: &str) {
    let mut port = -1;
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let server = Server::start(&format!("{driver} -t 2 -p {port}"));
        let mut client = server.connect();
        assert_eq!(client.ask("get key"), "END");
        // The next server must get the same port at once.
        port = server.addresses[0].port().into();
        assert_eq!(server.stop(signal).code(), Some(0));
    }
}

#[test]
fn a_port_in_use_is_an_error() {
    let server = Server::start("");
    let address = server.addresses[0];
    let second = tesserad(&format!("-p {}", address.port())).output().unwrap();
    assert_eq!(second.status.code(), Some(71));
    assert!(String::from_utf8_lossy(&second.stderr).contains(&format!("listen on {address}")));
}

#[test]
fn every_listener_serves_the_same_cache() {
    let server = Server::start("-l 127.0.0.1:0 --set listener.address=127.0.0.1:0");
    assert_eq!(server.addresses.len(), 3);
    server.connect().set("key", b"value");
    for &address in &server.addresses {
        assert_eq!(Client::connect(address).get("key"), Some(b"value".into()));
    }
}

#[test]
fn no_accept_has_to_wait_for_the_descriptor_table_to_grow() {
    let server = Server::start("-t 1 -c 900");
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let slots = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
    assert!(slots.trim().parse::<u32>().unwrap() >= 900, "{slots}");
}

#[test]
fn pinned_reactors_are_on_the_cpus_that_they_report() {
    let server = Server::start("-t 2 --set reactors.pin=true");
    let stats = server.connect().stats("reactors");
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let status = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status"));
    let statuses: Vec<_> = threads.map(|thread| status(thread.unwrap()).unwrap()).collect();
    for id in 0..2 {
        let status =
            statuses.iter().find(|one| one.contains(&format!("\treactor-{id}\n"))).unwrap();
        let cpu = &stats[&format!("reactor{id}_cpu")];
        assert!(status.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{cpu}: {status}");
    }
}

#[test]
fn auto_falls_back_to_epoll_where_io_uring_is_blocked() {
    // A filter is inherited from the thread that starts the server, and binds no other.
    let as_in_a_container = || {
        let rules = [(libc::SYS_io_uring_setup, Vec::new())].into();
        let (refusal, arch) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, refusal, arch.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

        let mut server = Server::start("-t 2");
        assert!(server.await_log("using epoll, because").contains("Operation not permitted"));
        assert_eq!(server.connect().stats("settings")["io_backend"], "epoll");
        for backend in ["io-uring", "tokio-uring"] {
            let refused = tesserad(&format!("--set io.backend={backend}")).output().unwrap();
            assert_eq!(refused.status.code(), Some(71));
            assert!(String::from_utf8_lossy(&refused.stderr).contains("choose auto or epoll"));
        }
    };
    std::thread::spawn(as_in_a_container).join().unwrap();
}
