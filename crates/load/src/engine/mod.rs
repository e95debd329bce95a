//! Threads and connections that put a workload on one server.

mod connection;
mod dialogue;
mod steal;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::steal::StealClock;
use self::worker::Worker;
use crate::target::CpuMeter;
use crate::{Error, Outcome, Pace, Protocol, Target, Workload};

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

/// What the threads of one measurement share.
struct Run<'a> {
    server: &'a str,
    clients: Clients,
    workload: &'a Workload,
    started: Instant,
    end_ns: u64,
    requests_left: Option<AtomicU64>,
    cursor: AtomicU64,
    has_failed: AtomicBool,
}

impl Session {
    pub fn connect(target: &Target, clients: Clients) -> Result<Self, Error> {
        let threads = clients.threads.min(clients.connections);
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
        let (cpu_before, steal) = (self.cpu.read(&self.target)?, StealClock::start());
        let (mut end_ns, mut requests_left) = (u64::MAX, None);
        match limit {
            Limit::Time(time) => end_ns = time.as_nanos() as u64,
            Limit::Requests(count) => requests_left = Some(count.into()),
            Limit::None => {}
        }
        let run = &Run {
            server: &self.target.name,
            clients: self.clients,
            workload,
            started: Instant::now(),
            end_ns,
            requests_left,
            cursor: 0.into(),
            has_failed: false.into(),
        };
        let show = &|| progress(run.share_done(limit));
        let (first, others) = self.workers.split_first_mut().expect("there is a connection");
        let mut outcome = std::thread::scope(|threads| {
            let others = others.iter_mut().map(|one| threads.spawn(move || one.work(run, &|| ())));
            let others: Vec<_> = others.collect();
            let mut outcome = first.work(run, show)?;
            for other in others {
                outcome.add_thread(other.join().expect("a worker does not panic")?);
            }
            Ok::<_, Error>(outcome)
        })?;
        outcome.stolen = steal.stolen();
        let cpu_after = self.cpu.read(&self.target)?;
        outcome.server_cpu = cpu_after.zip(cpu_before).and_then(|(to, from)| to.checked_sub(from));
        if let Pace::Open { per_second, .. } = workload.pace {
            outcome.offered_per_second = Some(per_second);
        }
        Ok(outcome)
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

impl Run<'_> {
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
