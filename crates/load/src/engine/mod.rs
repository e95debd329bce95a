//! Threads and connections that put a workload on one server.

mod connection;
mod pipeline;
mod steal;
mod together;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;

pub(crate) use self::together::measure_together;
use self::worker::Worker;
use crate::target::CpuMeter;
use crate::{Error, Outcome, Protocol, Target, Workload};

#[derive(Clone, Copy)]
pub struct Clients {
    pub protocol: Protocol,
    /// In all. Threads share them evenly.
    pub connections: usize,
    pub threads: usize,
    /// A thread that sleeps is slower to send and to read, and on the same machine the server
    /// pays for waking it.
    pub spins: bool,
    pub timeout: Duration,
    pub seed: u64,
}

/// When a measurement stops sending, if its keys have not run out by then.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Time(Duration),
    Requests(u64),
    None,
}

/// Connections that stay open from one measurement to the next.
pub struct Session {
    target: Target,
    clients: Clients,
    workers: Vec<Worker>,
    cpu: CpuMeter,
}

/// What a session's threads share during one measurement.
struct Run<'a> {
    server: &'a str,
    clients: Clients,
    workload: &'a Workload,
    started: Instant,
    end_ns: u64,
    requests_left: Option<AtomicU64>,
    cursor: AtomicU64,
    /// Shared with the sessions that are measured alongside.
    has_failed: &'a AtomicBool,
}

impl Session {
    pub fn connect(target: &Target, clients: Clients) -> Result<Self, Error> {
        let threads = clients.threads.min(clients.connections);
        assert!(threads > 0, "a session needs a thread and a connection");
        let workers = (0..threads).map(|thread| {
            let share = (thread..clients.connections).step_by(threads);
            let sockets = share.map(|_| target.connect(clients.timeout));
            let rng = SmallRng::seed_from_u64(clients.seed.wrapping_add(thread as u64));
            Worker::new(sockets.collect::<Result<_, _>>()?, rng)
        });
        let workers = workers.collect::<Result<_, _>>()?;
        Ok(Self { target: target.clone(), clients, workers, cpu: CpuMeter::new(target)? })
    }

    /// Meanwhile, `progress` is told what share is done. After an error the session is of no use.
    pub fn measure(
        &mut self,
        workload: &Workload,
        limit: Limit,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Outcome, Error> {
        let outcomes = measure_together(vec![(self, workload)], limit, progress);
        Ok(outcomes.map_err(|(_, cause)| cause)?.remove(0))
    }

    /// Stores every item of the workload.
    pub fn fill(
        &mut self,
        workload: &Workload,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<(), Error> {
        self.measure(&workload.fill(), Limit::None, progress)?.check(&self.target.name)
    }
}

impl<'a> Run<'a> {
    fn new(
        server: &'a str,
        clients: Clients,
        workload: &'a Workload,
        limit: Limit,
        started: Instant,
        has_failed: &'a AtomicBool,
    ) -> Self {
        let (end_ns, requests_left) = match limit {
            Limit::Time(time) => (time.as_nanos() as u64, None),
            Limit::Requests(count) => (u64::MAX, Some(count.into())),
            Limit::None => (u64::MAX, None),
        };
        let cursor = 0.into();
        Self { server, clients, workload, started, end_ns, requests_left, cursor, has_failed }
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    /// How many of `wanted` requests may still be sent.
    #[inline]
    fn claim(&self, wanted: usize) -> usize {
        let Some(left) = &self.requests_left else { return wanted };
        let take = |left: u64| Some(left.saturating_sub(wanted as u64));
        left.fetch_update(Relaxed, Relaxed, take).map_or(0, |left| left.min(wanted as u64) as usize)
    }

    fn share_done(&self, limit: Limit) -> f64 {
        let by_limit = match (limit, &self.requests_left) {
            (Limit::Requests(all), Some(left)) => 1.0 - left.load(Relaxed) as f64 / all as f64,
            _ => self.now_ns() as f64 / self.end_ns as f64,
        };
        let drawn = self.cursor.load(Relaxed) as f64;
        let by_keys = self.workload.keys.length().map_or(0.0, |all| drawn / all as f64);
        by_limit.max(by_keys).min(1.0)
    }
}
