//! Each key is linearizable in every mode, while partitions and connections move, keys are
//! replicated, owners begin and cease to lend, reactors are parked, and values go to flash and back
//! all the time.

mod checker;
mod session;
#[path = "../support/mod.rs"]
mod support;

use std::io::Read;
use std::num::NonZeroU16;
use std::sync::atomic::AtomicU64;

use fastrand::Rng;
use tessera_reactor::{Elastic, Options, PartitionMode, Priority, Scheduling, SteeringMode};
use tessera_sim::Simulation;

use crate::session::{Session, check};
use crate::support::upgrading::Upgrading;
use crate::support::{Client, FORCED_TO_FLASH, Server, churning_servers, driver_flags};

const CONNECTIONS: usize = 5;
const MAX_DEPTH: usize = 6;

on_each_driver!(over_sockets);

#[test]
fn in_the_simulation() {
    for &(name, mode) in PartitionMode::NAMED {
        for is_lossy in [false, true] {
            let runs = (0..90).map(|seed| simulate(mode, is_lossy, seed));
            let stats: String = runs.collect();
            for (stat, least) in [
                ("partition_moves", 1000),
                ("copy_reads", 1000),
                ("migrations", 1000),
                ("parks", 100),
            ]
            .into_iter()
            .chain([("get_flushed", 100), ("get_extstore", 1000), ("extstore_compact_rescues", 10)])
            .chain((mode == PartitionMode::SharedNothing).then_some(("borrowed", 1000)))
            {
                let counts = stats
                    .lines()
                    .filter_map(|line| line.split_once(stat)?.1.trim().parse::<u64>().ok());
                assert!(counts.sum::<u64>() > least, "hardly any {stat} in {name}");
            }
        }
    }
}

/// Gives `stats reactors` and `stats`.
fn simulate(mode: PartitionMode, is_lossy: bool, seed: u64) -> String {
    let (rng, clock) = (&mut Rng::with_seed(seed), AtomicU64::new(0));
    let (case, reactors) = (format!("seed {seed}, {mode:?}, lossy {is_lossy}"), rng.u16(2..=5));
    let mut simulation = Simulation::new(Options {
        listeners: tessera_sim::listeners(Priority::BOTH[rng.usize(..2)]),
        scheduling: Scheduling { churn: rng.bool(), rtfreq: 100_000, ..Scheduling::default() },
        reactor_groups: mode.groups(reactors, 2),
        partitions: NonZeroU16::new(reactors * rng.u16(1..=2)).unwrap(),
        memory_bytes: 2 << 20,
        churn: true,
        steering: if seed.is_multiple_of(4) {
            SteeringMode::Eventfd
        } else {
            SteeringMode::Adaptive
        },
        elastic: rng.bool().then(|| Elastic { churn_every_ns: Some(200_000), ..Elastic::new(1) }),
        flash: seed.is_multiple_of(3).then(|| {
            let options = tessera_sim::flash(if is_lossy { 32 } else { 512 }, 16 << 10, 2 << 20);
            // Time leaps here, and a read that times out is a miss for an item that stays.
            tessera_flash::Options { timeout_ns: 1 << 50, ..options.churning() }
        }),
        ring_slots: 2,
        hash_seed: seed,
        ..tessera_sim::options(reactors)
    });
    let wires = [(); CONNECTIONS].map(|()| simulation.connect_to(rng.usize(..2), None));
    let mut sessions = wires.map(|_| Session::new(&clock, 400, is_lossy));
    let odds = Vec::from_iter((0..reactors).map(|_| [10, 50, 100][rng.usize(..3)]));
    simulation.holds_disk = |_| true;
    for step in 0.. {
        let held = simulation.held_disk_operations().len();
        if held > 0 && rng.bool() {
            simulation.finish_disk(rng.usize(..held), None);
        }
        assert!(step < 1_000_000, "no progress with {case}");
        for (session, &wire) in sessions.iter_mut().zip(&wires) {
            let wire = simulation.wire(wire);
            session.hear(&std::mem::take(&mut wire.replies));
            for _ in 0..rng.usize(..3).min(MAX_DEPTH - session.in_flight()).min(session.unsent) {
                wire.send(session.request(rng).as_bytes());
            }
        }
        if sessions.iter().all(|session| session.unsent + session.in_flight() == 0) {
            break;
        }
        for (reactor, &odds) in odds.iter().enumerate() {
            if rng.u8(..100) < odds && simulation.is_runnable(reactor) {
                simulation.turn(reactor, |bytes| bytes);
            }
        }
        simulation.now_ns += if is_lossy && rng.u8(..50) == 0 { 300_000_000 } else { 2000 };
    }
    check(&sessions, &case);
    simulation.wire(wires[0]).send(b"stats reactors\r\nstats\r\n");
    simulation.settle();
    String::from_utf8(std::mem::take(&mut simulation.wire(wires[0]).replies)).unwrap()
}

