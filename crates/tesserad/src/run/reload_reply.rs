//! Tells `tesserad reload` how a reload went.
//!
//! That command listens on an abstract socket that is named after the server's process id. On any
//! SIGHUP the server looks for that socket before it reads its files, and reports there afterwards.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::{Pid, geteuid};
use socket2::{Domain, SockAddr, Socket, Type};

pub const APPLIED: &str = "applied: ";
pub const REFUSED: &str = "refused: ";

/// A line for the operator either way.
pub type Outcome = Result<String, String>;

/// Whoever waits for the outcome of a reload.
pub struct Requester(UnixStream);

impl Requester {
    /// Anybody can take the name, and an error may quote a file, so other users are not told.
    pub fn find() -> Option<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
        socket.connect(&address(Pid::this()).ok()?).ok()?;
        let user = getsockopt(&socket, PeerCredentials).ok()?.uid();
        [0, geteuid().as_raw()].contains(&user).then(|| Self(OwnedFd::from(socket).into()))
    }

    pub fn tell(mut self, outcome: &Outcome) {
        let (verdict, line) = outcome.as_ref().map_or_else(|no| (REFUSED, no), |ok| (APPLIED, ok));
        // It may have given up, and the log has the line too.
        _ = self.0.write_all(format!("{verdict}{line}").as_bytes());
    }
}

pub fn address(server: Pid) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0tessera-reload-{server}"))
}
