//! Stopping the real server, and starting it again with `-e`.

mod files;
mod stopping;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM, SIGUSR1};
use support::{Client, Server, eventually, tesserad};

/// A folder for a restart file.
struct CacheFolder(tempfile::TempDir);

impl CacheFolder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("cache")
    }

    fn flags(&self, others: &str) -> String {
        format!("-e {} {others}", self.file().display())
    }

    fn start(&self, flags: &str) -> Server {
        Server::start(&self.flags(flags))
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let mut names = Vec::from_iter(entries.map(|one| one.file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

fn value(key: usize, version: usize) -> String {
    format!("{key}:{version};").repeat(if key % 1000 == 7 { 5000 } else { 1 + key % 20 })
}

fn fill(client: &mut Client, items: usize, version: usize) {
    let mut sets = Vec::new();
    for (key, value) in (0..items).map(|key| (key, value(key, version))) {
        write!(sets, "set {key} {key} 0 {} noreply\r\n{value}\r\n", value.len()).unwrap();
    }
    client.send(sets);
    assert_eq!(client.ask("mn"), "MN");
}

/// Gives each item's cas id. Any item that is there must be of this version.
fn check(client: &mut Client, items: usize, version: usize) -> Vec<u64> {
    let mut ids = Vec::new();
    for keys in Vec::from_iter(0..items).chunks(1000) {
        client.send(format!(
            "gets{}\r\n",
            String::from_iter(keys.iter().map(|key| format!(" {key}")))
        ));
        while let Some(header) = client.line().strip_prefix("VALUE ") {
            let numbers = Vec::from_iter(header.split(' ').map(|word| word.parse().unwrap()));
            let [key, flags, _, cas] = numbers[..] else { panic!("{header}") };
            assert!(
                flags == key && client.line() == value(key, version),
                "{key} is wrong or stale"
            );
            ids.push(cas as u64);
        }
    }
    ids
}

#[test]
fn items_keep_their_ids_through_servers_of_every_shape() {
    const ITEMS: usize = 20_000;
    let cache = CacheFolder::new();
    let mut server = cache.start("-t 2 -A");
    fill(&mut server.connect(), ITEMS, 1);
    let ids = check(&mut server.connect(), ITEMS, 1);
    let mut highest = *ids.iter().max().unwrap();
    assert_eq!(server.connect().ask("shutdown graceful"), "");
    assert!(server.await_exit().success());
    assert_eq!(cache.file().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let shapes = ["-t 1 -m 32 -M -L".into(), "-t 3 -m 2048".into()].into_iter();
    let shapes = shapes.chain(support::churning_servers().filter(|flags| !flags.contains("-Z")));
    for (flags, signal) in shapes.zip([SIGTERM, SIGUSR1].into_iter().cycle()) {
        let server = cache.start(&flags);
        let mut client = server.connect();
        assert!(check(&mut client, ITEMS, 1) == ids && ids.len() == ITEMS, "{flags}");
        let stored = (0..50).map(|key| client.ask(&format!("ms new{key} 0 c\r\n")));
        let new_ids =
            Vec::from_iter(stored.map(|line| line["HD c".len()..].parse::<u64>().unwrap()));
        assert!(new_ids.iter().all(|&id| id > highest), "an id is repeated with {flags}");
        highest = new_ids.into_iter().max().unwrap();
        assert_eq!(cache.names(), ["cache.lock"]);
        assert!(server.stop(signal).success(), "{flags}");
    }
}

#[test]
fn expiries_and_flushes_carry_over() {
    let cache = CacheFolder::new();
    let server = cache.start("");
    let mut client = server.connect();
    for request in ["ms flushed 0\r\n", "flush_all", "ms brief 0 T1\r\n", "ms long 0 T1000\r\n"] {
        assert!(["HD", "OK"].contains(&&client.ask(request)[..]));
    }
    assert!(server.stop(SIGTERM).success());
    std::thread::sleep(Duration::from_millis(1100));
    let server = cache.start("");
    let mut client = server.connect();
    assert_eq!([client.ask("mg flushed"), client.ask("mg brief")], ["EN", "EN"]);
    let left: u32 = client.ask("mg long t").strip_prefix("HD t").unwrap().parse().unwrap();
    assert!((900..1000).contains(&left), "{left}");

    let asked = Instant::now();
    assert_eq!(client.ask("flush_all 6"), "OK");
    assert!(server.stop(SIGTERM).success());
    let server = cache.start("");
    let mut client = server.connect();
    eventually("the flush comes", || client.ask("mg long") == "EN");
    assert!(asked.elapsed() > Duration::from_secs(3), "it has come early");
}

#[test]
fn a_full_cache_that_must_not_evict_keeps_every_item() {
    for (value_bytes, count) in [(100, 70_000), (20_000, 500)] {
        let (cache, value) = (CacheFolder::new(), "v".repeat(value_bytes));
        let set = |key| format!("set {key} 0 0 {value_bytes} noreply\r\n{value}\r\n");
        let mut server = cache.start("-t 2 -m 8 -M");
        let mut client = server.connect();
        client.send(String::from_iter((0..count).map(set)));
        let items = client.stat("", "curr_items");
        assert!(items < count, "it is not full");
        for _ in 0..3 {
            assert!(server.stop(SIGTERM).success());
            server = cache.start("-t 2 -m 8 -M");
            assert_eq!(server.connect().stat("", "curr_items"), items);
        }
        // It may be a little above its limit, and must get below that again.
        let mut client = server.connect();
        client.send(String::from_iter((0..count / 4).map(|key| format!("md {} q\r\n", 3 * key))));
        client.send("mn\r\n");
        while client.line() != "MN" {}
        let mut client = server.connect();
        eventually("there is room", || client.set("new", value.as_bytes()) == "STORED");
    }
}

#[test]
fn a_smaller_server_keeps_what_was_read_and_goes_on_evicting() {
    for flags in ["-t 3", "-t 3 --set partition.mode=shared-everything", "-t 3 -M"] {
        let cache = CacheFolder::new();
        let server = cache.start("-t 2");
        fill(&mut server.connect(), 150_000, 1);
        check(&mut server.connect(), 5000, 1);
        assert!(server.stop(SIGTERM).success());
        let mut server = cache.start(&format!("-m 8 {flags}"));
        assert!(!server.await_log("above -I, ").starts_with('0'));
        let mut client = server.connect();
        assert_eq!(check(&mut client, 5000, 1).len(), 5000, "{flags}");
        assert!(client.stat("", "bytes") < 8 << 20, "{flags}");
        if !flags.contains("-M") {
            fill(&mut client, 150_000, 2);
            assert_eq!(client.stat("", "store_no_memory"), 0, "{flags}");
        }
    }
}

#[test]
fn after_a_crash_or_an_interrupt_the_start_is_cold() {
    let cache = CacheFolder::new();
    for signal in [SIGKILL, SIGINT] {
        let server = cache.start("");
        fill(&mut server.connect(), 10, 1);
        assert!(server.stop(SIGTERM).success());
        cache.start("").stop(signal);
        assert_eq!(cache.start("").connect().stat("", "curr_items"), 0, "{signal}");
    }
}

/// `KILLS` asks for more rounds.
#[test]
fn a_kill_while_saving_or_loading_leaves_all_items_or_none() {
    const ITEMS: usize = 50_000;
    let kills = std::env::var("KILLS").map_or(12, |count| count.parse().unwrap());
    let (cache, mut rng, mut outcomes) = (CacheFolder::new(), fastrand::Rng::with_seed(1), [0; 2]);
    let mut kill_after = |mut server: Server, line| {
        server.await_log(line);
        std::thread::sleep(Duration::from_micros(rng.u64(..1 << 18) >> rng.u32(..9)));
        server.stop(SIGKILL);
    };
    for version in 0..kills {
        let expected = if cache.file().exists() { ITEMS } else { 0 };
        let server = cache.start(&format!("-t {}", 1 + version % 3));
        let found = check(&mut server.connect(), ITEMS, version).len();
        assert_eq!(found, expected, "in round {version}");
        outcomes[usize::from(found > 0)] += 1;
        fill(&mut server.connect(), ITEMS, version + 1);
        if version % 2 == 0 {
            server.signal(SIGTERM);
            kill_after(server, "saving to ");
        } else {
            assert!(server.stop(SIGTERM).success());
            kill_after(Server::launch(tesserad(&cache.flags(""))), "loading ");
        }
    }
    println!("{} cold starts and {} warm ones", outcomes[0], outcomes[1]);
}
