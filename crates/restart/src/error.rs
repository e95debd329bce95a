use std::io;

/// Why a file cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is not one of Tessera's restart files")]
    NotARestartFile,
    #[error("it has format {0}, which only a later release can read")]
    Newer(u32),
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it cannot be read: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for LoadError {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Unreadable(cause),
        }
    }
}
