//! The back end on `tokio-uring`. Each operation is a task that leaves its result in a queue.
//!
//! The library has no multishot receive or provided buffers, and owns the buffers that it sends.
//! So this back end keeps a buffer per connection, copies replies and allocates per request.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use tessera_reactor::{ConnectionId, Outbound, Reactor, Rest};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio_uring::net::TcpStream;

use crate::backend::{IoBackend, Signal};
use crate::completion::{AsyncIo, Attempt, BUFFER_BYTES, Completion, CompletionBackend};
use crate::stream::Stream;
use crate::wakeup::WakeupFd;

const RING_ENTRIES: u32 = 1024;
const SEND_BYTES: usize = 32 << 10;

/// It can be used only inside the runtime that [`prepare`] gives.
pub(crate) type TokioBackend = CompletionBackend<Tasks>;

#[derive(Default)]
struct ResultQueue {
    results: RefCell<Vec<TaskResult>>,
    is_signalled: Cell<bool>,
    arrived: Notify,
}

enum TaskResult {
    Receive(ConnectionId, io::Result<usize>, Vec<u8>),
    Send(ConnectionId, io::Result<usize>, Box<Outbound>),
}

#[derive(Default)]
pub(crate) struct Tasks {
    queue: Rc<ResultQueue>,
}

pub(crate) fn prepare() -> io::Result<tokio_uring::Runtime> {
    let runtime = tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES))?;
    runtime.block_on(tokio_uring::no_op())?;
    Ok(runtime)
}

impl IoBackend for TokioBackend {
    fn wake_on(&mut self, wakeup: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
        self.io.watch(wakeup, signal)
    }

    fn take_signal(&mut self) -> bool {
        self.io.queue.is_signalled.take()
    }

    fn report_events(&mut self, max_reads: Option<usize>, reactor: &mut Reactor) -> io::Result<()> {
        let mut results = self.io.queue.results.take();
        for result in results.drain(..results.len().min(max_reads.unwrap_or(usize::MAX))) {
            result.report(|completion| self.sockets.report(completion, reactor));
        }
        if !results.is_empty() {
            reactor.request_turn();
        }
        self.io.queue.results.replace(results);
        Ok(())
    }

    fn finish_actions(&mut self, reactor: &mut Reactor) {
        self.sockets.start_operations(&mut self.io, reactor);
    }

    async fn wait(&mut self, rest: Rest, _: bool) -> io::Result<()> {
        if rest == Rest::Yield {
            std::thread::yield_now();
        }
        if let Rest::Sleep { .. } = rest {
            self.io.queue.arrived.notified().await;
            Ok(())
        } else {
            // The runtime submits operations only as it goes to sleep. This makes it sleep briefly.
            tokio_uring::no_op().await
        }
    }
}

impl TaskResult {
    fn report(self, mut to: impl FnMut(Completion<'_>)) {
        let may_retry = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
        };
        match self {
            Self::Receive(id, result, buffer) => {
                if !buffer.is_empty() {
                    to(Completion::Received(id, &buffer));
                }
                let input_ended =
                    result.map_or_else(|error| !may_retry(&error), |count| count == 0);
                to(Completion::ReceiveEnded { id, input_ended });
            }
            Self::Send(id, result, outbound) => {
                let taken = result.map_or_else(|error| may_retry(&error).then_some(0), Some);
                to(Completion::Sent(id, outbound, taken));
            }
        }
    }
}

impl Tasks {
    fn watch(&self, wakeup: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
        #[allow(deprecated, reason = "the hazard is a descriptor that it does not own")]
        let wakeup = AsyncFd::with_interest(wakeup.try_clone_to_owned()?, Interest::READABLE)?;
        let queue = Rc::clone(&self.queue);
        tokio_uring::spawn(async move {
            while let Ok(mut ready) = wakeup.readable().await {
                ready.clear_ready();
                queue.is_signalled.set(queue.is_signalled.get() || signal == Signal::Reported);
                queue.arrived.notify_one();
            }
        });
        Ok(())
    }

    fn start(&self, operation: impl Future<Output = TaskResult> + 'static) {
        let queue = Rc::clone(&self.queue);
        tokio_uring::spawn(async move {
            let result = operation.await;
            queue.results.borrow_mut().push(result);
            queue.arrived.notify_one();
        });
    }
}

impl AsyncIo for Tasks {
    type Stream = Rc<TcpStream>;
    const IS_MULTISHOT: bool = false;

    fn wrap_stream(stream: Stream) -> Self::Stream {
        // It only reads, writes and shuts down, which a unix socket does alike.
        Rc::new(TcpStream::from_std(stream.into()))
    }

    fn unwrap_stream(_: Self::Stream) -> Stream {
        unreachable!("connections do not move under this back end")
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
            TaskResult::Receive(id, result, buffer)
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
        self.start(async move { TaskResult::Send(id, stream.write(copy).submit().await.0, data) });
    }

    fn wake(&mut self, peer: &WakeupFd) {
        peer.signal();
    }
}
