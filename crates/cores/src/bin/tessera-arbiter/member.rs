//! A client that has been let in, and which threads sit in its seats.

use std::fmt;
use std::rc::Rc;

use tessera_cores::protocol::{Channel, Page, SeatReport};

use crate::journal;
use crate::ledger::Account;
use crate::placement::Placement;
use crate::process::{Census, Process, Thread};

/// A client with thousands of threads must not hold up the others.
const THREADS_PER_TURN: usize = 16;

pub struct Member {
    pub channel: Channel,
    pub page: Page,
    pub process: Rc<Process>,
    is_in_inner_namespace: bool,
    seats: Vec<Seat>,
    /// The search for threads that were named by another namespace's ids.
    census: Option<Census>,
}

#[derive(Clone, Default)]
struct Seat {
    /// What the client calls the thread, or 0.
    name: u32,
    thread: Option<Thread>,
}

/// What must hear of a thread that comes or goes.
pub struct Books<'a> {
    pub account: &'a mut Account,
    pub placement: &'a mut dyn Placement,
}

impl Member {
    pub fn new(channel: Channel, page: Page, process: Rc<Process>, seats: usize) -> Self {
        let is_in_inner_namespace = process.is_in_inner_namespace();
        let seats = vec![Seat::default(); seats];
        Self { channel, page, process, is_in_inner_namespace, seats, census: None }
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    pub fn thread(&self, seat: usize) -> Option<&Thread> {
        self.seats[seat].thread.as_ref()
    }

    pub fn is_searching(&self) -> bool {
        self.census.is_some()
    }

    pub fn reseat(&mut self, reports: &[SeatReport], books: &mut Books<'_>) {
        let mut has_strangers = false;
        for (seat, report) in reports.iter().enumerate() {
            books.account.hear(seat, report.word);
            if std::mem::replace(&mut self.seats[seat].name, report.thread) == report.thread {
                continue;
            }
            self.vacate(seat, books);
            if report.thread != 0 {
                let thread = self.process.thread(report.thread);
                match thread.filter(|_| !self.is_in_inner_namespace) {
                    Some(thread) => self.occupy(seat, thread, books),
                    None => has_strangers = true,
                }
            }
        }
        if has_strangers && self.is_in_inner_namespace {
            self.census = self.process.census();
        } else if has_strangers {
            self.complain();
        }
    }

    pub fn search(&mut self, books: &mut Books<'_>) {
        let Some(mut census) = self.census.take() else { return };
        let is_missing = |seat: &Seat| seat.name != 0 && seat.thread.is_none();
        for _ in 0..THREADS_PER_TURN {
            if !self.seats.iter().any(is_missing) {
                return;
            }
            let Some((name, thread)) = census.next() else { return self.complain() };
            if let Some(seat) = self.seats.iter().position(|x| is_missing(x) && x.name == name) {
                self.occupy(seat, thread, books);
            }
        }
        self.census = Some(census);
    }

    /// Vacates the seats of threads that have ended without saying so.
    pub fn vacate_the_dead(&mut self, books: &mut Books<'_>) {
        for seat in 0..self.seats.len() {
            if self.thread(seat).is_some_and(|thread| thread.checked_id().is_err()) {
                self.vacate(seat, books);
            }
        }
    }

    pub fn vacate(&mut self, seat: usize, books: &mut Books<'_>) {
        if let Some(thread) = self.seats[seat].thread.take() {
            books.account.vacate(seat);
            books.placement.withdraw(&thread);
        }
    }

    fn occupy(&mut self, seat: usize, thread: Thread, books: &mut Books<'_>) {
        books.account.occupy(seat);
        books.placement.enrol(&thread);
        self.seats[seat].thread = Some(thread);
    }

    fn complain(&self) {
        journal::warn(format_args!("{self} names a thread that it lacks; that seat stays vacant"));
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let process = &self.process;
        write!(f, "process {} (\"{}\") of user {}", process.id, process.name(), process.user)
    }
}
