//! Each policy's choice, as tables. The connection is on reactor 0.

use tessera_policy::Policy::{BestOfTwo, CpuAffinity, Hybrid, QueueAffinity};
use tessera_policy::Reason::{Affinity, ShorterWait, Stolen};
use tessera_policy::{Candidate, Demand, Gauge, Home, Policy, Sample, Sight};

const ALL: [Policy; 4] = [QueueAffinity, CpuAffinity, BestOfTwo, Hybrid];
const CONNECTION: Demand =
    Demand { reads: 1000.0, bytes: 1e5, keys_parsed: 1000.0, keys_executed: 0.0 };

/// With connections that are all alike, and events of 10 µs.
fn reactor(reactor: u16, connections: u32, busy: f64, wait_us: f64) -> Candidate {
    let demand = Demand { keys_executed: 10_000.0, ..CONNECTION.times(connections.into()) };
    doing(demand, reactor, connections, busy, wait_us)
}

fn doing(demand: Demand, reactor: u16, connections: u32, busy: f64, wait_us: f64) -> Candidate {
    let (queue_length, active) = (wait_us / 10.0, connections.into());
    let sample = Sample { busy, queue_length, service_ns: Some(10_000.0), active, demand };
    Candidate { reactor, connections, gauge: Gauge::steady(sample) }
}

fn stalled(mut candidate: Candidate) -> Candidate {
    candidate.gauge.stalled_ns = 5e8;
    candidate
}

fn home(candidate: Candidate) -> Option<Home> {
    Some(Home { candidate, is_crowded: false, steady_visits: 10, follows: 0 })
}

fn sight(here: Candidate, other: Candidate) -> Sight {
    Sight {
        burden: here.gauge.burden(CONNECTION),
        here,
        home: None,
        drawn: [here, other],
        thief: None,
        may_balance: true,
        by_execution: false,
    }
}

#[test]
fn where_a_connection_moves() {
    let (even, busy) = (reactor(0, 40, 0.4, 8.0), reactor(0, 80, 0.8, 90.0));
    let (peer, light) = (reactor(1, 40, 0.4, 8.0), reactor(1, 10, 0.1, 1.0));
    let away = Sight { home: home(peer), ..sight(even, peer) };
    let with_home = |change: fn(Home) -> Home| Sight { home: away.home.map(change), ..away };
    let robbed = |here, thief| Sight { thief: Some(thief), drawn: [here; 2], ..sight(here, thief) };
    let with = |demand| robbed(doing(demand, 0, 40, 0.8, 9.0), peer);
    let hot = with(Demand { keys_executed: 50_000.0, ..CONNECTION.times(40.0) });
    let alone = robbed(reactor(0, 1, 0.8, 9.0), reactor(1, 0, 0.1, 1.0));
    let faster = with(CONNECTION.times(60.0));
    let eager = faster.here.gauge.burden(CONNECTION.times(5.0));
    let (follows, waits_less) = (Some((1, Affinity)), Some((1, ShorterWait)));
    let (only_cpu, stolen) = ([None, follows, None, None], [Some((1, Stolen)); 4]);
    let by_wait = [None, None, waits_less, waits_less];
    for (case, sight, expected) in [
        ("even", sight(even, peer), [None; 4]),
        ("away from home", away, [None, follows, None, follows]),
        ("a crowded home", with_home(|home| Home { is_crowded: true, ..home }), only_cpu),
        ("a new home", with_home(|home| Home { steady_visits: 2, ..home }), only_cpu),
        ("a restless one", with_home(|home| Home { follows: 1, ..home }), only_cpu),
        ("a slow home", Sight { home: home(reactor(1, 40, 0.8, 90.0)), ..away }, only_cpu),
        ("a full home", Sight { home: home(reactor(1, 46, 0.4, 8.0)), ..away }, only_cpu),
        ("a stalled home", Sight { home: home(stalled(peer)), ..away }, only_cpu),
        ("a much shorter wait", sight(busy, light), by_wait),
        ("less than a move costs", sight(even, light), [None, None, waits_less, None]),
        ("a stalled peer", sight(busy, stalled(light)), [None; 4]),
        ("partitions move", Sight { may_balance: false, ..sight(busy, light) }, [None; 4]),
        ("slow, with as much to do", sight(reactor(0, 40, 0.9, 900.0), peer), [None; 4]),
        ("saturated", sight(reactor(0, 90, 1.0, 900.0), reactor(1, 30, 1.0, 300.0)), by_wait),
        ("a thief", robbed(even, light), stolen),
        ("a stalled thief", robbed(even, stalled(light)), [None; 4]),
        ("one more than the thief", robbed(reactor(0, 41, 0.45, 8.0), peer), [None; 4]),
        ("both idle", robbed(reactor(0, 40, 0.02, 0.2), reactor(1, 0, 0.0, 0.0)), [None; 4]),
        ("as many, served faster", faster, [None; 4]),
        ("one of them asks far more often", Sight { burden: eager, ..faster }, stolen),
        (
            "as many, with more keys",
            with(Demand { keys_parsed: 9e4, ..CONNECTION.times(40.0) }),
            stolen,
        ),
        (
            "alone, and lately slow",
            Sight { burden: alone.here.gauge.burden(CONNECTION.times(0.3)), ..alone },
            [None; 4],
        ),
        ("a hot partition that may move", hot, [None; 4]),
        ("one that cannot", Sight { by_execution: true, ..hot }, stolen),
    ] {
        assert_eq!(ALL.map(|policy| policy.reconsider(&sight)), expected, "{case}");
    }
}

#[test]
fn where_a_new_connection_goes() {
    const ROTATION: u16 = 9;
    let (emptiest, near) = (reactor(0, 38, 0.4, 8.0), reactor(1, 40, 0.4, 8.0));
    let (quick, slow) = (reactor(2, 44, 0.4, 2.0), reactor(3, 40, 0.9, 90.0));
    let crowded = home(near).map(|home| Home { is_crowded: true, ..home });
    let (full, stuck) = (reactor(2, 60, 0.1, 1.0), stalled(near));
    for (case, home, drawn, expected) in [
        ("no home", None, [near, emptiest], [ROTATION, ROTATION, 0, 0]),
        ("a home", home(near), [quick, slow], [ROTATION, 1, 2, 1]),
        ("a crowded home", crowded, [quick, slow], [ROTATION, 1, 2, 0]),
        ("a slow home", home(slow), [quick, slow], [ROTATION, 3, 2, 2]),
        ("the quick one has many", home(slow), [full, slow], [ROTATION, 3, 3, 3]),
        ("a stalled home", home(stuck), [stuck, full], [ROTATION, 1, 2, 2]),
    ] {
        let placed = ALL.map(|policy| policy.place(ROTATION, emptiest, home, drawn));
        assert_eq!(placed, expected, "{case}");
    }
}
