use std::fmt::Display;
use std::io;
use std::process::ExitCode;

/// Why a daemon does not start, or does not stop cleanly. Each is one message, for an operator who
/// has nothing else.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    System(String),
}

impl Failure {
    pub const USAGE_CODE: u8 = 64;

    /// For `map_err`.
    pub fn system<E: Into<io::Error>>(what: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::System(format!("{what}: {}", cause.into()))
    }

    /// Those of `sysexits.h`, as memcached's are.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Usage(_) => Self::USAGE_CODE,
            Self::System(_) => 71,
        })
    }
}
