//! The configuration keys, and the file that sets them. Settings from the file, from flags and from
//! `--set` all arrive as text for a named key, so each is checked in one place.

mod address;
mod file;
mod flash;
mod keys;
mod listener;
mod namespace;
mod print;
mod values;
mod warm;

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use tessera_drivers::Backend;
use tessera_host::{Cpus, Failure};
use tessera_reactor::{
    Eviction, Features, PartitionMode, Policy, Priority, Protocol, Scheduling, SteeringMode, Tuning,
};

pub use self::address::{Address, TlsPrefix};
pub use self::file::flag_text;
use self::flash::FlashConfig;
pub use self::flash::FlashFile;
pub use self::listener::{LISTENER_ADDRESS, ListenerTable};
use self::namespace::{NAMESPACE_PREFIX, NamespaceTable};
pub use self::print::to_toml;
pub use self::values::{ClientCerts, Group, ReactorCount, Size, name_of};
use self::warm::WarmConfig;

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

/// `None` stands for `auto` throughout, and an empty string for none.
#[derive(Clone)]
pub struct Config {
    /// 0 is none, and -1 any free port.
    pub port: i32,
    pub udp_port: i32,
    pub unix_socket: String,
    pub unix_mask: u32,
    pub protocol: Protocol,
    pub rejects_surplus: bool,
    /// Empty for all addresses.
    pub listen: Vec<Address>,
    pub listeners: Vec<ListenerTable>,
    pub backlog: i32,
    pub max_connections: u64,
    pub memory: Size,
    pub max_item: Size,
    pub evictions: bool,
    pub eviction: Eviction,
    pub sizing: bool,
    pub namespaces: Vec<NamespaceTable>,
    pub restart_file: String,
    pub flash: FlashConfig,
    pub warm: WarmConfig,
    pub upgrade_timeout_ms: u32,
    pub backend: Option<Backend>,
    pub reactors: Option<ReactorCount>,
    pub cpus: Option<Cpus>,
    pub pin: Option<bool>,
    pub sched_fifo: bool,
    pub partition_mode: PartitionMode,
    pub partitions: Option<u16>,
    pub group: Group,
    pub rebalance: bool,
    pub hot_keys: bool,
    pub churn: bool,
    pub steering: SteeringMode,
    pub spin_us: u32,
    pub ring_slots: usize,
    pub scheduler: SchedulerConfig,
    pub cores: CoresConfig,
    pub user: String,
    pub is_daemon: bool,
    pub pid_file: String,
    pub core_dumps: bool,
    pub locks_memory: bool,
    pub features: Features,
    pub auth_file: String,
    pub sasl: bool,
    pub sasl_file: String,
    pub tls: TlsConfig,
    pub verbosity: u32,
    pub logs_json: bool,
    pub metrics: Option<Address>,
    /// The working directory at the start, kept because a daemon changes to `/`.
    pub folder: PathBuf,
    /// Keys to which the file gives one value and a flag another, with that flag.
    pub overridden: BTreeMap<&'static str, Origin>,
    origins: HashMap<&'static str, Origin>,
}

#[derive(Clone)]
pub struct SchedulerConfig {
    pub policy: Policy,
    pub stealing: Option<bool>,
    pub napi_ids: u16,
    pub rtshare: u8,
    pub rtfreq: u32,
    pub churn: bool,
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        let Scheduling { policy, napi_ids, rtshare, rtfreq, churn, .. } = Scheduling::default();
        Self { policy, stealing: None, napi_ids, rtshare, rtfreq, churn }
    }
}

#[derive(Clone)]
pub struct CoresConfig {
    pub is_elastic: bool,
    pub min: usize,
    pub max: Option<usize>,
    pub arbiter: String,
    pub priority: u8,
    pub tuning: Tuning,
    pub churn: bool,
}

impl CoresConfig {
    pub fn uses_arbiter(&self) -> bool {
        !self.arbiter.is_empty()
    }
}

impl Default for CoresConfig {
    fn default() -> Self {
        let (arbiter, tuning) = <_>::default();
        Self { is_elastic: false, min: 1, max: None, arbiter, priority: 4, tuning, churn: false }
    }
}

#[derive(Clone, PartialEq)]
pub struct TlsConfig {
    pub enabled: bool,
    pub chain_cert: String,
    pub key: String,
    pub key_is_der: bool,
    pub ca_cert: String,
    pub client_certs: ClientCerts,
    /// 2 for TLS 1.2.
    pub min_minor_version: u8,
    pub ciphers: String,
    pub session_cache: bool,
}

