//! Upgrades that do not happen, and leave the server as it was.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use nix::sys::signal::{Signal, kill};

use crate::load::await_child;
use crate::support::upgrading::Upgrading;
use crate::support::{BINARY, FORCED_TO_FLASH, driver_flags};
use crate::{count_hits, fill};

fn replace_binary(upgrading: &Upgrading, script: Option<&str>) {
    let path = upgrading.path("tesserad");
    _ = fs::remove_file(&path);
    if let Some(script) = script {
        // Another process writes it, or a child of this one might hold it open for writing.
        let write = ["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\""];
        assert!(Command::new("sh").args(write).arg(&path).arg(script).status().unwrap().success());
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn the_old_server_goes_on_and_says_why() {
    let upgrading = Upgrading::start(&format!("-e restart {FORCED_TO_FLASH}"));
    let (mut client, pid) = (upgrading.server.connect(), upgrading.pid());
    fill(&mut client, 1000);
    let mut assert_refused = |cause: &str| {
        let refusal = upgrading.upgrade().unwrap_err();
        assert!(refusal.contains(cause) && refusal.contains("the server goes on"), "{refusal}");
        assert_eq!((count_hits(&mut client, 0..1000), upgrading.pid()), (1000, pid));
    };
    for (toml, cause) in [
        ("memory.limti = 3", "did you mean memory.limit?"),
        ("memory.max_item_size = \"8 MiB\"", "takes a restart"),
        ("cores.arbiter = \"missing\"\nreactors.cpus = \"9999\"", "reactors.cpus"),
    ] {
        upgrading.configure(toml);
        assert_refused(cause);
    }
    upgrading.configure("upgrade.timeout_ms = 300");
    assert!(
        Command::new(BINARY).args(["reload", &pid.to_string()]).output().unwrap().status.success()
    );
    for (script, cause) in [(None, "cannot start"), (Some("exec sleep 60"), "does not answer")] {
        replace_binary(&upgrading, script);
        assert_refused(cause);
    }
    upgrading.configure("");
    assert!(
        Command::new(BINARY).args(["reload", &pid.to_string()]).output().unwrap().status.success()
    );
    replace_binary(&upgrading, Some("exit 3"));
    assert_refused("exit status: 3");

    replace_binary(&upgrading, None);
    symlink(BINARY, upgrading.path("tesserad")).unwrap();
    upgrading.upgrade().unwrap();
    assert_eq!(count_hits(&mut client, 0..1000), 1000);
}

#[test]
fn a_second_upgrade_is_refused_during_the_first() {
    let upgrading = Upgrading::start("");
    replace_binary(&upgrading, Some("exec sleep 60"));
    kill(upgrading.pid(), Signal::SIGUSR2).unwrap();
    let successor = await_child(upgrading.pid()).unwrap();
    assert!(upgrading.upgrade().unwrap_err().contains("another upgrade is under way"));
    kill(successor, Signal::SIGKILL).unwrap();
    assert_eq!(upgrading.server.connect().ask("mn"), "MN");
}

#[test]
fn a_driver_that_cannot_give_connections_up_refuses() {
    if let Some(flags) = driver_flags("tokio-uring", "a refused upgrade") {
        assert!(Upgrading::start(&flags).upgrade().unwrap_err().contains("tokio-uring"));
    }
}

#[test]
fn a_process_that_the_signal_would_end_does_not_get_it() {
    let mut other = Command::new("sleep").arg("60").spawn().unwrap();
    let output = Command::new(BINARY).args(["upgrade", &other.id().to_string()]).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("is no running Tessera"));
    other.kill().unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&other.wait().unwrap()), Some(9));
}
