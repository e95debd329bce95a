#![forbid(unsafe_code)]

mod args;
mod class_setup;
mod class_spec;
mod commands;
mod runner;
mod setup;
mod values;

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ContextKind;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tessera_load::{Error, Objective};

use crate::args::Cli;

/// As clap has it.
const USAGE_STATUS: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("no rate that was tried kept {0}")]
    Unmet(Objective),
    #[error(transparent)]
    Load(#[from] Error),
}

fn main() -> ExitCode {
    let Err(failure) = parse().and_then(|cli| run(&cli)) else { return ExitCode::SUCCESS };
    // A closed pipe leaves nobody to tell.
    _ = writeln!(std::io::stderr(), "tessera-load: {failure}");
    if matches!(failure, Failure::Usage(_)) { USAGE_STATUS.into() } else { ExitCode::FAILURE }
}

fn parse() -> Result<Cli, Failure> {
    Cli::try_parse().map_err(|error| {
        let is_unknown = error.kind() == clap::error::ErrorKind::UnknownArgument;
        let culprit = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        if is_unknown && culprit.as_deref() == Some("--class") {
            return Failure::Usage(
                "only `run` takes --class, as in `run SERVER --class ...`".into(),
            );
        }
        error.exit()
    })
}

fn run(Cli { command, clients, output }: &Cli) -> Result<(), Failure> {
    // If this fails, the connection that is one too many says why.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let prints_json = output.json.as_deref() == Some(Path::new("-"));
    let json_path = output.json.as_deref().filter(|_| !prints_json);
    json_path.into_iter().chain(output.plot.as_deref()).try_for_each(check_writable)?;

    let report = commands::execute(command, clients)?;
    let json = format!("{:#}\n", report.json);
    match std::io::stdout().write_all(if prints_json { &json } else { &report.text }.as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            return Err(Error::Output { path: "the results".into(), cause }.into());
        }
        _ => {}
    }
    if let Some(path) = json_path {
        std::fs::write(path, json).map_err(|cause| Error::Output { path: path.into(), cause })?;
    }
    let plotted = output.plot.as_ref().map_or(Ok(()), |path| report.plot.write(path));
    report.verdict.and(plotted.map_err(Failure::from))
}

/// Before a long run rather than after it. What the file holds stays until there are results.
fn check_writable(path: &Path) -> Result<(), Error> {
    let is_new = path.symlink_metadata().is_err();
    let opened = OpenOptions::new().create(true).append(true).open(path);
    let checked = opened.and_then(|_| if is_new { std::fs::remove_file(path) } else { Ok(()) });
    checked.map_err(|cause| Error::Output { path: path.into(), cause })
}
