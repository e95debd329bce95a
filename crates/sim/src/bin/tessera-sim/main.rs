#![forbid(unsafe_code)]

mod args;
mod ramp;
mod schedule;
mod throughput;

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use indicatif::ProgressIterator;
use tessera_host::Cpus;
use tessera_sim::{Calibrator, Costs};

use crate::args::{Cli, Command};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Calibrate { cpus, items, rounds } => calibrate(cpus.as_deref(), items, rounds),
        Command::Run(run) => throughput::run(&run),
        Command::Ramp(ramp) => ramp::run(&ramp),
        Command::Schedule(schedule) => schedule::run(&schedule),
    };
    let Err(problem) = outcome else { return ExitCode::SUCCESS };
    eprintln!("tessera-sim: {problem}");
    ExitCode::FAILURE
}

fn calibrate(named: Option<&str>, items: u64, rounds: u16) -> Result<()> {
    let allowed = Cpus::of_this_thread()?;
    let is_pair = |cpus: &Cpus| cpus.count() == 2 && cpus.iter().all(|cpu| allowed.contains(cpu));
    let cpus = named.map_or(Some(allowed.clone()), |list| Cpus::parse(list).filter(is_pair));
    let [first, .., last] = Vec::from_iter(cpus.iter().flat_map(Cpus::iter))[..] else {
        return Err(format!("calibration needs two CPUs that differ, from among {allowed}").into());
    };
    let mut calibrator = Calibrator::new(items, [first, last]);
    let rounds = (0..rounds).progress().map(|_| calibrator.round());
    let rounds = rounds.collect::<std::io::Result<Vec<_>>>();
    print(
        &Costs::median(&rounds.map_err(|cause| format!("cannot calibrate: {cause}"))?).to_string(),
    )
}

fn read_costs(path: &Path) -> Result<Costs> {
    let read = || -> Result<Costs> {
        Ok(Costs::parse(str::from_utf8(&tessera_host::files::read_small(path)?)?)?)
    };
    let remedy = "`tessera-sim calibrate > FILE` makes such a file";
    read().map_err(|problem| format!("cannot use {}: {problem}; {remedy}", path.display()).into())
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}
