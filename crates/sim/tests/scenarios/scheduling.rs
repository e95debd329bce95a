//! Where connections go, and that they come to rest.

use std::time::Duration;

use tessera_load::Keys;
use tessera_reactor::{Options, Policy, Scheduling};
use tessera_sim::{Costs, Mix, MixForecast, Traffic, Weight, WireId};

use crate::cache::Cache;

fn forecast(policy: Policy, stealing: bool, weights: &[(f64, usize)]) -> MixForecast {
    // A slow machine, so that few requests load it.
    let (socket, forward, serve) = (60_000.0, 1500.0, 500.0);
    let costs =
        Costs { turn: 100.0, get: forward + serve, socket, forward, serve, ..Costs::default() };
    mix(policy, stealing, weights).run(&costs)
}

fn mix(policy: Policy, stealing: bool, weights: &[(f64, usize)]) -> Mix {
    let scheduling = Scheduling { policy, stealing, ..Scheduling::default() };
    let keys = Keys::Uniform { count: 5000 };
    Mix {
        options: Options { scheduling, ..tessera_sim::options(4) },
        traffic: Traffic { keys, key_bytes: 10, value_bytes: 10, set_share: 0.0, depth: 1 },
        connections: 100,
        weights: weights.iter().map(|&(share, keys)| Weight { share, keys }).collect(),
        requests_per_second: 20_000.0,
        warm_up_ns: 4_000_000_000,
        measured_ns: 2_000_000_000,
        seed: 1,
    }
}

#[test]
fn balancing_evens_out_heavy_connections() {
    let mix = [(94.0, 1), (6.0, 400)];
    let fixed = forecast(Policy::QueueAffinity, false, &mix);
    assert!(fixed.busy_spread > 0.3 && fixed.migrations == 0, "{fixed:?}");
    for (policy, stealing, at_most) in [
        (Policy::Hybrid, true, 0.1),
        (Policy::QueueAffinity, true, 0.1),
        (Policy::BestOfTwo, false, 0.25),
    ] {
        let balanced = forecast(policy, stealing, &mix);
        assert!(balanced.busy_spread < at_most, "{policy:?}: {balanced:?}");
    }
}

#[test]
fn on_uniform_load_connections_come_to_rest() {
    for (policy, at_most) in [(Policy::Hybrid, 0), (Policy::BestOfTwo, 2)] {
        let outcome = forecast(policy, true, &[(1.0, 10)]);
        assert!(
            outcome.migrations <= at_most && outcome.busy_spread < 0.1,
            "{policy:?}: {outcome:?}"
        );
    }
}

#[test]
fn uneven_execution_is_left_to_partitions_while_they_can_move() {
    let costs =
        Costs { turn: 100.0, get: 5000.0, socket: 40_000.0, serve: 5000.0, ..Costs::default() };
    let [partitions, connections] = [true, false].map(|rebalance| {
        let mut mix = mix(Policy::QueueAffinity, true, &[(1.0, 10)]);
        (mix.options.rebalance, mix.options.hot_keys) = (rebalance, false);
        (mix.traffic.keys, mix.warm_up_ns) = (Keys::Uniform { count: 40 }, 0);
        mix.run(&costs)
    });
    assert!(partitions.migrations == 0, "{partitions:?}");
    assert!(connections.migrations > 5, "{connections:?}");
}

/// Connects one client for each receive source of the first list, and later changes their sources
/// to those of the second. Gives the reactors that they were on each time.
fn follow(scheduling: Scheduling, sources: [&[u32]; 2]) -> ([Vec<usize>; 2], Cache) {
    let mut cache = Cache::with(Options { scheduling, ..tessera_sim::options(3) });
    let wires = Vec::from_iter(
        sources[0].iter().map(|&source| cache.simulation.connect_to(0, Some(source))),
    );
    let placements = sources.map(|sources| {
        for (&wire, &source) in wires.iter().zip(sources).cycle().take(20 * wires.len()) {
            cache.simulation.wire(wire).receive_source = Some(source);
            cache.simulation.wire(wire).send(b"get key\r\n");
            cache.wait(Duration::from_millis(120) / wires.len() as u32);
        }
        let reactor = |&wire: &WireId| cache.simulation.wire(wire).reactor().unwrap();
        wires.iter().map(reactor).collect()
    });
    (placements, cache)
}

#[test]
fn connections_follow_their_packets() {
    // CPU 3 has no reactor, and two are equally near to it.
    let nearest_reactors = vec![vec![0], vec![1], vec![2], vec![1, 2]];
    for (policy, sources, expected) in [
        (Policy::CpuAffinity, [[2, 2, 0], [1, 0, 0]], [[2, 2, 0], [1, 0, 0]]),
        (Policy::CpuAffinity, [[3, 3, 0], [3, 3, 3]], [[1, 2, 0], [1, 2, 1]]),
        (Policy::Hybrid, [[2, 1, 0], [1, 0, 2]], [[2, 1, 0], [1, 0, 2]]),
        (Policy::Hybrid, [[2, 1, 0], [1, 1, 1]], [[2, 1, 0], [2, 1, 0]]),
        (Policy::QueueAffinity, [[2, 2, 2], [0, 0, 0]], [[1, 2, 0], [1, 2, 0]]),
    ] {
        let scheduling = Scheduling {
            policy,
            nearest_reactors: nearest_reactors.clone(),
            ..Scheduling::default()
        };
        assert_eq!(
            follow(scheduling, [&sources[0], &sources[1]]).0,
            expected,
            "{policy:?}, {sources:?}"
        );
    }
}

#[test]
fn receive_queues_are_paired_with_reactors() {
    let scheduling =
        Scheduling { policy: Policy::CpuAffinity, napi_ids: 2, ..Scheduling::default() };
    let (placements, mut cache) = follow(scheduling, [&[8200, 8195, 8200], &[8195, 8195, 8300]]);
    assert_eq!(placements, [[0, 1, 0], [1, 1, 0]]);
    assert_eq!(
        ["unexpected_napi_ids", "round_robin_fallback"].map(|name| cache.stat("", name)),
        [1, 1]
    );
}

#[test]
fn a_client_that_does_not_read_is_still_read_from() {
    let scheduling = Scheduling { churn: true, ..Scheduling::default() };
    let mut cache = Cache::with(Options { scheduling, ..tessera_sim::options(2) });
    cache.fill("large", 1, 3000, 0);
    let sets =
        String::from_iter((0..50).map(|key| format!("set quiet{key} 0 0 1 noreply\r\nv\r\n")));
    cache.stall(format!("{}{sets}", "get large0\r\n".repeat(10)).as_bytes());
    cache.wait(Duration::from_millis(100));
    assert_eq!(cache.hits("quiet", 50), 50);
}
