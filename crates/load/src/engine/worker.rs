//! One thread's loop: send what is due, read what has come, and keep account of its own time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rand::RngExt;
use rand::rngs::SmallRng;
use socket2::Socket;

use super::Run;
use super::connection::Connection;
use super::pipeline::ThreadState;
use crate::{Error, Gaps, Outcome, Pace};

const EVENTS_PER_TURN: usize = 64;
/// A generator that is behind must still read replies.
const BURSTS_PER_TURN: usize = 16;
const MAINTENANCE_EVERY_NS: u64 = 100_000_000;

pub(super) struct Worker {
    epoll: Epoll,
    connections: Vec<Connection>,
    rng: SmallRng,
}

/// A worker during one measurement.
struct WorkerLoop<'a> {
    epoll: &'a Epoll,
    connections: &'a mut [Connection],
    state: ThreadState<'a>,
    arrivals: Option<Arrivals>,
    /// Each connection's next burst, unless that is overdue.
    schedule: BinaryHeap<Reverse<(u64, usize)>>,
    has_more: bool,
    /// How many connections have requests in flight.
    awaited: usize,
    now_ns: u64,
}

/// An open loop, as each connection has it.
#[derive(Clone, Copy)]
struct Arrivals {
    gaps: Gaps,
    mean_gap_ns: f64,
    max_in_flight: usize,
}

impl Arrivals {
    fn after(self, due_ns: u64, rng: &mut SmallRng) -> u64 {
        due_ns.saturating_add((self.gaps.draw(rng) * self.mean_gap_ns).ceil() as u64)
    }
}

impl Worker {
    pub fn new(sockets: Vec<Socket>, rng: SmallRng) -> Result<Self, Error> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(io::Error::from)?;
        for (socket, number) in sockets.iter().zip(0..) {
            socket.set_nonblocking(true)?;
            let event = EpollEvent::new(EpollFlags::EPOLLIN, number);
            epoll.add(socket, event).map_err(io::Error::from)?;
        }
        Ok(Self { epoll, connections: sockets.into_iter().map(Connection::new).collect(), rng })
    }

    pub fn work(&mut self, run: &Run<'_>, show_progress: &dyn Fn()) -> Result<Outcome, Error> {
        let depth = run.workload.depth;
        let arrivals = match run.workload.pace {
            Pace::Closed => None,
            Pace::Open { per_second, gaps, max_in_flight } => Some(Arrivals {
                gaps,
                mean_gap_ns: 1e9 * (depth * run.clients.connections) as f64 / per_second,
                max_in_flight: max_in_flight.max(depth),
            }),
        };
        let worker_loop = WorkerLoop {
            epoll: &self.epoll,
            connections: &mut self.connections,
            state: ThreadState::new(run, &mut self.rng),
            arrivals,
            schedule: BinaryHeap::new(),
            has_more: true,
            awaited: 0,
            now_ns: run.now_ns(),
        };
        // By default, the kernel may end a sleep 50 µs late.
        nix::sys::prctl::set_timerslack(1).map_err(io::Error::from)?;
        worker_loop.work(show_progress).inspect_err(|_| run.has_failed.store(true, Relaxed))
    }
}

