//! What a client's threads share, and how it reaches the arbiter.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use tessera_host::Cpus;

use super::ConnectError;
use crate::protocol::{
    Channel, Page, PageView, Received, SeatReport, ToArbiter, ToClient, Wishes, Word,
};

pub const REPLY_BYTES: usize = 2048;

pub struct SharedState {
    pub view: PageView,
    pub occupants: Box<[Occupant]>,
    /// A byte for each priority.
    pub wanted: AtomicU64,
    pub is_connected: AtomicBool,
    pub is_exclusive: AtomicBool,
    pub is_dropped: AtomicBool,
    /// Wakes the background thread.
    pub doorbell: EventFd,
    outgoing: Mutex<Outgoing>,
    connected: Condvar,
}

/// The thread in a seat.
#[derive(Default)]
pub struct Occupant {
    /// 0 while vacant. Changes only under `affinity`'s lock.
    pub thread: AtomicU32,
    /// The thread's mask from before the arbiter knew it.
    pub affinity: Mutex<Option<Cpus>>,
}

/// Its lock keeps an older state from being sent after a newer one.
struct Outgoing {
    connection: Option<Arc<ArbiterConnection>>,
    packet: Vec<u8>,
}

pub struct ArbiterConnection {
    pub channel: Channel,
    pub page: Page,
}

impl SharedState {
    pub fn new(seats: usize) -> io::Result<Self> {
        let packet = Vec::with_capacity(ToArbiter::MAX_BYTES);
        Ok(Self {
            view: PageView::new()?,
            occupants: (0..seats).map(|_| Occupant::default()).collect(),
            wanted: AtomicU64::new(0),
            is_connected: AtomicBool::new(false),
            is_exclusive: AtomicBool::new(false),
            is_dropped: AtomicBool::new(false),
            doorbell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            outgoing: Mutex::new(Outgoing { connection: None, packet }),
            connected: Condvar::new(),
        })
    }

    pub fn connect(&self, socket: &Path) -> Result<Arc<ArbiterConnection>, ConnectError> {
        let unreachable = |cause| ConnectError::Unreachable { socket: socket.into(), cause };
        let channel = Channel::connect(socket).map_err(unreachable)?;
        // If this fails, the answer tells why.
        _ = channel.send(&ToArbiter::Hello { seats: self.occupants.len() as u8 }.encode(), None);
        let (is_exclusive, file) =
            match channel.receive(&mut [0; REPLY_BYTES]).map_err(unreachable)? {
                Received { message: ToClient::Welcome { is_exclusive }, file: Some(file) } => {
                    (is_exclusive, file)
                }
                Received { message: ToClient::Refused(reason), .. } => {
                    return Err(ConnectError::Refused { socket: socket.into(), reason });
                }
                _ => return Err(unreachable(io::Error::other("its answer is not an arbiter's"))),
            };

        let mut outgoing = lock(&self.outgoing);
        if self.is_dropped.load(SeqCst) {
            return Err(unreachable(ErrorKind::Interrupted.into()));
        }
        let page = self.view.show(&file.into()).map_err(unreachable)?;
        let connection =
            outgoing.connection.insert(Arc::new(ArbiterConnection { channel, page })).clone();
        self.is_exclusive.store(is_exclusive, SeqCst);
        self.is_connected.store(true, SeqCst);
        self.connected.notify_all();
        Ok(connection)
    }

    pub fn disconnect(&self) {
        let mut outgoing = lock(&self.outgoing);
        let Some(connection) = outgoing.connection.take() else { return };
        // An arbiter that has not noticed yet may still write to the page.
        _ = self.view.blank();
        for seat in 0..self.occupants.len() {
            connection.page.set(seat, Word::CLOSED);
            connection.page.wake(seat);
        }
        connection.channel.shut_down();
        if !self.is_exclusive.load(SeqCst) {
            // An arbiter that was killed has left the threads pinned.
            self.occupants.iter().for_each(Occupant::restore_affinity);
        }
        self.is_connected.store(false, SeqCst);
    }

    /// Waits for a connection if there is none.
    pub fn connection(&self, timeout: Duration) -> Option<Arc<ArbiterConnection>> {
        let is_disconnected = |outgoing: &mut Outgoing| outgoing.connection.is_none();
        let waited =
            self.connected.wait_timeout_while(lock(&self.outgoing), timeout, is_disconnected);
        waited.unwrap_or_else(PoisonError::into_inner).0.connection.clone()
    }

    /// Tells the arbiter of a change, or leaves that to the background thread if it would block.
    pub fn announce(&self) {
        if !self.outgoing.try_lock().is_ok_and(|mut outgoing| self.send_wishes(&mut outgoing)) {
            self.ring();
        }
    }

    /// False if it must be tried again.
    pub fn resend(&self) -> bool {
        self.send_wishes(&mut lock(&self.outgoing))
    }

    pub fn ring(&self) {
        _ = self.doorbell.write(1);
    }

    fn send_wishes(&self, Outgoing { connection, packet }: &mut Outgoing) -> bool {
        // The next connection begins by sending everything again.
        let Some(connection) = connection else { return true };
        let seats = self.occupants.iter().enumerate().map(|(seat, occupant)| SeatReport {
            thread: occupant.thread.load(SeqCst),
            word: connection.page.get(seat),
        });
        Wishes::encode(self.wanted.load(SeqCst).to_le_bytes(), seats, packet);
        connection.channel.send(packet, None).is_ok()
    }
}

impl Occupant {
    fn restore_affinity(&self) {
        // The lock keeps the thread from exiting, so its id is still its own.
        if let Some(cpus) = &*lock(&self.affinity) {
            _ = cpus.confine_thread(Pid::from_raw(self.thread.load(SeqCst) as i32));
        }
    }
}

/// No panic can leave what these locks guard half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
