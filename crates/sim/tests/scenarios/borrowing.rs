//! Borrowed partitions, requests that have to wait, and reactors that share their CPUs.

use std::time::Duration;

use fastrand::Rng;
use tessera_reactor::{Options, Priority, SteeringMode};
use tessera_sim::WireId;
use tessera_store::Hasher;

use crate::cache::{Cache, MIB, set};

const MOMENT: Duration = Duration::from_micros(1);

/// The cache's own client is on reactor 0, and further ones follow in rotation.
fn options(reactors: u16) -> Options {
    Options { scheduling: tessera_sim::in_rotation(), ..tessera_sim::spinning(reactors) }
}

/// Partition `p` begins with reactor `p % reactors`.
fn key_in(partition: u16, options: &Options) -> String {
    prefixed_key_in("k", partition, options)
}

fn prefixed_key_in(prefix: &str, partition: u16, options: &Options) -> String {
    let hasher = Hasher::new(options.hash_seed);
    let is_in =
        |key: &String| hasher.hash(key.as_bytes()).partition(options.partitions).0 == partition;
    (0..).map(|number| format!("{prefix}{number}")).find(is_in).unwrap()
}

fn ask_on(cache: &mut Cache, wire: WireId, requests: &str) -> String {
    let own = std::mem::replace(&mut cache.wire, wire);
    let replies = cache.ask(requests);
    cache.wire = own;
    replies
}

fn sum(cache: &mut Cache, name: &str) -> usize {
    cache.by_reactor(name).iter().sum()
}

#[test]
fn under_light_load_no_request_wakes_another_reactor_and_a_reload_changes_that() {
    let mut cache = Cache::with(options(4));
    let control = cache.simulation.admission().control_handle();
    for (mode, borrows) in [
        (SteeringMode::Adaptive, true),
        (SteeringMode::Eventfd, false),
        (SteeringMode::Adaptive, true),
    ] {
        cache.simulation.wake_any(control.set_steering(mode, 0));
        cache.wait(Duration::from_secs(3));
        cache.ask("stats reset\r\n");
        for number in 0..400 {
            assert_eq!(cache.ask(&set(&number.to_string(), 10, 0)), "STORED\r\n");
            cache.wait(Duration::from_micros(100));
        }
        let [wakeups, borrowed, forwarded] =
            ["wakeups", "borrowed", "forwarded"].map(|name| sum(&mut cache, name));
        let (used, unused) = if borrows { (borrowed, forwarded) } else { (forwarded, borrowed) };
        assert!((250..350).contains(&used) && unused == 0, "{mode:?}: {used} {unused}");
        assert_eq!(wakeups < 20, borrows, "{mode:?}: {wakeups}");
    }
}

#[test]
fn a_busy_reactor_gives_away_no_partition_that_it_would_only_borrow_back() {
    let options = Options { hot_keys: false, ..options(2) };
    let gets = [0, 2].map(|id| format!("get {}\r\n", key_in(id, &options))).concat();
    let mut cache = Cache::with(options);
    let control = cache.simulation.admission().control_handle();
    for (mode, lending, moves) in
        [(SteeringMode::Adaptive, [0, 1], false), (SteeringMode::Eventfd, [0, 0], true)]
    {
        cache.simulation.wake_any(control.set_steering(mode, 0));
        // Reactor 0 has requests waiting for a whole second, so it never sleeps.
        cache.simulation.wire(cache.wire).send(gets.repeat(250_000).as_bytes());
        for _ in 0..1000 {
            cache.simulation.now_ns += 1_000_000;
            (0..2).for_each(|reactor| cache.simulation.turn(reactor, |bytes| bytes));
        }
        cache.wait(MOMENT);
        assert_eq!(cache.by_reactor("lending"), lending, "{mode:?}");
        assert_eq!(sum(&mut cache, "partition_moves") > 0, moves, "{mode:?}");
    }
}

#[test]
fn a_borrower_that_loses_its_cpu_delays_only_that_partition() {
    let options = options(2);
    let [held, same_owner, other_owner] = [1, 3, 0].map(|id| key_in(id, &options));
    let mut cache = Cache::with(options);
    let [on_owner, waiting] = [(); 2].map(|()| cache.simulation.connect());
    let control = cache.simulation.admission().control_handle();
    let give_back = control.borrow_partition(1).unwrap();

    let requests = format!("{}get {held}\r\n", set(&held, 1, 0));
    assert_eq!(ask_on(&mut cache, waiting, &requests), "");
    for wire in [cache.wire, on_owner] {
        for key in [&same_owner, &other_owner] {
            assert_eq!(ask_on(&mut cache, wire, &set(key, 1, 0)), "STORED\r\n");
        }
    }
    // The owner has asked for it, so nobody can slip in between this borrower and the owner.
    let owner = give_back();
    assert!(owner.is_some() && control.borrow_partition(1).is_none());
    cache.simulation.wake_any(owner);
    let expected = format!("STORED\r\nVALUE {held} 0 1\r\nv\r\nEND\r\n");
    assert_eq!(ask_on(&mut cache, waiting, ""), expected);
    assert!(control.borrow_partition(1).is_some());
}

