//! Random clients against real reactors, with random scheduling, split reads and sends, rings of
//! two slots, and clients that reset with requests in flight, in any mode, and with or without
//! priorities, borrowing, forced moves and forced resizes. Borrowers lose their CPU at random. A
//! failure names its seed.

mod client;
mod script;

use std::num::NonZeroU16;
use std::time::Duration;

use fastrand::Rng;
use tessera_reactor::{Elastic, PartitionMode, Priority, Scheduling, SteeringMode};
use tessera_sim::Simulation;

use crate::client::{ScriptedClient, SeenCounts};
use crate::script::Role;

const SEEDS: u64 = 450;
/// Reactors also wake each second, which would hide a lost wakeup.
const DEADLINE_NS: u64 = 900_000_000;

#[test]
fn replies_agree_with_a_plain_map_and_keep_their_order() {
    let mut roles = vec![Role::Publisher, Role::Observer, Role::Observer];
    roles.extend([Role::Private, Role::Counter, Role::Private].repeat(3));
    (0..SEEDS).for_each(|seed| run(seed, 64 << 20, &roles));
}

#[test]
fn flush_and_stats_keep_their_place_in_a_pipeline() {
    (0..SEEDS).for_each(|seed| run(seed, 64 << 20, &[Role::Alone]));
}

#[test]
fn under_eviction_every_write_is_stored_and_no_read_is_stale() {
    (0..SEEDS / 3).for_each(|seed| run(seed, 1 << 20, &[Role::Evicted; 7]));
}

fn run(seed: u64, memory_bytes: usize, roles: &[Role]) {
    let outcome = std::panic::catch_unwind(|| play(&mut Rng::with_seed(seed), memory_bytes, roles));
    assert!(outcome.is_ok(), "replay with seed {seed}");
}

fn play(rng: &mut Rng, memory_bytes: usize, roles: &[Role]) {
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

    while !(clients.is_empty() && waiting.is_empty()) {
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
        simulation.now_ns += 500;
        assert!(simulation.now_ns < DEADLINE_NS, "the server has stopped making progress");
    }

    slow_borrowers.into_iter().for_each(|give_back| simulation.wake_any(give_back()));
    simulation.pass(Duration::from_millis(50));
    let last = simulation.connect();
    simulation.wire(last).send(b"stats reactors\r\n");
    simulation.settle();
    let stats = String::from_utf8_lossy(&simulation.wire(last).replies).into_owned();
    let sum = |name| -> u64 {
        let values = stats.lines().filter_map(|line| line.split_once(name));
        values.map(|(_, value)| value.parse::<u64>().unwrap()).sum()
    };
    assert_eq!(sum("_connections "), 1, "a closed connection lingers");
    assert_eq!(sum("_received "), sum("_executed "), "a request was dropped");
}
