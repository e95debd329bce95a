//! Reactors that come and go: with the load, and with what an arbiter grants.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tessera_load::Keys;
use tessera_reactor::{CoreArbiter, CoreGrant, Elastic, Options, ReactorId};
use tessera_sim::{Costs, Mix, Ramp, Traffic, Weight, WireId};

use crate::cache::Cache;

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn the_count_follows_a_ramp_up_and_down_without_oscillating() {
    // A slow machine, so that few requests load it.
    let (socket, forward, serve) = (60_000.0, 1500.0, 500.0);
    let costs =
        Costs { turn: 100.0, get: forward + serve, socket, forward, serve, ..Costs::default() };
    let keys = Keys::Uniform { count: 5000 };
    let mix = Mix {
        options: Options { elastic: Some(Elastic::new(1)), ..tessera_sim::options(4) },
        traffic: Traffic { keys, key_bytes: 10, value_bytes: 10, set_share: 0.0, depth: 1 },
        connections: 100,
        weights: vec![Weight { share: 1.0, keys: 1 }],
        requests_per_second: 600.0,
        warm_up_ns: 0,
        measured_ns: 6_000_000_000,
        seed: 1,
    };
    let forecast = Ramp { mix, peak_requests_per_second: 55_000.0 }.run(&costs);
    assert_eq!(forecast.sizes, [1, 2, 3, 4, 3, 2, 1]);
    assert!(forecast.median_and_p99_ns.is_some(), "it was overloaded");
}

#[derive(Debug, Default)]
struct MockArbiter(Mutex<Grants>);

#[derive(Clone, Debug, Default)]
struct Grants {
    requested: u16,
    granted: u16,
    /// Those from here up to the granted ones are recalled.
    kept: u16,
    released: Vec<u16>,
    is_absent: bool,
}

impl MockArbiter {
    fn grants(&self) -> Grants {
        self.0.lock().unwrap().clone()
    }

    fn change(&self, cache: &mut Cache, change: impl FnOnce(&mut Grants)) {
        change(&mut self.0.lock().unwrap());
        cache.simulation.grants_changed();
        cache.simulation.settle();
    }
}

impl CoreArbiter for MockArbiter {
    fn request(&self, cores: u16) {
        self.0.lock().unwrap().requested = cores;
    }

    fn grant(&self, ReactorId(reactor): ReactorId) -> CoreGrant {
        match self.grants() {
            grants if reactor >= grants.granted || grants.released.contains(&reactor) => {
                CoreGrant::None
            }
            grants if reactor >= grants.kept => CoreGrant::Recalled,
            _ => CoreGrant::Granted { cpu: 10 + usize::from(reactor) },
        }
    }

    fn release(&self, ReactorId(reactor): ReactorId) {
        self.0.lock().unwrap().released.push(reactor);
    }

    fn is_present(&self) -> bool {
        !self.grants().is_absent
    }
}

/// Two reactors that are both wanted from now on for a second, with only the first one's core.
fn wanting_two(connections: usize) -> (Cache, Arc<MockArbiter>, Vec<WireId>) {
    let mock = Arc::new(MockArbiter(Grants { granted: 1, kept: 1, ..Grants::default() }.into()));
    let (arbiter, churn_every_ns) = (Some(mock.clone() as _), Some(1_000_000_000));
    let elastic = Some(Elastic { arbiter, churn_every_ns, ..Elastic::new(1) });
    let mut cache = Cache::with(Options { elastic, ..tessera_sim::options(2) });
    let wires = Vec::from_iter((1..connections).map(|_| cache.simulation.connect()));
    cache.fill("key", 1000, 10, 0);
    assert_eq!(mock.grants().requested, 1);
    cache.wait(1000 * MILLISECOND);
    assert_eq!((mock.grants().requested, cache.by_reactor("active")), (2, vec![1, 0]));
    (cache, mock, wires)
}

#[test]
fn a_reactor_runs_on_a_grant_and_hands_everything_over_on_a_recall() {
    let (mut cache, mock, wires) = wanting_two(2000);
    mock.change(&mut cache, |grants| (grants.granted, grants.kept) = (2, 2));
    assert_eq!(cache.by_reactor("connections"), [1000, 1000]);
    assert_eq!(
        (cache.by_reactor("partitions"), cache.by_reactor("cpu")),
        (vec![8, 8], vec![10, 11])
    );

    mock.change(&mut cache, |grants| grants.kept = 1);
    assert_eq!((mock.grants().released, cache.simulation.active_reactors()), (vec![1], 1));
    assert_eq!(cache.by_reactor("connections"), [2000, 0]);
    assert_eq!((cache.by_reactor("parks"), cache.hits("key", 1000)), (vec![0, 1], 1000));
    assert!(wires.iter().all(|&wire| !cache.simulation.wire(wire).is_closed_by_server()));

    mock.change(&mut cache, |grants| grants.kept = 0);
    assert_eq!((mock.grants().released, cache.hits("key", 1000)), (vec![1, 0], 1000));
}

#[test]
fn a_core_that_is_taken_by_force_parks_its_reactor_and_an_absent_arbiter_none() {
    let (mut cache, mock, _) = wanting_two(2);
    mock.change(&mut cache, |grants| (grants.granted, grants.is_absent) = (0, true));
    cache.wait(100 * MILLISECOND);
    assert_eq!(cache.by_reactor("active"), [1, 1]);
    mock.change(&mut cache, |grants| (grants.granted, grants.is_absent) = (1, false));
    cache.wait(50 * MILLISECOND);
    assert_eq!(cache.simulation.active_reactors(), 1);
}

#[test]
fn the_busy_connections_are_shared_as_well_as_the_quiet() {
    let (mut cache, mock, wires) = wanting_two(41);
    cache.wait(500 * MILLISECOND);
    let busy = Vec::from_iter(wires.into_iter().step_by(2).take(10));
    busy.iter().for_each(|&wire| cache.simulation.wire(wire).send(b"get key1\r\n"));
    cache.simulation.settle();
    mock.change(&mut cache, |grants| (grants.granted, grants.kept) = (2, 2));
    let moved = busy.iter().filter(|&&wire| cache.simulation.wire(wire).reactor() == Some(1));
    assert!((5..=6).contains(&moved.count()));
}

#[test]
fn a_connection_that_cannot_leave_is_still_served_and_leaves_later() {
    let (mut cache, mock, _) = wanting_two(1);
    mock.change(&mut cache, |grants| (grants.granted, grants.kept) = (2, 2));
    let watcher = cache.stall(b"watch deletions\r\n");
    cache.simulation.connect();
    let slow_reader = cache.stall("get key1\r\n".repeat(1000).as_bytes());
    assert_eq!(
        [watcher, slow_reader].map(|one| cache.simulation.wire(one).reactor()),
        [Some(1); 2]
    );

    mock.change(&mut cache, |grants| grants.kept = 1);
    cache.wait(50 * MILLISECOND);
    assert_eq!((mock.grants().released, cache.by_reactor("connections")), (vec![1], vec![2, 2]));
    cache.simulation.wire(slow_reader).window_bytes = None;
    cache.ask("delete key2\r\n");
    cache.wait(1000 * MILLISECOND);
    let [watched, got] = [watcher, slow_reader]
        .map(|one| String::from_utf8(cache.simulation.wire(one).replies.clone()).unwrap());
    assert!(watched.contains("key=key2") && got.matches("END").count() == 1000, "{watched}");
    assert_eq!(cache.by_reactor("connections"), [3, 1]);
}
