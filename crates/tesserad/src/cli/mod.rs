//! The command line. Each of memcached's flags is a short way to set a configuration key.

mod conf_file;
mod extended;
mod flags;
mod isolate;
mod manuals;
mod stray;
mod tasks;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use self::extended::Effect;
use self::flags::{FLAGS, Flag, Takes};
pub use self::isolate::IsolateCommand;
pub use self::manuals::generate as generate_manuals;
pub use self::tasks::{Task, exit_code_of_misuse};
use crate::config::{Origin, Setting};

pub struct Invocation {
    pub task: Task,
    pub command_line: CommandLine,
}

/// What the command line says about the configuration.
#[derive(Default)]
pub struct CommandLine {
    pub file: Option<PathBuf>,
    /// In the order given, so that the last one wins.
    pub settings: Vec<Setting>,
    /// A line for each thing that was accepted and has no effect.
    pub notices: Vec<String>,
    pub tls_buffer_bytes: Option<usize>,
    /// What `-o ext_path` has named so far.
    flash_files: Vec<String>,
}

/// Settings with their places on the command line.
type Placed = Vec<(usize, Setting)>;

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation, clap::Error> {
    let arguments = conf_file::expand(arguments).map_err(misuse)?;
    // Scripts read the version from the second word, and some check the first.
    let is_linked = arguments.first().is_some_and(|path| Path::new(path).ends_with("memcached"));
    let matches = command(if is_linked { "memcached" } else { "tesserad" })
        .try_get_matches_from(arguments)?;

    let mut command_line = CommandLine::default();
    command_line.read(&matches);
    matches.subcommand_matches(tasks::DOCTOR).inspect(|own| command_line.read(own));
    let task = Task::read(&matches)?;
    command_line.read_stray(&matches, &task)?;
    let doctors = matches.subcommand_matches(tasks::DOCTOR);
    let file = doctors.and_then(|own| own.get_one::<String>(stray::ID));
    file.map(|file| command_line.take_file(file)).transpose()?;
    Ok(Invocation { task, command_line })
}

fn misuse(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::UnknownArgument, message + "\n")
}

fn command(name: &'static str) -> Command {
    with_settings(Command::new(name))
        .version(tessera_reactor::VERSION)
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(
            "configs/tessera.toml explains every key, and names the -o option that sets it.\n\
             Flags and --set beat the file. SIGHUP reads the file again.",
        )
        .args(tasks::flags())
        .arg(stray::argument())
        .subcommands(tasks::commands())
}

fn with_settings(command: Command) -> Command {
    let long = |name, help| Arg::new(name).long(name).help(help);
    command
        .args_override_self(true)
        .infer_long_args(true)
        .args(FLAGS.iter().map(Flag::argument))
        .args([
            long(
                "extended",
                "memcached's further options, such as idle_timeout=60,ext_path=FILE:64G",
            )
            .short('o')
            .value_name("OPTIONS")
            .value_parser(extended::parse)
            .action(ArgAction::Append),
            long("config", "Read settings from a TOML file")
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf)),
            // It is only for the help, since it has been expanded by now.
            long(conf_file::FLAG, "Read flags from a file such as Debian's /etc/memcached.conf")
                .value_name("FILE")
                .value_parser(|_: &str| {
                    Err::<String, _>("write the flag in full, and outside that file")
                }),
            long("set", "Set one key, as in --set steering.mode=eventfd")
                .value_name("KEY=VALUE")
                .value_parser(assignment)
                .action(ArgAction::Append),
        ])
}

fn with_places<'a, T: Clone + Send + Sync + 'static>(
    matches: &'a ArgMatches,
    name: &str,
) -> impl Iterator<Item = (usize, &'a T)> + use<'a, T> {
    matches.indices_of(name).into_iter().flatten().zip(matches.get_many(name).into_iter().flatten())
}

fn setting(flag: &str, key: &str, text: &str) -> Setting {
    Setting { key: key.into(), text: text.into(), origin: Origin::Flag(flag.into()) }
}

/// An empty value is most often an unset variable, and would switch off a login or a restriction.
fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it must not be empty") } else { Ok(text.into()) }
}

fn above(floor: Option<f64>) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| match floor {
        Some(floor) if !text.trim().parse().is_ok_and(|number: f64| number > floor) => {
            Err(format!("it must be a number above {floor}"))
        }
        _ => Ok(text.into()),
    }
}

/// A value may be written as in TOML, but a string needs no quotes.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let unquoted = toml::de::DeValue::parse(value.trim()).ok();
    let unquoted = unquoted.and_then(|value| crate::config::flag_text(value.get_ref()));
    Ok((key.trim().into(), unquoted.unwrap_or_else(|| value.into())))
}

