use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use crate::logging::IS_JSON;

/// Why the server does not start, or does not stop cleanly. Each is one message, for an operator who has nothing else.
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

    /// The exit codes are those of `sysexits.h`, as memcached's are.
    pub fn report(self) -> ExitCode {
        if IS_JSON.load(Relaxed) {
            tracing::error!("{self}");
        } else {
            // A closed pipe leaves nobody to tell.
            let _ = writeln!(io::stderr(), "tesserad: {self}");
        }
        ExitCode::from(match self {
            Self::Usage(_) => 64,
            Self::System(_) => 71,
        })
    }
}
