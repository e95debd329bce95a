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
        set: |config, text| Address::parse_or_off(text).map(|address| config.metrics = address),
        show: |config| one(config.metrics.as_ref().map_or("off".into(), Address::to_string)),
    },
];
