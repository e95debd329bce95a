//! The flash tier.

use super::{Key, integer, one, switch};
use crate::config::FlashFile;
use crate::config::values::number;

pub const KEYS: &[Key] = &[
    Key {
        name: "flash.files",
        allowed: "a list of FILE:SIZE, where SIZE has a unit and is 4 MiB to 127 TiB, \
                  such as \"/mnt/ssd/cache:100G\"",
        set: |config, text| FlashFile::parse_list(text).map(|list| config.flash.files = list),
        show: |config| one(Vec::from_iter(config.flash.files.iter().map(FlashFile::to_string))),
    },
    integer!("flash.item_size", flash.tuning.item_bytes, 0..=u32::MAX, "a number of bytes"),
    Key {
        name: "flash.item_age",
        allowed: "never, or a number of seconds",
        set: |config, text| {
            let age = if text == "never" { None } else { Some(text.parse().ok()?) };
            config.flash.tuning.item_age = age;
            Some(())
        },
        show: |config| config.flash.tuning.item_age.map_or_else(|| one("never"), one),
    },
    switch!("flash.recache", flash.tuning.recaches),
    Key {
        name: "flash.compact_below",
        allowed: "0 to 1",
        set: |config, text| {
            number(text, 0.0..=1.0).map(|share| config.flash.tuning.compact_below = share)
        },
        show: |config| one((f64::from(config.flash.tuning.compact_below) * 1e3).round() / 1e3),
    },
    switch!("flash.direct_io", flash.direct_io),
    integer!("flash.timeout_ms", flash.timeout_ms, 10..=600_000, "10 to 600000"),
    switch!("flash.churn", flash.churn),
];
