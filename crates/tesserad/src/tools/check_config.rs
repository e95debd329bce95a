//! `--check-config`: whether a server with these settings would start.

use tessera_host::Failure;

use super::print;
use crate::plan::{Plan, memory};
use crate::preflight;

pub fn run(plan: &Plan) -> Result<(), Failure> {
    let Plan { config, layout, notices, .. } = plan;
    let (memory, obstacles) =
        (memory::check(config, layout)?, preflight::fail_if_certain(preflight::all(plan))?);
    let lines = notices.iter().chain(&memory).chain(&obstacles);
    let lines: String = lines.map(|line| format!("Note: {line}.\n")).collect();
    print(&format!("{lines}The configuration is valid: {layout}.\n"))
}
