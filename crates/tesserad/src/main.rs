//! The server: flags and configuration, and the threads that they call for.

mod cli;
mod config;
mod failure;
mod listeners;
mod logging;
mod plan;
mod process;
#[allow(unsafe_code)]
mod realtime;
mod serve;
mod threads;

use std::io::Write;
use std::process::ExitCode;

use crate::cli::{Invocation, Task};
use crate::config::Config;
use crate::failure::Failure;
use crate::plan::{Machine, Plan};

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

fn run(Invocation { task, file, settings }: Invocation) -> Result<(), Failure> {
    let config = Config::load(file.as_deref(), &settings)?;
    let plan = Plan::new(&config, &Machine::of_this_process()?)?;
    let addresses = listeners::resolve(&config)?;
    let output = match task {
        Task::Serve => return serve::serve(&config, &plan, &addresses),
        Task::CheckConfig => {
            if !config.user.is_empty() {
                process::user_to_become(&config)?;
            }
            format!("The configuration is valid: {plan}.\n")
        }
        Task::PrintConfig => config.to_toml(),
    };
    let written = std::io::stdout().write_all(output.as_bytes());
    written.map_err(Failure::system("cannot write to standard output"))
}
