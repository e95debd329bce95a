//! The value of one `--class`.

use std::collections::HashSet;
use std::str::FromStr;

use tessera_load::report::text::TOTAL;
use tessera_load::{Sizes, Target};

use crate::values::{self, MAX_CONNECTIONS, MAX_DEPTH, MAX_MULTIGET, MAX_THREADS};

pub const SYNTAX: &str = "NAME:KEY=VALUE,...";
const MAX_NAME_CHARS: usize = 32;

/// What is `None` comes from the run's options.
#[derive(Default)]
pub struct ClassSpec {
    pub name: String,
    pub address: Option<Target>,
    pub connections: Option<usize>,
    pub threads: Option<usize>,
    pub depth: Option<usize>,
    pub rate: Option<u64>,
    pub multiget: Option<usize>,
    pub value_size: Option<Sizes>,
    pub sets: Option<f64>,
    pub sleep: Option<bool>,
}

type Setter = fn(&mut ClassSpec, &str) -> Result<(), String>;

const KEYS: [(&str, Setter); 9] = [
    ("address", |spec, text| set(&mut spec.address, address(text))),
    ("connections", |spec, text| set(&mut spec.connections, up_to(MAX_CONNECTIONS, text))),
    ("threads", |spec, text| set(&mut spec.threads, up_to(MAX_THREADS, text))),
    ("depth", |spec, text| set(&mut spec.depth, up_to(MAX_DEPTH, text))),
    ("rate", |spec, text| set(&mut spec.rate, values::count(text))),
    ("multiget", |spec, text| set(&mut spec.multiget, up_to(MAX_MULTIGET, text))),
    ("value-size", |spec, text| set(&mut spec.value_size, Sizes::parse_for_values(text))),
    ("sets", |spec, text| set(&mut spec.sets, values::share(text))),
    ("sleep", |spec, text| set(&mut spec.sleep, true_or_false(text))),
];

pub fn help() -> String {
    format!(
        "Connections with threads and results of their own, as in light:connections=1,rate=1k. \
         Repeat it for each class. The keys are {}. What a class leaves out comes from the run's \
         server and options, except that an open loop sleeps",
        key_names()
    )
}

impl FromStr for ClassSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        check_name(name)?;
        let (mut spec, mut seen) = (Self { name: name.into(), ..Self::default() }, HashSet::new());
        for setting in settings.split_terminator(',') {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let (_, set) = KEYS.iter().find(|(known, _)| *known == key).ok_or_else(|| {
                format!("\"{}\" is no key; the keys are {}", key.escape_debug(), key_names())
            })?;
            if !seen.insert(key) {
                return Err(format!("give {key} only once"));
            }
            set(&mut spec, value).map_err(|remedy| format!("for {key}, {remedy}"))?;
        }
        Ok(spec)
    }
}

fn key_names() -> String {
    KEYS.map(|(name, _)| name).join(", ")
}

fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.chars().all(|one| one.is_alphanumeric() || "-_.".contains(one));
    if is_plain && (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && name != TOTAL {
        return Ok(());
    }
    Err(format!(
        "give {SYNTAX} with a name other than \"{TOTAL}\", of 1 to {MAX_NAME_CHARS} letters, \
         digits, '-', '_' or '.'"
    ))
}

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn address(text: &str) -> Result<Target, String> {
    if text.contains(char::is_control) {
        return Err("give a server without control characters".into());
    }
    text.parse()
}

fn up_to(most: u64, text: &str) -> Result<usize, String> {
    let number = text.parse().ok().filter(|&number| (1..=most as usize).contains(&number));
    number.ok_or(format!("give a number from 1 to {most}"))
}

fn true_or_false(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "give true or false".into())
}
