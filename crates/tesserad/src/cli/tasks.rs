//! What the program can do besides serving.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, Subcommand, value_parser};
use nix::unistd::Pid;

use super::isolate::IsolateCommand;
use super::stray;

pub const DOCTOR: &str = "doctor";
const ISOLATE: &str = "irq-isolate";
const RELOAD: &str = "reload";
const GENERATE: &str = "generate";
const UPGRADE: &str = "upgrade";
pub const COMMANDS: [&str; 5] = [DOCTOR, ISOLATE, RELOAD, UPGRADE, GENERATE];

pub enum Task {
    Serve,
    CheckConfig,
    PrintConfig { only_changed: bool },
    PrintLicence,
    Doctor { as_json: bool },
    Isolate(IsolateCommand),
    Reload(Pid),
    Upgrade(Option<Pid>),
    Generate(PathBuf),
}

pub fn flags() -> [Arg; 3] {
    [
        switch("check-config", "Check the settings, or the file that follows, and exit"),
        Arg::new("print-config")
            .long("print-config")
            .help(
                "Print the settings as TOML and exit: all, or those that differ from the defaults",
            )
            .value_name("WHICH")
            .value_parser(["all", "changed"])
            .require_equals(true)
            .num_args(0..=1)
            .default_missing_value("all"),
        switch("license", "Print the licence").short('i'),
    ]
}

pub fn commands() -> [Command; 5] {
    let folder = Arg::new("FOLDER").required(true).value_parser(value_parser!(PathBuf));
    let process = Arg::new("PID").required(true).value_parser(value_parser!(i32).range(1..));
    [
        super::with_settings(Command::new(DOCTOR))
            .about("Say what on this host will hurt a server with these settings")
            .after_help("It changes nothing. It exits with 1 if a check fails; warnings do not.")
            .arg(switch("json", "Print JSON"))
            .arg(Arg::new(stray::ID).value_name("FILE").help("The same as --config FILE")),
        IsolateCommand::augment_subcommands(Command::new(ISOLATE))
            .about("Keep a NIC's interrupts and packet processing off the reactors' CPUs")
            .subcommand_required(true)
            .arg_required_else_help(true),
        Command::new(RELOAD)
            .about("Make a running server read its files again, and fail if it refuses them")
            .arg(process.clone().help("The server's process id")),
        Command::new(UPGRADE)
            .about("Make a running server hand over to the binary and the settings as they now are")
            .after_help("It waits until that has ended, and fails if the old server goes on.")
            .arg(process.required(false).help("The server's process id, if several are running")),
        Command::new(GENERATE)
            .about("Write man pages and shell completions, laid out as in /usr/share")
            .arg(folder),
    ]
}

impl Task {
    pub fn read(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(match matches.subcommand() {
            _ if matches.get_flag("license") => Self::PrintLicence,
            _ if matches.contains_id("print-config") => {
                let which = matches.get_one::<String>("print-config");
                Self::PrintConfig { only_changed: which.is_some_and(|which| which == "changed") }
            }
            _ if matches.get_flag("check-config") => Self::CheckConfig,
            None => Self::Serve,
            Some((DOCTOR, own)) => Self::Doctor { as_json: own.get_flag("json") },
            Some((name, _)) if matches.args_present() => {
                let message = format!("{name} takes none of the server's flags\n");
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
            }
            Some((ISOLATE, own)) => Self::Isolate(IsolateCommand::from_arg_matches(own)?),
            Some((RELOAD, own)) => {
                Self::Reload(Pid::from_raw(*own.get_one("PID").expect("it is required")))
            }
            Some((UPGRADE, own)) => Self::Upgrade(own.get_one("PID").copied().map(Pid::from_raw)),
            Some((_, own)) => Self::Generate(own.get_one("FOLDER").cloned().unwrap_or_default()),
        })
    }
}

/// 1 is memcached's. The tools keep that for what they find.
pub fn exit_code_of_misuse() -> ExitCode {
    let is_tool = std::env::args_os().nth(1).is_some_and(|word| word == DOCTOR || word == ISOLATE);
    ExitCode::from(if is_tool { 64 } else { 1 })
}

fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}
