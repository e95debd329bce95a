//! The old process's side. Nothing changes until the successor says that it is ready. From then on
//! there is no way back, and this process exits whatever happens.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use socket2::Socket;
use tessera_drivers::ListenerSet;
use tessera_reactor::{Contents, Departure, HandoverStep};
use tessera_restart::Exporter;

use super::channel::{Channel, Message, explain};
use super::messages::{self, Offer};
use super::{Launcher, export};
use crate::os::systemd::Systemd;
use crate::plan::Plan;
use crate::run::inherited::{Locks, Sockets};
use crate::run::requester::Outcome;
use crate::run::restart;
use crate::run::stop::Server;

/// For TLS clients to finish the request that they are in.
pub(super) const CLOSE_TLS_WITHIN: Duration = Duration::from_secs(2);
const REPEAT_EVERY: Duration = Duration::from_micros(200);
const REVIEW_EVERY: Duration = Duration::from_millis(2);

/// What this process has to hand over, beside its reactors' state.
pub struct Upgrader {
    pub launcher: Launcher,
    pub listeners: Arc<ListenerSet>,
    pub metrics_sockets: Vec<TcpListener>,
    pub sockets: Sockets,
    pub locks: Locks,
}

pub struct HandedOver {
    pub successor: Pid,
    pub outcome: Outcome,
}

struct Successor {
    pid: Pid,
    control: Channel,
    items: Channel,
}

impl Upgrader {
    /// After an error, this process goes on as if nothing had happened.
    pub fn upgrade(
        &self,
        server: &Server,
        plan: &Plan,
        systemd: &Systemd,
    ) -> Result<HandedOver, String> {
        let timeout = Duration::from_millis(plan.config.upgrade_timeout_ms.into());
        if !server.backend.can_move_connections() {
            return Err(format!("the {} driver cannot give its connections up", server.backend));
        }
        self.launcher
            .obstacle(systemd.is_connected(), plan.config.is_daemon)
            .map_or(Ok(()), Err)?;
        let flash = messages::flash_shape(plan.flash.as_ref().map(|one| &one.geometry));
        let Successor { pid: successor, control, items } =
            self.start_successor(&Offer { timeout, flash }, systemd.is_connected())?;
        let began = Instant::now();
        tracing::info!("handing over to process {successor}");
        systemd.hand_over_to(successor);
        let outcome = match self.hand_over(server, (&control, items), timeout) {
            Ok(Message { kind: messages::REFUSAL, body, .. }) => Err(format!(
                "the server has stopped, because process {successor} has failed after it had begun \
                 to take over: {}",
                String::from_utf8_lossy(&body)
            )),
            Ok(Message { kind, body, .. }) => {
                let (line, seconds) =
                    (String::from_utf8_lossy(&body), began.elapsed().as_secs_f64());
                let line = format!("process {successor} has taken over in {seconds:.3} s: {line}");
                if kind == messages::DONE { Ok(line) } else { Err(line) }
            }
            Err(cause) => {
                // It has the listeners, which a restart will need.
                _ = kill(successor, Signal::SIGKILL);
                Err(format!(
                    "the server has stopped, because process {successor} {} after it had \
                             begun to take over",
                    explain(&cause)
                ))
            }
        };
        Ok(HandedOver { successor, outcome })
    }

