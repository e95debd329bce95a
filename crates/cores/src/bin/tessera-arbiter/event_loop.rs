//! The arbiter's loop. A turn accepts one connection and takes one packet from each client, so
//! that none can starve another.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;
use tessera_cores::protocol::{Channel, Malformed, ToArbiter, ToClient};
use tessera_host::Failure;

use crate::allocator::{Cap, ClientId};
use crate::arbiter::{Arbiter, refuse};
use crate::listener::Listener;
use crate::process::Process;
use crate::users::Users;
use crate::{limited_log, status};

/// Each takes up to three files, which stays below the usual limit of 1024.
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_PER_USER: usize = 64;
const HELLO_TIMEOUT: Duration = Duration::from_secs(3);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

pub struct EventLoop<'a> {
    listener: &'a Listener,
    users: Users,
    arbiter: Arbiter,
    pending: Vec<Pending>,
    /// False from a failed accept until the next maintenance, so that the loop does not spin.
    is_accepting: bool,
}

/// A connection that has sent nothing yet.
struct Pending {
    channel: Channel,
    process: Pid,
    user: u32,
    cap: Cap,
    since: Instant,
}

#[derive(Clone, Copy)]
enum PollSource {
    Signal,
    Client(ClientId),
    Pending(usize),
    Listener,
}

enum Incoming {
    Nothing,
    End,
    Packet(Result<ToArbiter, Malformed>),
}

impl<'a> EventLoop<'a> {
    pub fn new(listener: &'a Listener, users: Users, arbiter: Arbiter) -> Self {
        Self { listener, users, arbiter, pending: Vec::new(), is_accepting: true }
    }

    pub fn run(mut self, signals: &SignalFd) -> Result<(), Failure> {
        let mut next_maintenance = Instant::now() + MAINTENANCE_INTERVAL;
        let mut wake_at = next_maintenance;
        loop {
            for source in self.wait(signals, wake_at) {
                match source {
                    PollSource::Signal => {
                        tracing::info!("stopping");
                        return self.arbiter.stop();
                    }
                    PollSource::Client(client) => self.on_packet(client),
                    PollSource::Pending(index) => self.handshake(index),
                    PollSource::Listener => self.accept(),
                }
            }
            let now = Instant::now();
            if now >= next_maintenance {
                next_maintenance = now + MAINTENANCE_INTERVAL;
                self.run_maintenance();
            }
            let is_searching = self.arbiter.search();
            self.arbiter.reallocate();
            let deadline = if is_searching { Some(now) } else { self.arbiter.allocator.deadline() };
            wake_at = deadline.map_or(next_maintenance, |deadline| deadline.min(next_maintenance));
        }
    }

    fn wait(&self, signals: &SignalFd, until: Instant) -> Vec<PollSource> {
        let sessions = self.arbiter.sessions.iter();
        // Backwards, so that removing a connection moves none that is still to come.
        let pending = self.pending.iter().enumerate().rev();
        let (sources, mut files): (Vec<_>, Vec<_>) = [(PollSource::Signal, signals.as_fd())]
            .into_iter()
            .chain(sessions.map(|(&client, one)| (PollSource::Client(client), one.channel.as_fd())))
            .chain(pending.map(|(index, one)| (PollSource::Pending(index), one.channel.as_fd())))
            .chain(self.is_accepting.then(|| (PollSource::Listener, self.listener.as_fd())))
            .map(|(source, file)| (source, PollFd::new(file, PollFlags::POLLIN)))
            .unzip();
        // After an interruption nothing is ready, and the loop comes back.
        _ = ppoll(&mut files, Some(until.saturating_duration_since(Instant::now()).into()), None);
        let ready = sources.into_iter().zip(files).filter(|(_, file)| file.any() != Some(false));
        ready.map(|(source, _)| source).collect()
    }

    fn accept(&mut self) {
        let channel = match self.listener.accept() {
            Ok(channel) => channel,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
            Err(cause) => {
                self.is_accepting = false;
                return limited_log::warn(format_args!("cannot accept: {cause}; check ulimit -n"));
            }
        };
        let Ok(peer) = getsockopt(&channel, sockopt::PeerCredentials) else { return };
        let (process, user) = (Pid::from_raw(peer.pid()), peer.uid());
        match self.check_admission(user) {
            Ok(cap) => {
                self.pending.push(Pending { channel, process, user, cap, since: Instant::now() });
            }
            Err(reason) => refuse(&channel, &format_args!("process {process}"), reason),
        }
    }

    fn check_admission(&self, user: u32) -> Result<Cap, String> {
        let sessions = self.arbiter.sessions.values().map(|session| session.process.user);
        let connected = sessions.chain(self.pending.iter().map(|pending| pending.user));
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

    fn handshake(&mut self, index: usize) {
        let pending = self.pending.swap_remove(index);
        let reason = match read_packet(&pending.channel) {
            Incoming::Nothing => return self.pending.push(pending),
            Incoming::End => return,
            Incoming::Packet(Ok(ToArbiter::Status)) => {
                let report = ToClient::Status(status::report(&self.arbiter));
                return drop(pending.channel.send(&report.encode(), None));
            }
            Incoming::Packet(Ok(ToArbiter::Hello { seats })) => {
                let Pending { process, user, cap, .. } = pending;
                match Process::open(process, user) {
                    Ok(process) => {
                        return self.arbiter.admit(pending.channel, process, cap, seats.into());
                    }
                    Err(cause) => format!(
                        "the arbiter cannot see its process: {cause}; run the arbiter in the \
                         machine's own pid namespace, with all of /proc"
                    ),
                }
            }
            Incoming::Packet(Ok(ToArbiter::Wishes(_))) => "it must say hello first".into(),
            Incoming::Packet(Err(malformed)) => malformed.to_string(),
        };
        pending.refuse(reason);
    }

    fn on_packet(&mut self, client: ClientId) {
        let reason = match read_packet(&self.arbiter.sessions[&client].channel) {
            Incoming::Nothing => return,
            Incoming::Packet(Ok(ToArbiter::Wishes(wishes))) => {
                return self.arbiter.apply_wishes(client, &wishes);
            }
            Incoming::End => None,
            Incoming::Packet(Ok(_)) => Some("it has said hello already".into()),
            Incoming::Packet(Err(malformed)) => Some(malformed.to_string()),
        };
        self.arbiter.disconnect(client, reason);
    }

    fn run_maintenance(&mut self) {
        self.is_accepting = true;
        for silent in self.pending.extract_if(.., |one| one.since.elapsed() > HELLO_TIMEOUT) {
            silent.refuse(format!("it must say hello within {HELLO_TIMEOUT:?}"));
        }
        self.arbiter.run_maintenance();
    }
}

impl Pending {
    fn refuse(self, reason: String) {
        refuse(&self.channel, &format_args!("process {}", self.process), reason);
    }
}

fn read_packet(channel: &Channel) -> Incoming {
    // With a byte to spare, a packet that was cut off is too long to pass for a whole one.
    match channel.take(&mut [0; ToArbiter::MAX_BYTES + 1]) {
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Incoming::Nothing,
        Ok([]) | Err(_) => Incoming::End,
        Ok(packet) => Incoming::Packet(ToArbiter::decode(packet)),
    }
}
