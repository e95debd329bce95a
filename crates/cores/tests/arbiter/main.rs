//! The client against the real arbiter. `tests/deploy/cpusets` covers what needs root.

mod bad_input;
mod support;

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use support::{Arbiter, PATIENCE, Sitter, eventually, priority};
use tessera_cores::Client;
use tessera_cores::SeatState::{Granted, Recalled, Unmanaged};

const NEVER_FORCE: &str = "--grace-ms=600000";
const FORCED: usize = 6;

#[test]
fn the_lowest_seat_gets_the_core_and_everything_goes_back() {
    let Some(arbiter) = Arbiter::start(&[NEVER_FORCE]) else { return };
    let cpu = arbiter.cpu;
    let client = Client::connect(&arbiter.socket, 2, || {}).unwrap();
    let [first, second] = [0, 1].map(|index| Sitter::new(client.seat(index)));
    assert!(client.is_connected() && !client.is_exclusive());
    assert!(arbiter.log().contains("cores are not exclusive"));
    assert_eq!(first.seat.wait(Duration::from_millis(20)), Unmanaged);

    client.request(usize::MAX, priority(0));
    assert_eq!(first.seat.wait(Duration::MAX), Granted { cpu });
    assert_eq!((first.cpus(), second.seat.state()), (vec![cpu], Unmanaged));
    assert!(!second.cpus().contains(&cpu));

    client.request(0, priority(0));
    eventually("it goes back with no recall", || first.seat.state() == Unmanaged);
    eventually("the thread is free", || first.has_all_cpus());

    client.request(1, priority(0));
    assert_eq!(first.seat.wait(PATIENCE), Granted { cpu });
    drop(first);
    assert_eq!(second.seat.wait(PATIENCE), Granted { cpu }, "the first thread has exited");

    drop(client);
    assert_eq!(second.seat.state(), Unmanaged);
    eventually("the client is forgotten", || arbiter.column(0).is_empty());
    assert!(second.has_all_cpus());
}

#[test]
fn a_higher_priority_gets_the_core_once_it_is_released() {
    let Some(arbiter) = Arbiter::start(&[NEVER_FORCE]) else { return };
    let (cpu, (changed, changes)) = (arbiter.cpu, channel());
    let client = Client::connect(&arbiter.socket, 1, move || _ = changed.send(())).unwrap();
    let low = Sitter::new(client.seat(0));
    client.request(1, priority(1));
    changes.recv_timeout(PATIENCE).unwrap();
    assert_eq!(low.seat.state(), Granted { cpu });

    let (rival, high) = arbiter.client(0);
    rival.request_levels(&[(1, priority(2)), (3, priority(0))]);
    changes.recv_timeout(PATIENCE).unwrap();
    assert_eq!((low.seat.state(), high.seat.state()), (Recalled { cpu }, Unmanaged));
    assert_eq!(arbiter.column(3), ["1@1", "1@2,3@0"]);
    low.seat.release();
    assert_eq!(low.seat.state(), Unmanaged);
    assert_eq!(high.seat.wait(PATIENCE), Granted { cpu });
    assert!(!low.cpus().contains(&cpu));
    assert_eq!(arbiter.column(FORCED), ["0", "0"]);
}

#[test]
fn a_core_is_taken_by_force_and_a_late_release_does_nothing() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let cpu = arbiter.cpu;
    let (_client, low) = arbiter.client(1);
    assert_eq!(low.seat.wait(PATIENCE), Granted { cpu });
    let start = Instant::now();
    let (rival, high) = arbiter.client(2);
    assert_eq!(high.seat.wait(PATIENCE), Granted { cpu });
    assert!(start.elapsed() >= Duration::from_millis(10));
    assert!(low.seat.state() == Unmanaged && !low.cpus().contains(&cpu));
    assert_eq!(arbiter.column(FORCED), ["1", "0"]);

    drop(rival);
    assert_eq!(low.seat.wait(PATIENCE), Granted { cpu });
    low.seat.release();
    assert_eq!(low.seat.state(), Granted { cpu });
}

#[test]
fn a_cap_on_priority_holds() {
    let cap = format!("--allow={},priority=1", nix::unistd::geteuid());
    let Some(arbiter) = Arbiter::start(&[&cap]) else { return };
    let (_first, holder) = arbiter.client(1);
    holder.seat.wait(PATIENCE);
    let _second = arbiter.client(7);
    eventually("both have asked", || arbiter.column(3) == ["1@1", "1@7"]);
    assert_eq!(holder.seat.state(), Granted { cpu: arbiter.cpu });
}

#[test]
fn a_client_outlives_the_arbiter_and_restates_its_wishes() {
    let Some(mut arbiter) = Arbiter::start(&[]) else { return };
    let cpu = arbiter.cpu;
    let (client, sitter) = arbiter.client(3);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        assert_eq!(sitter.seat.wait(PATIENCE), Granted { cpu });
        let is_clean = arbiter.end(signal).success();
        assert_eq!((is_clean, arbiter.socket.exists()), (signal == Signal::SIGTERM, !is_clean));
        eventually("the client notices", || !client.is_connected());
        assert!(sitter.seat.state() == Unmanaged && sitter.has_all_cpus());
        arbiter.start_again();
    }
    assert_eq!(sitter.seat.wait(PATIENCE), Granted { cpu });

    // A thread that went to sleep under one arbiter is woken by the next.
    client.request(0, priority(3));
    eventually("the core is back", || sitter.seat.state() == Unmanaged);
    let seat = sitter.seat.clone();
    let (woken, wakes) = channel();
    std::thread::spawn(move || woken.send(seat.wait(Duration::MAX)));
    assert!(wakes.recv_timeout(Duration::from_millis(50)).is_err());
    arbiter.end(Signal::SIGKILL);
    client.request(1, priority(3));
    arbiter.start_again();
    assert_eq!(wakes.recv_timeout(PATIENCE), Ok(Granted { cpu }));
}

#[test]
fn requests_do_not_wait_for_a_stopped_arbiter_and_the_last_one_counts() {
    let Some(arbiter) = Arbiter::start(&[]) else { return };
    let (client, _sitter) = arbiter.client(0);
    arbiter.signal(Signal::SIGSTOP);
    (0..20_000).for_each(|round| client.request(round % 2, priority(0)));
    client.request(9, priority(4));
    arbiter.signal(Signal::SIGCONT);
    eventually("it has arrived", || arbiter.column(3) == ["9@4"]);
}
