//! The commands and flags that are about the server and not about a key.

mod support;

use std::collections::HashSet;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{Client, Packet, Server, eventually, tesserad};

fn fill(client: &mut Client, items: usize, value_bytes: usize) {
    let value = "v".repeat(value_bytes);
    let sets =
        (0..items).map(|key| format!("set key{key} 0 0 {value_bytes} noreply\r\n{value}\r\n"));
    client.send(sets.collect::<String>());
    assert_eq!(client.ask("mn"), "MN");
}

fn lines_until(client: &mut Client, end: &str) -> Vec<String> {
    let lines = std::iter::repeat_with(|| client.raw_line().trim_end().to_string());
    lines.take_while(|line| line != end).collect()
}

#[test]
fn a_dump_lists_each_item_once_while_the_cache_grows() {
    let server = Server::start("-t 3");
    let (mut writer, mut dumper) = (server.connect(), server.connect());
    fill(&mut writer, 60_000, 1);
    assert_eq!(dumper.ask("lru_crawler metadump all"), "OK");
    // The dump is far larger than the socket's buffers, so it stands still meanwhile.
    writer.send((0..100_000).map(|key| format!("ms new{key} 0 q\r\n\r\n")).collect::<String>());
    assert_eq!(writer.ask("mn"), "MN");

    let lines = lines_until(&mut dumper, "END");
    let old: Vec<_> =
        lines.iter().filter_map(|line| line.strip_prefix("key=key")?.split(' ').next()).collect();
    assert_eq!([old.len(), HashSet::<&&str>::from_iter(&old).len()], [60_000; 2]);
    assert_eq!(dumper.get("key0"), Some(b"v".into()), "the connection goes on");
    dumper.send("stats cachedump 1 700\r\n");
    assert_eq!(lines_until(&mut dumper, "END").len(), 700);
}

#[test]
fn a_key_cannot_break_out_of_its_line() {
    let server = Server::start("-t 2 -D :");
    let (mut text, mut watcher) = (server.connect(), server.connect());
    assert_eq!(watcher.ask("watch mutations"), "OK");
    assert_eq!(
        server.connect().exchange(&Packet::set(b"a b\r\nEND\r\n:", b"v")).unwrap().status,
        0
    );

    assert!(watcher.line().contains(" key=a%20b%0D%0AEND%0D%0A%3A status=stored cmd=set "));
    assert_eq!(
        [text.ask("lru_crawler mgdump all"), text.line(), text.line()],
        ["OK", "mg YSBiDQpFTkQNCjo= b", "EN"]
    );
    assert_eq!(text.ask("lru_crawler metadump 1"), "OK");
    assert!(text.line().starts_with("key=a%20b%0D%0AEND%0D%0A%3A exp=-1 ") && text.line() == "END");
    assert_eq!(text.ask("stats cachedump 1 0"), "END");
    assert_eq!(text.ask("mg YSBiDQpFTkQNCjo= b k"), "HD kYSBiDQpFTkQNCjo= b");
    assert_eq!(
        text.ask("stats detail dump"),
        "PREFIX a%20b%0D%0AEND%0D%0A get 1 hit 1 set 1 del 0"
    );
}

#[test]
fn a_slow_watcher_loses_lines_and_is_told_how_many() {
    const GETS: usize = 100_000;
    let server = Server::start("-t 3 -o watcher_logbuf_size=8");
    let (mut client, mut watcher) = (server.connect(), server.connect());
    assert_eq!(watcher.ask("watch fetchers"), "OK");
    client.send((0..GETS).map(|key| format!("mg {key:0100} q\r\n")).collect::<String>());
    assert_eq!(client.ask("mn"), "MN");

    let sent = client.stat("", "log_watcher_sent") as usize;
    let (mut seen, mut skipped) = (0, 0);
    while seen + skipped < GETS {
        match watcher.line().strip_prefix("skipped=") {
            Some(count) => skipped += count.parse::<usize>().unwrap(),
            None => seen += 1,
        }
    }
    assert!(skipped > 0 && seen == sent, "{sent} sent and {skipped} skipped");
    drop(watcher);
    eventually("it is gone", || client.stat("", "log_watchers") == 0);
}

#[test]
fn the_memory_limit_goes_down_and_up() {
    lower_and_raise_the_limit(&Server::start("-t 3 -m 64"));
}

#[test]
fn locked_memory_is_given_back_too() {
    let server = Server::start("-t 3 -m 64 -k");
    match server.resident_bytes("VmLck") > 0.0 {
        true => lower_and_raise_the_limit(&server),
        false => support::not_tested("cache_memlimit under -k; this user may not lock memory"),
    }
}

fn lower_and_raise_the_limit(server: &Server) {
    let mut client = server.connect();
    let resident_mebibytes = || server.resident_bytes("VmRSS") as usize >> 20;
    fill(&mut client, 70_000, 1000);
    let resident_before = resident_mebibytes();

    assert_eq!(client.ask("cache_memlimit 8"), "OK");
    assert_eq!(client.set("meanwhile", b"v"), "STORED");
    eventually("items are evicted", || client.stat("slabs", "total_malloced") <= 8 << 20);
    assert!(client.stat("", "curr_items") > 6500 && client.get("meanwhile").is_some());
    eventually("the kernel has the memory back", || resident_mebibytes() < resident_before - 48);

    assert_eq!(client.ask("cache_memlimit 128"), "OK");
    fill(&mut client, 100_000, 1000);
    assert_eq!(
        [client.stat("", "curr_items"), client.stat("", "limit_maxbytes")],
        [100_001, 128 << 20]
    );
    assert!(client.ask("cache_memlimit 1000000").starts_with("MEMLIMIT_ADJUST_FAILED"));
}

