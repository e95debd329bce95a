use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// What ends a run. A server's text in here is already escaped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: io::Error },
    #[error("lost a connection to {server}: {cause}")]
    Lost { server: String, cause: io::Error },
    #[error("bad reply from {server}: {problem}")]
    BadReply { server: String, problem: String },
    #[error("{server} left a request unanswered for {timeout:?}; --timeout sets how long to wait")]
    Silent { server: String, timeout: Duration },
    #[error("{server} answered {count} of the requests with an error, the first with \"{first}\"")]
    Refused { server: String, count: u64, first: String },
    #[error("cannot read the CPU time of process {pid}, given for {server}: {cause}")]
    NoProcess { server: String, pid: i32, cause: io::Error },
    #[error("cannot use the trace {}: {problem}", path.display())]
    Trace { path: PathBuf, problem: String },
    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
    #[error("class {class}: {cause}")]
    InClass { class: String, cause: Box<Error> },
    #[error("the kernel refuses the load generator something that it needs: {0}")]
    Host(#[from] io::Error),
}

/// The start of what a server or a file holds, safe to print.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MAX_BYTES: usize = 80;
    let ending = if bytes.len() > MAX_BYTES { "..." } else { "" };
    format!("{}{ending}", bytes[..bytes.len().min(MAX_BYTES)].escape_ascii())
}
