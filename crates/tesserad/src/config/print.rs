//! The settings as TOML, for `--print-config`.

use std::fmt::Write;

use super::{Config, LISTENER_ADDRESS, keys};

const LISTENER: &str = "listener";

/// Loading the result gives the same settings.
pub fn to_toml(config: &Config) -> String {
    let (mut text, mut current_section) = (String::new(), "");
    for key in keys::all() {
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
