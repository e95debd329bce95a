//! A client that has been admitted, and the threads in its seats.

use std::fmt;
use std::rc::Rc;

use tessera_cores::protocol::{Channel, Page, SeatReport};

use crate::allocator::Allocation;
use crate::limited_log;
use crate::placement::Placement;
use crate::process::{Process, Thread, ThreadScan};

/// A client with thousands of threads must not hold up the others.
const THREADS_PER_TURN: usize = 16;

pub struct ClientSession {
    pub channel: Channel,
    pub page: Page,
    pub process: Rc<Process>,
    is_in_inner_namespace: bool,
    seats: Vec<SeatThread>,
    /// The search for threads that were named by another namespace's ids.
    scan: Option<ThreadScan>,
}

#[derive(Clone, Default)]
struct SeatThread {
    /// The thread's id in the client's own pid namespace, or 0.
    reported_id: u32,
    thread: Option<Thread>,
}

/// What has to be updated when a thread takes or leaves a seat.
pub struct SeatContext<'a> {
    pub allocation: &'a mut Allocation,
    pub placement: &'a mut dyn Placement,
}

impl ClientSession {
    pub fn new(channel: Channel, page: Page, process: Rc<Process>, seats: usize) -> Self {
        let is_in_inner_namespace = process.is_in_inner_namespace();
        let seats = vec![SeatThread::default(); seats];
        Self { channel, page, process, is_in_inner_namespace, seats, scan: None }
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    pub fn thread(&self, seat: usize) -> Option<&Thread> {
        self.seats[seat].thread.as_ref()
    }

    pub fn is_searching(&self) -> bool {
        self.scan.is_some()
    }

    pub fn update_seats(&mut self, reports: &[SeatReport], context: &mut SeatContext<'_>) {
        let mut has_unknown_threads = false;
        for (seat, report) in reports.iter().enumerate() {
            context.allocation.on_seat_report(seat, report.word);
            if std::mem::replace(&mut self.seats[seat].reported_id, report.thread) == report.thread
            {
                continue;
            }
            self.vacate(seat, context);
            if report.thread != 0 {
                let thread = self.process.thread(report.thread);
                match thread.filter(|_| !self.is_in_inner_namespace) {
                    Some(thread) => self.occupy(seat, thread, context),
                    None => has_unknown_threads = true,
                }
            }
        }
        if has_unknown_threads && self.is_in_inner_namespace {
            self.scan = self.process.scan_threads();
        } else if has_unknown_threads {
            self.warn_of_unknown_thread();
        }
    }

    pub fn search(&mut self, context: &mut SeatContext<'_>) {
        let Some(mut scan) = self.scan.take() else { return };
        let is_missing = |seat: &SeatThread| seat.reported_id != 0 && seat.thread.is_none();
        for _ in 0..THREADS_PER_TURN {
            if !self.seats.iter().any(is_missing) {
                return;
            }
            let Some((reported_id, thread)) = scan.next() else {
                return self.warn_of_unknown_thread();
            };
            if let Some(seat) =
                self.seats.iter().position(|x| is_missing(x) && x.reported_id == reported_id)
            {
                self.occupy(seat, thread, context);
            }
        }
        self.scan = Some(scan);
    }

    /// Vacates the seats of threads that have ended without saying so.
    pub fn vacate_ended_threads(&mut self, context: &mut SeatContext<'_>) {
        for seat in 0..self.seats.len() {
            if self.thread(seat).is_some_and(|thread| thread.checked_id().is_err()) {
                self.vacate(seat, context);
            }
        }
    }

    pub fn vacate(&mut self, seat: usize, context: &mut SeatContext<'_>) {
        if let Some(thread) = self.seats[seat].thread.take() {
            context.allocation.vacate(seat);
            context.placement.remove_thread(&thread);
        }
    }

    fn occupy(&mut self, seat: usize, thread: Thread, context: &mut SeatContext<'_>) {
        context.allocation.occupy(seat);
        context.placement.add_thread(&thread);
        self.seats[seat].thread = Some(thread);
    }

    fn warn_of_unknown_thread(&self) {
        limited_log::warn(format_args!(
            "{self} names a thread that it lacks; that seat stays vacant"
        ));
    }
}

impl fmt::Display for ClientSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let process = &self.process;
        write!(f, "process {} (\"{}\") of user {}", process.id, process.name(), process.user)
    }
}
