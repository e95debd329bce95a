//! A listener of high priority on saturated reactors. Time is counted in requests served.

use tessera_reactor::{Listener, Options, Priority, ReactorId, Scheduling};
use tessera_sim::{Simulation, WireId};

use crate::cache::set;

const MISS: &[u8] = b"END\r\n";
const DEPTH: usize = 32;
const NORMAL: usize = 0;
const HIGH: usize = 1;
/// High priority, on the first reactor.
const PROBE: usize = 2;

struct Flood {
    simulation: Simulation,
    /// With their listeners.
    wires: Vec<(WireId, usize)>,
    /// By listener.
    answered: [usize; 2],
}

impl Flood {
    fn new(reactors: u16, rtshare: u8, connections: [usize; 2]) -> Self {
        let mut listeners = tessera_sim::listeners(Priority::High);
        listeners.push(Listener { pin: Some(ReactorId(0)), ..listeners[HIGH].clone() });
        let mut simulation = Simulation::new(Options {
            listeners,
            scheduling: Scheduling { rtshare, rtfreq: 5000, ..Scheduling::default() },
            hot_keys: false,
            ..tessera_sim::options(reactors)
        });
        let listeners = [NORMAL, HIGH].into_iter().flat_map(|one| [one].repeat(connections[one]));
        let wires = Vec::from_iter(listeners.map(|one| (simulation.connect_to(one, None), one)));
        simulation.settle();
        wires.iter().for_each(|&(wire, _)| simulation.wire(wire).send(&gets(DEPTH)));
        Self { simulation, wires, answered: [0; 2] }
    }

    /// One turn of each reactor.
    fn turn(&mut self) {
        (0..self.simulation.reactors()).for_each(|one| self.simulation.turn(one, |bytes| bytes));
        for &(wire, listener) in &self.wires {
            let wire = self.simulation.wire(wire);
            if wire.replies.len() == DEPTH * MISS.len() {
                wire.replies.clear();
                wire.send(&gets(DEPTH));
                self.answered[listener] += DEPTH;
            }
        }
    }
}

fn gets(count: usize) -> Vec<u8> {
    (0..count).flat_map(|key| format!("get {key}\r\n").into_bytes()).collect()
}

#[test]
fn a_request_of_high_priority_overtakes_in_the_turn_on_the_ring_and_at_the_owner() {
    const CONNECTIONS: usize = 600;
    for reactors in [1, 3] {
        let mut flood = Flood::new(reactors, 75, [CONNECTIONS, 0]);
        let probe = flood.simulation.connect_to(PROBE, None);
        (0..100).for_each(|_| flood.turn());
        for key in 0..50 {
            let before = flood.answered[NORMAL];
            flood.simulation.wire(probe).send(format!("get probe{key}\r\n").as_bytes());
            (0..reactors.min(2)).for_each(|_| flood.turn());
            assert_eq!(std::mem::take(&mut flood.simulation.wire(probe).replies), MISS);
            let share = (flood.answered[NORMAL] - before) as f64 / (CONNECTIONS * DEPTH) as f64;
            assert!(share < 0.08 * f64::from(reactors), "turns are not short: {share}");
        }
        assert!(flood.answered[NORMAL] > 2 * CONNECTIONS * DEPTH);
    }
}

#[test]
fn large_replies_that_nobody_reads_hold_up_no_other_client_for_long() {
    let mut flood = Flood::new(1, 100, [0, 100]);
    let [writer, reader] =
        [HIGH, NORMAL].map(|listener| flood.simulation.connect_to(listener, None));
    flood.simulation.wire(writer).send(set("large", 1_000_000, 0).as_bytes());
    flood.simulation.settle();
    for _ in 0..20 {
        let stalled = flood.simulation.connect_to(NORMAL, None);
        flood.simulation.wire(stalled).window_bytes = Some(0);
        flood.simulation.wire(stalled).send(b"get large\r\n");
        (0..40).for_each(|_| flood.turn());
    }
    flood.simulation.wire(reader).send(&gets(1));
    (0..40).for_each(|_| flood.turn());
    assert_eq!(flood.simulation.wire(reader).replies, MISS);
}

#[test]
fn a_flood_of_high_priority_leaves_the_others_their_share() {
    for (reactors, rtshare, expected) in
        [(1, 75, 0.25), (1, 10, 0.9), (1, 100, 0.01), (3, 75, 0.25), (3, 30, 0.7)]
    {
        let mut flood = Flood::new(reactors, rtshare, [(300.0 * expected) as usize + 20, 300]);
        (0..1000).for_each(|_| flood.turn());
        flood.answered = [0; 2];
        (0..2000).for_each(|_| flood.turn());
        let share = flood.answered[NORMAL] as f64 / flood.answered.iter().sum::<usize>() as f64;
        assert!((share / expected - 1.0).abs() < 0.15, "{share} at {rtshare} on {reactors}");
    }
}
