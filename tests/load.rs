//! The load generator against the real server. It checks every value, and both keep count.

mod support;

use std::time::Duration;

use support::{PATIENCE, Server};
use tessera_load::{
    Clients, Gaps, Items, Keys, Limit, Pace, Protocol, Session, Sizes, Target, Workload,
};

on_each_driver!(both_sides_count_alike, large_values_arrive_whole_in_a_full_cache);

const PROTOCOLS: [Protocol; 3] = [Protocol::Text, Protocol::Meta, Protocol::Binary];

fn connect(server: &Server, protocol: Protocol) -> Session {
    let target: Target = server.addresses[0].to_string().parse().unwrap();
    let clients =
        Clients { protocol, connections: 5, threads: 2, spins: false, timeout: PATIENCE, seed: 1 };
    Session::connect(&target, clients).unwrap()
}

fn both_sides_count_alike(driver: &str) {
    let server = Server::start(&format!("-t 3 {driver}"));
    let open = Pace::Open { per_second: 20_000.0, gaps: Gaps::Etc, max_in_flight: 16 };
    for protocol in PROTOCOLS {
        for (keys_per_get, pace) in [(1, Pace::Closed), (7, open)] {
            let mut admin = server.connect();
            assert_eq!([admin.ask("flush_all"), admin.ask("stats reset")], ["OK", "RESET"]);
            let (items, keys) =
                (Items::new(Sizes::EtcKeys, Sizes::EtcValues), Keys::parse("zipf:0.9", 20_000));
            let workload = Workload {
                keys_per_get,
                set_share: 0.2,
                ttl_seconds: 1000..=2000,
                depth: 8,
                pace,
                ..Workload::gets(items, keys.unwrap())
            };
            let mut session = connect(&server, protocol);
            let outcome = session.measure(&workload, Limit::Requests(5003), &|_| ()).unwrap();
            let counted =
                ["get_hits", "get_misses", "cmd_set"].map(|name| admin.stat("", name) as u64);
            assert_eq!(
                [outcome.hits, outcome.misses, outcome.sets_stored],
                counted,
                "{protocol:?}"
            );
            assert!(counted.iter().all(|&count| count > 500), "{counted:?}");
            assert_eq!([outcome.answered, outcome.gets.count() + outcome.sets.count()], [5003; 2]);
            assert!(outcome.server_cpu > Some(Duration::ZERO));
        }
    }
}

fn large_values_arrive_whole_in_a_full_cache(driver: &str) {
    let server = Server::start(&format!("-t 2 -m 32 {driver}"));
    let items = Items::new(Sizes::fixed(10), Sizes::Between(1..=1_000_000));
    let gets = Workload::gets(items, Keys::Uniform { count: 150 });
    let workload = Workload { set_share: 0.3, sets_after_miss: true, depth: 3, ..gets };
    for protocol in PROTOCOLS {
        let outcome = connect(&server, protocol).measure(&workload, Limit::Requests(400), &|_| ());
        let outcome = outcome.unwrap();
        assert_eq!(outcome.first_error, None);
        assert!(outcome.hits > 20 && outcome.misses > 20, "{protocol:?}");
    }
    assert!(server.connect().stat("", "evictions") > 0);
}
