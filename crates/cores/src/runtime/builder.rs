//! Starting and stopping a runtime's threads.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::sync::{Parker, Unparker};

use super::contexts::Contexts;
use super::control::Control;
use super::core_source::{ArbiterCores, CoreSource, FixedCpus};
use super::dispatcher::{Dispatcher, WorkerHandle};
use super::inbox::inbox;
use super::meter::LoadMeter;
use super::notifier::Notifier;
use super::supervisor::supervise;
use super::worker::Worker;
use super::{CorePolicy, MAX_SEATS, ScaleWithLoad, Spawner, Status};
use crate::{Client, ConnectError, Priority};

/// Why a runtime did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// There were no cores, or too many.
    #[error("a runtime cannot have {0} cores; give it 1 to {MAX_SEATS}")]
    CoreCount(usize),
    /// The kernel refused one of the listed CPUs.
    #[error(
        "cannot run on CPU {0}: {1}; list only CPUs that are online and in this process's cpuset"
    )]
    Cpu(usize, io::Error),
    /// The arbiter could not be reached.
    #[error(transparent)]
    Arbiter(#[from] ConnectError),
    /// The kernel refused a thread.
    #[error("cannot start a thread: {0}; raise the limit on tasks or memory, or use fewer cores")]
    Thread(io::Error),
}

enum SourceSetting {
    Cpus(Vec<usize>),
    Arbiter { socket: PathBuf, priority: Priority },
}

/// The settings of a runtime.
#[must_use]
pub struct Builder {
    source: SourceSetting,
    seats: usize,
    policy: Box<dyn CorePolicy>,
    spin: Duration,
}

impl Builder {
    /// With no arbiter: a thread is pinned to each of `cpus`, and the first are used first.
    pub fn on_cpus(cpus: impl IntoIterator<Item = usize>) -> Self {
        let cpus = Vec::from_iter(cpus);
        Self::new(cpus.len(), SourceSetting::Cpus(cpus))
    }

    /// Asks the arbiter at `socket` for as many cores as the policy wants, up to `max_cores`.
    pub fn under_arbiter(socket: impl Into<PathBuf>, max_cores: usize, priority: Priority) -> Self {
        Self::new(max_cores, SourceSetting::Arbiter { socket: socket.into(), priority })
    }

    fn new(seats: usize, source: SourceSetting) -> Self {
        let policy = Box::new(ScaleWithLoad::default());
        Self { source, seats, policy, spin: Duration::from_millis(1) }
    }

    /// Replaces [`ScaleWithLoad`].
    pub fn policy(self, policy: impl CorePolicy) -> Self {
        Self { policy: Box::new(policy), ..self }
    }

    /// How long an idle core polls for work before its thread sleeps: 1 ms by default.
    /// With `Duration::MAX` it never sleeps.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// Starts a thread for each core that the runtime may get, and one that watches the load.
    pub fn start(self) -> Result<Runtime, StartError> {
        if !(1..=MAX_SEATS).contains(&self.seats) {
            return Err(StartError::CoreCount(self.seats));
        }
        let supervisor_wakeup = Parker::new();
        let core_source: Box<dyn CoreSource> = match self.source {
            SourceSetting::Cpus(cpus) => Box::new(FixedCpus(cpus)),
            SourceSetting::Arbiter { socket, priority } => {
                let supervisor = supervisor_wakeup.unparker().clone();
                let client = Client::connect(&socket, self.seats, move || supervisor.unpark())?;
                let seats = (0..self.seats).map(|seat| client.seat(seat)).collect();
                Box::new(ArbiterCores { client, seats, priority })
            }
        };
        Runtime::start(core_source, supervisor_wakeup, self.seats, self.policy, self.spin)
    }
}

/// Runs tasks until it is dropped. Dropping it waits for the polls under way, drops all unfinished
/// tasks, and gives back the cores.
pub struct Runtime {
    spawner: Spawner,
    control: Arc<Control>,
    supervisor: Unparker,
    threads: Vec<thread::JoinHandle<()>>,
}

impl Runtime {
    /// Clone this to spawn from tasks and other threads.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// A snapshot. It takes a lock, so it is for reports.
    pub fn status(&self) -> Status {
        self.control.status()
    }

    pub(super) fn start(
        core_source: Box<dyn CoreSource>,
        supervisor_wakeup: Parker,
        seats: usize,
        policy: Box<dyn CorePolicy>,
        spin: Duration,
    ) -> Result<Self, StartError> {
        let (workers, worker_parts): (Vec<_>, Vec<_>) = (0..seats).map(|_| new_seat()).unzip();
        let dispatcher = Arc::new(Dispatcher::new(workers));
        let interval = policy.interval().clamp(Duration::from_millis(1), Duration::from_secs(3600));
        let control = Arc::new(Control::new(dispatcher.clone(), core_source, policy));
        // From here on, an early return stops the threads that have started.
        let mut runtime = Self {
            spawner: Spawner { dispatcher, control: Arc::downgrade(&control) },
            control: control.clone(),
            supervisor: supervisor_wakeup.unparker().clone(),
            threads: Vec::new(),
        };
        let mut meters = Vec::new();
        for (seat, (contexts, parker)) in worker_parts.into_iter().enumerate() {
            let meter = Arc::new(LoadMeter::new(Instant::now()));
            meters.push(meter.clone());
            runtime.seat(Worker {
                seat,
                control: control.clone(),
                contexts,
                meter,
                parker,
                spin,
            })?;
        }
        control.estimate(|_| (0.0, 0.0));
        runtime.add_thread("tasks-load".into(), move || {
            supervise(&control, &meters, interval, &supervisor_wakeup)
        })?;
        Ok(runtime)
    }

    fn seat(&mut self, worker: Worker) -> Result<(), StartError> {
        let (report, seated) = mpsc::sync_channel(1);
        self.add_thread(format!("tasks-{}", worker.seat), move || {
            _ = report.send(worker.control.core_source.occupy(worker.seat));
            worker.run();
        })?;
        seated.recv().expect("the thread reports before it does anything else")
    }

    fn add_thread(
        &mut self,
        name: String,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<(), StartError> {
        self.threads
            .push(thread::Builder::new().name(name).spawn(body).map_err(StartError::Thread)?);
        Ok(())
    }
}

fn new_seat() -> (WorkerHandle, (Contexts, Parker)) {
    let parker = Parker::new();
    let notifier = Notifier::new(&parker);
    let (inbox, receiver) = inbox();
    (
        WorkerHandle { inbox, notifier: notifier.clone() },
        (Contexts::new(receiver, notifier), parker),
    )
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let dispatcher = &self.control.dispatcher;
        dispatcher.is_stopping.store(true, Release);
        dispatcher.workers.iter().for_each(|worker| worker.notifier.interrupt());
        self.supervisor.unpark();
        // If a task drops its own runtime, its thread ends when that poll does.
        let this_thread = thread::current().id();
        for other in self.threads.drain(..).filter(|other| other.thread().id() != this_thread) {
            _ = other.join();
        }
    }
}
