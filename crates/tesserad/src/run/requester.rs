//! Tells `tesserad reload` or `tesserad upgrade` how its request went.
//!
//! The command listens on an abstract socket that is named after the server's process id. On the
//! signal the server looks for that socket before it does anything, and reports there afterwards.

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

#[derive(Clone, Copy)]
pub enum Request {
    Reload,
    Upgrade,
}

/// Whoever waits for an outcome, if anybody does.
pub struct Requester(Option<UnixStream>);

impl Request {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reload => "reload",
            Self::Upgrade => "upgrade",
        }
    }

    pub fn address(self, server: Pid) -> io::Result<SockAddr> {
        SockAddr::unix(format!("\0tessera-{}-{server}", self.name()))
    }
}

impl Requester {
    /// Anybody can take the name, and an error may quote a file, so other users are not told.
    pub fn find(request: Request) -> Self {
        let connect = || {
            let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
            socket.connect(&request.address(Pid::this()).ok()?).ok()?;
            let user = getsockopt(&socket, PeerCredentials).ok()?.uid();
            [0, geteuid().as_raw()].contains(&user).then(|| OwnedFd::from(socket).into())
        };
        Self(connect())
    }

    pub fn tell(self, outcome: &Outcome) {
        let (verdict, line) = outcome.as_ref().map_or_else(|no| (REFUSED, no), |ok| (APPLIED, ok));
        // It may have given up, and the log has the line too.
        _ = self.0.map(|mut stream| stream.write_all(format!("{verdict}{line}").as_bytes()));
    }
}
