//! `--check-config`: whether a server with these settings would start.

use tessera_host::Failure;

use super::print;
use crate::plan::{Setup, memory};
use crate::preflight;

pub fn run(setup: &Setup) -> Result<(), Failure> {
    let Setup { config, plan, notices, .. } = setup;
    let (memory, doubts) = (memory::check(config, plan)?, preflight::judge(preflight::all(setup))?);
    let notes = notices.iter().chain(&memory).chain(&doubts);
    let notes: String = notes.map(|note| format!("Note: {note}.\n")).collect();
    print(&format!("{notes}The configuration is valid: {plan}.\n"))
}
