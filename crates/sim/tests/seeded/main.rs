//! Random clients against real reactors, with random scheduling, split reads and sends, rings of
//! two slots, and clients that reset with requests in flight, in any mode, and with or without
//! priorities, borrowing, forced moves and forced resizes. Borrowers lose their CPU at random. With
//! flash, the disk finishes its operations late and in any order. Namespaces change at random. A
//! failure names its seed.

mod client;
mod script;

use std::num::NonZeroU16;
use std::time::Duration;

use fastrand::Rng;
use tessera_reactor::{Elastic, Namespace, PartitionMode, Priority, Scheduling, SteeringMode};
use tessera_sim::{Fault, Simulation};

use crate::client::{ScriptedClient, SeenCounts};
use crate::script::Role;

const SEEDS: u64 = 450;
/// Reactors also wake each second, which would hide a lost wakeup.
const DEADLINE_NS: u64 = 900_000_000;

const SEGMENT_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flash {
    None,
    /// Every value goes there at once.
    Forced,
    /// It has so many segments, and takes what memory cannot hold.
    Sound(usize),
    /// The same, and some of its operations go wrong.
    Faulty(usize),
}

fn mixed_roles() -> Vec<Role> {
    let mut roles = vec![Role::Publisher, Role::Observer, Role::Observer];
    roles.extend([Role::Private, Role::Counter, Role::Private].repeat(3));
    roles
}

#[test]
fn replies_agree_with_a_plain_map_and_keep_their_order() {
    run(SEEDS, 64 << 20, Flash::None, &mixed_roles(), &["get_flushed"]);
}

#[test]
fn flush_and_stats_keep_their_place_in_a_pipeline() {
    run(SEEDS, 64 << 20, Flash::None, &[Role::Alone], &[]);
}

#[test]
fn under_eviction_every_write_is_stored_and_no_read_is_stale() {
    run(SEEDS / 3, 1 << 20, Flash::None, &[Role::Evicted; 7], &["evictions"]);
}

#[test]
fn every_command_works_on_values_that_are_forced_to_flash() {
    let seen = [
        "get_extstore",
        "get_aborted_extstore",
        "recache_from_extstore",
        "extstore_compact_rescues",
    ];
    run(SEEDS / 5, 64 << 20, Flash::Forced, &mixed_roles(), &seen);
    run(SEEDS / 5, 64 << 20, Flash::Forced, &[Role::Alone], &seen[..1]);
}

#[test]
fn nothing_is_lost_while_flash_has_room() {
    let seen = ["get_extstore", "flash_write_waits", "extstore_compact_rescues"];
    run(SEEDS / 5, 1 << 20, Flash::Sound(32), &[Role::Spilled; 7], &seen);
}

#[test]
fn flash_that_is_full_fails_or_corrupts_gives_no_wrong_value() {
    run(SEEDS / 10, 1 << 20, Flash::Sound(8), &[Role::Evicted; 7], &["extstore_page_evictions"]);
    let seen =
        ["badcrc_from_extstore", "flash_read_errors", "flash_write_errors", "flash_bypassed"];
    run(SEEDS / 5, 1 << 20, Flash::Faulty(24), &[Role::Evicted; 7], &seen);
}

/// The figures of `stats` that are `seen` must rise above zero for some seed.
fn run(seeds: u64, memory_bytes: usize, flash: Flash, roles: &[Role], seen: &[&str]) {
    let each = (0..seeds).map(|seed| {
        let play = || play(&mut Rng::with_seed(seed), memory_bytes, flash, roles);
        std::panic::catch_unwind(play).unwrap_or_else(|_| panic!("replay with seed {seed}"))
    });
    let stats: String = each.collect();
    seen.iter().for_each(|name| assert!(sum(&stats, &format!(" {name} ")) > 0, "no {name}"));
}

fn sum(stats: &str, name: &str) -> u64 {
    let values = stats.lines().filter_map(|line| line.split_once(name));
    values.map(|(_, value)| value.parse::<u64>().unwrap()).sum()
}

fn fault(rng: &mut Rng) -> Option<Fault> {
    let faults = [Fault::Lie, Fault::Flip(rng.usize(..)), Fault::Flip(rng.usize(..)), Fault::Error];
    // After a failed write the disk is left alone, so those are rare.
    faults
        .get(rng.usize(..60))
        .copied()
        .map(|one| if rng.u8(..8) == 0 { Fault::Short } else { one })
}

fn namespaces(rng: &mut Rng, memory_bytes: usize) -> Vec<Namespace> {
    let prefixes = ["client", "client1:", "client2:1", "client4", "data"];
    let namespace = |prefix: &str| {
        let reserve_bytes = rng.usize(..2) * memory_bytes / 10;
        rng.bool().then(|| Namespace { prefix: prefix.as_bytes().into(), reserve_bytes })
    };
    prefixes.into_iter().filter_map(namespace).collect()
}

