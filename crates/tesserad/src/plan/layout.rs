//! How many reactors run, on which CPUs, and with how many partitions.

use std::fmt;
use std::num::NonZeroU16;

use tessera_host::{Cpus, Failure, Host};
use tessera_reactor::MAX_PARTITION_BYTES;

use super::elastic;
use crate::config::{Config, ReactorCount, Size};

/// Charts start us on large shared nodes without `-t`, so the default stays modest.
const MAX_DEFAULT_REACTORS: usize = 8;
const BYTES_PER_DEFAULT_REACTOR: usize = 16 << 20;
/// A partition in use keeps three blocks partly empty, so a small budget gets fewer partitions.
const BYTES_PER_DEFAULT_PARTITION: usize = 256 << 10;
const MIN_PARTITION_BYTES: usize = 32 << 10;

/// The CPUs that this process could use.
pub struct AvailableCpus {
    pub mask: Cpus,
    pub online: Cpus,
    pub isolated: Option<Cpus>,
    pub quota: Option<usize>,
}

pub struct Layout {
    pub reactors: usize,
    /// How many are always active.
    pub min_reactors: usize,
    /// Where reactors may run.
    pub cpus: Cpus,
    pub pinned: bool,
    /// Nobody asked for the pins, so a reactor gives its own up while it has to share its CPU.
    pub may_float: bool,
    /// There are more reactors than CPUs to run them at once.
    pub oversubscribed: bool,
    pub partitions: NonZeroU16,
    memory: Size,
}

impl AvailableCpus {
    pub fn of_this_process(host: &Host) -> Result<Self, Failure> {
        let mask = Cpus::of_this_thread().map_err(Failure::system("cannot read the CPU mask"))?;
        let online = host.online_cpus().unwrap_or_else(|| mask.clone());
        Ok(Self { mask, online, isolated: host.isolated_cpus(), quota: host.cpu_quota() })
    }
}

impl Layout {
    pub fn new(config: &Config, available: &AvailableCpus) -> Result<Self, Failure> {
        let Config { memory, max_item, .. } = *config;
        if max_item.0 > memory.0 / 2 {
            let rule = "an item may take at most half of the memory";
            return Err(if config.is_given("memory.max_item_size") {
                let problem = format!("is {max_item} and memory.limit is {memory}, but {rule}");
                config.key_error("memory.max_item_size", problem)
            } else {
                let problem =
                    format!("is {memory} and memory.max_item_size is {max_item}, but {rule}");
                config.key_error("memory.limit", problem)
            });
        }
        let cpus = cpus(config, available)?;
        let usable = cpus.count().min(available.quota.unwrap_or(usize::MAX));
        let count = match (config.reactors, config.named_cpus()) {
            (Some(ReactorCount::Exactly(count)), _) => count,
            (Some(ReactorCount::OnePerCpu), _) | (None, Some(_)) => {
                cpus.count().min(ReactorCount::MAX)
            }
            (None, None) => {
                usable.min(memory.0 / BYTES_PER_DEFAULT_REACTOR).clamp(1, MAX_DEFAULT_REACTORS)
            }
        };
        let (reactors, min_reactors) = elastic::bounds(config, count)?;
        // Otherwise two servers on one host would both pile on the first CPUs.
        let pins = config.pin.unwrap_or(config.cpus.is_some() || reactors == cpus.count());
        // An arbiter lets no more than the fewest run without a core of their own.
        let uses_arbiter = config.cores.uses_arbiter();
        Ok(Self {
            pinned: pins && !uses_arbiter,
            may_float: pins
                && !uses_arbiter
                && config.pin.is_none()
                && config.cpus.is_none()
                && cpus.count() > 1,
            oversubscribed: if uses_arbiter { min_reactors } else { reactors } > usable,
            min_reactors,
            partitions: partitions(config, reactors)?,
            reactors,
            cpus,
            memory,
        })
    }

    /// Where reactors will run.
    pub fn used_cpus(&self) -> Cpus {
        if self.pinned { self.cpus.first(self.reactors) } else { self.cpus.clone() }
    }

    /// By reactor: the CPU that it is pinned to.
    pub fn reactor_cpus(&self) -> Vec<Option<usize>> {
        let cpus = self.cpus.iter().cycle().take(self.reactors);
        cpus.map(|cpu| self.pinned.then_some(cpu)).collect()
    }
}

fn cpus(config: &Config, available: &AvailableCpus) -> Result<Cpus, Failure> {
    // The arbiter narrows the mask to whatever it has not granted at the moment.
    if config.cores.uses_arbiter() {
        return Ok(available.online.clone());
    }
    let Some(named) = config.named_cpus() else { return Ok(available.mask.clone()) };
    let mut allowed = available.mask.clone();
    available.isolated.iter().for_each(|isolated| allowed.add(isolated));
    match named.iter().find(|&cpu| !allowed.contains(cpu)) {
        None => Ok(named.clone()),
        Some(cpu) => Err(config.key_error(
            "reactors.cpus",
            format_args!(
                "names CPU {cpu}, but this process may only use CPUs {allowed}; \
                 choose from those or widen its cpuset"
            ),
        )),
    }
}

