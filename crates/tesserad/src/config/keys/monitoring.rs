//! What the server tells about itself.

use super::{Key, integer, one, one_of};
use crate::config::Address;
use crate::config::values::{choice, name_of, number};

const LOG_FORMATS: &[(&str, bool)] = &[("text", false), ("json", true)];

pub const KEYS: &[Key] = &[
    integer!("log.verbosity", verbosity, 0..=255, "0, 1, or 2 to 255, which are alike"),
    one_of!("log.format", logs_json, LOG_FORMATS, "text, json"),
    Key {
        name: "metrics.listen",
        allowed: "off, or a host name or address with a port, such as \"127.0.0.1:9150\"",
        set: |config, text| {
            let is_host_and_port = |one: &Address| {
                one.port.is_some()
                    && one.tls.is_none()
                    && one.protocol.is_none()
                    && one.tag.is_none()
            };
            config.metrics = match text {
                "" | "off" | "false" => None,
                _ => Some(Address::parse(text).filter(is_host_and_port)?),
            };
            Some(())
        },
        show: |config| one(config.metrics.as_ref().map_or("off".into(), Address::to_string)),
    },
];