/// Gives `stats` at the end.
fn play(rng: &mut Rng, memory_bytes: usize, flash: Flash, roles: &[Role]) -> String {
    let reactors = rng.u16(1..=4);
    let partitions = reactors * rng.u16(1..=4);
    let mode = PartitionMode::NAMED[rng.usize(..5).saturating_sub(2)].1;
    let mut simulation = Simulation::new(tessera_reactor::Options {
        listeners: tessera_sim::listeners(Priority::BOTH[rng.usize(..2)]),
        scheduling: Scheduling { churn: rng.bool(), rtfreq: 100_000, ..Scheduling::default() },
        partitions: NonZeroU16::new(partitions).unwrap(),
        reactor_groups: mode.groups(reactors, 2),
        steering: if rng.u8(..4) == 0 { SteeringMode::Eventfd } else { SteeringMode::Adaptive },
        churn: rng.bool(),
        elastic: rng.bool().then(|| Elastic { churn_every_ns: Some(300_000), ..Elastic::new(1) }),
        memory_bytes,
        flash: match flash {
            Flash::None => None,
            Flash::Forced => Some(tessera_sim::flash(512, SEGMENT_BYTES, 8 << 20).churning()),
            Flash::Sound(segments) | Flash::Faulty(segments) => {
                Some(tessera_sim::flash(segments, SEGMENT_BYTES, memory_bytes))
            }
        },
        max_item_bytes: script::MAX_ITEM_BYTES,
        ring_slots: 2,
        hash_seed: rng.u64(..),
        ..tessera_sim::options(reactors)
    });
    let mut seen = SeenCounts::default();
    let mut clients = vec![ScriptedClient::new(Role::Setup, 0, rng, &mut simulation)];
    let mut waiting = roles.iter().zip(1..).collect::<Vec<_>>();
    // Uneven odds keep some reactors far behind, which fills the rings.
    let odds: Vec<_> = (0..reactors).map(|_| [2, 30, 100][rng.usize(..3)]).collect();
    let mut is_set_up = false;
    // In the shared modes, a reactor would wait for the lock, and this thread with it.
    let has_slow_borrowers = mode == PartitionMode::SharedNothing && rng.u8(..4) > 0;
    let (control, mut slow_borrowers) = (simulation.admission().control_handle(), Vec::new());

    let changes_namespaces = rng.bool();
    simulation.holds_disk = |_| true;
    let disk_odds = if flash == Flash::None { 0 } else { [3, 30, 100][rng.usize(..3)] };
    while !(clients.is_empty() && waiting.is_empty()) {
        let held = simulation.held_disk_operations().len();
        if held > 0 && rng.u8(..100) < disk_odds {
            let fault = matches!(flash, Flash::Faulty(_)).then(|| fault(rng)).flatten();
            simulation.finish_disk(rng.usize(..held), fault);
        }
        is_set_up |= clients.is_empty();
        if is_set_up && rng.u8(..8) == 0 {
            let arrival = waiting.pop();
            clients.extend(
                arrival.map(|(&role, id)| ScriptedClient::new(role, id, rng, &mut simulation)),
            );
        }
        clients.retain_mut(|client| client.step(rng, &mut simulation, &mut seen));
        for (reactor, &odds) in odds.iter().enumerate() {
            if rng.u8(..100) < odds && simulation.is_runnable(reactor) {
                simulation.turn(reactor, |bytes| match rng.u8(..4) {
                    0 => rng.usize(1..=bytes.min(8)),
                    1 => rng.usize(1..=bytes),
                    _ => bytes,
                });
            }
        }
        if has_slow_borrowers && rng.u8(..16) == 0 {
            slow_borrowers.extend(control.borrow_partition(rng.u16(..partitions)));
        }
        for give_back in slow_borrowers.extract_if(.., |_| rng.u8(..24) == 0) {
            simulation.wake_any(give_back());
        }
        if changes_namespaces && rng.u16(..300) == 0 {
            simulation.wake_any(control.set_namespaces(&namespaces(rng, memory_bytes)));
        }
        simulation.now_ns += 500;
        assert!(simulation.now_ns < DEADLINE_NS, "the server has stopped making progress");
    }

    slow_borrowers.into_iter().for_each(|give_back| simulation.wake_any(give_back()));
    simulation.holds_disk = |_| false;
    let held = simulation.held_disk_operations().len();
    (0..held).for_each(|_| simulation.finish_disk(0, None));
    simulation.pass(Duration::from_millis(50));
    // A sweep that eviction began ends in the next second, and the last one comes after a rest.
    for _ in 0..2 {
        simulation.now_ns += 7_000_000_000;
        simulation.pass(Duration::from_millis(5));
    }
    let last = simulation.connect();
    let mut ask = |request: &[u8]| {
        simulation.wire(last).send(request);
        simulation.settle();
        String::from_utf8(std::mem::take(&mut simulation.wire(last).replies)).unwrap()
    };
    let stats = ask(b"stats reactors\r\n");
    assert_eq!(sum(&stats, "_connections "), 1, "a closed connection lingers");
    assert_eq!(sum(&stats, "_received "), sum(&stats, "_executed "), "a request was dropped");
    let (stats, by_namespace) = (ask(b"stats\r\n"), ask(b"stats namespaces\r\n"));
    assert_eq!(sum(&stats, " prefix_flushes_pending "), 0, "a prefix flush was never swept");
    if by_namespace != "END\r\n" {
        assert_eq!(sum(&by_namespace, ":items "), sum(&stats, " curr_items "));
        assert_eq!(sum(&by_namespace, ":bytes "), sum(&stats, " bytes "));
    }
    ask(b"flush_all\r\nstats\r\n");
    simulation.pass(Duration::from_secs(1));
    simulation.wire(last).send(b"stats\r\n");
    simulation.settle();
    let flushed = String::from_utf8_lossy(&simulation.wire(last).replies);
    assert_eq!(sum(&flushed, " extstore_bytes_used "), 0, "a value was never released");
    stats
}
