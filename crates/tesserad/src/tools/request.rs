//! `tesserad reload` and `tesserad upgrade`: a signal whose sender learns the outcome.

use std::fs;
use std::io::{self, ErrorKind};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};
use tessera_host::Failure;
use tessera_host::files::{read_table, read_within};

use crate::run::requester::{APPLIED, REFUSED, Request};

/// Within the 90 seconds that systemd allows.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

pub fn reload(server: Pid) -> Result<String, Failure> {
    // The reload happens even if we cannot hear of it.
    send(Request::Reload, server, listen(Request::Reload, server))
}

/// Without a process id, there must be exactly one server.
pub fn upgrade(server: Option<Pid>) -> Result<String, Failure> {
    let server = server.map_or_else(find_server, Ok)?;
    if !takes_upgrades(server) {
        return Err(Failure::Usage(format!(
            "process {server} is no running Tessera, or a release that cannot be upgraded in \
             place; restart it instead"
        )));
    }
    match listen(Request::Upgrade, server) {
        Err(cause) if cause.kind() == ErrorKind::AddrInUse => {
            Err(Failure::Usage("another upgrade is under way".into()))
        }
        listener => send(Request::Upgrade, server, listener),
    }
}

fn send(request: Request, server: Pid, listener: io::Result<Socket>) -> Result<String, Failure> {
    // An upgrade takes as long as its cache needs.
    let (signal, patience) = match request {
        Request::Reload => (Signal::SIGHUP, Some(ANSWER_WITHIN)),
        Request::Upgrade => (Signal::SIGUSR2, None),
    };
    kill(server, signal).map_err(|cause| {
        let remedy = "give the server's process id, as root or as its user";
        Failure::System(format!("cannot signal process {server}: {cause}; {remedy}"))
    })?;
    let unknown = |why: String| {
        Failure::System(format!("process {server} has had {signal}, but {why}; see its log"))
    };
    let answer = listener.and_then(|listener| await_answer(&listener, server, patience));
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

fn listen(request: Request, server: Pid) -> io::Result<Socket> {
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    listener.bind(&request.address(server)?)?;
    listener.listen(8)?;
    // This bounds `accept` too.
    listener.set_read_timeout(Some(ANSWER_WITHIN))?;
    Ok(listener)
}

fn await_answer(listener: &Socket, server: Pid, patience: Option<Duration>) -> io::Result<String> {
    loop {
        let (peer, _) = listener.accept()?;
        if getsockopt(&peer, PeerCredentials)?.pid() == server.as_raw() {
            peer.set_read_timeout(patience)?;
            return Ok(String::from_utf8_lossy(&read_within(peer, 1)?).into());
        }
    }
}

fn find_server() -> Result<Pid, Failure> {
    let all = fs::read_dir("/proc").map_err(Failure::system("cannot list the processes"))?;
    let pids = all.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let servers = pids.map(Pid::from_raw).filter(|&pid| first_reactor_status(pid).is_some());
    match Vec::from_iter(servers)[..] {
        [] => Err(Failure::Usage("no Tessera is running".into())),
        [only] => Ok(only),
        ref several => {
            let pids = Vec::from_iter(several.iter().map(Pid::to_string)).join(", ");
            Err(Failure::Usage(format!("several servers are running; give one of {pids}")))
        }
    }
}

/// The signal would end any process that does not block it.
fn takes_upgrades(server: Pid) -> bool {
    let blocked = first_reactor_status(server).and_then(|status| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    });
    blocked.is_some_and(|mask| mask >> (Signal::SIGUSR2 as u32 - 1) & 1 == 1)
}

fn first_reactor_status(process: Pid) -> Option<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let mut statuses = threads.filter_map(|thread| read_table(thread.path().join("status")).ok());
    statuses.find(|status| status.starts_with("Name:\treactor-0\n"))
}