    fn start_successor(&self, offer: &Offer, as_orphan: bool) -> Result<Successor, String> {
        let pair = || {
            Channel::pair(offer.timeout).map_err(|cause| format!("cannot make a socket: {cause}"))
        };
        let ((control, their_control), (items, their_items)) = (pair()?, pair()?);
        let mut process = self.launcher.spawn(their_control, as_orphan)?;
        // If it has ended, it may have said why.
        let mut answer = match self.send_offer(&control, offer, their_items) {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause),
            _ => control.receive(),
        };
        let orphan = answer.as_ref().ok().and_then(orphans_id);
        if orphan.is_some() {
            _ = process.wait();
            answer = control.receive();
        }
        let pid = orphan.unwrap_or(Pid::from_raw(process.id() as i32));
        if answer.as_ref().is_ok_and(|answer| answer.kind == messages::READY) {
            return Ok(Successor { pid, control, items });
        }
        _ = kill(pid, Signal::SIGKILL);
        let status = process.wait().ok().filter(|_| orphan.is_none());
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        Err(match answer {
            Ok(Message { body, .. }) => {
                format!("the new process refuses: {}", String::from_utf8_lossy(&body))
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                format!("the new process {}", explain(&cause))
            }
            Err(cause) => format!("the new process {}{status}", explain(&cause)),
        })
    }

    fn send_offer(&self, control: &Channel, offer: &Offer, items: OwnedFd) -> io::Result<()> {
        control.send(messages::OFFER, &offer.write())?;
        let metrics = self.metrics_sockets.iter().map(|one| one.as_fd().try_clone_to_owned());
        for socket in self.listeners.duplicate()?.into_iter().map(Ok).chain(metrics) {
            let socket = Socket::from(socket?);
            let is_activated = self.sockets.is_activated(&socket).into();
            control.send_with(messages::LISTENER, &[is_activated], Some(socket.as_fd()))?;
        }
        for lock in &self.locks.held {
            control.send_with(messages::LOCK, &[], Some(lock.as_fd()))?;
        }
        control.send_with(messages::ITEM_CHANNEL, &[], Some(items.as_fd()))
    }

    /// Gives the successor's last message.
    fn hand_over(
        &self,
        server: &Server,
        (control, items): (&Channel, Channel),
        timeout: Duration,
    ) -> io::Result<Message> {
        self.listeners.leave_tls();
        repeat(server, &HandoverStep::CloseTls, CLOSE_TLS_WITHIN, || true);
        self.listeners.leave();
        server.stop_metrics();
        let (departing, departures) = unbounded();
        let contents = freeze(server, &HandoverStep::Freeze(departing), timeout);
        let exporter = contents.map(|contents| {
            contents
                .pool
                .flash()
                .zip(server.disk.as_ref())
                .inspect(|(flash, disk)| restart::finish_writes(flash, disk));
            Exporter::new(contents, restart::clocks(server.control.started(), &server.wakers))
        });
        // Without a header, the successor starts empty.
        let header = exporter
            .as_ref()
            .map(|(one, header)| [&one.items().to_le_bytes()[..], header].concat());
        control.send(messages::HEADER, &header.unwrap_or_default())?;
        std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().name("handover".into());
            let passer = thread.spawn_scoped(threads, || {
                pass_connections(server, &departures, control, timeout)
            })?;
            let exported = exporter.map_or(Ok(()), |(exporter, _)| export::serve(exporter, items));
            let passed = passer.join().expect("a panic ends the process");
            // Unless the successor hangs, its last message says whether it lacks anything.
            exported.or_else(|cause| {
                if cause.kind() == ErrorKind::WouldBlock { Err(cause) } else { passed }
            })
        })?;
        control.receive()
    }
}

fn orphans_id(message: &Message) -> Option<Pid> {
    let id = i32::from_le_bytes(*message.body.first_chunk()?);
    (message.kind == messages::PROCESS_ID && id > 1).then(|| Pid::from_raw(id))
}

/// Takes the cache from the reactors. `None` if a request is still being executed at the timeout.
fn freeze(server: &Server, step: &HandoverStep, timeout: Duration) -> Option<Contents> {
    repeat(server, step, timeout / 2, || true).then_some(())?;
    let pending_flush = server.control.pending_flush();
    server.control.freeze_flash();
    let (surrendering, surrendered) = unbounded();
    let mut partitions = Vec::from_iter((0..server.control.partitions()).map(|_| None));
    repeat(server, &HandoverStep::Surrender(surrendering), timeout / 2, || {
        // Any that comes again is the empty one that took its place.
        surrendered.try_iter().for_each(|(id, one)| _ = partitions[id.index()].get_or_insert(one));
        partitions.iter().all(Option::is_some)
    });
    Some(server.control.contents(partitions.into_iter().collect::<Option<_>>()?, pending_flush))
}

/// Until all reactors are done with the step and `holds` is true. False if that takes too long.
fn repeat(
    server: &Server,
    step: &HandoverStep,
    within: Duration,
    mut holds: impl FnMut() -> bool,
) -> bool {
    let deadline = Instant::now() + within;
    while Instant::now() < deadline {
        let (answers, sleepers) = server.control.hand_over(step);
        server.wakers.wake_any(sleepers);
        let all = std::iter::from_fn(|| answers.recv_deadline(deadline).ok());
        if all.filter(|&is_done| is_done).count() == server.control.reactor_count() && holds() {
            return true;
        }
        std::thread::sleep(REPEAT_EVERY);
    }
    false
}

/// A connection that is still here at the timeout is closed when this process exits.
fn pass_connections(
    server: &Server,
    departures: &Receiver<Departure>,
    control: &Channel,
    timeout: Duration,
) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    // A connection counts until after it has departed.
    while (server.control.connections() > 0 && Instant::now() < deadline) || !departures.is_empty()
    {
        let Ok(Departure { socket, state }) = departures.recv_timeout(REVIEW_EVERY) else {
            // A reactor that sleeps may not hear that a send has ended.
            server.wakers.wake_any(server.control.wake_all());
            continue;
        };
        let socket: Box<Socket> = socket.downcast().expect("the acceptor hands over streams");
        control.send_with(
            messages::CONNECTION,
            &messages::write_connection(&state),
            Some(socket.as_fd()),
        )?;
    }
    if let left @ 1.. = server.control.connections() {
        tracing::warn!(
            "closing connections that have not taken their replies in {timeout:?}: {left}"
        );
    }
    server.wakers.wake_any(server.control.halt());
    control.send(messages::END, &[])
}
