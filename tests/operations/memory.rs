//! `-m` against what the host and the process's limits allow.

use tempfile::NamedTempFile;

use crate::support::{Server, tesserad_under};
use crate::tools::{outcome, run};

#[test]
fn more_than_the_machine_has_gets_a_warning() {
    const WARNING: &str = "will be killed or swapped out as it fills; lower -m to";
    assert!(!Server::start("-m 64").take_log().contains(WARNING));
    // No host that runs these tests has that much.
    assert!(Server::start("-m 4t").take_log().contains(WARNING));
    let (code, text) = run("--check-config -l 127.0.0.1 -p -1 -m 4t");
    assert!(code == 0 && text.contains(WARNING), "{text}");

    let file = NamedTempFile::new().unwrap();
    let flags = format!("-t 1 --set partition.count=2048 --config {}", file.path().display());
    let mut server = Server::start(&flags);
    std::fs::write(&file, "memory.limit = '4t'").unwrap();
    assert_eq!(run(&format!("reload {}", server.pid())).0, 0);
    server.await_log(WARNING);
}

#[test]
fn a_limit_on_mappings_that_cannot_hold_the_cache_is_named() {
    for (limit, name) in [("-v 204800", "`ulimit -v`"), ("-d 204800", "`ulimit -d`")] {
        for (flags, code, expected) in [
            ("-m 190", 64, "lower -m to"),
            ("-m 190 --check-config", 64, "lower -m to"),
            ("-m 64 -t 64", 64, "lower -t"),
            ("-m 190 doctor", 1, "fail  address_space"),
            ("-m 64 --check-config", 0, "stalled clients could abort the server"),
            ("-m 64 doctor", 0, "warn  address_space"),
            ("-m 64 -c 100 doctor", 0, "ok    address_space"),
        ] {
            let (found, text) = outcome(&mut tesserad_under(limit, &format!("-t 2 {flags}")));
            let is_named = text.contains(expected) && text.contains(name);
            assert!(found == code && is_named, "{limit} {flags}: {found} {text}");
        }
    }
}

#[test]
fn the_largest_cache_that_a_limit_admits_can_be_filled() {
    for limit in ["-v 204800", "-d 204800"] {
        let (_, refusal) = outcome(&mut tesserad_under(limit, "-t 4 -m 1g"));
        let advice = refusal.split_once("lower -m to ").expect(&refusal).1;
        let mib: i64 = advice.split(' ').next().unwrap().parse().unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("memory.limit = {mib}")).unwrap();
        let flags = format!("-t 4 --config {}", file.path().display());
        let server = Server::spawn(tesserad_under(limit, &flags));

        let mut clients = Vec::from_iter((0..200).map(|_| server.connect()));
        for key in 0..12 * mib as usize {
            assert_eq!(
                clients[key % 200].set(&key.to_string(), &[0; 100_000]),
                "STORED",
                "{limit}"
            );
        }
        assert!(clients[0].stat("", "bytes") > (mib << 20) * 3 / 4, "{limit}");

        std::fs::write(&file, format!("memory.limit = {}", mib + 1)).unwrap();
        let (code, text) = run(&format!("reload {}", server.pid()));
        assert!(code == 64 && text.contains("of address space"), "{text}");
    }
}