impl TlsConfig {
    pub fn files(&self) -> impl Iterator<Item = &String> {
        [&self.chain_cert, &self.key, &self.ca_cert].into_iter().filter(|file| !file.is_empty())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 11211,
            udp_port: 0,
            unix_socket: String::new(),
            unix_mask: 0o700,
            protocol: Protocol::Either,
            rejects_surplus: true,
            listen: Vec::new(),
            listeners: Vec::new(),
            backlog: 1024,
            max_connections: 1024,
            memory: Size(64 << 20),
            max_item: Size(1 << 20),
            evictions: true,
            eviction: Eviction::default(),
            sizing: true,
            namespaces: Vec::new(),
            restart_file: String::new(),
            flash: FlashConfig::default(),
            warm: WarmConfig::default(),
            upgrade_timeout_ms: 10_000,
            backend: None,
            reactors: None,
            cpus: None,
            pin: None,
            sched_fifo: false,
            partition_mode: PartitionMode::SharedNothing,
            partitions: None,
            group: Group::DEFAULT,
            rebalance: true,
            hot_keys: true,
            churn: false,
            steering: SteeringMode::Adaptive,
            spin_us: 50,
            ring_slots: 16,
            scheduler: SchedulerConfig::default(),
            cores: CoresConfig::default(),
            user: String::new(),
            is_daemon: false,
            pid_file: String::new(),
            core_dumps: false,
            locks_memory: false,
            features: Features::default(),
            auth_file: String::new(),
            sasl: false,
            sasl_file: String::new(),
            tls: TlsConfig {
                enabled: false,
                chain_cert: String::new(),
                key: String::new(),
                key_is_der: false,
                ca_cert: String::new(),
                client_certs: ClientCerts::None,
                min_minor_version: 2,
                ciphers: String::new(),
                session_cache: false,
            },
            verbosity: 0,
            logs_json: false,
            metrics: None,
            folder: std::env::current_dir().unwrap_or_default(),
            overridden: BTreeMap::new(),
            origins: HashMap::new(),
        }
    }
}

impl Config {
    pub fn load(file: Option<&Path>, overrides: &[Setting]) -> Result<Self, Failure> {
        let mut config = Self::default();
        let from_file = file.map(file::read).transpose()?.unwrap_or_default();
        from_file.iter().chain(overrides).try_for_each(|setting| config.apply(setting))?;
        if config.udp_port != 0 && !config.is_given("network.port") {
            config.port = config.udp_port;
        }
        if config.scheduler.napi_ids > 0 && !config.is_given("scheduler.policy") {
            config.scheduler.policy = Policy::CpuAffinity;
        }
        config.check_namespaces(config.memory)?;
        Ok(config)
    }

    /// `[[listener]]` tables replace the default listener, unless that is asked for as well.
    pub fn has_default_listener(&self) -> bool {
        self.listeners.is_empty()
            || self.is_given("network.port")
            || self.is_given("network.listen")
    }

    pub fn has_high_priority(&self) -> bool {
        self.unix_socket.is_empty()
            && self.listeners.iter().any(|table| table.priority == Priority::High)
    }

    /// `None` if the choice is left to the process's mask, or to an arbiter.
    pub fn named_cpus(&self) -> Option<&Cpus> {
        self.cpus.as_ref().filter(|_| !self.cores.uses_arbiter())
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.origins.contains_key(key)
    }

    pub fn is_given_by_flag(&self, key: &str) -> bool {
        matches!(self.origins.get(key), Some(Origin::Flag(_)))
    }

    /// An error about a key whose value is valid alone, but not with the others or on this machine.
    pub fn key_error(&self, key: &str, problem: impl Display) -> Failure {
        Failure::Usage(match self.origins.get(key) {
            Some(origin) => format!("{origin}: {key} {problem}"),
            None => format!("{key} {problem}"),
        })
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The keys that have other values there.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> {
        keys::all().filter(|key| (key.show)(self) != (key.show)(other)).map(|key| key.name)
    }

    /// Copies a key that has a single value, and gives it as a line of TOML.
    pub fn copy_key(&mut self, name: &str, other: &Self) -> String {
        let key = keys::find(name).expect("the name is a key's");
        let value = (key.show)(other).remove(0);
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        (key.set)(self, &text).expect("a key allows what it shows");
        self.origins.remove(key.name);
        self.origins.extend(other.origins.get(key.name).map(|origin| (key.name, origin.clone())));
        format!("{name} = {value}")
    }

    fn apply(&mut self, Setting { key: name, text, origin }: &Setting) -> Result<(), Failure> {
        let key = keys::find(name).map_err(|problem| origin.failure(problem))?;
        let first_key = keys::first_key_of(key.section_and_name().0);
        if let Some(first) = first_key.filter(|&first| first != name && !self.is_given(first)) {
            return Err(origin.failure(format_args!("{name} needs a {first} before it")));
        }
        let is_in_file = matches!(self.origins.get(key.name), Some(Origin::File { .. }));
        let files_value = is_in_file.then(|| (key.show)(self));
        // Charts pass "-m 8192" as one argument, which leaves a space before the value.
        let trimmed = if name == NAMESPACE_PREFIX { text } else { text.trim() };
        (key.set)(self, trimmed).ok_or_else(|| {
            origin.failure(format_args!("{name} cannot be {text:?}; allowed: {}", key.allowed))
        })?;
        // A flag adds a namespace, and leaves those of the file as they are.
        let files_value = files_value.filter(|_| name != NAMESPACE_PREFIX);
        if matches!(origin, Origin::Flag(_)) && files_value.is_some_and(|v| v != (key.show)(self)) {
            self.overridden.insert(key.name, origin.clone());
        }
        match (name.as_str(), self.listeners.last_mut()) {
            (LISTENER_ADDRESS, Some(table)) => table.origin = Some(origin.clone()),
            ("listener.reactor", Some(table)) => table.pin_origin = Some(origin.clone()),
            _ => {}
        }
        if let Some(table) = self.namespaces.last_mut().filter(|_| name == NAMESPACE_PREFIX) {
            table.origin = Some(origin.clone());
        }
        self.origins.insert(key.name, origin.clone());
        Ok(())
    }
}

impl Origin {
    pub fn failure(&self, problem: impl Display) -> Failure {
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
