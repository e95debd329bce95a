//! Each policy's choice, as tables. The connection is on reactor 0.

use tessera_policy::Policy::{BestOfTwo, CpuAffinity, Hybrid, QueueAffinity};
use tessera_policy::Reason::{Affinity, ShorterWait, Stolen};
use tessera_policy::{Candidate, Demand, Gauge, Nearest, Observation, Policy, Sample};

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

fn nearest(candidate: Candidate) -> Option<Nearest> {
    Some(Nearest { candidate, is_crowded: false, steady_reviews: 10, follows: 0 })
}

fn observed(here: Candidate, other: Candidate) -> Observation {
    Observation {
        load: here.gauge.connection_load(CONNECTION),
        here,
        nearest: None,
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
    let away = Observation { nearest: nearest(peer), ..observed(even, peer) };
    let with_nearest =
        |change: fn(Nearest) -> Nearest| Observation { nearest: away.nearest.map(change), ..away };
    let with_thief =
        |here, thief| Observation { thief: Some(thief), drawn: [here; 2], ..observed(here, thief) };
    let with = |demand| with_thief(doing(demand, 0, 40, 0.8, 9.0), peer);
    let hot = with(Demand { keys_executed: 50_000.0, ..CONNECTION.times(40.0) });
    let alone = with_thief(reactor(0, 1, 0.8, 9.0), reactor(1, 0, 0.1, 1.0));
    let faster = with(CONNECTION.times(60.0));
    let eager = faster.here.gauge.connection_load(CONNECTION.times(5.0));
    let (follows, waits_less) = (Some((1, Affinity)), Some((1, ShorterWait)));
    let (only_cpu, stolen) = ([None, follows, None, None], [Some((1, Stolen)); 4]);
    let by_wait = [None, None, waits_less, waits_less];
    for (case, observed, expected) in [
        ("even", observed(even, peer), [None; 4]),
        ("away from the nearest reactor", away, [None, follows, None, follows]),
        (
            "a crowded nearest reactor",
            with_nearest(|nearest| Nearest { is_crowded: true, ..nearest }),
            only_cpu,
        ),
        (
            "a new nearest reactor",
            with_nearest(|nearest| Nearest { steady_reviews: 2, ..nearest }),
            only_cpu,
        ),
        (
            "one that has changed before",
            with_nearest(|nearest| Nearest { follows: 1, ..nearest }),
            only_cpu,
        ),
        (
            "a slow nearest reactor",
            Observation { nearest: nearest(reactor(1, 40, 0.8, 90.0)), ..away },
            only_cpu,
        ),
        (
            "a full nearest reactor",
            Observation { nearest: nearest(reactor(1, 46, 0.4, 8.0)), ..away },
            only_cpu,
        ),
        (
            "a stalled nearest reactor",
            Observation { nearest: nearest(stalled(peer)), ..away },
            only_cpu,
        ),
        ("a much shorter wait", observed(busy, light), by_wait),
        ("less than a move costs", observed(even, light), [None, None, waits_less, None]),
        ("a stalled peer", observed(busy, stalled(light)), [None; 4]),
        ("partitions move", Observation { may_balance: false, ..observed(busy, light) }, [None; 4]),
        ("slow, with as much to do", observed(reactor(0, 40, 0.9, 900.0), peer), [None; 4]),
        ("saturated", observed(reactor(0, 90, 1.0, 900.0), reactor(1, 30, 1.0, 300.0)), by_wait),
        ("a thief", with_thief(even, light), stolen),
        ("a stalled thief", with_thief(even, stalled(light)), [None; 4]),
        ("one more than the thief", with_thief(reactor(0, 41, 0.45, 8.0), peer), [None; 4]),
        ("both idle", with_thief(reactor(0, 40, 0.02, 0.2), reactor(1, 0, 0.0, 0.0)), [None; 4]),
        ("as many, served faster", faster, [None; 4]),
        ("one of them asks far more often", Observation { load: eager, ..faster }, stolen),
        (
            "as many, with more keys",
            with(Demand { keys_parsed: 9e4, ..CONNECTION.times(40.0) }),
            stolen,
        ),
        (
            "alone, and lately slow",
            Observation { load: alone.here.gauge.connection_load(CONNECTION.times(0.3)), ..alone },
            [None; 4],
        ),
        ("a hot partition that may move", hot, [None; 4]),
        ("one that cannot", Observation { by_execution: true, ..hot }, stolen),
    ] {
        assert_eq!(ALL.map(|policy| policy.reconsider(&observed)), expected, "{case}");
    }
}

#[test]
fn where_a_new_connection_goes() {
    const ROTATION: u16 = 9;
    let (emptiest, near) = (reactor(0, 38, 0.4, 8.0), reactor(1, 40, 0.4, 8.0));
    let (quick, slow) = (reactor(2, 44, 0.4, 2.0), reactor(3, 40, 0.9, 90.0));
    let crowded = nearest(near).map(|nearest| Nearest { is_crowded: true, ..nearest });
    let (full, stuck) = (reactor(2, 60, 0.1, 1.0), stalled(near));
    for (case, nearest, drawn, expected) in [
        ("no nearest reactor", None, [near, emptiest], [ROTATION, ROTATION, 0, 0]),
        ("a nearest reactor", nearest(near), [quick, slow], [ROTATION, 1, 2, 1]),
        ("a crowded nearest reactor", crowded, [quick, slow], [ROTATION, 1, 2, 0]),
        ("a slow nearest reactor", nearest(slow), [quick, slow], [ROTATION, 3, 2, 2]),
        ("the quick one has many", nearest(slow), [full, slow], [ROTATION, 3, 3, 3]),
        ("a stalled nearest reactor", nearest(stuck), [stuck, full], [ROTATION, 1, 2, 2]),
    ] {
        let placed = ALL.map(|policy| policy.place(ROTATION, emptiest, nearest, drawn));
        assert_eq!(placed, expected, "{case}");
    }
}
