//! The loop. A turn takes one connection and one packet from each client, so none can starve another.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;
use tessera_cores::protocol::{Channel, Malformed, ToArbiter, ToClient};
use tessera_host::Failure;

use crate::arbiter::{Arbiter, refuse};
use crate::entrance::Entrance;
use crate::ledger::{Cap, ClientId};
use crate::process::Process;
use crate::users::Users;
use crate::{journal, status};

/// Each takes up to three files, which stays below the usual limit of 1024.
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_PER_USER: usize = 64;
const GREETING_TIME: Duration = Duration::from_secs(3);
const TIDY_EVERY: Duration = Duration::from_secs(1);

pub struct Server<'a> {
    entrance: &'a Entrance,
    users: Users,
    arbiter: Arbiter,
    visitors: Vec<Visitor>,
    /// False from a failed accept until the next tidying, so that the loop does not spin.
    is_accepting: bool,
}

/// Has connected, and said nothing yet.
struct Visitor {
    channel: Channel,
    process: Pid,
    user: u32,
    cap: Cap,
    since: Instant,
}

#[derive(Clone, Copy)]
enum Source {
    Signal,
    Member(ClientId),
    Visitor(usize),
    Entrance,
}

enum Heard {
    Nothing,
    End,
    Packet(Result<ToArbiter, Malformed>),
}

impl<'a> Server<'a> {
    pub fn new(entrance: &'a Entrance, users: Users, arbiter: Arbiter) -> Self {
        Self { entrance, users, arbiter, visitors: Vec::new(), is_accepting: true }
    }

    pub fn run(mut self, signals: &SignalFd) -> Result<(), Failure> {
        let mut next_tidying = Instant::now() + TIDY_EVERY;
        let mut wake_at = next_tidying;
        loop {
            for source in self.wait(signals, wake_at) {
                match source {
                    Source::Signal => {
                        tracing::info!("stopping");
                        return self.arbiter.stop();
                    }
                    Source::Member(client) => self.listen_to(client),
                    Source::Visitor(index) => self.greet(index),
                    Source::Entrance => self.accept(),
                }
            }
            let now = Instant::now();
            if now >= next_tidying {
                next_tidying = now + TIDY_EVERY;
                self.tidy();
            }
            let is_searching = self.arbiter.search();
            self.arbiter.settle();
            let deadline = if is_searching { Some(now) } else { self.arbiter.ledger.deadline() };
            wake_at = deadline.map_or(next_tidying, |deadline| deadline.min(next_tidying));
        }
    }

    fn wait(&self, signals: &SignalFd, until: Instant) -> Vec<Source> {
        let members = self.arbiter.members.iter();
        // Backwards, so that removing a visitor moves none that is still to come.
        let visitors = self.visitors.iter().enumerate().rev();
        let (sources, mut files): (Vec<_>, Vec<_>) = [(Source::Signal, signals.as_fd())]
            .into_iter()
            .chain(members.map(|(&client, one)| (Source::Member(client), one.channel.as_fd())))
            .chain(visitors.map(|(index, one)| (Source::Visitor(index), one.channel.as_fd())))
            .chain(self.is_accepting.then(|| (Source::Entrance, self.entrance.as_fd())))
            .map(|(source, file)| (source, PollFd::new(file, PollFlags::POLLIN)))
            .unzip();
        // After an interruption nothing is ready, and the loop comes back.
        _ = ppoll(&mut files, Some(until.saturating_duration_since(Instant::now()).into()), None);
        let ready = sources.into_iter().zip(files).filter(|(_, file)| file.any() != Some(false));
        ready.map(|(source, _)| source).collect()
    }

    fn accept(&mut self) {
        let channel = match self.entrance.accept() {
            Ok(channel) => channel,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
            Err(cause) => {
                self.is_accepting = false;
                return journal::warn(format_args!("cannot accept: {cause}; check ulimit -n"));
            }
        };
        let Ok(peer) = getsockopt(&channel, sockopt::PeerCredentials) else { return };
        let (process, user) = (Pid::from_raw(peer.pid()), peer.uid());
        match self.vet(user) {
            Ok(cap) => {
                self.visitors.push(Visitor { channel, process, user, cap, since: Instant::now() });
            }
            Err(reason) => refuse(&channel, &format_args!("process {process}"), reason),
        }
    }

    fn vet(&self, user: u32) -> Result<Cap, String> {
        let members = self.arbiter.members.values().map(|member| member.process.user);
        let connected = members.chain(self.visitors.iter().map(|visitor| visitor.user));
        let cap = self.users.cap_of(user).ok_or_else(|| {
            format!("user {user} is not allowed; start the arbiter with --allow {user}")
        })?;
        if connected.clone().filter(|&other| other == user).count() >= MAX_CONNECTIONS_PER_USER {
            Err(format!("user {user} has {MAX_CONNECTIONS_PER_USER} connections; close one"))
        } else if connected.count() >= MAX_CONNECTIONS {
            Err(format!("the arbiter has {MAX_CONNECTIONS} connections; close one"))
        } else {
            Ok(cap)
        }
    }

    fn greet(&mut self, index: usize) {
        let visitor = self.visitors.swap_remove(index);
        let reason = match hear(&visitor.channel) {
            Heard::Nothing => return self.visitors.push(visitor),
            Heard::End => return,
            Heard::Packet(Ok(ToArbiter::Status)) => {
                let report = ToClient::Status(status::report(&self.arbiter));
                return drop(visitor.channel.send(&report.encode(), None));
            }
            Heard::Packet(Ok(ToArbiter::Hello { seats })) => {
                let Visitor { process, user, cap, .. } = visitor;
                match Process::open(process, user) {
                    Ok(process) => {
                        return self.arbiter.admit(visitor.channel, process, cap, seats.into());
                    }
                    Err(cause) => format!(
                        "the arbiter cannot see its process: {cause}; run the arbiter in the \
                         machine's own pid namespace, with all of /proc"
                    ),
                }
            }
            Heard::Packet(Ok(ToArbiter::Wishes(_))) => "it must say hello first".into(),
            Heard::Packet(Err(malformed)) => malformed.to_string(),
        };
        visitor.refuse(reason);
    }

    fn listen_to(&mut self, client: ClientId) {
        let reason = match hear(&self.arbiter.members[&client].channel) {
            Heard::Nothing => return,
            Heard::Packet(Ok(ToArbiter::Wishes(wishes))) => {
                return self.arbiter.hear(client, &wishes);
            }
            Heard::End => None,
            Heard::Packet(Ok(_)) => Some("it has said hello already".into()),
            Heard::Packet(Err(malformed)) => Some(malformed.to_string()),
        };
        self.arbiter.dismiss(client, reason);
    }

    fn tidy(&mut self) {
        self.is_accepting = true;
        for silent in self.visitors.extract_if(.., |one| one.since.elapsed() > GREETING_TIME) {
            silent.refuse(format!("it must say hello within {GREETING_TIME:?}"));
        }
        self.arbiter.tidy();
    }
}

impl Visitor {
    fn refuse(self, reason: String) {
        refuse(&self.channel, &format_args!("process {}", self.process), reason);
    }
}

fn hear(channel: &Channel) -> Heard {
    // With a byte to spare, a packet that was cut off is too long to pass for a whole one.
    match channel.take(&mut [0; ToArbiter::MAX_BYTES + 1]) {
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Heard::Nothing,
        Ok([]) | Err(_) => Heard::End,
        Ok(packet) => Heard::Packet(ToArbiter::decode(packet)),
    }
}
