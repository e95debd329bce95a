//! What a command found or did, and why it could not.

use std::io;
use std::path::PathBuf;

use super::CpuSplit;
use crate::Cpus;

#[derive(Debug, Default)]
pub struct Report {
    /// `None` for a revert.
    pub split: Option<CpuSplit>,
    pub rows: Vec<Row>,
    pub notices: Vec<String>,
}

/// One setting.
#[derive(Debug)]
pub struct Row {
    pub setting: String,
    /// When the command began. `None` if it comes with a new queue.
    pub found: Option<String>,
    pub wanted: String,
    /// Why it is not as wanted, though it was written or reads so.
    pub problem: Option<String>,
}

impl Row {
    pub fn differs(&self) -> bool {
        self.found.as_ref() != Some(&self.wanted)
    }
}

impl Report {
    pub fn problems(&self) -> usize {
        self.rows.iter().filter(|row| row.problem.is_some()).count()
    }

    pub fn drifted(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.differs() || row.problem.is_some())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no interface {interface:?}; this machine has {}", known.join(", "))]
    UnknownInterface { interface: String, known: Vec<String> },
    #[error("{0} has no members, and so no queues; add them first")]
    NoMembers(String),
    #[error("CPU {cpu} {state}; choose --irq-cpus from {online}")]
    CpuNotOnline { cpu: usize, state: &'static str, online: Cpus },
    #[error(
        "that leaves no CPU for reactors: network work would take all that are online ({online})"
    )]
    NoCpuForReactors { online: Cpus },
    #[error("{device} is already isolated under the name {interface}; apply or revert that")]
    AlreadyIsolated { device: String, interface: String },
    #[error("cannot read /sys/devices/system/cpu/online; is sysfs mounted?")]
    NoCpuList,
    #[error("cannot run ethtool: {0}; install it, or add its folder to PATH")]
    NoEthtool(io::Error),
    #[error("changing an interface needs CAP_NET_ADMIN; run this as root, or use `plan` to look")]
    NoRights,
    #[error("cannot write {}: {cause}; run this as root, outside any container", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot read the old settings in {}: {cause}; removing that file gives them up", path.display())]
    BadRecord { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether the command was at fault, and not the machine.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::UnknownInterface { .. }
                | Self::NoMembers(_)
                | Self::CpuNotOnline { .. }
                | Self::NoCpuForReactors { .. }
                | Self::AlreadyIsolated { .. }
        )
    }
}

impl From<Error> for crate::Failure {
    fn from(error: Error) -> Self {
        (if error.is_usage() { Self::Usage } else { Self::System })(error.to_string())
    }
}