#[test]
fn sizes_and_connections_are_listed() {
    let server = Server::start("-t 3 -o track_sizes");
    let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("mn"), "MN"));
    fill(&mut clients[0], 3000, 100);
    assert_eq!(clients[0].stats("sizes"), [("128".into(), "3000".into())].into());

    let listed: HashSet<_> = clients[0].stats("conns").into_values().collect();
    assert!(
        clients
            .iter()
            .all(|one| listed.contains(&format!("tcp:{}", one.stream().local_addr().unwrap())))
    );
}

#[test]
fn flags_switch_commands_off() {
    let server = Server::start("-C -F -X -W");
    let mut client = server.connect();
    client.set("key", b"v");
    for (request, expected) in [
        ("mg key c", "HD c0"),
        ("cas key 0 0 1 0\r\nw", "EXISTS"),
        ("flush_all", "CLIENT_ERROR flush_all not allowed"),
        ("watch", "CLIENT_ERROR watch commands not allowed"),
        ("stats cachedump 1 0", "CLIENT_ERROR stats cachedump not allowed"),
        ("stats detail dump", "CLIENT_ERROR stats detail not allowed"),
        ("lru_crawler metadump all", "ERROR metadump not allowed"),
        ("lru_crawler mgdump all", "ERROR key dump not allowed"),
        ("shutdown", "SERVER_ERROR: shutdown not enabled"),
    ] {
        assert_eq!(client.ask(request), expected);
    }
    assert_eq!(server.connect().exchange(&Packet::new(0x18, b"", b"")).unwrap().status, 0x20);
    assert_eq!(client.get("key"), Some(b"v".into()));
}

#[test]
fn a_silent_connection_is_closed_and_a_busy_one_is_not() {
    let server = Server::start("-t 2 -o idle_timeout=2");
    let (mut silent, mut busy) = (server.connect(), server.connect());
    eventually("one is closed", || busy.stat("", "idle_kicks") == 1);
    assert_eq!(silent.line(), "");
}

#[test]
fn requests_that_arrive_during_a_freeze_are_answered() {
    let server = Server::start("-t 2 -o idle_timeout=3");
    let mut clients = Vec::from_iter((0..300).map(|_| server.connect()));
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("mn"), "MN"));
    server.signal(nix::sys::signal::Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(5));
    clients.iter().for_each(|client| client.send("mn\r\n"));
    server.signal(nix::sys::signal::Signal::SIGCONT);
    clients.iter_mut().for_each(|client| assert_eq!(client.line(), "MN"));
}

/// The server's sends end only after 256 KiB, so only the kernel sees these readers progress.
#[test]
fn slow_readers_stay_while_a_writer_needs_their_memory() {
    const BYTES: usize = 1_000_000;
    let server = Server::start("-t 2 -m 16");
    let (mut writer, value) = (server.connect(), vec![b'v'; BYTES]);
    let ask = |key: usize| {
        assert_eq!(writer.set(&key.to_string(), &value), "STORED");
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let socket = socket.unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.connect(&server.address(0).into()).unwrap();
        let mut reader = Client(std::io::BufReader::with_capacity(64, socket.into()));
        assert_eq!(reader.ask(&format!("get {key}")), format!("VALUE {key} 0 {BYTES}"));
        reader
    };
    let mut readers = Vec::from_iter((0..10).map(ask));
    assert_eq!(writer.ask("flush_all"), "OK");
    std::thread::scope(|threads| {
        threads.spawn(|| (0..10).for_each(|_| assert_eq!(writer.set("new", &value), "STORED")));
        for bytes in [2000; 40].into_iter().chain([BYTES - 80_000]) {
            readers.iter_mut().for_each(|one| {
                std::io::Read::read_exact(&mut one.0, &mut vec![0; bytes]).unwrap()
            });
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    assert_eq!(writer.stat("", "stalled_kicks"), 0);
}

#[test]
fn without_maxconns_fast_a_surplus_client_waits() {
    let server = Server::start("-c 2 -o no_maxconns_fast");
    let [mut first, second, mut surplus] = [(); 3].map(|()| server.connect());
    surplus.send("mn\r\n");
    eventually("accepting pauses", || first.stat("", "accepting_conns") == 0);
    drop(second);
    assert_eq!(surplus.line(), "MN");
    assert_eq!(first.stat("", "rejected_connections"), 0);
}

#[test]
fn a_daemon_writes_its_files_and_can_be_shut_down() {
    let folder = tempfile::tempdir().unwrap();
    let start = |flags| {
        let mut command = tesserad(&format!("-d -A -P pid {flags}"));
        command.current_dir(&folder).env("MEMCACHED_PORT_FILENAME", "ports").output().unwrap()
    };
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(start(String::new()).status.success());
    let daemon = Daemon(Pid::from_raw(read("pid").trim().parse().unwrap()));
    let port: u16 = read("ports").trim().strip_prefix("TCP INET: ").unwrap().parse().unwrap();
    let mut client = Client::connect(([127, 0, 0, 1], port).into());
    assert_eq!(client.stat("", "pid"), daemon.0.as_raw().into());

    let second = start(format!("-p {port}"));
    assert!(
        second.status.code() == Some(71) && !second.stderr.is_empty(),
        "a failure reaches the caller"
    );
    kill(daemon.0, Signal::SIGHUP).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!([client.ask("mn"), client.ask("shutdown")], ["MN", ""]);
    eventually("the pid file is gone", || !folder.path().join("pid").exists());
}

/// Ends the daemon if the test fails before it has.
struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill(self.0, Signal::SIGKILL);
        }
    }
}
