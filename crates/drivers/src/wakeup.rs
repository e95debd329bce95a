//! What ends a reactor's sleep besides its sockets: a peer, or the time.
//!
//! Neither descriptor is ever read. Back ends watch them edge-triggered, which saves a system call
//! for each wakeup.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tessera_reactor::ReactorId;

/// Lets any thread end the sleep of the one that watches it.
pub(crate) struct WakeupFd(EventFd);

impl WakeupFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?))
    }

    pub fn signal(&self) {
        self.0.write(1).expect("the counter takes centuries to fill");
    }
}

impl AsFd for WakeupFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Every reactor's wakeup descriptor, and the clock that they share.
#[derive(Clone)]
pub struct Wakers {
    fds: Arc<[WakeupFd]>,
    origin: Instant,
}

impl Wakers {
    /// The clock reads zero now.
    pub fn new(reactors: usize) -> io::Result<Self> {
        let fds = (0..reactors).map(|_| WakeupFd::new()).collect::<Result<_, _>>()?;
        Ok(Self { fds, origin: Instant::now() })
    }

    fn wake(&self, reactor: ReactorId) {
        self.fds[reactor.index()].signal();
    }

    pub(crate) fn reactors(&self) -> usize {
        self.fds.len()
    }

    /// Wakes the sleeping reactors that a call to `Admission` or `ControlHandle` has returned.
    pub fn wake_any(&self, sleepers: impl IntoIterator<Item = ReactorId>) {
        sleepers.into_iter().for_each(|reactor| self.wake(reactor));
    }

    #[inline]
    pub(crate) fn fd(&self, reactor: ReactorId) -> &WakeupFd {
        &self.fds[reactor.index()]
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}

/// Cheaper than a timeout on each wait, which starts and cancels a kernel timer every time.
pub(crate) struct Timer {
    timer: TimerFd,
    expires_at_ns: u64,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        Ok(Self { timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?, expires_at_ns: 0 })
    }

    /// Makes sure that it expires no later than `until_ns`.
    #[inline]
    pub fn set(&mut self, until_ns: u64, now_ns: u64) -> io::Result<()> {
        if now_ns < self.expires_at_ns && self.expires_at_ns <= until_ns {
            return Ok(());
        }
        self.expires_at_ns = until_ns;
        // A delay of zero would switch the timer off.
        let delay = Duration::from_nanos(until_ns.saturating_sub(now_ns).max(1));
        Ok(self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?)
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
