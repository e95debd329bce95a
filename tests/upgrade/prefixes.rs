//! A prefix flush holds for items that come from a restart file, an upgrade or a source.

use nix::sys::signal::Signal;

use crate::support::upgrading::Upgrading;
use crate::support::{Client, FORCED_TO_FLASH, Server, eventually};
use crate::{count_hits, fill};

const ITEMS: usize = 20_000;
/// The keys whose number begins with the digit 1, and then with the digit 2.
const FLUSHED: [usize; 2] = [11_111, 1111];

fn fill_with_chosen_ids(client: &mut Client) {
    fill(client, ITEMS);
    for (key, id) in [("k1-low", 1), ("k1-high", u64::MAX), ("k2-low", 1), ("k2-high", u64::MAX)] {
        assert_eq!(client.ask(&format!("ms {key} 1 E{id}\r\nv")), "HD");
    }
}

/// With the first prefix flushed before the items came, it flushes the second.
fn check_both_flushes(client: &mut Client) {
    assert_eq!(client.ask("mg k2-high c"), format!("HD c{}", u64::MAX));
    assert_eq!(client.ask("flush_prefix k2"), "OK");
    assert_eq!(client.set("k2-later", b"v"), "STORED");
    for _ in ["while they arrive", "when all have arrived and are swept"] {
        for key in ["k1-low", "k1-high", "k2-low", "k2-high"] {
            assert_eq!(client.get(key), None, "{key}");
        }
        assert_eq!(count_hits(client, 0..ITEMS), ITEMS - FLUSHED[0] - FLUSHED[1]);
        assert!(client.get("k2-later").is_some());
        eventually("warming and sweeping end", || {
            let stats = client.stats("");
            stats["warm_state"] != "running" && stats["prefix_flushes_pending"] == "0"
        });
    }
    assert_eq!(client.stat("", "curr_items") as usize, ITEMS - FLUSHED[0] - FLUSHED[1] + 1);
}

/// The second flush has to wait for its sweep, so it is still pending when the items leave.
fn flush_first_prefix(client: &mut Client) {
    assert_eq!([client.ask("flush_prefix none"), client.ask("flush_prefix k1")], ["OK"; 2]);
}

#[test]
fn across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("-t 2 -e {}", folder.path().join("cache").display());
    let server = Server::start(&flags);
    let mut client = server.connect();
    fill_with_chosen_ids(&mut client);
    flush_first_prefix(&mut client);
    assert!(server.stop(Signal::SIGUSR1).success());
    check_both_flushes(&mut Server::start(&flags).connect());
}

#[test]
fn across_an_upgrade() {
    for flags in ["", FORCED_TO_FLASH] {
        let upgrading = Upgrading::start(flags);
        let mut client = upgrading.server.connect();
        fill_with_chosen_ids(&mut client);
        let old_pid = client.stat("", "pid");
        std::thread::scope(|threads| {
            flush_first_prefix(&mut client);
            threads.spawn(|| upgrading.upgrade_to_shape(2));
            while client.stat("", "pid") == old_pid {}
            check_both_flushes(&mut client);
        });
    }
}

#[test]
fn while_warming() {
    let source = Server::start("");
    fill_with_chosen_ids(&mut source.connect());
    let flags = "-t 3 --set warm.rate=5000 --set warm.timeout_ms=30000";
    let server = Server::start(&format!("--set warm.from={} {flags}", source.address(0)));
    let mut client = server.connect();
    flush_first_prefix(&mut client);
    // Warming gives its items new ids.
    assert_eq!(client.ask(&format!("ms k2-high 1 E{}\r\nv", u64::MAX)), "HD");
    check_both_flushes(&mut client);
}
