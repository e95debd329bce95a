//! Every configuration key: what it allows, how it is read, and how it is printed.

mod access;
mod cores;
mod flash;
mod machine;
mod monitoring;
mod namespace;
mod network;
mod warm;

use toml::Value;

use super::{Config, LISTENER_ADDRESS, NAMESPACE_PREFIX};

pub struct Key {
    pub name: &'static str,
    pub allowed: &'static str,
    /// `None` if the text is not allowed.
    pub set: fn(&mut Config, &str) -> Option<()>,
    /// One value for each line to print.
    pub show: fn(&Config) -> Vec<Value>,
}

/// These work like any other key, but users are not offered them.
const FOR_TESTS: [&str; 4] = ["partition.churn", "scheduler.churn", "cores.churn", "flash.churn"];

impl Key {
    pub fn is_for_tests(&self) -> bool {
        FOR_TESTS.contains(&self.name)
    }

    pub fn section_and_name(&self) -> (&'static str, &'static str) {
        self.name.split_once('.').expect("a key has a section")
    }
}

/// The sections that are arrays of tables, each with the key that begins a table.
const ARRAYS: [(&str, &str); 2] = [("listener", LISTENER_ADDRESS), ("namespace", NAMESPACE_PREFIX)];

/// `None` unless the section is an array of tables.
pub fn first_key_of(section: &str) -> Option<&'static str> {
    ARRAYS.into_iter().find_map(|(name, first_key)| (name == section).then_some(first_key))
}

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

macro_rules! switch {
    ($name:literal, $($field:ident).+) => {
        Key {
            name: $name,
            allowed: "true, false",
            set: |config, text| text.parse().ok().map(|is_on| config.$($field).+ = is_on),
            show: |config| one(config.$($field).+),
        }
    };
}

macro_rules! text {
    ($name:literal, $($field:ident).+, $allowed:expr) => {
        Key {
            name: $name,
            allowed: $allowed,
            set: |config, text| {
                (!text.contains(char::is_control)).then(|| config.$($field).+ = text.into())
            },
            show: |config| one(config.$($field).+.as_str()),
        }
    };
}

macro_rules! one_of {
    ($name:literal, $($field:ident).+, $choices:expr, $allowed:expr) => {
        Key {
            name: $name,
            allowed: $allowed,
            set: |config, text| choice(text, $choices).map(|chosen| config.$($field).+ = chosen),
            show: |config| one(name_of(config.$($field).+, $choices)),
        }
    };
}

macro_rules! integer {
    ($name:literal, $($field:ident).+, $range:expr, $allowed:expr) => {
        Key {
            name: $name,
            allowed: $allowed,
            set: |config, text| number(text, $range).map(|given| config.$($field).+ = given),
            show: |config| one(config.$($field).+ as i64),
        }
    };
}

use {integer, one_of, switch, text};

/// Each section's keys stand together.
pub fn all() -> impl Iterator<Item = &'static Key> {
    [
        network::KEYS,
        machine::KEYS,
        namespace::KEYS,
        flash::KEYS,
        warm::KEYS,
        cores::KEYS,
        monitoring::KEYS,
        access::KEYS,
    ]
    .into_iter()
    .flatten()
}

/// The error suggests what may have been meant.
pub fn find(name: &str) -> Result<&'static Key, String> {
    all().find(|key| key.name == name).ok_or_else(|| {
        // A key in the wrong section is matched by its last part alone, at a small cost.
        let last_part = |name: &str| name.rsplit('.').next().unwrap_or(name).to_lowercase();
        let distance = |key: &Key| {
            let whole = strsim::damerau_levenshtein(&name.to_lowercase(), key.name);
            whole.min(2 + strsim::damerau_levenshtein(&last_part(name), &last_part(key.name)))
        };
        let nearest = for_users().min_by_key(|key| distance(key));
        let advice = match nearest.filter(|key| distance(key) <= 3.max(key.name.len() / 3)) {
            Some(key) => format!("did you mean {}?", key.name),
            None => format!("the keys are {}", names().collect::<Vec<_>>().join(", ")),
        };
        format!("unknown key {}; {advice}", name.escape_debug())
    })
}

/// Leaves out the keys that are for tests.
pub fn names() -> impl Iterator<Item = &'static str> {
    for_users().map(|key| key.name)
}

fn for_users() -> impl Iterator<Item = &'static Key> {
    all().filter(|key| !key.is_for_tests())
}

fn one(value: impl Into<Value>) -> Vec<Value> {
    vec![value.into()]
}

fn or_auto(value: Option<impl Into<Value>>) -> Vec<Value> {
    value.map_or_else(|| one("auto"), one)
}
