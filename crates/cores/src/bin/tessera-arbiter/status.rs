//! `tessera-arbiter status`, at both ends.

use std::path::Path;

use tessera_cores::ConnectError;
use tessera_cores::protocol::{Channel, ToArbiter, ToClient};
use tessera_host::{Cpus, Failure};

use crate::arbiter::Arbiter;
use crate::ledger::{Account, Cap};
use crate::member::Member;

const HEADINGS: [&str; 8] = ["PID", "USER", "THREADS", "WANTS", "CAP", "CPUS", "FORCED", "NAME"];

pub fn ask(socket: &Path) -> Result<String, Failure> {
    let answer = Channel::connect(socket).and_then(|channel| {
        // If this fails, the answer tells why.
        _ = channel.send(&ToArbiter::Status.encode(), None);
        Ok(channel.receive(&mut vec![0; ToClient::MAX_BYTES])?.message)
    });
    let socket = socket.into();
    let error = match answer {
        Ok(ToClient::Status(report)) => return Ok(report),
        Ok(ToClient::Refused(reason)) => ConnectError::Refused { socket, reason },
        Ok(_) => {
            ConnectError::Unreachable { socket, cause: std::io::ErrorKind::InvalidData.into() }
        }
        Err(cause) => ConnectError::Unreachable { socket, cause },
    };
    Err(Failure::System(error.to_string()))
}

pub fn headline(arbiter: &Arbiter) -> String {
    let grantable = &arbiter.ledger.layout.grantable;
    match arbiter.placement.cgroup() {
        Some(cgroup) => format!("CPUs {grantable} can be granted, exclusive within {cgroup}"),
        None => {
            format!("CPUs {grantable} can be granted, by affinity only: they are not exclusive")
        }
    }
}

pub fn report(arbiter: &Arbiter) -> String {
    let members = arbiter.members.iter();
    let rows = members.map(|(&client, member)| row(member, arbiter.ledger.account(client)));
    let rows = Vec::from_iter([HEADINGS.map(String::from)].into_iter().chain(rows));
    // One long list of CPUs must not make every row long.
    let width = |column: usize| rows.iter().map(|row| row[column].len().min(24)).max().unwrap_or(0);
    let widths: [_; HEADINGS.len()] = std::array::from_fn(width);

    let unmanaged = arbiter.ledger.unmanaged();
    let mut report = format!("{}\nUnmanaged work has CPUs {unmanaged}\n\n", headline(arbiter));
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        report += String::from_iter(cells).trim_end();
        report.push('\n');
    }
    report
}

fn row(member: &Member, account: &Account) -> [String; HEADINGS.len()] {
    let levels = account.wanted.iter().enumerate().rev().filter(|(_, cores)| **cores > 0);
    let wants = Vec::from_iter(levels.map(|(level, cores)| format!("{cores}@{level}")));
    [
        member.process.id.to_string(),
        member.process.user.to_string(),
        account.threads().to_string(),
        if wants.is_empty() { "-".into() } else { wants.join(",") },
        match account.cap {
            Cap::NONE => "-".into(),
            Cap { cores: usize::MAX, priority } => format!("any@{priority}"),
            Cap { cores, priority } => format!("{cores}@{priority}"),
        },
        Cpus::of(account.cpus()).map_or("-".into(), |cpus| cpus.to_string()),
        account.forced.to_string(),
        member.process.name(),
    ]
}
