//! The new process's side. It takes nothing over until its settings, sockets and files are checked.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::{Pid, dup2_stdin, geteuid};
use tessera_drivers::ListenerSet;
use tessera_host::Failure;
use tessera_reactor::Contents;
use tessera_restart::{Clocks, Importer};

use super::channel::{Channel, Message, explain};
use super::import;
use super::messages::{self, Offer};
use super::upgrader::CLOSE_TLS_WITHIN;
use crate::os::daemon;
use crate::plan::Plan;
use crate::run::inherited::{Locks, Sockets};
use crate::run::warm::Shipper;

pub struct Predecessor {
    pid: Pid,
    control: Arc<Channel>,
    offer: Offer,
    items: Option<Channel>,
    importer: Option<Importer>,
}

impl Predecessor {
    /// `None` unless an upgrade has started this process.
    pub fn find(sockets: &mut Sockets, locks: &mut Locks) -> Result<Option<Self>, Failure> {
        let Some(way) = std::env::var_os(messages::VARIABLE) else { return Ok(None) };
        let failure = |cause| Failure::System(format!("the old process {}", explain(&cause)));
        let (control, pid) = open_channel().map_err(failure)?;
        if way == messages::AS_ORPHAN {
            daemon::become_orphan().map_err(Failure::system("cannot fork"))?;
            control
                .send(messages::PROCESS_ID, &std::process::id().to_le_bytes())
                .map_err(failure)?;
        }
        let (offer, items) = receive_offer(&control, sockets, locks)
            .map_err(failure)
            .inspect_err(|failure| refuse(&control, failure))?;
        Ok(Some(Self { pid, control: control.into(), offer, items: Some(items), importer: None }))
    }

    /// The predecessor goes on serving, and tells its operator why.
    pub fn refuse(&self, failure: &Failure) {
        refuse(&self.control, failure);
    }

    /// Both processes use the flash files for a moment, so they must agree on what lies where.
    pub fn check_flash(&self, plan: &Plan, locks: &Locks) -> Result<(), Failure> {
        let (config, geometry) = (&plan.config, plan.flash.as_ref().map(|one| &one.geometry));
        let is_same = messages::flash_shape(geometry) == self.offer.flash
            && config.flash.files.iter().all(|file| locks.has_inherited(&config.path(&file.path)));
        if is_same || self.offer.flash.is_empty() {
            return Ok(());
        }
        let problem = "or the size of a segment would change, which takes a restart";
        Err(config.key_error(crate::plan::flash::KEY, problem))
    }

    /// Stops the predecessor's clients, and makes `contents` warm from its cache. If that cannot
    /// be had, this process starts empty.
    pub fn take_over(&mut self, contents: &mut Contents, clocks: impl FnOnce() -> Clocks) {
        let begin = || {
            self.control.send(messages::READY, &[])?;
            let Message { kind: messages::HEADER, body, .. } = self.control.receive()? else {
                return Err(messages::out_of_place());
            };
            let Some((items, header)) = body.split_first_chunk() else { return Ok(None) };
            contents.pool.warming().source_items.store(u64::from_le_bytes(*items), Relaxed);
            Importer::begin(header, clocks(), contents).map(Some).map_err(io::Error::other)
        };
        match begin() {
            Ok(Some((importer, not_resumed))) => {
                not_resumed
                    .inspect(|why| tracing::warn!("the items on flash are left out: {why:?}"));
                self.importer = Some(importer);
            }
            Ok(None) => tracing::warn!(
                "starting empty, because the old process could not finish its requests"
            ),
            Err(cause) => {
                tracing::warn!("starting empty, because the old process {}", explain(&cause));
                end_if_hung(self.pid, &cause);
            }
        }
    }

