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
    Channel, Page, Received, SeatReport, ToArbiter, ToClient, Window, Wishes, Word,
};

pub const REPLY_BYTES: usize = 2048;

pub struct Link {
    pub window: Window,
    pub places: Box<[Place]>,
    /// A byte for each priority.
    pub wanted: AtomicU64,
    pub is_connected: AtomicBool,
    pub is_exclusive: AtomicBool,
    pub is_dropped: AtomicBool,
    /// Wakes the keeper.
    pub bell: EventFd,
    outlet: Mutex<Outlet>,
    connected: Condvar,
}

#[derive(Default)]
pub struct Place {
    /// 0 while vacant. Changes only under `affinity`'s lock.
    pub thread: AtomicU32,
    /// The thread's mask from before the arbiter knew it.
    pub affinity: Mutex<Option<Cpus>>,
}

/// Its lock keeps an older state from being sent after a newer one.
struct Outlet {
    session: Option<Arc<Session>>,
    packet: Vec<u8>,
}

/// One connection.
pub struct Session {
    pub channel: Channel,
    pub page: Page,
}

impl Link {
    pub fn new(seats: usize) -> io::Result<Self> {
        let packet = Vec::with_capacity(ToArbiter::MAX_BYTES);
        Ok(Self {
            window: Window::new()?,
            places: (0..seats).map(|_| Place::default()).collect(),
            wanted: AtomicU64::new(0),
            is_connected: AtomicBool::new(false),
            is_exclusive: AtomicBool::new(false),
            is_dropped: AtomicBool::new(false),
            bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            outlet: Mutex::new(Outlet { session: None, packet }),
            connected: Condvar::new(),
        })
    }

    pub fn connect(&self, socket: &Path) -> Result<Arc<Session>, ConnectError> {
        let unreachable = |cause| ConnectError::Unreachable { socket: socket.into(), cause };
        let channel = Channel::connect(socket).map_err(unreachable)?;
        // If this fails, the answer tells why.
        _ = channel.send(&ToArbiter::Hello { seats: self.places.len() as u8 }.encode(), None);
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

        let mut outlet = lock(&self.outlet);
        if self.is_dropped.load(SeqCst) {
            return Err(unreachable(ErrorKind::Interrupted.into()));
        }
        let page = self.window.show(&file.into()).map_err(unreachable)?;
        let session = outlet.session.insert(Arc::new(Session { channel, page })).clone();
        self.is_exclusive.store(is_exclusive, SeqCst);
        self.is_connected.store(true, SeqCst);
        self.connected.notify_all();
        Ok(session)
    }

    pub fn disconnect(&self) {
        let mut outlet = lock(&self.outlet);
        let Some(session) = outlet.session.take() else { return };
        // An arbiter that has not noticed yet may still write to the page.
        _ = self.window.blank();
        for seat in 0..self.places.len() {
            session.page.set(seat, Word::CLOSED);
            session.page.wake(seat);
        }
        session.channel.shut_down();
        if !self.is_exclusive.load(SeqCst) {
            // An arbiter that was killed has left the threads pinned.
            self.places.iter().for_each(Place::restore_affinity);
        }
        self.is_connected.store(false, SeqCst);
    }

    /// Waits for a connection if there is none.
    pub fn session(&self, timeout: Duration) -> Option<Arc<Session>> {
        let is_away = |outlet: &mut Outlet| outlet.session.is_none();
        let waited = self.connected.wait_timeout_while(lock(&self.outlet), timeout, is_away);
        waited.unwrap_or_else(PoisonError::into_inner).0.session.clone()
    }

    /// Tells the arbiter of a change, or has the keeper do so if that would mean waiting.
    pub fn announce(&self) {
        if !self.outlet.try_lock().is_ok_and(|mut outlet| self.send_wishes(&mut outlet)) {
            self.ring();
        }
    }

    /// False if it must be tried again.
    pub fn restate(&self) -> bool {
        self.send_wishes(&mut lock(&self.outlet))
    }

    pub fn ring(&self) {
        _ = self.bell.write(1);
    }

    fn send_wishes(&self, Outlet { session, packet }: &mut Outlet) -> bool {
        // The next connection begins by restating everything.
        let Some(session) = session else { return true };
        let seats = self.places.iter().enumerate().map(|(seat, place)| SeatReport {
            thread: place.thread.load(SeqCst),
            word: session.page.get(seat),
        });
        Wishes::encode(self.wanted.load(SeqCst).to_le_bytes(), seats, packet);
        session.channel.send(packet, None).is_ok()
    }
}

impl Place {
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
