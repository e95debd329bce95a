//! The loop that runs a reactor's turns, under every back end.

use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tessera_reactor::{Action, Reactor, Rest};

use crate::actions::perform;
use crate::backend::{IoBackend, Signal};
use crate::disk::{Disk, DiskPort};
use crate::listeners::{ListenerSet, Remainder};
use crate::priority_sockets::PrioritySockets;
use crate::wakeup::{Timer, Wakers};

pub(crate) struct TurnLoop<'a, B> {
    backend: B,
    /// `None` if no listener has high priority.
    priority_sockets: Option<PrioritySockets<'a>>,
    /// `None` for all reactors but one.
    listeners: Option<&'a ListenerSet>,
    /// When to look at them even without a signal.
    listeners_due_ns: u64,
    disk: Option<DiskPort<'a>>,
    timer: Timer,
    wakers: &'a Wakers,
    actions: Vec<Action>,
}

impl<'a, B: IoBackend> TurnLoop<'a, B> {
    pub fn new(
        mut backend: B,
        timer: Timer,
        reactor: &Reactor,
        listeners: Option<&'a ListenerSet>,
        disk: Option<&'a Disk>,
        wakers: &'a Wakers,
    ) -> io::Result<Self> {
        backend.wake_on(wakers.fd(reactor.id()).as_fd(), Signal::Silent)?;
        backend.wake_on(timer.as_fd(), Signal::Silent)?;
        if let Some(listeners) = listeners {
            backend.wake_on(listeners.as_fd(), Signal::Reported)?;
        }
        let priority_sockets =
            reactor.has_priorities().then(|| PrioritySockets::new(wakers)).transpose()?;
        if let Some(sockets) = &priority_sockets {
            backend.wake_on(sockets.as_fd(), Signal::Silent)?;
        }
        let (listeners_due_ns, disk, actions) = (u64::MAX, disk.map(DiskPort::new), Vec::new());
        Ok(Self {
            backend,
            priority_sockets,
            listeners,
            listeners_due_ns,
            disk,
            timer,
            wakers,
            actions,
        })
    }

    /// Runs turns until the reactor halts. It is `async` because `tokio-uring` can wait only by
    /// returning to its runtime.
    pub async fn run(&mut self, reactor: &mut Reactor) -> io::Result<()> {
        while !reactor.is_halted() {
            let rest = self.turn(reactor)?;
            self.backend.wait(rest, self.priority_sockets.is_some()).await?;
        }
        Ok(())
    }

    /// [`Self::run`] for a back end that blocks the thread. The whole loop runs within one poll, so
    /// it needs no executor.
    pub fn run_blocking(&mut self, reactor: &mut Reactor) -> io::Result<()> {
        match pin!(self.run(reactor)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                unreachable!("a blocking back end has finished waiting when it returns")
            }
        }
    }

    #[inline(always)]
    fn turn(&mut self, reactor: &mut Reactor) -> io::Result<Rest> {
        let Self {
            backend,
            priority_sockets,
            listeners,
            listeners_due_ns,
            disk,
            timer,
            wakers,
            actions,
        } = self;
        let start_ns = wakers.now_ns();
        reactor.begin_turn(start_ns);
        let max_reads = match priority_sockets {
            Some(sockets) => Some(sockets.serve(actions, reactor)?),
            None => None,
        };
        backend.report_events(max_reads, reactor)?;
        disk.iter().for_each(|disk| disk.report(reactor));
        if let Some(listeners) = listeners
            && (backend.take_signal() || *listeners_due_ns <= start_ns)
        {
            *listeners_due_ns = match listeners.serve(start_ns)? {
                Remainder::More => {
                    reactor.request_turn();
                    start_ns
                }
                Remainder::RetryAfterNs(delay_ns) => start_ns + delay_ns,
                Remainder::Nothing => u64::MAX,
            };
        }
        reactor.finish_turn(actions);

        if let Some(sockets) = priority_sockets {
            sockets.perform_own(actions, reactor);
        }
        perform(actions, backend, reactor, wakers, disk.as_ref());
        backend.finish_actions(reactor);

        let now_ns = wakers.now_ns();
        let rest = reactor.rest(now_ns);
        if let Rest::Sleep { until_ns } = rest {
            timer.set(until_ns.min(*listeners_due_ns), now_ns)?;
        }
        Ok(rest)
    }
}
