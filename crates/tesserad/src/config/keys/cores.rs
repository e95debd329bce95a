//! How many cores the server uses, and the arbiter that grants them.

use super::{Key, integer, one, or_auto, switch, text};
use crate::config::values::{ReactorCount, auto_or, number};

pub const KEYS: &[Key] = &[
    switch!("cores.elastic", cores.is_elastic),
    integer!("cores.min", cores.min, 1..=ReactorCount::MAX, "1 to 512"),
    Key {
        name: "cores.max",
        allowed: "auto, or 1 to 512",
        set: |config, text| {
            let max = auto_or(text, |text| number(text, 1..=ReactorCount::MAX));
            max.map(|max| config.cores.max = max)
        },
        show: |config| or_auto(config.cores.max.map(|max| max as i64)),
    },
    text!("cores.arbiter", cores.arbiter, "the path of tessera-arbiter's socket, or \"\" for none"),
    integer!("cores.priority", cores.priority, 0..=7, "0 to 7, which is the highest"),
    Key {
        name: "cores.load_factor",
        allowed: "0.5 to 1000",
        set: |config, text| {
            number(text, 0.5..=1000.0).map(|given| config.cores.tuning.load_factor = given)
        },
        show: |config| one(config.cores.tuning.load_factor),
    },
    integer!("cores.interval_ms", cores.tuning.interval_ms, 20..=60_000, "20 to 60000"),
    integer!("cores.hysteresis", cores.tuning.hysteresis, 0..=45, "0 to 45, in percent of a core"),
    switch!("cores.churn", cores.churn),
];
