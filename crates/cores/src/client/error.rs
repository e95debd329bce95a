use std::io::{self, ErrorKind};
use std::path::PathBuf;

use crate::protocol::MAX_SEATS;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    #[error("cannot reach an arbiter at {}: {cause}; {}", socket.display(), remedy(cause))]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("the arbiter at {} refuses this process: {reason}", socket.display())]
    Refused { socket: PathBuf, reason: String },
    #[error("a client of the arbiter cannot have {0} seats; ask for 1 to {MAX_SEATS}")]
    Seats(usize),
    #[error("cannot set up the arbiter's client: {0}; check the limits on files and threads")]
    Resources(io::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => "give this user access to the socket and its folder",
        ErrorKind::TimedOut | ErrorKind::WouldBlock => "see whether tessera-arbiter is stopped",
        _ => "start tessera-arbiter, or give the path of its --socket",
    }
}
