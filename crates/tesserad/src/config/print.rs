//! The settings as TOML, for `--print-config`.

use std::fmt::Write;

use super::keys::{self, Key};
use super::{Config, LISTENER_ADDRESS};

const LISTENER: &str = "listener";

/// Loading the result gives the same settings. A key for tests appears only if it is switched on.
pub fn to_toml(config: &Config, only_changed: bool) -> String {
    let (mut text, mut current_section) = (String::new(), "");
    let default = Config::default();
    // Naming one of these changes what another setting means, even with its default value.
    let is_telling = |key: &Key| {
        config.is_given(key.name)
            && match key.name {
                "network.port" => config.udp_port != 0 || !config.listeners.is_empty(),
                "scheduler.policy" => config.scheduler.napi_ids > 0,
                _ => false,
            }
    };
    let is_hidden = |key: &Key| {
        (only_changed || key.is_for_tests())
            && (key.show)(config) == (key.show)(&default)
            && !is_telling(key)
    };
    for key in keys::all().filter(|key| !is_hidden(key)) {
        let (section, name) = key.section_and_name();
        if key.name == LISTENER_ADDRESS {
            write_listeners(config, &mut text);
        }
        if section == LISTENER {
            continue;
        }
        for value in (key.show)(config) {
            if std::mem::replace(&mut current_section, section) != section {
                let _ = writeln!(text, "\n[{section}]");
            }
            let _ = writeln!(text, "{name} = {value}");
        }
    }
    text.trim_start().into()
}

/// Each of these keys shows one value for each listener.
fn write_listeners(config: &Config, text: &mut String) {
    let columns = keys::all().filter_map(|key| match key.section_and_name() {
        (LISTENER, name) => Some((name, (key.show)(config))),
        _ => None,
    });
    let columns = Vec::from_iter(columns);
    for listener in 0..config.listeners.len() {
        let _ = writeln!(text, "\n[[{LISTENER}]]");
        for (name, values) in &columns {
            if values[listener].as_str() != Some("auto") {
                let _ = writeln!(text, "{name} = {}", values[listener]);
            }
        }
    }
}
