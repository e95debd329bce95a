use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// From `sysexits.h`, as is 71.
pub const USAGE: u8 = 64;

/// Why the arbiter does not start, or did not end cleanly.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    System(String),
}

impl Failure {
    /// For `map_err`.
    pub fn system<E: Into<io::Error>>(what: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::System(format!("{what}: {}", cause.into()))
    }

    pub fn report(self) -> ExitCode {
        _ = writeln!(io::stderr(), "tessera-arbiter: {self}");
        ExitCode::from(match self {
            Self::Usage(_) => USAGE,
            Self::System(_) => 71,
        })
    }
}
