//! The driver on `tokio-uring`. Each operation is a task that leaves its result in a mailbox.
//!
//! The library has no multishot receive or provided buffers, and owns the buffers that it sends.
//! So this driver keeps a buffer per connection, copies replies and allocates per request.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use tessera_reactor::{ConnectionId, Outbound, Reactor, ReactorId, Rest};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio_uring::net::TcpStream;

use crate::completion::{Attempt, BUFFER_BYTES, Event, Operations, Sockets};
use crate::express::Express;
use crate::waking::{Alarm, Wakers};

const RING_ENTRIES: u32 = 1024;
const SEND_BYTES: usize = 32 << 10;

pub(crate) struct Prepared {
    runtime: tokio_uring::Runtime,
    alarm: Alarm,
}

#[derive(Default)]
struct Mailbox {
    results: RefCell<Vec<Finished>>,
    arrived: Notify,
}

enum Finished {
    Receive(ConnectionId, io::Result<usize>, Vec<u8>),
    Send(ConnectionId, io::Result<usize>, Box<Outbound>),
}

struct Tasks {
    mailbox: Rc<Mailbox>,
    wakers: Wakers,
}

impl Prepared {
    pub fn new() -> io::Result<Self> {
        let runtime = tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES))?;
        runtime.block_on(tokio_uring::no_op())?;
        Ok(Self { runtime, alarm: Alarm::new()? })
    }

    pub fn run(self, reactor: Reactor, wakers: &Wakers) -> io::Result<Reactor> {
        // Dropping it would wait for operations that a stalled client never lets end.
        ManuallyDrop::new(self.runtime).block_on(turns(reactor, self.alarm, wakers))
    }
}

async fn turns(mut reactor: Reactor, mut alarm: Alarm, wakers: &Wakers) -> io::Result<Reactor> {
    let mut tasks = Tasks { mailbox: Rc::default(), wakers: wakers.clone() };
    tasks.watch(wakers.bell(reactor.id()).try_clone_to_owned()?)?;
    tasks.watch(alarm.as_fd().try_clone_to_owned()?)?;
    let mut express = Express::new(&reactor, wakers)?;
    express.iter().try_for_each(|express| tasks.watch(express.as_fd().try_clone_to_owned()?))?;
    let (mut sockets, mut actions) = (Sockets::new(), Vec::new());
    while !reactor.is_halted() {
        reactor.begin_turn(wakers.now_ns());
        let reads = express.as_mut().map(|express| express.serve(&mut reactor, &mut actions));
        let mut results = tasks.mailbox.results.take();
        for finished in results.drain(..results.len().min(reads.transpose()?.unwrap_or(usize::MAX)))
        {
            finished.report(|event| sockets.report(event, &mut reactor));
        }
        if !results.is_empty() {
            reactor.request_turn();
        }
        tasks.mailbox.results.replace(results);
        reactor.finish_turn(&mut actions);
        express.iter_mut().for_each(|express| express.take(&mut actions, &mut reactor));
        sockets.apply(&mut actions, &mut tasks, &mut reactor);

        let now_ns = wakers.now_ns();
        let rest = reactor.rest(now_ns);
        if rest == Rest::Yield {
            std::thread::yield_now();
        }
        if let Rest::Sleep { until_ns } = rest {
            alarm.set(until_ns, now_ns)?;
            tasks.mailbox.arrived.notified().await;
        } else {
            // The runtime submits operations only as it goes to sleep. This makes it, briefly.
            tokio_uring::no_op().await?;
        }
    }
    Ok(reactor)
}

impl Finished {
    fn report(self, mut to: impl FnMut(Event<'_>)) {
        let may_retry = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
        };
        match self {
            Self::Receive(id, result, buffer) => {
                if !buffer.is_empty() {
                    to(Event::Received(id, &buffer));
                }
                let input_ended =
                    result.map_or_else(|error| !may_retry(&error), |count| count == 0);
                to(Event::ReceiveEnded { id, input_ended });
            }
            Self::Send(id, result, outbound) => {
                let taken = result.map_or_else(|error| may_retry(&error).then_some(0), Some);
                to(Event::Sent(id, outbound, taken));
            }
        }
    }
}

impl Tasks {
    fn watch(&self, wakeup: OwnedFd) -> io::Result<()> {
        #[allow(deprecated, reason = "the hazard is a descriptor that it does not own")]
        let wakeup = AsyncFd::with_interest(wakeup, Interest::READABLE)?;
        let mailbox = Rc::clone(&self.mailbox);
        tokio_uring::spawn(async move {
            while let Ok(mut ready) = wakeup.readable().await {
                ready.clear_ready();
                mailbox.arrived.notify_one();
            }
        });
        Ok(())
    }

    fn start(&self, operation: impl Future<Output = Finished> + 'static) {
        let mailbox = Rc::clone(&self.mailbox);
        tokio_uring::spawn(async move {
            let finished = operation.await;
            mailbox.results.borrow_mut().push(finished);
            mailbox.arrived.notify_one();
        });
    }
}

impl Operations for Tasks {
    type Stream = Rc<TcpStream>;
    const IS_MULTISHOT: bool = false;

    fn adopt(stream: crate::Stream) -> Self::Stream {
        // It only reads, writes and shuts down, which a unix socket does alike.
        Rc::new(TcpStream::from_std(stream.into()))
    }

    fn give_up(_: Self::Stream) -> crate::Stream {
        unreachable!("connections do not move under this driver")
    }

    fn shut_down(stream: &Self::Stream, how: Shutdown) {
        // Fails only if the connection is dead, which ends its operations too.
        let _ = stream.shutdown(how);
    }

    fn receive(&mut self, id: ConnectionId, stream: &Self::Stream, max_bytes: usize) {
        let stream = Rc::clone(stream);
        self.start(async move {
            let (result, buffer) =
                stream.read(Vec::with_capacity(max_bytes.min(BUFFER_BYTES))).await;
            Finished::Receive(id, result, buffer)
        });
    }

    /// A receive ends by itself after one buffer.
    fn cancel_receive(&mut self, _: ConnectionId) {}

    fn watch_hangup(&mut self, _: ConnectionId, _: &Self::Stream) {
        unreachable!("a receive of one buffer finds the end of the input")
    }

    fn cancel_hangup_watch(&mut self, _: ConnectionId) {
        unreachable!("no socket is watched")
    }

    fn send(&mut self, id: ConnectionId, stream: &Self::Stream, data: Box<Outbound>, _: Attempt) {
        let mut copy = Vec::new();
        data.copy_unsent(SEND_BYTES, &mut copy);
        let stream = Rc::clone(stream);
        self.start(async move { Finished::Send(id, stream.write(copy).submit().await.0, data) });
    }

    fn wake(&mut self, peer: ReactorId) {
        self.wakers.wake(peer);
    }
}