impl CommandLine {
    fn read(&mut self, matches: &ArgMatches) {
        self.file = matches.get_one("config").cloned().or(self.file.take());
        let mut placed = Placed::new();
        FLAGS.iter().for_each(|flag| flag.read(matches, &mut placed, &mut self.notices));
        for (place, (key, text)) in with_places::<(String, String)>(matches, "set") {
            placed.push((place, setting("--set", key, text)));
        }
        for (place, effects) in with_places::<Vec<Effect>>(matches, "extended") {
            effects.iter().for_each(|effect| self.apply(effect, place, &mut placed));
        }
        placed.sort_by_key(|(place, _)| *place);
        self.settings.extend(placed.into_iter().map(|(_, setting)| setting));
    }

    fn read_stray(&mut self, matches: &ArgMatches, task: &Task) -> Result<(), clap::Error> {
        let reading_flag = match task {
            Task::CheckConfig => matches.index_of("check-config"),
            Task::PrintConfig { .. } => matches.index_of("print-config"),
            _ => None,
        };
        let words = || with_places::<String>(matches, stray::ID);
        let for_shell = stray::meant_for_shell(words().map(|(_, word)| word.as_str()));
        for ((place, word), is_for_shell) in words().zip(for_shell) {
            let is_operand = |flag| place == flag + 1 || stray::is_path(word);
            if !is_for_shell && reading_flag.is_some_and(is_operand) {
                self.take_file(word)?;
            } else if !is_for_shell && stray::is_config_file(word) {
                return Err(misuse(format!(
                    "{word:?} belongs to no flag, and would not be read; write `--config {word}`"
                )));
            } else {
                self.notices.push(format!("{word:?} has no effect: it belongs to no flag"));
            }
        }
        Ok(())
    }

    fn take_file(&mut self, name: &str) -> Result<(), clap::Error> {
        match self.file.replace(name.into()) {
            None => Ok(()),
            Some(first) => Err(misuse(format!(
                "{first:?} and {name:?} are both given, but only one file can be read; \
                 name one, with --config"
            ))),
        }
    }

    fn apply(&mut self, effect: &Effect, place: usize, placed: &mut Placed) {
        match effect {
            Effect::Sets(pairs) => {
                placed.extend(pairs.iter().map(|(key, text)| (place, setting("-o", key, text))))
            }
            Effect::FlashFile(file) => {
                self.flash_files.push(file.clone());
                placed.push((
                    place,
                    setting("-o ext_path", "flash.files", &self.flash_files.join(",")),
                ));
            }
            Effect::Ignored { option, why } => {
                self.notices.push(format!("-o {option} has no effect: {why}"))
            }
            Effect::TlsBufferSize { kibibytes } => {
                self.tls_buffer_bytes = Some(kibibytes << 10);
                self.notices.push("-o ssl_wbuf_size has no effect: records are always full".into());
            }
        }
    }
}

impl Flag {
    fn argument(&self) -> Arg {
        let argument = Arg::new(self.long).short(self.short).long(self.long).help(self.help);
        match self.takes {
            // As with getopt, the next word is the value whatever it looks like.
            Takes::Value(_, name) => {
                argument.value_name(name).allow_hyphen_values(true).value_parser(not_empty)
            }
            Takes::Values(_, name) => argument
                .value_name(name)
                .action(ArgAction::Append)
                .value_parser(|list: &str| not_empty(list.trim_matches([',', ';', ' ']))),
            Takes::Nothing(..) | Takes::Count(_) => argument.action(ArgAction::Count),
            Takes::Positive(_, name) => argument.value_name(name).value_parser(above(Some(0.0))),
            Takes::Ignored(name, floor, _) => argument.value_name(name).value_parser(above(floor)),
        }
    }

    fn read(&self, matches: &ArgMatches, placed: &mut Placed, notices: &mut Vec<String>) {
        if matches.value_source(self.long) != Some(clap::parser::ValueSource::CommandLine) {
            return;
        }
        let name = format!("-{}", self.short);
        let (key, text) = match self.takes {
            Takes::Value(key, _) | Takes::Positive(key, _) | Takes::Values(key, _) => {
                let values = matches.get_many::<String>(self.long).into_iter().flatten();
                (key, values.cloned().collect::<Vec<_>>().join(","))
            }
            Takes::Nothing(key, text) => (key, text.into()),
            Takes::Count(key) => (key, matches.get_count(self.long).to_string()),
            Takes::Ignored(_, _, why) => {
                return notices.push(format!("{name} has no effect: {why}"));
            }
        };
        let place = matches.indices_of(self.long).and_then(Iterator::max).unwrap_or_default();
        placed.push((place, setting(&name, key, &text)));
        if self.short == 'D' {
            placed.push((place, setting(&name, "stats.detail", "true")));
        }
    }
}
