//! The reactors' threads. Each first takes its CPU and tries its driver, and none serves until all
//! have succeeded, so that a server either starts whole or says why not.

use std::io;
use std::time::Instant;

use core_affinity::CoreId;
use crossbeam::channel::{Receiver, Sender, bounded};
use tessera_cores::Seat;
use tessera_drivers::{Backend, Driver, Wakers};
use tessera_host::{Cpus, Failure};
use tessera_reactor::{Reactor, ReactorBuilder};

use crate::config::Config;
use crate::os::realtime;
use crate::plan::layout::Plan;

pub struct Threads(Vec<Thread>);

/// By reactor: where it comes when it has halted.
pub struct Running(Vec<Receiver<Reactor>>);

struct Thread {
    orders: Sender<Order>,
    outcomes: Receiver<io::Result<()>>,
}

enum Order {
    Pin(usize),
    Confine(Cpus),
    EnterRealtime,
    Occupy(Seat),
    Prepare(Backend),
    Run(ReactorBuilder, Wakers, Sender<Reactor>),
}

impl Threads {
    pub fn spawn(config: &Config, plan: &Plan) -> Result<Self, Failure> {
        let mut threads = Vec::new();
        for (number, cpu) in plan.reactor_cpus().into_iter().enumerate() {
            let what = format!("cannot start reactor {number}");
            let thread = Thread::spawn(number).map_err(Failure::system(what))?;
            let (order, cpus) = match cpu {
                Some(cpu) => (Order::Pin(cpu), cpu.to_string()),
                None => (Order::Confine(plan.cpus.clone()), plan.cpus.to_string()),
            };
            let what = format!("cannot put reactor {number} on CPU {cpus}; see reactors.cpus");
            thread.order(order).map_err(Failure::system(what))?;
            threads.push(thread);
        }
        if config.sched_fifo {
            realtime::enter(realtime::ACCEPTOR_PRIORITY)
                .and_then(|()| threads.iter().try_for_each(|one| one.order(Order::EnterRealtime)))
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
            self.0.iter().try_for_each(|one| one.order(Order::Prepare(backend))).map(|()| backend)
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
            thread.order(Order::Occupy(seat.clone())).expect("taking a seat cannot fail");
        }
    }

    pub fn run(self, seeds: Vec<ReactorBuilder>, wakers: &Wakers) -> Running {
        let run = |(thread, seed): (Thread, _)| {
            let (halts, halted) = bounded(1);
            thread.orders.send(Order::Run(seed, wakers.clone(), halts)).expect(IS_ALIVE);
            halted
        };
        Running(self.0.into_iter().zip(seeds).map(run).collect())
    }
}

impl Running {
    pub fn await_halt(self, deadline: Instant) -> Result<Vec<Reactor>, Failure> {
        let late =
            |number| Failure::System(format!("reactor {number} does not stop; nothing is saved"));
        let each = self.0.iter().enumerate();
        each.map(|(number, halted)| halted.recv_deadline(deadline).map_err(|_| late(number)))
            .collect()
    }
}

const IS_ALIVE: &str = "a thread takes orders until it runs";

impl Thread {
    fn spawn(number: usize) -> io::Result<Self> {
        let ((orders, inbox), (outbox, outcomes)) = (bounded(1), bounded(1));
        let builder = std::thread::Builder::new().name(format!("reactor-{number}"));
        builder.spawn(move || obey(&inbox, &outbox))?;
        Ok(Self { orders, outcomes })
    }

    fn order(&self, order: Order) -> io::Result<()> {
        self.orders.send(order).expect(IS_ALIVE);
        self.outcomes.recv().expect(IS_ALIVE)
    }
}

fn obey(orders: &Receiver<Order>, outcomes: &Sender<io::Result<()>>) {
    let mut driver = None;
    for order in orders {
        let outcome = match order {
            Order::Pin(id) if core_affinity::set_for_current(CoreId { id }) => Ok(()),
            Order::Pin(_) => Err(io::Error::last_os_error()),
            Order::Confine(cpus) if Cpus::of_this_thread().is_ok_and(|now| now == cpus) => Ok(()),
            Order::Confine(cpus) => cpus.confine_this_thread(),
            Order::EnterRealtime => realtime::enter(realtime::REACTOR_PRIORITY),
            Order::Occupy(seat) => {
                seat.occupy();
                Ok(())
            }
            Order::Prepare(backend) => Driver::prepare(backend).map(|ready| driver = Some(ready)),
            Order::Run(seed, wakers, halts) => {
                let driver = driver.expect("a driver is prepared before it runs");
                let reactor = driver.run(seed.build(), &wakers).unwrap_or_else(|cause| {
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
        outcomes.send(outcome).expect("whoever gives an order awaits its outcome");
    }
}
