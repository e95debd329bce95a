//! `tesserad reload PID`: a SIGHUP whose sender learns the outcome.
//!
//! The sender listens on an abstract socket that is named after the server's process id. On any
//! SIGHUP the server looks for that socket before it reads its files, and reports there afterwards.

use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::{Pid, geteuid};
use socket2::{Domain, SockAddr, Socket, Type};
use tessera_host::Failure;
use tessera_host::files::read_within;

/// Within the 90 seconds that systemd allows.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const APPLIED: &str = "applied: ";
const REFUSED: &str = "refused: ";

/// A line for the operator either way.
pub type Outcome = Result<String, String>;

/// Whoever waits for the outcome of a reload.
pub struct Requester(UnixStream);

impl Requester {
    /// Anybody can take the name, and an error may quote a file, so strangers are not told.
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

pub fn send(server: Pid) -> Result<String, Failure> {
    // The reload happens even if we cannot hear of it.
    let listener = listen(server);
    kill(server, Signal::SIGHUP).map_err(|cause| {
        let remedy = "give the server's process id, as root or as its user";
        Failure::System(format!("cannot signal process {server}: {cause}; {remedy}"))
    })?;
    let unknown = |why: String| {
        Failure::System(format!("process {server} has had SIGHUP, but {why}; see its log"))
    };
    let answer = listener.and_then(|listener| await_answer(&listener, server));
    let answer = answer.map_err(|cause| match cause.kind() {
        ErrorKind::AddrInUse => unknown("another `tesserad reload` gets the answer".into()),
        ErrorKind::WouldBlock => unknown("does not answer, and may be an older release".into()),
        _ => unknown(format!("its answer cannot be had: {cause}")),
    })?;
    match (answer.strip_prefix(APPLIED), answer.strip_prefix(REFUSED)) {
        (Some(line), _) => Ok(line.into()),
        (_, Some(line)) => Err(Failure::Usage(line.into())),
        _ => Err(unknown("ended before it answered".into())),
    }
}

fn listen(server: Pid) -> io::Result<Socket> {
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    listener.bind(&address(server)?)?;
    listener.listen(8)?;
    // This bounds `accept` too.
    listener.set_read_timeout(Some(ANSWER_WITHIN))?;
    Ok(listener)
}

fn await_answer(listener: &Socket, server: Pid) -> io::Result<String> {
    loop {
        let (peer, _) = listener.accept()?;
        if getsockopt(&peer, PeerCredentials)?.pid() == server.as_raw() {
            peer.set_read_timeout(Some(ANSWER_WITHIN))?;
            return Ok(String::from_utf8_lossy(&read_within(peer, 1)?).into());
        }
    }
}

fn address(server: Pid) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0tessera-reload-{server}"))
}
