//! Every configuration key: what it allows, how it is read, and how it is printed.

use tessera_host::Cpus;
use toml::Value;

use super::values::{self, Address, BACKENDS, ReactorCount, STEERING_MODES, Size};
use super::values::{auto_or, choice, number};
use super::{Config, LISTENER_ADDRESS};

pub struct Key {
    pub name: &'static str,
    pub allowed: &'static str,
    /// `None` if the text is not allowed.
    pub set: fn(&mut Config, &str) -> Option<()>,
    /// One value for each line to print.
    pub show: fn(&Config) -> Vec<Value>,
}

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub const KEYS: &[Key] = &[
    Key {
        name: "network.port",
        allowed: "1 to 65535, 0 for none, or -1 for any free port",
        set: |config, text| number(text, -1..=65535).map(|port| config.port = port),
        show: |config| if config.has_default_listener() { one(config.port) } else { Vec::new() },
    },
    Key {
        name: "network.listen",
        allowed: "a list of host names or addresses, each with or without a port, \
                  such as \"127.0.0.1\" or \"[::1]:11212\"",
        set: |config, text| Address::parse_list(text).map(|list| config.listen = list),
        show: |config| {
            let list: Vec<_> = config.listen.iter().map(Address::to_string).collect();
            if config.has_default_listener() { one(list) } else { Vec::new() }
        },
    },
    Key {
        name: "network.backlog",
        allowed: "1 to 2147483647",
        set: |config, text| number(text, 1..=i32::MAX).map(|count| config.backlog = count),
        show: |config| one(config.backlog),
    },
    Key {
        name: "network.max_connections",
        allowed: "1 to 2147483647",
        set: |config, text| {
            number(text, 1..=i32::MAX as u64).map(|count| config.max_connections = count)
        },
        show: |config| one(config.max_connections as i64),
    },
    Key {
        name: "memory.limit",
        allowed: "1 MiB to 16 TiB, as a number of MiB or with a unit, such as 512MB or \"1 GiB\"",
        set: |config, text| Size::parse(text, MIB, MIB..=16 << 40).map(|size| config.memory = size),
        show: |config| one(config.memory.to_string()),
    },
    Key {
        name: "memory.max_item_size",
        allowed: "1 KiB to 1 GiB, as a number of bytes or with a unit, such as 512k or \"2 MiB\"",
        set: |config, text| Size::parse(text, 1, KIB..=1 << 30).map(|size| config.max_item = size),
        show: |config| one(config.max_item.to_string()),
    },
    Key {
        name: "memory.evictions",
        allowed: "true, false",
        set: |config, text| text.parse().ok().map(|on| config.evictions = on),
        show: |config| one(config.evictions),
    },
    Key {
        name: "io.backend",
        allowed: "auto, io-uring, tokio-uring, epoll",
        set: |config, text| {
            auto_or(text, |text| choice(text, BACKENDS)).map(|backend| config.backend = backend)
        },
        show: |config| or_auto(config.backend.map(|backend| backend.to_string())),
    },
    Key {
        name: "reactors.count",
        allowed: "auto, all, or 1 to 512",
        set: |config, text| auto_or(text, ReactorCount::parse).map(|count| config.reactors = count),
        show: |config| match config.reactors {
            Some(ReactorCount::Exactly(count)) => one(count as i64),
            Some(ReactorCount::OnePerCpu) => one("all"),
            None => one("auto"),
        },
    },
    Key {
        name: "reactors.cpus",
        allowed: "auto, or a list of CPU numbers below 1024, such as \"2-7,10\"",
        set: |config, text| auto_or(text, Cpus::parse).map(|cpus| config.cpus = cpus),
        show: |config| or_auto(config.cpus.as_ref().map(Cpus::to_string)),
    },
    Key {
        name: "reactors.pin",
        allowed: "auto, true, false",
        set: |config, text| auto_or(text, |text| text.parse().ok()).map(|pin| config.pin = pin),
        show: |config| or_auto(config.pin),
    },
    Key {
        name: "reactors.sched_fifo",
        allowed: "true, false",
        set: |config, text| text.parse().ok().map(|on| config.sched_fifo = on),
        show: |config| one(config.sched_fifo),
    },
    Key {
        name: "partition.mode",
        allowed: "shared-nothing",
        set: |_, text| (text == "shared-nothing").then_some(()),
        show: |_| one("shared-nothing"),
    },
    Key {
        name: "partition.count",
        allowed: "auto, or 1 to 16384",
        set: |config, text| {
            auto_or(text, |text| number(text, 1..=16384)).map(|count| config.partitions = count)
        },
        show: |config| or_auto(config.partitions.map(i64::from)),
    },
    Key {
        name: "steering.mode",
        allowed: "adaptive, eventfd, busy-poll",
        set: |config, text| choice(text, STEERING_MODES).map(|mode| config.steering = mode),
        show: |config| one(values::steering_name(config.steering)),
    },
    Key {
        name: "steering.spin_us",
        allowed: "0 to 1000000",
        set: |config, text| number(text, 0..=1_000_000).map(|us| config.spin_us = us),
        show: |config| one(config.spin_us),
    },
    Key {
        name: "steering.ring_slots",
        allowed: "1 to 4096",
        set: |config, text| number(text, 1..=4096).map(|slots| config.ring_slots = slots),
        show: |config| one(config.ring_slots as i64),
    },
    Key {
        name: "process.user",
        allowed: "the name of a user",
        set: |config, text| (!text.contains('\0')).then(|| config.user = text.into()),
        show: |config| one(config.user.as_str()),
    },
    Key {
        name: "log.verbosity",
        allowed: "0, 1, or 2 to 255, which are alike",
        set: |config, text| number(text, 0..=255).map(|level| config.verbosity = level),
        show: |config| one(config.verbosity),
    },
    Key {
        name: LISTENER_ADDRESS,
        allowed: "a host name or address with a port, such as \"127.0.0.1:11212\"",
        set: |config, text| {
            let address = Address::parse(text).filter(|address| address.port.is_some());
            address.map(|address| config.listeners.push(address))
        },
        show: |config| config.listeners.iter().map(|one| one.to_string().into()).collect(),
    },
];

/// The error suggests what may have been meant.
pub fn find(name: &str) -> Result<&'static Key, String> {
    KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
        // A key in the wrong section is matched by its last part alone, at a small cost.
        let last_part = |name: &str| name.rsplit('.').next().unwrap_or(name).to_lowercase();
        let distance = |key: &Key| {
            let whole = strsim::damerau_levenshtein(&name.to_lowercase(), key.name);
            whole.min(2 + strsim::damerau_levenshtein(&last_part(name), &last_part(key.name)))
        };
        let nearest = KEYS.iter().min_by_key(|key| distance(key));
        let advice = match nearest.filter(|key| distance(key) <= 3.max(key.name.len() / 3)) {
            Some(key) => format!("did you mean {}?", key.name),
            None => format!("the keys are {}", names().collect::<Vec<_>>().join(", ")),
        };
        format!("unknown key {}; {advice}", name.escape_debug())
    })
}

pub fn names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|key| key.name)
}

fn one(value: impl Into<Value>) -> Vec<Value> {
    vec![value.into()]
}

fn or_auto(value: Option<impl Into<Value>>) -> Vec<Value> {
    value.map_or_else(|| one("auto"), one)
}