    /// Receives the connections and the items in the background. The flag is set until that ends.
    /// The outcome is told only when `has_started` has lost its sender, so that the pid file is ours.
    pub fn receive(
        &mut self,
        listeners: Arc<ListenerSet>,
        mut shipper: Shipper,
        has_started: crossbeam::channel::Receiver<()>,
    ) -> io::Result<Arc<AtomicBool>> {
        let (pid, source) = (self.pid, self.importer.zip(self.items.take()));
        let items = std::thread::Builder::new().name("warm".into()).spawn(move || {
            let Some((importer, channel)) = source else {
                return Err("it has started empty".into());
            };
            let pulled = import::pull(importer, channel, &mut shipper);
            let pulled = pulled.inspect_err(|cause| end_if_hung(pid, cause));
            shipper.finish(pulled.map_err(|cause| format!("the old process {}", explain(&cause))))
        })?;
        let (control, is_receiving) = (Arc::clone(&self.control), Arc::new(AtomicBool::new(true)));
        let flag = Arc::clone(&is_receiving);
        std::thread::Builder::new().name("handover".into()).spawn(move || {
            if let Err(cause) = adopt_connections(&control, &listeners) {
                tracing::warn!("some connections may be lost: the old process {}", explain(&cause));
                end_if_hung(pid, &cause);
            }
            let outcome = items.join().expect("a panic ends the process");
            _ = has_started.recv();
            flag.store(false, SeqCst);
            // If the predecessor has gone, the log has said all.
            _ = match outcome {
                Ok(line) => control.send(messages::DONE, line.as_bytes()),
                Err(line) => control.send(messages::FAILED, line.as_bytes()),
            };
        })?;
        Ok(is_receiving)
    }
}

fn open_channel() -> io::Result<(Channel, Pid)> {
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    dup2_stdin(File::open("/dev/null")?)?;
    let maker = getsockopt(&channel, PeerCredentials)?;
    if ![0, geteuid().as_raw()].contains(&maker.uid()) {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok((channel, Pid::from_raw(maker.pid())))
}

fn receive_offer(
    control: &Channel,
    sockets: &mut Sockets,
    locks: &mut Locks,
) -> io::Result<(Offer, Channel)> {
    let offer = match control.receive()? {
        Message { kind: messages::OFFER, body, .. } => Offer::read(&body)?,
        _ => return Err(messages::out_of_place()),
    };
    // Longer than the predecessor itself waits for anything.
    control.set_timeout(2 * offer.timeout + CLOSE_TLS_WITHIN)?;
    loop {
        let Message { kind, body, file } = control.receive()?;
        match (kind, file.ok_or_else(messages::out_of_place)?) {
            (messages::LISTENER, socket) => sockets.add(socket, body == [1])?,
            (messages::LOCK, file) => locks.add(file),
            (messages::ITEM_CHANNEL, socket) => {
                let items = Channel::from(socket);
                return items.set_timeout(offer.timeout).map(|()| (offer, items));
            }
            _ => return Err(messages::out_of_place()),
        }
    }
}

fn adopt_connections(control: &Channel, listeners: &ListenerSet) -> io::Result<()> {
    loop {
        match control.receive()? {
            Message { kind: messages::CONNECTION, body, file } => {
                let state = messages::read_connection(&body)?;
                file.into_iter().for_each(|socket| listeners.adopt(socket, &state));
            }
            Message { kind: messages::END, .. } => return Ok(()),
            _ => return Err(messages::out_of_place()),
        }
    }
}

fn refuse(control: &Channel, failure: &Failure) {
    // If the predecessor has gone, there is nobody to tell.
    _ = control.send(messages::REFUSAL, failure.to_string().as_bytes());
}

/// It would keep its memory and its clients, and could answer them when it wakes.
fn end_if_hung(predecessor: Pid, cause: &io::Error) {
    // Its end of the channel is still open, so its id cannot have gone to another process.
    if cause.kind() == ErrorKind::WouldBlock {
        _ = kill(predecessor, Signal::SIGKILL);
    }
}
