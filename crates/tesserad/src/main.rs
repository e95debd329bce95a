//! The server: flags and configuration, the threads that they call for, and the operator's tools.
//!
//! Each folder imports only from those before it in this list: `os`, `metrics`, `config`, `cli`,
//! `auth`, `plan`, `preflight`, `run`, `tools`.

mod auth;
mod cli;
mod config;
mod metrics;
mod os;
mod plan;
mod preflight;
mod run;
mod tools;

use std::process::ExitCode;

use tessera_host::Failure;

use crate::cli::{Invocation, Task};
use crate::os::logging;
use crate::plan::Plan;
use crate::tools::{check_config, doctor, isolate, print, request};

fn main() -> ExitCode {
    match cli::parse(std::env::args_os()) {
        Ok(invocation) => perform(invocation).unwrap_or_else(logging::report),
        Err(message) => {
            // A closed pipe leaves nobody to tell.
            let _ = message.print();
            if message.use_stderr() { cli::exit_code_of_misuse() } else { ExitCode::SUCCESS }
        }
    }
}

fn perform(Invocation { task, command_line }: Invocation) -> Result<ExitCode, Failure> {
    match task {
        Task::Serve => run::serve(command_line)?,
        Task::Doctor { as_json } => return doctor::run(Plan::checked(command_line), as_json),
        Task::Isolate(command) => return isolate::run(&command),
        Task::Reload(server) => print(&format!("{}\n", request::reload(server)?))?,
        Task::Upgrade(server) => print(&format!("{}\n", request::upgrade(server)?))?,
        Task::Generate(folder) => cli::generate_manuals(&folder)
            .map_err(Failure::system(format_args!("cannot write in {}", folder.display())))?,
        Task::PrintLicence => print(include_str!("../../../LICENSE"))?,
        Task::PrintConfig { only_changed } => {
            print(&config::to_toml(&Plan::new(command_line)?.config, only_changed))?;
        }
        Task::CheckConfig => check_config::run(&Plan::checked(command_line)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
