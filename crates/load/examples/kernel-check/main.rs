//! Tries `tesserad` on the running kernel, for the faults that depend on which kernel that is.
//! `tests/deploy/kernels` runs it in guests.
//!
//! Usage: `kernel-check PATH_TO_TESSERAD [CHECK...]`

mod endings;
mod latency;
mod memory;
mod server;

use std::error::Error;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

type Fallible<T> = Result<T, Box<dyn Error>>;
/// Takes the server's binary. Either way it says what it found.
type Check = fn(&str) -> Fallible<String>;

const CHECKS: [(&str, Check); 10] = [
    ("tcp-reset", endings::tcp_reset),
    ("unix-close", endings::unix_close),
    ("tcp-half-close", endings::tcp_half_close),
    ("unix-half-close", endings::unix_half_close),
    ("churn", endings::churn),
    ("stop", endings::stop),
    ("flood", memory::flooding_clients),
    ("stall", memory::stalled_clients),
    ("latency", latency::by_default),
    ("latency-saturated", latency::with_one_reactor),
];

fn main() -> Fallible<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().ok_or("give the path of tesserad")?;
    let chosen = Vec::from_iter(arguments);
    if let Some(name) = chosen.iter().find(|name| CHECKS.iter().all(|(known, _)| known != name)) {
        return Err(format!("{name} is none of {:?}", CHECKS.map(|(name, _)| name)).into());
    }
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let mut code = ExitCode::SUCCESS;
    for (name, check) in CHECKS {
        if chosen.is_empty() || chosen.iter().any(|one| one == name) {
            match check(&binary) {
                Ok(finding) => println!("ok: {name}: {finding}"),
                Err(finding) => {
                    println!("FAILED: {name}: {finding}");
                    code = ExitCode::FAILURE;
                }
            }
        }
    }
    Ok(code)
}
