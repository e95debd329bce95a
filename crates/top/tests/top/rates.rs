//! Rates across restarts, upgrades and `stats reset`.

use std::collections::BTreeMap;
use std::time::Duration;

use tessera_top::model::{Reading, TimedStats};

use crate::fixtures::{now, stats, unread};

#[test]
fn only_counters_that_continue_give_a_rate() {
    for (second, expected) in [
        ("pid 1,uptime 52,cmd_get 1200,cmd_set 120", Some(110.0)),
        ("pid 1,uptime 52,cmd_get 5,cmd_set 0", None),
        ("pid 1,uptime 52,cmd_get 1200,cmd_set 0", None),
        ("pid 1,uptime 1,cmd_get 9000,cmd_set 900", None),
        ("pid 2,uptime 52,cmd_get 9000000000,cmd_set 900", None),
    ] {
        let (mut server, start) = (unread("a"), now());
        for (list, seconds) in [("pid 1,uptime 50,cmd_get 1000,cmd_set 100", 0), (second, 2)] {
            let general =
                TimedStats { stats: stats(list), at: start + Duration::from_secs(seconds) };
            server.record(Reading { general, groups: BTreeMap::new() });
        }
        assert_eq!(server.rates.map(|rates| rates.requests_per_second), expected, "{second}");
    }
}
