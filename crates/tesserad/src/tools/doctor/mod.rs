//! `tesserad doctor`: what on this host will hurt a server with these settings. It changes nothing.

mod cpus;
mod flash;
mod limits;
mod memory;
mod network;
mod start;
#[cfg(test)]
mod tests;
mod uring;

use std::fmt::Write;
use std::io;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;
use tessera_host::{Failure, Host};

use super::print;
use crate::plan::Plan;
use crate::plan::memory::MappingLimit;

type Check = fn(&Context<'_>) -> Finding;

/// Scripts rely on the names.
const CHECKS: &[(&str, Check)] = &[
    ("io_uring", uring::works),
    ("nic_irqs", network::irqs),
    ("irqbalance", network::irqbalance),
    ("governor", cpus::governor),
    ("sleep_states", cpus::sleep_states),
    ("cpu_limit", cpus::limit),
    ("huge_pages", memory::huge_pages),
    ("swap", memory::swap),
    ("memory_limit", memory::limit),
    ("open_files", limits::open_files),
    ("locked_memory", limits::locked_memory),
    ("authentication", network::authentication),
    ("address_space", memory::address_space),
    ("ports", start::ports),
    ("files", start::files),
    ("rights", start::rights),
    ("shared_cpus", cpus::sharing),
    ("flash", flash::disks),
];

/// What the checks go by, so that tests can make up a host.
struct Context<'a> {
    plan: &'a Plan,
    host: &'a Host,
    uring: io::Result<()>,
    /// Hard limits, since the server raises its soft ones.
    max_open_files: u64,
    max_locked_bytes: u64,
    mapping_limit: Option<MappingLimit>,
    /// Each CPU, with the share of its time that other programs take.
    other_load: Vec<(usize, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Ok,
    /// It will be slower or less safe than it could be.
    Warn,
    /// It will not start, will be killed, or cannot write a file that it is told to.
    Fail,
}

struct Finding {
    status: Status,
    detail: String,
    remedy: Option<String>,
}

pub fn run(plan: Result<Plan, Failure>, as_json: bool) -> Result<ExitCode, Failure> {
    if let (Err(failure), true) = (&plan, as_json) {
        print(&format!("{:#}\n", json!({ "status": "fail", "error": failure.to_string() })))?;
    }
    let plan = &plan?;
    let hard_limit = |resource| {
        getrlimit(resource).map(|(_, hard)| hard).map_err(Failure::system("cannot read a limit"))
    };
    let host = &Host::new("/");
    let context = Context {
        plan,
        host,
        other_load: cpus::sample_other_load(host),
        uring: uring::probe(plan.config.backend),
        max_open_files: hard_limit(Resource::RLIMIT_NOFILE)?,
        max_locked_bytes: hard_limit(Resource::RLIMIT_MEMLOCK)?,
        mapping_limit: MappingLimit::of_this_process(),
    };
    let findings = Vec::from_iter(CHECKS.iter().map(|(name, check)| (*name, check(&context))));
    let worst = findings.iter().map(|(_, finding)| finding.status).max().unwrap_or(Status::Ok);
    print(&if as_json { json(plan, &findings, worst) } else { text(plan, &findings) })?;
    Ok(if worst == Status::Fail { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn text(plan: &Plan, findings: &[(&str, Finding)]) -> String {
    let mut text = format!("For {}:\n\n", plan.layout);
    for (name, Finding { status, detail, remedy }) in findings {
        let _ = writeln!(text, "{:4}  {name:14}  {detail}", status.name());
        remedy.iter().for_each(|remedy| _ = writeln!(text, "{:22}Remedy: {remedy}", ""));
    }
    plan.notices.iter().for_each(|notice| _ = writeln!(text, "Note: {notice}."));
    text
}

fn json(plan: &Plan, findings: &[(&str, Finding)], worst: Status) -> String {
    let checks = findings.iter().map(|(name, Finding { status, detail, remedy })| {
        json!({ "name": name, "status": status.name(), "detail": detail, "remedy": remedy })
    });
    let (layout, checks) = (plan.layout.to_string(), Vec::from_iter(checks));
    let report =
        json!({ "status": worst.name(), "plan": layout, "checks": checks, "notes": plan.notices });
    format!("{report:#}\n")
}

impl Status {
    fn name(self) -> &'static str {
        ["ok", "warn", "fail"][self as usize]
    }

    fn because(self, detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { status: self, detail: detail.into(), remedy: Some(remedy.into()) }
    }
}

fn ok(detail: impl Into<String>) -> Finding {
    Finding { status: Status::Ok, detail: detail.into(), remedy: None }
}
