//! The driver for where io_uring is blocked.

mod sockets;

use std::io;

use nix::sys::epoll::EpollTimeout;
use tessera_reactor::{Reactor, Rest};

pub(crate) use self::sockets::Sockets;
use crate::express::Express;
use crate::waking::{Alarm, Wakers};

pub(crate) struct Prepared {
    sockets: Sockets,
    alarm: Alarm,
}

impl Prepared {
    pub fn new() -> io::Result<Self> {
        Ok(Self { sockets: Sockets::new()?, alarm: Alarm::new()? })
    }

    pub fn run(self, mut reactor: Reactor, wakers: &Wakers) -> io::Result<Reactor> {
        let Self { mut sockets, mut alarm } = self;
        sockets.wake_on(wakers.bell(reactor.id()))?;
        sockets.wake_on(&alarm)?;
        let mut express = Express::new(&reactor, wakers)?;
        express.iter().try_for_each(|express| sockets.wake_on(express))?;
        let (mut actions, mut timeout) = (Vec::new(), EpollTimeout::ZERO);
        while !reactor.is_halted() {
            match &mut express {
                None => {
                    sockets.poll(usize::MAX, timeout)?;
                    reactor.begin_turn(wakers.now_ns());
                }
                Some(express) => {
                    // What ends the sleep is met below: a socket stays ready until it is read.
                    if timeout != EpollTimeout::ZERO {
                        sockets.poll(1, timeout)?;
                    }
                    reactor.begin_turn(wakers.now_ns());
                    let reads = express.serve(&mut reactor, &mut actions)?;
                    sockets.poll(reads, EpollTimeout::ZERO)?;
                }
            }
            sockets.serve(&mut reactor);
            reactor.finish_turn(&mut actions);
            express.iter_mut().for_each(|express| express.take(&mut actions, &mut reactor));
            actions.drain(..).for_each(|action| sockets.apply(action, &mut reactor, wakers));

            let now_ns = wakers.now_ns();
            timeout = EpollTimeout::ZERO;
            match reactor.rest(now_ns) {
                Rest::None | Rest::Spin => {}
                Rest::Yield => std::thread::yield_now(),
                Rest::Sleep { until_ns } => {
                    alarm.set(until_ns, now_ns)?;
                    timeout = EpollTimeout::NONE;
                }
            }
        }
        Ok(reactor)
    }
}
