//! The operator's commands, which print a result and exit.

pub mod check_config;
pub mod doctor;
pub mod isolate;
pub mod request;

use std::io::Write;

use tessera_host::Failure;

pub fn print(text: &str) -> Result<(), Failure> {
    let written = std::io::stdout().write_all(text.as_bytes());
    written.map_err(Failure::system("cannot write to standard output"))
}
