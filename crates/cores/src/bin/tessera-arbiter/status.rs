//! `tessera-arbiter status`, at both ends.

use std::path::Path;

use tessera_cores::ConnectError;
use tessera_cores::protocol::{Channel, ToArbiter, ToClient};
use tessera_host::{Cpus, Failure};

use crate::allocator::{Allocation, Cap};
use crate::arbiter::Arbiter;
use crate::session::ClientSession;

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

pub fn summary(arbiter: &Arbiter) -> String {
    let grantable = &arbiter.allocator.layout.grantable;
    match arbiter.placement.cgroup() {
        Some(cgroup) => format!("CPUs {grantable} can be granted, exclusive within {cgroup}"),
        None => {
            format!("CPUs {grantable} can be granted, by affinity only: they are not exclusive")
        }
    }
}

pub fn report(arbiter: &Arbiter) -> String {
    let sessions = arbiter.sessions.iter();
    let rows =
        sessions.map(|(&client, session)| row(session, arbiter.allocator.allocation(client)));
    let rows = Vec::from_iter([HEADINGS.map(String::from)].into_iter().chain(rows));
    // One long list of CPUs must not make every row long.
    let width = |column: usize| rows.iter().map(|row| row[column].len().min(24)).max().unwrap_or(0);
    let widths: [_; HEADINGS.len()] = std::array::from_fn(width);

    let unmanaged = arbiter.allocator.unmanaged();
    let mut report = format!("{}\nUnmanaged work has CPUs {unmanaged}\n\n", summary(arbiter));
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        report += String::from_iter(cells).trim_end();
        report.push('\n');
    }
    report
}

fn row(session: &ClientSession, allocation: &Allocation) -> [String; HEADINGS.len()] {
    let levels = allocation.wanted.iter().enumerate().rev().filter(|(_, cores)| **cores > 0);
    let wants = Vec::from_iter(levels.map(|(level, cores)| format!("{cores}@{level}")));
    [
        session.process.id.to_string(),
        session.process.user.to_string(),
        allocation.threads().to_string(),
        if wants.is_empty() { "-".into() } else { wants.join(",") },
        match allocation.cap {
            Cap::NONE => "-".into(),
            Cap { cores: usize::MAX, priority } => format!("any@{priority}"),
            Cap { cores, priority } => format!("{cores}@{priority}"),
        },
        Cpus::of(allocation.cpus()).map_or("-".into(), |cpus| cpus.to_string()),
        allocation.forced.to_string(),
        session.process.name(),
    ]
}
