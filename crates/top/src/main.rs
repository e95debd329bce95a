#![forbid(unsafe_code)]

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use tessera_top::cli::Options;
use tessera_top::{live, poll, report};

/// As for the errors that clap finds.
const USAGE_CODE: u8 = 2;

fn main() -> ExitCode {
    let options = Options::parse();
    let plan = match options.plan() {
        Ok(plan) => plan,
        Err(message) => return fail(&message, USAGE_CODE),
    };
    let outcome = if options.once {
        print_report(&options, &plan)
    } else if io::stdout().is_terminal() {
        live::run(&options.servers, plan).map_err(|cause| format!("the terminal failed: {cause}"))
    } else {
        return fail("standard output is not a terminal; give --once for a report", USAGE_CODE);
    };
    outcome.map_or_else(|message| fail(&message, 1), |()| ExitCode::SUCCESS)
}

fn print_report(options: &Options, plan: &poll::Plan) -> Result<(), String> {
    let servers = poll::once(&options.servers, plan);
    let report = if options.json { report::json(&servers) } else { report::text(&servers) };
    match io::stdout().write_all(report.as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            return Err(format!("cannot write the report: {cause}"));
        }
        _ => {}
    }
    let failures = Vec::from_iter(servers.iter().filter_map(|server| {
        Some(format!("cannot read {}: {}", server.name, server.error.as_ref()?))
    }));
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\ntessera-top: ")) }
}

fn fail(message: &str, code: u8) -> ExitCode {
    // `eprintln!` would panic if the terminal has gone.
    let _ = writeln!(io::stderr(), "tessera-top: {message}");
    ExitCode::from(code)
}
