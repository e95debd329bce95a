//! The server: flags and configuration, and the threads that they call for.

mod cli;
mod config;
#[allow(unsafe_code)]
mod daemon;
mod failure;
mod listeners;
mod logging;
mod logins;
mod options;
mod plan;
mod process;
#[allow(unsafe_code)]
mod realtime;
mod serve;
mod services;
mod setup;
mod sharing;
mod threads;
mod tls;

use std::io::Write;
use std::process::ExitCode;

use crate::cli::{Invocation, Task};
use crate::failure::Failure;
use crate::setup::Setup;

fn main() -> ExitCode {
    match cli::parse(std::env::args_os()) {
        Ok(invocation) => run(invocation).map_or_else(Failure::report, |()| ExitCode::SUCCESS),
        Err(message) => {
            // A closed pipe leaves nobody to tell.
            let _ = message.print();
            if message.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
        }
    }
}

fn run(invocation: Invocation) -> Result<(), Failure> {
    let output = match invocation.task {
        Task::Serve => return serve::serve(&Setup::new(invocation)?),
        Task::PrintLicence => include_str!("../../../LICENSE").into(),
        Task::PrintConfig => Setup::new(invocation)?.config.to_toml(),
        Task::CheckConfig => {
            let Setup { config, plan, notices, .. } = Setup::new(invocation)?;
            if !config.user.is_empty() {
                process::user_to_become(&config)?;
            }
            let notices: String =
                notices.iter().map(|notice| format!("Note: {notice}.\n")).collect();
            format!("{notices}The configuration is valid: {plan}.\n")
        }
    };
    let written = std::io::stdout().write_all(output.as_bytes());
    written.map_err(Failure::system("cannot write to standard output"))
}
