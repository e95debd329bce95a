//! `--once` against servers that behave, refuse and misbehave.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::fixtures::{memcached, tessera};
use crate::mock::{PROGRAM, assert_says, converse, listen, plain, report};

#[test]
fn each_server_gives_what_it_can() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || converse(stream, memcached, |_| None));
        }
    });
    let (code, servers) = report(&[&plain(tessera), &format!("old={}", path.display())]);
    let (new, old) = (&servers[0], &servers[1]);
    assert_eq!(code, 0);
    assert_says(&new["sizing"]["advice"], "from 12% to 7%");
    assert_eq!(new["hot_keys_by_bytes"][0]["key"], "page:/home");
    assert_eq!(new["big_keys"][0]["key"], "report:2026");
    assert_eq!(old["name"], "old");
    assert_eq!(old["summary"]["eviction_age_seconds"], 700);
    assert_eq!(old["prefixes"]["list"][0]["pattern"], ":1:page/*.html");
    assert_eq!(old["prefixes"]["sampled_keys"], 1000);
    assert_says(&old["unavailable"]["hot_keys"], "does not report");
}

#[test]
fn a_refusal_is_explained_and_leaves_the_rest() {
    const DUMP: &str = "lru_crawler metadump hash";
    for (command, reply, section, words) in [
        (DUMP, "ERROR metadump not allowed", "prefixes", "(-X)"),
        (DUMP, "CLIENT_ERROR lru crawler disabled", "prefixes", "crawler is disabled"),
        (DUMP, "BUSY currently processing crawler request", "prefixes", "busy"),
        (DUMP, "key=a size=huge", "prefixes", "size=huge"),
        ("stats hotkeys", "CLIENT_ERROR stats hotkeys not allowed", "hot_keys", "(-X)"),
        ("stats hotkeys bytes", "STAT 1:key a\r\nEND", "hot_keys_by_bytes", "does not report"),
        ("stats bigkeys", "SERVER_ERROR \x1b[2J", "big_keys", "%1B[2J"),
        ("stats sizing", "STAT status unsupported\r\nEND", "sizing", "flash"),
    ] {
        let answer = move |line: &str| (line == command).then(|| format!("{reply}\r\n"));
        let (code, servers) = report(&[&listen(move |stream| converse(stream, tessera, answer))]);
        assert_eq!(code, 0, "{reply}");
        assert_says(&servers[0]["unavailable"][section], words);
        assert_eq!(servers[0]["unavailable"].as_object().unwrap().len(), 1, "{reply}");
    }
}

#[test]
fn a_small_cache_is_counted_and_a_young_curve_is_doubted() {
    let answer = |line: &str| match line {
        "lru_crawler metadump hash" => Some("OK\r\n\nkey=a size=70\nEND\r\n".into()),
        _ => None,
    };
    let young =
        |group: &str, second| Some(tessera(group, second)?.replace("gets 24000", "gets 999"));
    let (_, servers) = report(&[&listen(move |stream| converse(stream, young, answer))]);
    assert_eq!(servers[0]["prefixes"]["is_complete"], true);
    assert_eq!(servers[0]["prefixes"]["list"][0]["item_bytes"], 70);
    assert_says(&servers[0]["sizing"]["advice"], "too early");
}

#[test]
fn no_keys_asks_for_none() {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    let note = |line: &str| {
        HAS_ASKED.fetch_or(line.contains("keys") || line.contains("dump"), Relaxed);
        None
    };
    let (code, _) = report(&["--no-keys", &listen(move |stream| converse(stream, tessera, note))]);
    assert_eq!((code, HAS_ASKED.load(Relaxed)), (0, false));
}

#[test]
fn a_server_that_misbehaves_fails_the_report() {
    // Each is sent again and again, with a pause in milliseconds.
    for (bytes, pause, timeout, words) in [
        ("", 50, "0.3", "in time"),
        ("S", 50, "0.3", "in time"),
        ("SSSSSSSS", 0, "60", "too long"),
        ("STAT a 1\r\n", 0, "60", "too long"),
        ("HTTP/1.1 400 \x1b[2J\r\n", 0, "60", "400 %1B[2J"),
        ("END\r\n", 0, "60", "not a cache's"),
    ] {
        let address = listen(move |mut stream| {
            loop {
                stream.write_all(bytes.as_bytes())?;
                thread::sleep(Duration::from_millis(pause));
            }
        });
        let (code, servers) = report(&["--timeout", timeout, &address]);
        assert_eq!(code, 1, "{bytes:?}");
        assert_says(&servers[0]["error"], words);
    }
}

#[test]
fn one_failure_leaves_the_other_servers_in_the_report() {
    let closing =
        listen(|mut stream| io::copy(&mut (&mut stream).take(1), &mut io::sink()).map(drop));
    let (code, servers) = report(&[&closing, &plain(memcached)]);
    assert_eq!(code, 1);
    assert_says(&servers[0]["error"], "closed the connection");
    assert_eq!(servers[1]["summary"]["items"], 1_000_000);
}

#[test]
fn mistakes_on_the_command_line_name_their_remedy() {
    let address = plain(memcached);
    for (arguments, words) in [
        (&[][..], "give --once"),
        (&["--json"], "--once"),
        (&["--once", "--interval", "NaN"], "from 0.1"),
        (&["--once", "--auth-file", "/dev/null"], "USER:PASSWORD"),
        (&["--once", "--ca-cert", "/dev/null"], "no certificate"),
    ] {
        let output = Command::new(PROGRAM).arg(&address).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[test]
fn a_connection_that_was_closed_as_idle_is_opened_again() {
    let address = listen(|stream| {
        let (socket, mut readings) = (stream.try_clone()?, 0);
        converse(stream, memcached, |line| {
            readings += u32::from(line == "stats");
            if readings == 2 {
                socket.shutdown(Shutdown::Both).unwrap();
            }
            None
        })
    });
    let (code, servers) = report(&[&address]);
    assert_eq!((code, servers[0]["rates"].is_object()), (0, true), "{servers}");
}

#[test]
fn a_full_cache_that_may_not_evict_needs_more_memory() {
    let full =
        |group: &str, second| Some(memcached(group, second)? + ",evictions 0,store_no_memory 7");
    let output =
        Command::new(PROGRAM).args(["--once", "-i", "0.1", &plain(full)]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("Yes: 7 writes"), "{output:?}");
}
