//! What would stop a start that the settings alone do not show: ports that are taken, folders that
//! are missing, and rights that are lacking. It leaves nothing behind.

mod files;
mod holders;
mod ports;
mod rights;

use tessera_host::Failure;

pub use self::files::{files, files_for_this_user};
pub use self::ports::ports;
pub use self::rights::rights;
use crate::plan::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    /// Worth knowing, and no fault.
    Remark,
    /// The server may well start.
    Doubt,
    /// It fails here and now, but may not for whoever starts the server, or by then.
    Likely,
    Certain,
}

#[derive(Debug)]
pub struct Obstacle {
    pub gravity: Gravity,
    pub detail: String,
    pub remedy: String,
}

impl Gravity {
    fn because(self, detail: impl Into<String>, remedy: impl Into<String>) -> Obstacle {
        Obstacle { gravity: self, detail: detail.into(), remedy: remedy.into() }
    }
}

pub fn all(setup: &Setup) -> impl Iterator<Item = Obstacle> {
    ports(setup).into_iter().chain(files(setup)).chain(rights(&setup.config))
}

/// Fails on what is certain, and gives a line for each other obstacle.
pub fn judge(obstacles: impl IntoIterator<Item = Obstacle>) -> Result<Vec<String>, Failure> {
    let faults = obstacles.into_iter().filter(|one| one.gravity > Gravity::Remark);
    let judge = |Obstacle { gravity, detail, remedy }| match format!("{detail}; {remedy}") {
        line if gravity == Gravity::Certain => Err(Failure::System(line)),
        line => Ok(line),
    };
    faults.map(judge).collect()
}

/// Whether `tessera.service` is there to give the server its user and its folders.
fn has_service() -> bool {
    let has_unit = |root| std::fs::exists(format!("{root}/systemd/system/tessera.service"));
    ["/etc", "/usr/local/lib", "/usr/lib", "/lib"]
        .into_iter()
        .any(|root| has_unit(root).unwrap_or(false))
}
