//! `tesserad reload PID`: a SIGHUP whose sender learns the outcome.

use std::io::{self, ErrorKind};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};
use tessera_host::Failure;
use tessera_host::files::read_within;

use crate::run::reload_reply::{APPLIED, REFUSED, address};

/// Within the 90 seconds that systemd allows.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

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