#[test]
fn across_upgrades() {
    for backend in ["io-uring", "epoll"] {
        let Some(driver) = driver_flags(backend, "linearizability across upgrades") else {
            continue;
        };
        for flags in ["", FORCED_TO_FLASH].map(|flags| format!("{driver} {flags}")) {
            let (upgrading, clock, mut upgrades) = (Upgrading::start(&flags), AtomicU64::new(0), 0);
            while upgrades < 20 {
                upgrading.server.connect().ask("flush_all");
                let sessions = std::thread::scope(|threads| {
                    let players = threads.spawn(|| play(&upgrading.server, &clock, false));
                    while !players.is_finished() {
                        upgrading.upgrade_to_shape(upgrades);
                        upgrades += 1;
                    }
                    players.join().unwrap()
                });
                check(&sessions, &format!("{flags}, upgrade {upgrades}"));
            }
        }
    }
}

fn play<'a>(server: &Server, clock: &'a AtomicU64, is_lossy: bool) -> Vec<Session<'a>> {
    let play_one = move |seed| {
        let (client, rng) =
            (Client::connect(server.address(seed as usize)), &mut Rng::with_seed(seed));
        let (mut session, buffer) = (Session::new(clock, 4000, is_lossy), &mut [0; 4096]);
        while session.unsent > 0 {
            let burst = 0..rng.usize(1..=MAX_DEPTH).min(session.unsent);
            client.send(burst.map(|_| session.request(rng)).collect::<String>());
            while session.in_flight() > 0 {
                let count = client.stream().read(buffer).unwrap();
                assert!(count > 0, "the server has closed");
                session.hear(&buffer[..count]);
            }
        }
        session
    };
    std::thread::scope(|threads| {
        let players = (0..CONNECTIONS as u64).map(|seed| threads.spawn(move || play_one(seed)));
        Vec::from_iter(players).into_iter().map(|player| player.join().unwrap()).collect()
    })
}

fn over_sockets(driver: &str) {
    for (mode, is_lossy) in
        churning_servers().flat_map(|mode| [(mode.clone(), false), (mode, true)])
    {
        let flags = format!("{driver} -m 2 {mode}");
        let (server, clock) = (&Server::start_tunnelled(&flags), &AtomicU64::new(0));
        check(&play(server, clock, is_lossy), &format!("{mode}, lossy {is_lossy}"));
        let mut admin = server.connect();
        server.assert_churned(&flags, 10);
        let replica_reads: i64 = admin.by_reactor("copy_reads").iter().sum();
        let has_flash = flags.contains(FORCED_TO_FLASH);
        assert!(
            replica_reads > 10 || !flags.contains("partition.churn") || has_flash,
            "no replicas with {flags}"
        );
        assert_eq!(
            admin.stat("", if has_flash { "extstore_bytes_evicted" } else { "evictions" }) > 0,
            is_lossy
        );
    }
}
