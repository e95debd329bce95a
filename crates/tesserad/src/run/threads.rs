//! The reactors' threads. Each first takes its CPU and tries its driver, and none serves until all
//! have succeeded, so that a server either starts whole or says why not.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use core_affinity::CoreId;
use crossbeam::channel::{Receiver, Sender, bounded};
use tessera_cores::Seat;
use tessera_drivers::{Backend, Disk, Driver, ListenerSet, Wakers};
use tessera_host::{Cpus, Failure};
use tessera_reactor::{Reactor, ReactorBuilder};

use crate::config::Config;
use crate::os::realtime;
use crate::plan::layout::Layout;

pub struct ReactorThreads(Vec<ReactorThread>);

/// A channel for each reactor, through which its thread returns it once it has halted.
pub struct RunningReactors(Vec<Receiver<Reactor>>);

struct ReactorThread {
    steps: Sender<Step>,
    outcomes: Receiver<io::Result<()>>,
}

/// One step of a thread's start-up, carried out on that thread.
enum Step {
    Pin(usize),
    Confine(Cpus),
    OpenSchedStat,
    EnterRealtime,
    Occupy(Seat),
    Prepare(Backend),
    Run(Box<ReactorBuilder>, Arc<ListenerSet>, Option<Disk>, Wakers, Sender<Reactor>),
}

impl ReactorThreads {
    pub fn spawn(config: &Config, layout: &Layout) -> Result<Self, Failure> {
        let mut threads = Vec::new();
        for (number, cpu) in layout.reactor_cpus().into_iter().enumerate() {
            let what = format!("cannot start reactor {number}");
            let thread = ReactorThread::spawn(number).map_err(Failure::system(what))?;
            let (step, cpus) = match cpu {
                Some(cpu) => (Step::Pin(cpu), cpu.to_string()),
                None => (Step::Confine(layout.cpus.clone()), layout.cpus.to_string()),
            };
            let what = format!("cannot put reactor {number} on CPU {cpus}; see reactors.cpus");
            thread.perform(step).map_err(Failure::system(what))?;
            threads.push(thread);
        }
        if let Err(cause) = threads.iter().try_for_each(|one| one.perform(Step::OpenSchedStat)) {
            tracing::info!("reactors cannot tell whether they share their CPUs: {cause}");
        }
        if config.sched_fifo {
            realtime::enter(realtime::MAIN_PRIORITY)
                .and_then(|()| threads.iter().try_for_each(|one| one.perform(Step::EnterRealtime)))
                .map_err(Failure::system(
                    "reactors.sched_fifo needs CAP_SYS_NICE or an RLIMIT_RTPRIO of 2, and a \
                     cgroup with real-time runtime",
                ))?;
        }
        Ok(Self(threads))
    }

    /// Gives the backend that all threads now have.
    pub fn prepare(&self, wanted: Option<Backend>) -> Result<Backend, Failure> {
        let prepare = |backend| {
            self.0.iter().try_for_each(|one| one.perform(Step::Prepare(backend))).map(|()| backend)
        };
        match wanted {
            None => prepare(Backend::IoUring).or_else(|cause| {
                tracing::info!("using epoll, because io_uring does not work here: {cause}");
                self.prepare(Some(Backend::Epoll))
            }),
            Some(Backend::Epoll) => {
                prepare(Backend::Epoll).map_err(Failure::system("cannot set up epoll"))
            }
            Some(backend) => prepare(backend).map_err(|cause| {
                Failure::System(format!(
                    "io.backend is {backend}, but io_uring does not work here: {cause}; \
                     choose auto or epoll, or allow io_uring (Linux 6.1 or later)"
                ))
            }),
        }
    }

    pub fn occupy(&self, seats: &[Seat]) {
        for (thread, seat) in self.0.iter().zip(seats) {
            thread.perform(Step::Occupy(seat.clone())).expect("taking a seat cannot fail");
        }
    }

    pub fn run(
        self,
        builders: Vec<ReactorBuilder>,
        listeners: &Arc<ListenerSet>,
        disk: Option<&Disk>,
        wakers: &Wakers,
    ) -> RunningReactors {
        let run = |(thread, builder): (ReactorThread, _)| {
            let (halts, halted) = bounded(1);
            let (builder, listeners) = (Box::new(builder), Arc::clone(listeners));
            let step = Step::Run(builder, listeners, disk.cloned(), wakers.clone(), halts);
            thread.steps.send(step).expect(IS_ALIVE);
            halted
        };
        RunningReactors(self.0.into_iter().zip(builders).map(run).collect())
    }
}

impl RunningReactors {
    pub fn await_halt(self, deadline: Instant) -> Result<Vec<Reactor>, Failure> {
        let late =
            |number| Failure::System(format!("reactor {number} does not stop; nothing is saved"));
        let each = self.0.iter().enumerate();
        each.map(|(number, halted)| halted.recv_deadline(deadline).map_err(|_| late(number)))
            .collect()
    }
}

const IS_ALIVE: &str = "a thread accepts steps until it runs";

impl ReactorThread {
    fn spawn(number: usize) -> io::Result<Self> {
        let ((steps, inbox), (outbox, outcomes)) = (bounded(1), bounded(1));
        let builder = std::thread::Builder::new().name(format!("reactor-{number}"));
        builder.spawn(move || run_steps(&inbox, &outbox))?;
        Ok(Self { steps, outcomes })
    }

    fn perform(&self, step: Step) -> io::Result<()> {
        self.steps.send(step).expect(IS_ALIVE);
        self.outcomes.recv().expect(IS_ALIVE)
    }
}

fn run_steps(steps: &Receiver<Step>, outcomes: &Sender<io::Result<()>>) {
    let mut driver = None;
    for step in steps {
        let outcome = match step {
            Step::Pin(id) if core_affinity::set_for_current(CoreId { id }) => Ok(()),
            Step::Pin(_) => Err(io::Error::last_os_error()),
            Step::Confine(cpus) if Cpus::of_this_thread().is_ok_and(|now| now == cpus) => Ok(()),
            Step::Confine(cpus) => cpus.confine_this_thread(),
            Step::OpenSchedStat => super::reactor_cpus::open_schedstat(),
            Step::EnterRealtime => realtime::enter(realtime::REACTOR_PRIORITY),
            Step::Occupy(seat) => {
                seat.occupy();
                Ok(())
            }
            Step::Prepare(backend) => Driver::prepare(backend).map(|ready| driver = Some(ready)),
            Step::Run(builder, listeners, disk, wakers, halts) => {
                let driver = driver.expect("a driver is prepared before it runs");
                let reactor = driver
                    .run(builder.build(), &listeners, disk.as_ref(), &wakers)
                    .unwrap_or_else(|cause| {
                        tracing::error!(
                            "stopping, because the kernel failed a reactor's loop: {cause}"
                        );
                        std::process::exit(71);
                    });
                // The process may have given up waiting.
                _ = halts.send(reactor);
                return;
            }
        };
        outcomes.send(outcome).expect("whoever sends a step awaits its outcome");
    }
}
