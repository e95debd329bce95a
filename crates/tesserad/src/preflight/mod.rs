//! Checks the machine for what would stop a plan from starting: ports that are taken, folders that
//! are missing, and rights that are lacking. The checks change nothing.

mod files;
mod holders;
mod ports;
mod rights;

use tessera_host::Failure;

pub use self::files::{files, files_for_this_user};
pub use self::ports::ports;
pub use self::rights::rights;
use crate::plan::Plan;

/// How sure it is that an obstacle stops the server from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing, but it stops nothing.
    Info,
    /// The server may well start.
    Possible,
    /// It fails now, but may work later, or for the user who starts the server.
    Likely,
    Certain,
}

#[derive(Debug)]
pub struct Obstacle {
    pub severity: Severity,
    pub detail: String,
    pub remedy: String,
}

impl Severity {
    fn because(self, detail: impl Into<String>, remedy: impl Into<String>) -> Obstacle {
        Obstacle { severity: self, detail: detail.into(), remedy: remedy.into() }
    }
}

pub fn all(plan: &Plan) -> impl Iterator<Item = Obstacle> {
    ports(plan).into_iter().chain(files(plan)).chain(rights(&plan.config))
}

/// Fails on what is certain, and gives a line for each other obstacle.
pub fn fail_if_certain(
    obstacles: impl IntoIterator<Item = Obstacle>,
) -> Result<Vec<String>, Failure> {
    let faults = obstacles.into_iter().filter(|one| one.severity > Severity::Info);
    let to_line = |Obstacle { severity, detail, remedy }| match format!("{detail}; {remedy}") {
        line if severity == Severity::Certain => Err(Failure::System(line)),
        line => Ok(line),
    };
    faults.map(to_line).collect()
}

/// Whether `tessera.service` is there to give the server its user and its folders.
fn has_service() -> bool {
    let has_unit = |root| std::fs::exists(format!("{root}/systemd/system/tessera.service"));
    ["/etc", "/usr/local/lib", "/usr/lib", "/lib"]
        .into_iter()
        .any(|root| has_unit(root).unwrap_or(false))
}
