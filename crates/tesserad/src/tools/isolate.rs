//! `tesserad irq-isolate`: runs the command and prints its report. `tessera_host` does the work.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use tessera_host::isolation::{CpuSplit, Error, Isolation, Report, Row, ThisKernel};
use tessera_host::{Failure, Host};

use super::print;
use crate::cli::IsolateCommand;
use crate::os::systemd::Systemd;

const WATCH_EVERY: Duration = Duration::from_secs(1);

pub fn run(command: &IsolateCommand) -> Result<ExitCode, Failure> {
    let (IsolateCommand::Plan(args)
    | IsolateCommand::Apply { args, .. }
    | IsolateCommand::Check(args)
    | IsolateCommand::Revert(args)) = command;
    let isolation = Isolation {
        host: &Host::new("/"),
        kernel: &ThisKernel,
        interface: &args.interface,
        network_cpus: args.irq_cpus.as_ref(),
        records: &args.state_dir,
    };
    let faults = match command {
        IsolateCommand::Plan(_) => plan(&isolation.plan()?),
        IsolateCommand::Apply { watch: true, .. } => watch(&isolation),
        IsolateCommand::Apply { .. } => changes(&isolation.apply()?),
        IsolateCommand::Check(_) => drift(&isolation.check()?),
        IsolateCommand::Revert(_) => changes(&isolation.revert()?),
    };
    Ok(if faults? == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns only if the first apply cannot begin.
fn watch(isolation: &Isolation<'_>) -> Result<usize, Failure> {
    // Taken first, so that a flap during an apply leads to another look.
    let mut history = isolation.link_history();
    let mut last = isolation.apply().map_err(|error| match error {
        // These may pass, so systemd must be able to tell them from a mistyped option.
        Error::UnknownInterface { .. } | Error::NoMembers(_) => Failure::System(error.to_string()),
        _ => error.into(),
    })?;
    let faults = changes(&last)?;
    Systemd::connect().ready(&format!("watching {}; {faults} refused", isolation.interface));
    // From here on it keeps what was last applied, by anybody.
    let (isolation, mut last_error) = (Isolation { network_cpus: None, ..*isolation }, None);
    loop {
        std::thread::sleep(WATCH_EVERY);
        let now = isolation.link_history();
        if now == history || !isolation.host.is_up(isolation.interface) {
            continue;
        }
        match reapply_if_drifted(&isolation, &last) {
            Ok(None) => (history, last_error) = (now, None),
            Ok(Some(report)) => {
                print("\nThe link has changed, so the settings were applied again.\n")?;
                changes(&report)?;
                (history, last_error, last) = (now, None, report);
            }
            Err(cause) if last_error == Some(cause.to_string()) => {}
            Err(cause) => {
                print(&format!("Cannot apply again yet: {cause}.\n"))?;
                last_error = Some(cause.to_string());
            }
        }
    }
}

/// What was refused before is no reason to apply, since the very attempt may flap the link.
fn reapply_if_drifted(isolation: &Isolation<'_>, last: &Report) -> Result<Option<Report>, Error> {
    let was_refused = |row: &Row| {
        last.rows.iter().any(|old| {
            (&old.setting, &old.wanted) == (&row.setting, &row.wanted) && old.problem.is_some()
        })
    };
    let has_drifted = isolation.is_applied()? && !isolation.check()?.drifted().all(was_refused);
    has_drifted.then(|| isolation.apply()).transpose()
}

// Each of these prints a report, and gives the number of settings that are at fault.

fn plan(report: &Report) -> Result<usize, Failure> {
    let differing = report.rows.iter().filter(|row| row.differs()).count();
    let summary = format!("Nothing was changed. {differing} of {} would be.", settings(report));
    let remark = |row: &Row| if row.differs() { "changes" } else { "" };
    show(report, ["now", "after"], report.rows.iter(), remark, &summary).map(|()| 0)
}

fn changes(report: &Report) -> Result<usize, Failure> {
    let (problems, all) = (report.problems(), settings(report));
    let changed = report.drifted().count() - problems;
    let summary = match problems {
        0 => format!("{changed} of {all} changed."),
        _ => format!("{changed} of {all} changed, and {problems} could not be."),
    };
    show(report, ["was", "wanted"], report.drifted(), |_| "done", &summary).map(|()| problems)
}

fn drift(report: &Report) -> Result<usize, Failure> {
    let drifted = report.drifted().count();
    let summary = match drifted {
        0 => format!("No drift in {}.", settings(report)),
        _ => format!("Drift in {drifted} of {}; `apply` corrects it.", settings(report)),
    };
    show(report, ["now", "wanted"], report.drifted(), |_| "", &summary).map(|()| drifted)
}

fn settings(report: &Report) -> String {
    format!("{} setting{}", report.rows.len(), if report.rows.len() == 1 { "" } else { "s" })
}

fn show<'a>(
    report: &Report,
    [before, after]: [&'a str; 2],
    rows: impl Iterator<Item = &'a Row>,
    remark: impl Fn(&Row) -> &'static str,
    summary: &str,
) -> Result<(), Failure> {
    let cells = |row: &'a Row| {
        let remark = row.problem.as_deref().unwrap_or(remark(row));
        [&*row.setting, row.found.as_deref().unwrap_or("absent"), &*row.wanted, remark]
    };
    let table = Vec::from_iter([["setting", before, after, ""]].into_iter().chain(rows.map(cells)));
    let widths = [0, 1, 2].map(|column| table.iter().map(|row| row[column].len()).max());
    let [a, b, c] = widths.map(Option::unwrap_or_default);
    let mut text = String::new();
    if table.len() > 1 {
        for [setting, before, after, remark] in table {
            let line = format!("{setting:a$}  {before:b$}  {after:c$}  {remark}");
            let _ = writeln!(text, "{}", line.trim_end());
        }
        text.push('\n');
    }
    report.notices.iter().for_each(|notice| _ = writeln!(text, "Note: {notice}."));
    let _ = writeln!(text, "{summary}");
    if let Some(CpuSplit { network, reactors, unused }) = &report.split {
        let _ = writeln!(text, "\nNetwork work belongs on CPUs {network}.");
        if let Some(unused) = unused {
            let _ = writeln!(text, "CPUs {unused} share their cores, and are left unused.");
        }
        let _ = writeln!(text, "Give the server --set reactors.cpus={reactors} or, in its file:");
        let _ = writeln!(text, "\n[reactors]\ncpus = \"{reactors}\"");
    }
    print(&text)
}
