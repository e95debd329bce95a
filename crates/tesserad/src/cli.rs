//! The command line. Each of memcached's flags is a short way to set one configuration key.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::config::{Origin, Setting};

pub enum Task {
    Serve,
    CheckConfig,
    PrintConfig,
}

pub struct Invocation {
    pub task: Task,
    pub file: Option<PathBuf>,
    /// In the order given, so that the last one wins.
    pub settings: Vec<Setting>,
}

struct Flag {
    short: char,
    long: &'static str,
    key: &'static str,
    takes: Takes,
    help: &'static str,
}

#[derive(Clone, Copy)]
enum Takes {
    Value(&'static str),
    /// Values that add up to a list.
    Values(&'static str),
    /// Nothing, and sets the key to this.
    Nothing(&'static str),
    /// Nothing, and sets the key to the number of times that it is given.
    Count,
}

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    Flag { short: 'p', long: "port", key: "network.port", takes: Takes::Value("PORT"),
        help: "TCP port; 0 is none and -1 any free one [default: 11211]" },
    Flag { short: 'l', long: "listen", key: "network.listen", takes: Takes::Values("HOST[:PORT]"),
        help: "Addresses to listen on, separated by commas [default: all]" },
    Flag { short: 'm', long: "memory-limit", key: "memory.limit", takes: Takes::Value("SIZE"),
        help: "Memory for items and index, in MiB or with a unit [default: 64]" },
    Flag { short: 't', long: "threads", key: "reactors.count", takes: Takes::Value("N"),
        help: "Reactors, or \"all\" for one per CPU [default: by CPUs and memory, at most 8]" },
    Flag { short: 'c', long: "conn-limit", key: "network.max_connections", takes: Takes::Value("N"),
        help: "Most clients at once [default: 1024]" },
    Flag { short: 'I', long: "max-item-size", key: "memory.max_item_size",
        takes: Takes::Value("SIZE"), help: "Largest item, in bytes or with a unit [default: 1m]" },
    Flag { short: 'M', long: "disable-evictions", key: "memory.evictions",
        takes: Takes::Nothing("false"), help: "When memory is full, refuse writes and evict nothing" },
    Flag { short: 'u', long: "user", key: "process.user", takes: Takes::Value("USER"),
        help: "User to run as; root must give it, and others have it ignored" },
    Flag { short: 'b', long: "listen-backlog", key: "network.backlog", takes: Takes::Value("N"),
        help: "Connections that may wait to be accepted [default: 1024]" },
    Flag { short: 'v', long: "verbose", key: "log.verbosity", takes: Takes::Count,
        help: "Also log clients that are turned away; twice, each connection" },
];

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation, clap::Error> {
    let matches = command().try_get_matches_from(arguments)?;
    let mut settings: Vec<_> = FLAGS.iter().filter_map(|flag| flag.setting(&matches)).collect();
    let assignments = matches.get_many::<(String, String)>("set").into_iter().flatten();
    for (position, (key, text)) in matches.indices_of("set").into_iter().flatten().zip(assignments)
    {
        let origin = Origin::Flag("--set".into());
        settings.push((position, Setting { key: key.clone(), text: text.clone(), origin }));
    }
    settings.sort_by_key(|(position, _)| *position);
    let task = match (matches.get_flag("print-config"), matches.get_flag("check-config")) {
        (true, _) => Task::PrintConfig,
        (false, true) => Task::CheckConfig,
        (false, false) => Task::Serve,
    };
    let settings = settings.into_iter().map(|(_, setting)| setting).collect();
    Ok(Invocation { task, file: matches.get_one("config").cloned(), settings })
}

fn command() -> Command {
    let long = |name, help| Arg::new(name).long(name).help(help);
    Command::new("tesserad")
        .version(tessera_reactor::VERSION)
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("configs/tessera.toml explains every key. Flags and --set beat the file.")
        .args_override_self(true)
        .args(FLAGS.iter().map(Flag::argument))
        .args([
            long("config", "Read settings from a TOML file")
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf)),
            long("set", "Set one key, as in --set steering.mode=eventfd")
                .value_name("KEY=VALUE")
                .value_parser(assignment)
                .action(ArgAction::Append),
            long("check-config", "Check the settings and exit").action(ArgAction::SetTrue),
            long("print-config", "Print the settings as TOML and exit").action(ArgAction::SetTrue),
        ])
}

/// A value may be written as in TOML, but a string needs no quotes.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let plain = toml::de::DeValue::parse(value.trim()).ok();
    let plain = plain.and_then(|value| crate::config::plain_text(value.get_ref()));
    Ok((key.trim().into(), plain.unwrap_or_else(|| value.into())))
}

impl Flag {
    fn argument(&self) -> Arg {
        let argument = Arg::new(self.long).short(self.short).long(self.long).help(self.help);
        match self.takes {
            Takes::Value(name) => argument.value_name(name).allow_negative_numbers(true),
            Takes::Values(name) => argument.value_name(name).action(ArgAction::Append),
            Takes::Nothing(_) | Takes::Count => argument.action(ArgAction::Count),
        }
    }

    /// What the flag sets, if it was given, and where on the command line.
    fn setting(&self, matches: &ArgMatches) -> Option<(usize, Setting)> {
        let count = || Some(matches.get_count(self.long)).filter(|&count| count > 0);
        let text = match self.takes {
            Takes::Value(_) | Takes::Values(_) => {
                matches.get_many::<String>(self.long)?.cloned().collect::<Vec<_>>().join(",")
            }
            Takes::Nothing(text) => count().map(|_| text.into())?,
            Takes::Count => count()?.to_string(),
        };
        let origin = Origin::Flag(format!("-{}", self.short));
        let position = matches.indices_of(self.long)?.max()?;
        Some((position, Setting { key: self.key.into(), text, origin }))
    }
}
