//! Settings from the file, from flags and from `--set` all arrive as text for a named key, so each
//! is checked in one place and every error reads alike.

mod file;
mod keys;
mod values;

use std::collections::HashMap;
use std::fmt::{self, Display, Write};
use std::path::{Path, PathBuf};

use tessera_drivers::Backend;
use tessera_host::Cpus;
use tessera_reactor::SteeringMode;

pub use self::file::plain_text;
use self::keys::KEYS;
pub use self::values::{Address, ReactorCount, Size, steering_name};
use crate::failure::Failure;

/// The one key that lives in an array of tables, and so adds up.
const LISTENER_ADDRESS: &str = "listener.address";

pub struct Setting {
    pub key: String,
    pub text: String,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Flag(String),
}

/// `None` stands for `auto` throughout.
pub struct Config {
    /// 0 is none, and -1 any free port.
    pub port: i32,
    /// Empty for all addresses.
    pub listen: Vec<Address>,
    pub listeners: Vec<Address>,
    pub backlog: i32,
    pub max_connections: u64,
    pub memory: Size,
    pub max_item: Size,
    pub evictions: bool,
    pub backend: Option<Backend>,
    pub reactors: Option<ReactorCount>,
    pub cpus: Option<Cpus>,
    pub pin: Option<bool>,
    pub sched_fifo: bool,
    pub partitions: Option<u16>,
    pub steering: SteeringMode,
    pub spin_us: u32,
    pub ring_slots: usize,
    /// Empty for none.
    pub user: String,
    pub verbosity: u32,
    origins: HashMap<&'static str, Origin>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 11211,
            listen: Vec::new(),
            listeners: Vec::new(),
            backlog: 1024,
            max_connections: 1024,
            memory: Size(64 << 20),
            max_item: Size(1 << 20),
            evictions: true,
            backend: None,
            reactors: None,
            cpus: None,
            pin: None,
            sched_fifo: false,
            partitions: None,
            steering: SteeringMode::Adaptive,
            spin_us: 50,
            ring_slots: 16,
            user: String::new(),
            verbosity: 0,
            origins: HashMap::new(),
        }
    }
}

impl Config {
    pub fn load(file: Option<&Path>, overrides: &[Setting]) -> Result<Self, Failure> {
        let mut config = Self::default();
        let from_file = file.map(file::read).transpose()?.unwrap_or_default();
        from_file.iter().chain(overrides).try_for_each(|setting| config.apply(setting))?;
        Ok(config)
    }

    /// `[[listener]]` tables replace the default listener, unless that is asked for as well.
    pub fn has_default_listener(&self) -> bool {
        self.listeners.is_empty()
            || self.is_given("network.port")
            || self.is_given("network.listen")
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.origins.contains_key(key)
    }

    /// An error about a key whose value is valid alone, but not with the others or on this machine.
    pub fn objection(&self, key: &str, problem: impl Display) -> Failure {
        Failure::Usage(match self.origins.get(key) {
            Some(origin) => format!("{origin}: {key} {problem}"),
            None => format!("{key} {problem}"),
        })
    }

    /// Loading the result gives the same settings.
    pub fn to_toml(&self) -> String {
        let (mut text, mut current_section) = (String::new(), "");
        for key in KEYS {
            let (section, name) = key.name.split_once('.').expect("a key has a section");
            let header = if key.name == LISTENER_ADDRESS { "\n[[listener]]\n" } else { "" };
            for value in (key.show)(self) {
                if header.is_empty() && std::mem::replace(&mut current_section, section) != section
                {
                    let _ = writeln!(text, "\n[{section}]");
                }
                let _ = writeln!(text, "{header}{name} = {value}");
            }
        }
        text.trim_start().into()
    }

    fn apply(&mut self, Setting { key: name, text, origin }: &Setting) -> Result<(), Failure> {
        let key = keys::find(name).map_err(|problem| origin.failure(problem))?;
        // Charts pass "-m 8192" as one argument, which leaves a space before the value.
        (key.set)(self, text.trim()).ok_or_else(|| {
            origin.failure(format_args!("{name} cannot be {text:?}; allowed: {}", key.allowed))
        })?;
        self.origins.insert(key.name, origin.clone());
        Ok(())
    }
}

impl Origin {
    fn failure(&self, problem: impl Display) -> Failure {
        Failure::Usage(format!("{self}: {problem}"))
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Flag(flag) => f.write_str(flag),
        }
    }
}
