//! The doctor and `--check-config` against ports and folders, beside a real start.

use std::fs::Permissions;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::{Server, tesserad};
use crate::tools::outcome;

/// The doctor must fail that check, and both tools must name the cause.
fn assert_caught(flags: &str, check: &str, expected: &str, fails_check_config: bool) {
    let (code, text) = outcome(&mut tesserad(&format!("{flags} doctor")));
    let line = text.lines().find(|line| line.starts_with(&format!("fail  {check} ")));
    assert!(code == 1 && line.is_some_and(|line| line.contains(expected)), "{flags}: {text}");
    let (code, text) = outcome(&mut tesserad(&format!("{flags} --check-config")));
    assert!((code != 0) == fails_check_config && text.contains(expected), "{flags}: {text}");
}

fn assert_no_start(flags: &str) {
    assert_eq!(Server::launch(tesserad(flags)).await_exit().code(), Some(71), "{flags}");
}

#[test]
fn a_port_that_cannot_be_had_fails() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(path("socket")).unwrap();
    std::fs::write(path("plain"), "").unwrap();
    let [tcp, udp] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    for (flags, expected) in [
        (format!("-p {tcp}"), "is taken by operations"),
        (format!("-U {udp}"), "(UDP) is taken by operations"),
        (format!("--set metrics.listen=127.0.0.1:{tcp}"), "is taken by operations"),
        (format!("-s {}", path("socket")), "socket is taken by operations"),
        (format!("-s {}", path("plain")), "is not a socket"),
        (format!("-s {}", path(&"s".repeat(108))), "too long"),
        (format!("-l 127.0.0.9:{tcp} --set metrics.listen=127.0.0.9:{tcp}"), "on both"),
    ] {
        assert_caught(&flags, "ports", expected, true);
        assert_no_start(&flags);
    }
}

#[test]
fn a_file_that_cannot_be_written_fails() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(path("plain"), "").unwrap();
    std::fs::create_dir(path("odd.lock")).unwrap();
    std::fs::create_dir(path("closed")).unwrap();
    std::fs::set_permissions(path("closed"), Permissions::from_mode(0o555)).unwrap();
    // Root may write anywhere, so it has to become somebody else.
    let user = if nix::unistd::geteuid().is_root() { "-u nobody" } else { "-u absent-user" };
    for (flags, expected) in [
        (format!("-e {}", path("absent/cache")), "No such file"),
        (format!("-e {}", path("plain/cache")), "Not a directory"),
        (format!("-e {}", path("odd")), "odd.lock"),
        (format!("{user} -e {}", path("closed/cache")), "Permission denied"),
        (format!("-s {}", path("absent/socket")), "No such file"),
        (format!("{user} -s {}", path("closed/socket")), "Permission denied"),
    ] {
        assert_caught(&flags, "files", expected, true);
        assert_no_start(&flags);
    }
    assert_caught(&format!("-P {}", path("absent/pid")), "files", "process.pid_file", false);
    assert_caught(&format!("--set cores.arbiter={}", path("absent")), "files", "arbiter", false);
}

#[test]
fn an_unknown_user_is_named() {
    // Anybody but root stays who they are, and so can start the server.
    let expected = if nix::unistd::geteuid().is_root() { 64 } else { 0 };
    for tool in ["doctor", "--check-config"] {
        let (code, text) = outcome(&mut tesserad(&format!("-u absent-user {tool}")));
        assert!(code == expected && text.contains("no such user"), "{tool}: {text}");
    }
}

#[test]
fn the_running_server_is_not_in_its_own_way() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let files = format!("memory.file = {:?}\nprocess.pid_file = {:?}", path("cache"), path("pid"));
    let flags = format!("--config {}", path("a.toml"));
    for listener in [String::new(), format!("-s {}", path("socket"))] {
        std::fs::write(path("a.toml"), &files).unwrap();
        let server = Server::start(&format!("{flags} {listener}"));
        let listener =
            server.addresses.first().map_or(listener, |one| format!("-p {}", one.port()));
        for (flags, expected) in [
            (format!("{flags} {listener} --check-config"), "is valid"),
            (format!("{flags} {listener} doctor"), "is held by this server"),
            (format!("{listener} doctor"), "warn  ports"),
            (format!("-e {} doctor", path("cache")), "warn  files"),
        ] {
            let (code, text) = outcome(&mut tesserad(&flags));
            assert!(code == 0 && text.contains(expected), "{flags}: {text}");
        }
    }
    // A killed server has left its socket behind.
    let (code, text) = outcome(&mut tesserad(&format!("-s {} doctor", path("socket"))));
    assert!(code == 0 && text.contains("ok    ports"), "{text}");
}
