//! The default driver, on a raw ring. A turn enters the kernel once: that call sends the turn's
//! replies, wakes the peers, and waits for more.

#[allow(unsafe_code)]
mod buffers;
mod probe;
#[allow(unsafe_code)]
mod ring;

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;

use tessera_reactor::{ConnectionId, Outbound, Reactor, ReactorId, Rest};

use self::ring::Ring;
use crate::Stream;
use crate::completion::{Attempt, Event, Operations, Sockets};
use crate::express::Express;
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

    pub fn run(self, mut reactor: Reactor, wakers: &Wakers) -> io::Result<Reactor> {
        let Self { mut ring, mut alarm } = self;
        ring.watch(wakers.bell(reactor.id()));
        ring.watch(alarm.as_fd());
        let mut express = Express::new(&reactor, wakers)?;
        express.iter().for_each(|express| ring.watch(express.as_fd()));
        let mut operations = RingOperations { ring, wakers };
        let (mut sockets, mut actions) = (Sockets::new(), Vec::new());
        let mut rounds_up = false;
        while !reactor.is_halted() {
            reactor.begin_turn(wakers.now_ns());
            let reads = express.as_mut().map(|express| express.serve(&mut reactor, &mut actions));
            let reads = reads.transpose()?.unwrap_or(usize::MAX);
            // Neither kind of read may take the whole ration from the other, even if it is one.
            let mut reserved = 0;
            if sockets.awaits_reads() {
                rounds_up = !rounds_up;
                reserved = if rounds_up { reads.div_ceil(2) } else { reads / 2 };
            }
            let report = |event: Event<'_>| sockets.report(event, &mut reactor);
            let unused = operations.ring.reap(reads - reserved, report)?;
            sockets.read(reserved + unused, &mut reactor);
            reactor.finish_turn(&mut actions);
            express.iter_mut().for_each(|express| express.take(&mut actions, &mut reactor));
            sockets.apply(&mut actions, &mut operations, &mut reactor);
            if sockets.is_catching_up() {
                operations.ring.hold_events_back();
            }
            if operations.ring.has_more() {
                reactor.request_turn();
            }

            let now_ns = wakers.now_ns();
            let rest = reactor.rest(now_ns);
            if let Rest::Sleep { until_ns } = rest {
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
        Ok(reactor)
    }
}

impl Operations for RingOperations<'_> {
    type Stream = Stream;
    const IS_MULTISHOT: bool = true;

    fn adopt(stream: Stream) -> Stream {
        stream
    }

    fn give_up(stream: Stream) -> Stream {
        stream
    }

    fn shut_down(stream: &Stream, how: Shutdown) {
        // Fails only if the connection is dead, which ends its operations too.
        let _ = stream.shutdown(how);
    }

    fn receive(&mut self, id: ConnectionId, stream: &Stream, max_bytes: usize) {
        self.ring.receive(id, stream.as_fd(), max_bytes);
    }

    fn cancel_receive(&mut self, id: ConnectionId) {
        self.ring.cancel_receive(id);
    }

    fn watch_hangup(&mut self, id: ConnectionId, stream: &Stream) {
        self.ring.watch_hangup(id, stream.as_fd());
    }

    fn cancel_hangup_watch(&mut self, id: ConnectionId) {
        self.ring.cancel_hangup_watch(id);
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, stream: &Stream, data: Box<Outbound>, how: Attempt) {
        self.ring.send(id, stream.as_fd(), data, how);
    }

    fn wake(&mut self, peer: ReactorId) {
        self.ring.signal(self.wakers.bell(peer));
    }
}
