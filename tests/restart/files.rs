//! Restart files that cannot be read, written or had.

use nix::sys::signal::Signal::{SIGINT, SIGTERM};

use crate::support::{Server, tesserad, tesserad_under};
use crate::{CacheFolder, check, fill};

#[test]
fn a_bad_file_is_named_and_set_aside() {
    let cache = CacheFolder::new();
    let server = cache.start("");
    fill(&mut server.connect(), 10_000, 1);
    assert!(server.stop(SIGTERM).success());
    let good = std::fs::read(cache.file()).unwrap();
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (number, (bytes, reason)) in (1..).zip([
        (good[..good.len() - 1].to_vec(), "it is cut short"),
        (Vec::new(), "it is cut short"),
        (changed(good.len() - 18, 0), "it is damaged"),
        (vec![0; 4096], "it is not one of Tessera's"),
        (changed(8, 3), "it has format 3"),
    ]) {
        std::fs::write(cache.file(), &bytes).unwrap();
        let mut server = cache.start("");
        let line = server.await_log(&format!("without {}, because ", cache.file().display()));
        assert!(
            line.starts_with(reason) && line.ends_with(&format!("cache.bad{number}")),
            "{line}"
        );
        assert!(
            std::fs::read(cache.file().with_extension(format!("bad{number}"))).unwrap() == bytes
        );
        assert!(check(&mut server.connect(), 10_000, 1).is_empty(), "{reason}");
    }
}

#[test]
fn memcached_never_finds_its_metadata_beside_our_file() {
    let cache = CacheFolder::new();
    let beside = |extension| cache.file().with_extension(extension);
    std::fs::write(cache.file(), [0; 4096]).unwrap();
    std::fs::write(beside("meta"), "Tmain").unwrap();
    let server = cache.start("");
    assert!(!beside("meta").exists() && beside("bad1.meta").exists());

    // A memcached that was still running has stopped.
    std::fs::write(beside("meta"), "Tmain").unwrap();
    assert!(server.stop(SIGTERM).success());
    assert!(cache.file().exists() && !beside("meta").exists());
}

#[test]
fn a_failed_save_is_an_error_and_leaves_no_half_file() {
    let cache = CacheFolder::new();
    let mut server = Server::spawn(tesserad_under("-f 500", &cache.flags("")));
    fill(&mut server.connect(), 10_000, 1);
    server.signal(SIGTERM);
    assert!(server.await_log("cannot be saved: ").contains("too large"));
    assert_eq!((server.await_exit().code(), cache.names()), (Some(71), vec!["cache.lock".into()]));
}

#[test]
fn a_file_that_is_taken_or_cannot_be_written_stops_the_start() {
    let cache = CacheFolder::new();
    let (_first, folder) = (cache.start(""), cache.0.path().display());
    for (flags, code, expected) in [
        (cache.flags(""), 71, "another server has"),
        (format!("-e {folder}/absent/cache"), 71, "a folder that the server's user can write"),
        (format!("-e {folder}"), 64, "name a plain file"),
    ] {
        let mut server = Server::launch(tesserad(&flags));
        server.await_log(expected);
        assert_eq!(server.await_exit().code(), Some(code), "{flags}");
    }
}

#[test]
fn a_server_whose_lock_has_been_taken_does_not_save() {
    let cache = CacheFolder::new();
    let first = cache.start("");
    std::fs::remove_file(cache.file().with_extension("lock")).unwrap();
    let _second = cache.start("");
    assert_eq!((first.stop(SIGTERM).code(), cache.names()), (Some(71), vec!["cache.lock".into()]));
}

#[test]
fn an_interrupt_during_the_start_leaves_the_file() {
    let cache = CacheFolder::new();
    assert!(cache.start("").stop(SIGTERM).success());
    // The signal is blocked, and waiting, before the server's first instruction.
    let server = tesserad(&cache.flags(""));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "kill -INT $$; exec \"$@\"", "sh"]).arg(server.get_program());
    shell.args(server.get_args());
    nix::sys::signal::SigSet::from(SIGINT).thread_block().unwrap();
    let mut server = Server::launch(shell);
    server.await_log("stays as it is");
    assert!(server.await_exit().success() && cache.file().exists());
}

#[test]
fn a_start_that_fails_leaves_the_file() {
    let (cache, other) = (CacheFolder::new(), Server::start(""));
    assert!(cache.start("").stop(SIGTERM).success());
    let flags = cache.flags(&format!("-p {}", other.address(0).port()));
    assert_eq!(Server::launch(tesserad(&flags)).await_exit().code(), Some(71));
    assert_eq!(cache.names(), ["cache", "cache.lock"]);
}