#[test]
fn a_partition_that_comes_back_between_the_two_passes_of_a_turn_is_used_at_once() {
    let options = Options { listeners: tessera_sim::listeners(Priority::High), ..options(2) };
    let key = key_in(0, &options);
    let mut cache = Cache::with(options);
    let [_, urgent] = [(); 2].map(|()| cache.simulation.connect_to(1, None));
    cache.wait(MOMENT);
    let control = cache.simulation.admission().control_handle();
    let (mut give_back, mut reads) = (control.borrow_partition(0), 0);

    cache.simulation.wire(urgent).send(format!("get {key}\r\n").as_bytes());
    cache.simulation.wire(cache.wire).send(b"get");
    cache.simulation.turn(0, |bytes| {
        reads += 1;
        give_back.take_if(|_| reads == 2).map(|give_back| give_back());
        bytes
    });
    assert!(give_back.is_none());
    assert_eq!(ask_on(&mut cache, urgent, ""), "END\r\n");
}

#[test]
fn clients_of_both_priorities_that_share_a_hot_key_all_get_their_replies() {
    for seed in 0..200 {
        let (listeners, rng) = (tessera_sim::listeners(Priority::High), &mut Rng::with_seed(seed));
        let mut cache = Cache::with(Options { listeners, hash_seed: seed, ..options(2) });
        cache.ask(&set("hot", 1, 0));
        let wires = [(); 12].map(|()| cache.simulation.connect_to(rng.usize(..2), None));
        let gets = wires.map(|wire| {
            let gets = rng.usize(1..900);
            for _ in 0..gets {
                let request = match rng.u8(..100) {
                    0 => "touch hot 0 noreply\r\nget hot\r\n",
                    1..30 => "get cold\r\n",
                    _ => "get hot\r\n",
                };
                cache.simulation.wire(wire).send(request.as_bytes());
            }
            gets
        });
        cache.wait(Duration::from_millis(10));
        let answered = wires.map(|wire| ask_on(&mut cache, wire, "").matches("END").count());
        assert_eq!(answered, gets, "seed {seed}");
    }
}

#[test]
fn a_request_that_could_borrow_does_not_overtake_one_that_was_forwarded() {
    let options = options(2);
    let key = key_in(1, &options);
    let mut cache = Cache::with(options);
    cache.ask(&set(&key, 0, 0));
    let append = |letter| format!("append {key} 0 0 1\r\n{letter}\r\n");
    let control = cache.simulation.admission().control_handle();

    // Only the origin takes turns, so the first request is still in the ring.
    let give_back = control.borrow_partition(1).unwrap();
    cache.simulation.wire(cache.wire).send(append('a').as_bytes());
    cache.simulation.turn(0, |bytes| bytes);
    assert_eq!(give_back(), None);
    cache.simulation.wire(cache.wire).send(append('b').as_bytes());
    (0..3).for_each(|_| cache.simulation.turn(0, |bytes| bytes));

    assert_eq!(cache.wait(MOMENT), "STORED\r\n".repeat(2));
    assert_eq!(cache.ask(&format!("get {key}\r\n")), format!("VALUE {key} 0 2\r\nab\r\nEND\r\n"));
    assert_eq!([sum(&mut cache, "forwarded"), sum(&mut cache, "borrowed")], [1, 3]);
}

#[test]
fn a_write_that_waits_for_memory_holds_up_no_other_clients_get() {
    let options = Options { memory_bytes: 4 * MIB, ..options(2) };
    let (key, partitions) = (key_in(0, &options), options.partitions.get());
    let absent = prefixed_key_in("absent", 0, &options);
    let mut cache = Cache::with(options);
    let [_, writer] = [(); 2].map(|()| cache.simulation.connect());
    cache.fill("old", 8000, 1000, 0);

    // Nothing can be evicted but from one partition, so writes to that soon find no memory.
    let control = cache.simulation.admission().control_handle();
    let held = Vec::from_iter((1..partitions).map(|id| control.borrow_partition(id).unwrap()));
    let grow = format!("{}append {key} 0 0 1\r\nv\r\n", set(&key, 900_000, 0));
    let replies = ask_on(&mut cache, writer, &grow);
    assert!(replies.matches("STORED").count() < 2, "the write did not have to wait");
    assert_eq!(cache.ask(&format!("get {absent}\r\n")), "END\r\n");

    held.into_iter().for_each(|give_back| cache.simulation.wake_any(give_back()));
    cache.wait(Duration::from_millis(20));
    assert_eq!(replies + &ask_on(&mut cache, writer, ""), "STORED\r\n".repeat(2));
}

#[test]
fn only_a_reactor_that_was_pinned_by_default_floats_and_it_pins_again() {
    for may_float in [true, false] {
        let reactor_cpus = vec![Some(4), Some(5)];
        let mut cache = Cache::with(Options { reactor_cpus, may_float, ..options(2) });
        let cpus = |cache: &mut Cache| {
            let stats = cache.ask("stats reactors\r\n");
            Vec::from_iter(
                stats.lines().filter_map(|line| line.split_once("_cpu ")?.1.parse().ok()),
            )
        };
        for _ in 0..5 {
            cache.simulation.add_run_queue_time(1, Duration::from_millis(300));
            cache.wait(Duration::from_secs(1));
        }
        let while_shared: Vec<i32> = cpus(&mut cache);
        assert_eq!(while_shared, [4, if may_float { -1 } else { 5 }]);
        cache.wait(Duration::from_secs(10));
        assert_eq!(cpus(&mut cache), [4, 5]);
        assert_eq!(cache.by_reactor("run_queue_us"), [0, 1_500_000]);
    }
}
