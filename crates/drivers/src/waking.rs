//! What ends a reactor's sleep besides its sockets: a peer, or the time.
//!
//! Neither descriptor is ever read. Drivers watch them edge-triggered, which saves a system call
//! for each wakeup.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tessera_reactor::ReactorId;

/// Lets any thread end the sleep of the one that watches it.
pub(crate) struct Bell(EventFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?))
    }

    pub fn ring(&self) {
        self.0.write(1).expect("the counter takes centuries to fill");
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Every reactor's bell, and the clock that they share.
#[derive(Clone)]
pub struct Wakers {
    bells: Arc<[Bell]>,
    origin: Instant,
}

impl Wakers {
    /// The clock reads zero now.
    pub fn new(reactors: usize) -> io::Result<Self> {
        let bells = (0..reactors).map(|_| Bell::new()).collect::<Result<_, _>>()?;
        Ok(Self { bells, origin: Instant::now() })
    }

    pub(crate) fn wake(&self, reactor: ReactorId) {
        self.bells[reactor.index()].ring();
    }

    pub(crate) fn reactors(&self) -> usize {
        self.bells.len()
    }

    /// For what the reactors' admission gives.
    pub fn wake_any(&self, sleepers: impl IntoIterator<Item = ReactorId>) {
        sleepers.into_iter().for_each(|reactor| self.wake(reactor));
    }

    pub(crate) fn bell(&self, reactor: ReactorId) -> BorrowedFd<'_> {
        self.bells[reactor.index()].as_fd()
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}

/// Cheaper than a timeout on each wait, which starts and cancels a kernel timer every time.
pub(crate) struct Alarm {
    timer: TimerFd,
    rings_at_ns: u64,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        Ok(Self { timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?, rings_at_ns: 0 })
    }

    /// Makes sure that it rings no later than `until_ns`.
    #[inline]
    pub fn set(&mut self, until_ns: u64, now_ns: u64) -> io::Result<()> {
        if now_ns < self.rings_at_ns && self.rings_at_ns <= until_ns {
            return Ok(());
        }
        self.rings_at_ns = until_ns;
        // A delay of zero would switch the timer off.
        let delay = Duration::from_nanos(until_ns.saturating_sub(now_ns).max(1));
        Ok(self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?)
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
