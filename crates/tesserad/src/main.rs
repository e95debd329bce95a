//! The server: flags and configuration, the threads that they call for, and the operator's tools.

mod cli;
mod config;
#[allow(unsafe_code)]
mod daemon;
mod doctor;
mod elastic;
mod files;
mod footprint;
mod isolate;
mod lending;
mod listeners;
mod logging;
mod logins;
#[allow(unsafe_code)]
mod malloc;
mod metrics;
mod options;
mod plan;
mod preflight;
mod process;
#[allow(unsafe_code)]
mod realtime;
mod reload;
mod reload_request;
mod restart;
mod scheduling;
mod secrets;
mod serve;
mod services;
mod setup;
mod sharing;
mod shown;
mod signals;
#[allow(unsafe_code)]
mod startup_code;
mod stop;
mod supervisor;
mod threads;
mod tls;

use std::io::Write;
use std::process::ExitCode;

use tessera_host::Failure;

use crate::cli::{Invocation, Task};
use crate::setup::Setup;

fn main() -> ExitCode {
    match cli::parse(std::env::args_os()) {
        Ok(invocation) => run(invocation).unwrap_or_else(logging::report),
        Err(message) => {
            // A closed pipe leaves nobody to tell.
            let _ = message.print();
            if message.use_stderr() { cli::exit_code_of_misuse() } else { ExitCode::SUCCESS }
        }
    }
}

fn run(Invocation { task, source }: Invocation) -> Result<ExitCode, Failure> {
    match task {
        Task::Serve => serve::serve(Setup::new(source)?)?,
        Task::Doctor { as_json } => return doctor::run(Setup::checked(source), as_json),
        Task::Isolate(verb) => return isolate::run(&verb),
        Task::Reload(server) => print(&format!("{}\n", reload_request::send(server)?))?,
        Task::Generate(folder) => cli::generate_manuals(&folder)
            .map_err(Failure::system(format_args!("cannot write in {}", folder.display())))?,
        Task::PrintLicence => print(include_str!("../../../LICENSE"))?,
        Task::PrintConfig => print(&Setup::new(source)?.config.to_toml())?,
        Task::CheckConfig => print(&check_config(&Setup::checked(source)?)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn check_config(setup: &Setup) -> Result<String, Failure> {
    let Setup { config, plan, notices, .. } = setup;
    let (memory, doubts) =
        (footprint::check(config, plan)?, preflight::judge(preflight::all(setup))?);
    let notes = notices.iter().chain(&memory).chain(&doubts);
    let notes: String = notes.map(|note| format!("Note: {note}.\n")).collect();
    Ok(format!("{notes}The configuration is valid: {plan}.\n"))
}

fn print(text: &str) -> Result<(), Failure> {
    let written = std::io::stdout().write_all(text.as_bytes());
    written.map_err(Failure::system("cannot write to standard output"))
}
