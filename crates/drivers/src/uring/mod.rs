//! The default driver, on a raw ring. A turn enters the kernel once: that call sends the turn's
//! replies, wakes the peers, and waits for more.

#[allow(unsafe_code)]
mod buffers;
mod probe;
#[allow(unsafe_code)]
mod ring;

use std::convert::Infallible;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;

use tessera_reactor::{ConnectionId, Outbound, Reactor, ReactorId, Rest};

use self::ring::Ring;
use crate::Stream;
use crate::completion::{Attempt, Operations, Sockets};
use crate::waking::{Alarm, Wakers};

pub(crate) struct Prepared {
    ring: Ring,
    alarm: Alarm,
}

struct RingOperations<'a> {
    ring: Ring,
    wakers: &'a Wakers,
}

impl Prepared {
    pub fn new() -> io::Result<Self> {
        let mut ring = Ring::new()?;
        probe::check(&mut ring)?;
        Ok(Self { ring, alarm: Alarm::new()? })
    }

    pub fn run(self, mut reactor: Reactor, wakers: &Wakers) -> io::Result<Infallible> {
        let Self { mut ring, mut alarm } = self;
        ring.watch(wakers.bell(reactor.id()));
        ring.watch(alarm.as_fd());
        let mut operations = RingOperations { ring, wakers };
        let (mut sockets, mut actions) = (Sockets::new(), Vec::new());
        loop {
            reactor.begin_turn(wakers.now_ns());
            operations.ring.reap(|event| sockets.report(event, &mut reactor))?;
            let is_pulling = sockets.pull(&mut reactor);
            reactor.finish_turn(&mut actions);
            sockets.apply(&mut actions, &mut operations, &mut reactor);

            let now_ns = wakers.now_ns();
            let rest = reactor.rest(now_ns);
            if let (Rest::Sleep { until_ns }, false) = (rest, is_pulling) {
                alarm.set(until_ns, now_ns)?;
                operations.ring.submit_and_wait()?;
            } else {
                operations.ring.submit_and_poll()?;
            }
            match rest {
                Rest::Spin => std::hint::spin_loop(),
                Rest::Yield => std::thread::yield_now(),
                Rest::None | Rest::Sleep { .. } => {}
            }
        }
    }
}

impl Operations for RingOperations<'_> {
    type Stream = Stream;
    const PULLS: bool = true;

    fn adopt(stream: Stream) -> Stream {
        stream
    }

    fn shut_down(stream: &Stream) {
        // Fails only if the connection is dead, which ends its operations too.
        let _ = stream.shutdown(Shutdown::Both);
    }

    fn receive(&mut self, id: ConnectionId, stream: &Stream, max_bytes: usize) {
        self.ring.receive(id, stream.as_fd(), max_bytes);
    }

    fn cancel_receive(&mut self, id: ConnectionId) {
        self.ring.cancel_receive(id);
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, stream: &Stream, data: Box<Outbound>, how: Attempt) {
        self.ring.send(id, stream.as_fd(), data, how);
    }

    fn wake(&mut self, peer: ReactorId) {
        self.ring.signal(self.wakers.bell(peer));
    }
}
