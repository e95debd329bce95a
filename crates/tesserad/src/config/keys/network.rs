//! Where the server listens, and its limits on connections.

use super::{Key, integer, one, one_of, or_auto, switch, text};
use crate::config::values::{PRIORITIES, PROTOCOLS, auto_or, choice, name_of, number};
use crate::config::{Address, LISTENER_ADDRESS, ListenerTable};

const PORTS: &str = "1 to 65535, 0 for none, or -1 for any free port";

pub const KEYS: &[Key] = &[
    Key {
        name: "network.port",
        allowed: PORTS,
        set: |config, text| number(text, -1..=65535).map(|port| config.port = port),
        show: |config| if config.has_default_listener() { one(config.port) } else { Vec::new() },
    },
    Key {
        name: "network.udp_port",
        allowed: PORTS,
        set: |config, text| number(text, -1..=65535).map(|port| config.udp_port = port),
        show: |config| one(config.udp_port),
    },
    Key {
        name: "network.listen",
        allowed: "a list of [notls:|btls:|mtls:][proto[ascii|binary]:]HOST[:PORT], \
                  such as \"127.0.0.1\" or \"[::1]:11212\"",
        set: |config, text| Address::parse_list(text).map(|list| config.listen = list),
        show: |config| {
            let list: Vec<_> = config.listen.iter().map(Address::to_string).collect();
            if config.has_default_listener() { one(list) } else { Vec::new() }
        },
    },
    text!("network.unix_socket", unix_socket, "the path of a file, or \"\" for none"),
    Key {
        name: "network.unix_mask",
        allowed: "permissions in octal, from \"0\" to \"777\"",
        set: |config, text| {
            let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
            mode.map(|mode| config.unix_mask = mode)
        },
        show: |config| one(format!("{:o}", config.unix_mask)),
    },
    one_of!("network.protocol", protocol, PROTOCOLS, "auto, ascii, binary"),
    integer!("network.backlog", backlog, 0..=i32::MAX, "0 to 2147483647"),
    integer!("network.max_connections", max_connections, 1..=i32::MAX as u64, "1 to 2147483647"),
    switch!("network.reject_surplus", rejects_surplus),
    Key {
        name: "network.idle_timeout",
        allowed: "a number of seconds, or 0 for none",
        set: |config, text| {
            text.parse().ok().map(|time| config.features.idle_timeout_seconds = time)
        },
        show: |config| one(config.features.idle_timeout_seconds),
    },
    Key {
        name: LISTENER_ADDRESS,
        allowed: "a host name or address with a port, such as \"127.0.0.1:11212\"",
        set: |config, text| {
            let address = Address::parse(text).filter(|address| address.port.is_some());
            address.map(|address| config.listeners.push(ListenerTable::new(address)))
        },
        show: |config| config.listeners.iter().map(|one| one.address.to_string().into()).collect(),
    },
    Key {
        name: "listener.priority",
        allowed: "normal, high",
        set: |config, text| {
            config.listeners.last_mut()?.priority = choice(text, PRIORITIES)?;
            Some(())
        },
        show: |config| {
            config.listeners.iter().map(|one| name_of(one.priority, PRIORITIES).into()).collect()
        },
    },
    Key {
        name: "listener.reactor",
        allowed: "auto, or the number of a reactor, from 0 to one less than reactors.count",
        set: |config, text| {
            config.listeners.last_mut()?.pin = auto_or(text, |text| text.parse().ok())?;
            Some(())
        },
        show: |config| {
            config.listeners.iter().flat_map(|one| or_auto(one.pin.map(i64::from))).collect()
        },
    },
];
