use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tessera_host::Cpus;

use super::shared::{SharedState, lock};
use crate::protocol::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeatState {
    /// The thread runs among the work that has no core of its own.
    Unmanaged,
    /// The thread has been moved to this CPU.
    Granted { cpu: usize },
    /// The arbiter wants the CPU back, and soon takes it unless [`Seat::release`] is called.
    Recalled { cpu: usize },
}

/// The place of one of a client's threads.
#[derive(Clone)]
pub struct Seat {
    shared: Arc<SharedState>,
    index: usize,
}

thread_local! {
    static SEAT_GUARD: RefCell<Option<SeatGuard>> = const { RefCell::new(None) };
}

/// Vacates the seat when its thread exits, since the kernel gives that id to another.
struct SeatGuard {
    seat: Seat,
    thread: u32,
}

impl Seat {
    pub(super) fn new(shared: Arc<SharedState>, index: usize) -> Self {
        Self { shared, index }
    }

    /// Offers the calling thread for this seat, without blocking it. The thread keeps the seat
    /// until it exits, it occupies another, or another thread occupies this one.
    pub fn occupy(&self) {
        let thread = nix::unistd::gettid().as_raw() as u32;
        let occupant = &self.shared.occupants[self.index];
        if occupant.thread.load(SeqCst) == thread {
            return;
        }
        // Its mask may be the arbiter's doing by now.
        let earlier = SEAT_GUARD.take().and_then(|guard| guard.vacate());
        {
            let mut affinity = lock(&occupant.affinity);
            *affinity = earlier.or_else(|| Cpus::of_this_thread().ok());
            occupant.thread.store(thread, SeqCst);
        }
        SEAT_GUARD.set(Some(SeatGuard { seat: self.clone(), thread }));
        self.give_back(self.word());
    }

    /// One load from the shared page.
    #[inline]
    pub fn state(&self) -> SeatState {
        self.word().state()
    }

    /// Answers a recall: the holder is done with the core. Does nothing unless the seat is
    /// recalled, and never blocks.
    pub fn release(&self) {
        let word = self.word();
        if let SeatState::Recalled { .. } = word.state() {
            self.give_back(word);
        }
    }

    /// Sleeps until the seat is granted or the time is up.
    pub fn wait(&self, timeout: Duration) -> SeatState {
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        loop {
            let state = self.state();
            if matches!(state, SeatState::Granted { .. }) || left().is_zero() {
                return state;
            }
            let Some(connection) = self.shared.connection(left()) else { continue };
            let seen = connection.page.get(self.index);
            if seen != Word::CLOSED && !matches!(seen.state(), SeatState::Granted { .. }) {
                connection.page.sleep(self.index, seen, left());
            }
        }
    }

    #[inline]
    fn word(&self) -> Word {
        self.shared.view.page().get(self.index)
    }

    fn give_back(&self, grant: Word) {
        self.shared.view.page().end(self.index, grant);
        self.shared.announce();
    }
}

impl SeatGuard {
    /// Returns the mask that the thread came with, if the arbiter may have changed it.
    fn vacate(&self) -> Option<Cpus> {
        let Seat { shared, index } = &self.seat;
        let occupant = &shared.occupants[*index];
        let mut affinity = lock(&occupant.affinity);
        occupant.thread.compare_exchange(self.thread, 0, SeqCst, SeqCst).ok()?;
        self.seat.give_back(self.seat.word());
        affinity.take().filter(|_| shared.is_connected.load(SeqCst))
    }
}

impl Drop for SeatGuard {
    fn drop(&mut self) {
        self.vacate();
    }
}