fn partitions(config: &Config, reactors: usize) -> Result<NonZeroU16, Failure> {
    let memory = config.memory;
    let fewest = reactors.max(memory.0.div_ceil(MAX_PARTITION_BYTES));
    let most = memory.0 / MIN_PARTITION_BYTES;
    if reactors > most {
        let problem =
            format!("is {reactors}, but {memory} allows 1 to {most}; lower -t or raise -m");
        return Err(config.key_error("reactors.count", problem));
    }
    let wanted = config.partition_mode.partitions_per_reactor().into();
    let each = (memory.0 / reactors / BYTES_PER_DEFAULT_PARTITION).min(wanted);
    let automatic = fewest.max(each * reactors).next_multiple_of(reactors);
    let count = config.partitions.map_or(automatic, usize::from);
    let checked = u16::try_from(count).ok().and_then(NonZeroU16::new);
    checked.filter(|_| (fewest..=most).contains(&count)).ok_or_else(|| {
        let problem = format!(
            "is {count}, but {reactors} reactors and {memory} allow {fewest} to {most}, or auto"
        );
        config.key_error("partition.count", problem)
    })
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        if self.min_reactors < self.reactors {
            write!(f, "{} to ", self.min_reactors)?;
        }
        write!(f, "{} reactor{}", self.reactors, plural(self.reactors))?;
        let cpus = self.used_cpus();
        let placed = if self.pinned { "pinned to" } else { "unpinned on" };
        write!(f, " {placed} CPU{} {cpus}, ", plural(cpus.count()))?;
        let partitions = self.partitions.get().into();
        write!(f, "{} in {partitions} partition{}", self.memory, plural(partitions))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::cli;

    /// On a machine that has CPUs 70 to 79 isolated.
    pub fn layout(flags: &str, mask: &str, quota: Option<usize>) -> (Config, Layout) {
        let arguments = ["tesserad"].into_iter().chain(flags.split_whitespace());
        let settings = cli::parse(arguments.map(Into::into)).unwrap().command_line.settings;
        let config = Config::load(None, &settings).unwrap();
        let (mask, isolated) = (Cpus::parse(mask).unwrap(), Cpus::parse("70-79"));
        let online = Cpus::parse("0-79").unwrap();
        let layout =
            Layout::new(&config, &AvailableCpus { mask, online, isolated, quota }).unwrap();
        (config, layout)
    }

    /// CPUs 0 to 7 alternate between nodes 0 and 2, and pairs of a node's CPUs share an L3 cache.
    /// Nothing is known of CPU 8.
    pub fn two_sockets() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = root.path().join("sys/devices/system").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("node/online".into(), "0,2\n".into());
        write("cpu/online".into(), "0-7\n".into());
        write("node/node0/cpulist".into(), "0,2,4,6\n".into());
        write("node/node2/cpulist".into(), "1,3,5,7\n".into());
        for cpu in 0..8 {
            write(format!("cpu/cpu{cpu}/node{}/cpulist", cpu % 2 * 2), String::new());
            for (index, level, cpus) in [(2, 2, [cpu, cpu]), (3, 3, [cpu & 5, cpu | 2])] {
                let cache = format!("cpu/cpu{cpu}/cache/index{index}");
                write(format!("{cache}/level"), format!("{level}\n"));
                write(format!("{cache}/shared_cpu_list"), format!("{},{}\n", cpus[0], cpus[1]));
            }
        }
        root
    }

    #[test]
    fn defaults_follow_the_machine() {
        for (flags, mask, quota, expected) in [
            ("", "0-1", None, "2 reactors pinned to CPUs 0-1, 64 MiB in 16 partitions"),
            ("", "0-63", None, "4 reactors unpinned on CPUs 0-63, 64 MiB in 32 partitions"),
            ("-m 8g", "0-63", None, "8 reactors unpinned on CPUs 0-63, 8 GiB in 64 partitions"),
            ("-m 8g", "0-63", Some(2), "2 reactors unpinned on CPUs 0-63, 8 GiB in 16 partitions"),
            ("-m 2", "0-3", None, "1 reactor unpinned on CPUs 0-3, 2 MiB in 8 partitions"),
            ("-m 2 -t 4", "0-3", None, "4 reactors pinned to CPUs 0-3, 2 MiB in 8 partitions"),
            ("-t all", "4-15", None, "12 reactors pinned to CPUs 4-15, 64 MiB in 96 partitions"),
            (
                "--set cores.elastic=true --set cores.min=2 --set cores.max=12",
                "4-15",
                None,
                "2 to 12 reactors pinned to CPUs 4-15, 64 MiB in 96 partitions",
            ),
            (
                "--set cores.arbiter=socket",
                "0",
                None,
                "4 reactors unpinned on CPUs 0-79, 64 MiB in 32 partitions",
            ),
            ("-t 1 -m 100g", "3", None, "1 reactor pinned to CPU 3, 100 GiB in 50 partitions"),
            (
                "--set reactors.cpus=2,70-71",
                "0-3",
                None,
                "3 reactors pinned to CPUs 2,70-71, 64 MiB in 24 partitions",
            ),
            (
                "-t 2 --set reactors.pin=true",
                "4-9",
                None,
                "2 reactors pinned to CPUs 4-5, 64 MiB in 16 partitions",
            ),
        ] {
            let (_, layout) = layout(flags, mask, quota);
            assert_eq!(layout.to_string(), expected, "{flags}");
        }
    }
}
