//! Warming from another server, and from the process before an upgrade.

use super::{Key, integer, one, text};
use crate::config::Address;
use crate::config::values::number;

pub const KEYS: &[Key] = &[
    Key {
        name: "warm.from",
        allowed: "off, or a host name or address with a port, such as \"10.0.0.7:11211\"",
        set: |config, text| {
            let is_a_host =
                |from: &Option<Address>| from.as_ref().is_none_or(|one| one.host != "*");
            Address::parse_or_off(text).filter(is_a_host).map(|from| config.warm.from = from)
        },
        show: |config| one(config.warm.from.as_ref().map_or("off".into(), Address::to_string)),
    },
    Key {
        name: "warm.rate",
        allowed: "unlimited, or a number of items a second",
        set: |config, text| {
            let is_unlimited = ["unlimited", "0"].contains(&text);
            config.warm.rate = if is_unlimited { None } else { Some(number(text, 1..=u32::MAX)?) };
            Some(())
        },
        show: |config| config.warm.rate.map_or_else(|| one("unlimited"), one),
    },
    integer!("warm.timeout_ms", warm.timeout_ms, 10..=600_000, "10 to 600000"),
    integer!("warm.limit_seconds", warm.limit_seconds, 1..=1_000_000, "1 to 1000000"),
    text!("warm.auth_file", warm.auth_file, "a file with a line USER:PASSWORD"),
    text!("warm.ca_cert", warm.ca_cert, "a PEM file"),
    text!("warm.client_cert", warm.client_cert, "a PEM file with a certificate and its key"),
    integer!("upgrade.timeout_ms", upgrade_timeout_ms, 100..=600_000, "100 to 600000"),
];
