//! The settings as TOML, for `--print-config`.

use std::fmt::Write;

use super::Config;
use super::keys::{self, Key};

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
        if let Some(first_key) = keys::first_key_of(section) {
            if key.name == first_key {
                write_array(section, (key.show)(config).len(), config, &mut text);
            }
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

/// Each of the section's keys shows one value for each table.
fn write_array(section: &str, tables: usize, config: &Config, text: &mut String) {
    let keys = keys::all().filter(|key| key.section_and_name().0 == section);
    let columns = Vec::from_iter(keys.map(|key| (key.section_and_name().1, (key.show)(config))));
    for table in 0..tables {
        let _ = writeln!(text, "\n[[{section}]]");
        for (name, values) in &columns {
            if *name != "reactor" || values[table].as_str() != Some("auto") {
                let _ = writeln!(text, "{name} = {}", values[table]);
            }
        }
    }
}