impl WorkerLoop<'_> {
    fn work(mut self, show_progress: &dyn Fn()) -> Result<Outcome, Error> {
        let run = self.state.run;
        let cpu_before = thread_cpu_time()?;
        for number in 0..self.connections.len() {
            match self.arrivals {
                Some(arrivals) => self.schedule_next(number, arrivals, self.now_ns),
                None => self.drive(number, |_, _| Ok(()))?,
            }
        }
        let (mut events, mut maintenance_ns) = ([EpollEvent::empty(); EVENTS_PER_TURN], 0);
        let mut idle_ns = 0;
        while (self.is_sending() || self.awaited > 0) && !run.has_failed.load(Relaxed) {
            let began_ns = self.now_ns;
            let bursts = self.send_due()?;
            let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO).or_else(interrupted)?;
            for event in &events[..ready] {
                self.drive(event.data() as usize, |connection, state| match event.events() {
                    EpollFlags::EPOLLOUT => Ok(()),
                    _ => connection.receive(state),
                })?;
            }
            let is_idle = bursts + ready == 0;
            if is_idle && !run.clients.spins {
                self.sleep(maintenance_ns)?;
            }
            self.now_ns = run.now_ns();
            idle_ns += if is_idle { self.now_ns - began_ns } else { 0 };
            if self.now_ns >= maintenance_ns {
                maintenance_ns = self.now_ns + MAINTENANCE_EVERY_NS;
                self.check_timeouts()?;
                show_progress();
            }
        }
        self.count_unsent();
        let mut outcome = self.state.outcome;
        outcome.elapsed = Duration::from_nanos(self.now_ns);
        outcome.busy = Duration::from_nanos(self.now_ns - idle_ns);
        if run.clients.spins {
            outcome.stalled = outcome.elapsed.saturating_sub(thread_cpu_time()? - cpu_before);
        }
        Ok(outcome)
    }

    fn is_sending(&self) -> bool {
        self.has_more && self.now_ns < self.state.run.end_ns
    }

    fn schedule_next(&mut self, number: usize, arrivals: Arrivals, after_ns: u64) {
        self.schedule.push(Reverse((arrivals.after(after_ns, self.state.rng), number)));
    }

    /// Gives how many bursts were due.
    fn send_due(&mut self) -> Result<usize, Error> {
        for bursts in 0..BURSTS_PER_TURN {
            match self.schedule.peek() {
                Some(&Reverse((due_ns, number))) if due_ns <= self.now_ns && self.is_sending() => {
                    self.schedule.pop();
                    self.state.outcome.lateness.record(self.now_ns - due_ns, 1);
                    self.connections[number].overdue_ns = Some(due_ns);
                    self.drive(number, |_, _| Ok(()))?;
                }
                _ => return Ok(bursts),
            }
        }
        Ok(BURSTS_PER_TURN)
    }

    /// After `first`, asks whatever the connection may now ask, and sends.
    #[inline]
    fn drive(
        &mut self,
        number: usize,
        first: impl FnOnce(&mut Connection, &mut ThreadState<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let was_awaited = self.connections[number].pipeline.in_flight() > 0;
        first(&mut self.connections[number], &mut self.state)?;
        match self.arrivals {
            _ if !self.is_sending() => {}
            Some(arrivals) => self.write_overdue(number, arrivals),
            None if self.connections[number].pipeline.in_flight() == 0 => {
                let now_ns = self.state.run.now_ns();
                self.has_more =
                    self.connections[number].pipeline.write_burst(now_ns, &mut self.state);
            }
            None => {}
        }
        let connection = &mut self.connections[number];
        let sent_bytes = connection.send(&self.state)?;
        self.now_ns = self.state.run.now_ns();
        // New requests are no progress, or an open loop would never give up on a dead server.
        if !was_awaited || (sent_bytes > 0 && connection.watches_output) {
            connection.progressed_ns = self.now_ns;
        }
        self.awaited += usize::from(connection.pipeline.in_flight() > 0);
        self.awaited -= usize::from(was_awaited);
        if connection.watches_output != connection.has_unsent() {
            connection.watches_output = connection.has_unsent();
            let mut flags = EpollFlags::EPOLLIN;
            flags.set(EpollFlags::EPOLLOUT, connection.watches_output);
            let event = &mut EpollEvent::new(flags, number as u64);
            self.epoll.modify(&connection.socket, event).map_err(io::Error::from)?;
        }
        Ok(())
    }

    /// No queue holds the requests that wait: a connection's clock just falls behind.
    fn write_overdue(&mut self, number: usize, arrivals: Arrivals) {
        let (connection, depth) = (&mut self.connections[number], self.state.run.workload.depth);
        while let Some(due_ns) = connection.overdue_ns {
            if due_ns > self.now_ns {
                connection.overdue_ns = None;
                return self.schedule.push(Reverse((due_ns, number)));
            }
            let is_full = connection.pipeline.in_flight() + depth > arrivals.max_in_flight;
            if is_full || connection.is_output_full() || !self.has_more {
                return;
            }
            self.has_more = connection.pipeline.write_burst(due_ns, &mut self.state);
            if !self.has_more {
                self.state.outcome.final_lag = Duration::from_nanos(self.now_ns - due_ns);
            }
            connection.overdue_ns = Some(arrivals.after(due_ns, self.state.rng));
        }
    }

    /// Requests that fell due and were never sent count with their age. Otherwise a server would
    /// look better for having stalled at the end.
    fn count_unsent(&mut self) {
        const MAX_STEPS: f64 = 1000.0;
        let ThreadState { run, rng, outcome, .. } = &mut self.state;
        let overdue = self.connections.iter_mut().filter_map(|one| one.overdue_ns.take());
        let planned = self.schedule.drain().map(|Reverse((due_ns, _))| due_ns);
        let firsts: Vec<_> = overdue.chain(planned).collect();
        let Some(arrivals) = self.arrivals.filter(|_| self.has_more) else { return };
        let end_ns = run.end_ns.min(self.now_ns);
        for first_ns in firsts.into_iter().filter(|&first_ns| first_ns < end_ns) {
            let behind_ns = (end_ns - first_ns) as f64;
            let bursts_per_step = (behind_ns / arrivals.mean_gap_ns / MAX_STEPS).ceil();
            let requests = (bursts_per_step as u64).saturating_mul(run.workload.depth as u64);
            let step_ns = (bursts_per_step * arrivals.mean_gap_ns).ceil() as usize;
            for due_ns in (first_ns..end_ns).step_by(step_ns) {
                let is_set = rng.random_bool(run.workload.set_share);
                let latencies = if is_set { &mut outcome.sets } else { &mut outcome.gets };
                latencies.record(self.now_ns - due_ns, requests);
                outcome.unsent += requests;
            }
        }
    }

    fn sleep(&self, maintenance_ns: u64) -> Result<(), Error> {
        let mut until_ns = maintenance_ns;
        if self.is_sending() {
            let due_ns = self.schedule.peek().map_or(u64::MAX, |Reverse((due_ns, _))| *due_ns);
            until_ns = until_ns.min(due_ns).min(self.state.run.end_ns);
        }
        // epoll's own timeout counts in milliseconds.
        let time = Duration::from_nanos(until_ns.saturating_sub(self.state.run.now_ns()));
        let watched = PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN);
        ppoll(&mut [watched], Some(time.into()), None).or_else(interrupted).map(drop)
    }

    fn check_timeouts(&self) -> Result<(), Error> {
        let (server, timeout) = (self.state.run.server, self.state.run.clients.timeout);
        let awaited = self.connections.iter().filter(|one| one.pipeline.in_flight() > 0);
        match awaited.map(|one| Duration::from_nanos(self.now_ns - one.progressed_ns)).max() {
            Some(wait) if wait > timeout => Err(Error::Silent { server: server.into(), timeout }),
            _ => Ok(()),
        }
    }
}

fn interrupted<T: Default>(cause: Errno) -> Result<T, Error> {
    if cause == Errno::EINTR { Ok(T::default()) } else { Err(Error::Host(cause.into())) }
}

fn thread_cpu_time() -> io::Result<Duration> {
    Ok(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}
