//! The default back end, on a raw ring. A turn enters the kernel once: that call sends the turn's
//! replies, wakes the peers, and waits for more.

#[allow(unsafe_code)]
mod buffers;
mod probe;
#[allow(unsafe_code)]
mod ring;

use std::future::ready;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};

use tessera_reactor::{ConnectionId, DiskOperation, Outbound, Reactor, Rest};

use self::ring::Ring;
use crate::backend::{IoBackend, Signal};
use crate::completion::{AsyncIo, Attempt, Completion, CompletionBackend};
use crate::stream::Stream;
use crate::wakeup::WakeupFd;

pub(crate) type UringBackend = CompletionBackend<Ring>;

pub(crate) fn prepare() -> io::Result<UringBackend> {
    let mut ring = Ring::new()?;
    probe::check(&mut ring)?;
    Ok(UringBackend::new(ring))
}

impl IoBackend for UringBackend {
    fn wake_on(&mut self, wakeup: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
        self.io.watch(wakeup, signal);
        Ok(())
    }

    fn take_signal(&mut self) -> bool {
        self.io.take_signal()
    }

    #[inline(always)]
    fn report_events(&mut self, max_reads: Option<usize>, reactor: &mut Reactor) -> io::Result<()> {
        let Self { io: ring, sockets } = self;
        let max_reads = max_reads.unwrap_or(usize::MAX);
        let reserved = sockets.reserve_fallback_reads(max_reads);
        let report = |completion: Completion<'_>| sockets.report(completion, reactor);
        let unused = ring.reap(max_reads - reserved, report)?;
        sockets.read_outside_ring(reserved + unused, reactor);
        Ok(())
    }

    #[inline(always)]
    fn finish_actions(&mut self, reactor: &mut Reactor) {
        self.sockets.start_operations(&mut self.io, reactor);
        if self.sockets.is_in_fallback_round() {
            self.io.hold_events_back();
        }
        if self.io.has_more() {
            reactor.request_turn();
        }
    }

    #[inline(always)]
    fn wait(&mut self, rest: Rest, _: bool) -> impl Future<Output = io::Result<()>> {
        let submitted = match rest {
            Rest::Sleep { .. } => self.io.submit_and_wait(),
            Rest::None | Rest::Spin | Rest::Yield => self.io.submit_and_poll(),
        };
        ready(submitted.map(|()| match rest {
            Rest::Spin => std::hint::spin_loop(),
            Rest::Yield => std::thread::yield_now(),
            Rest::None | Rest::Sleep { .. } => {}
        }))
    }
}

impl AsyncIo for Ring {
    type Stream = Stream;
    const IS_MULTISHOT: bool = true;

    fn wrap_stream(stream: Stream) -> Stream {
        stream
    }

    fn unwrap_stream(stream: Stream) -> Stream {
        stream
    }

    fn shut_down(stream: &Stream, how: Shutdown) {
        // Fails only if the connection is dead, which ends its operations too.
        let _ = stream.shutdown(how);
    }

    fn receive(&mut self, id: ConnectionId, stream: &Stream, max_bytes: usize) {
        self.queue_receive(id, stream.as_fd(), max_bytes);
    }

    fn cancel_receive(&mut self, id: ConnectionId) {
        self.queue_cancel_receive(id);
    }

    fn watch_hangup(&mut self, id: ConnectionId, stream: &Stream) {
        self.queue_hangup_poll(id, stream.as_fd());
    }

    fn cancel_hangup_watch(&mut self, id: ConnectionId) {
        self.queue_cancel_hangup_poll(id);
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, stream: &Stream, data: Box<Outbound>, how: Attempt) {
        self.queue_send(id, stream.as_fd(), data, how);
    }

    fn wake(&mut self, peer: &WakeupFd) {
        self.queue_signal(peer.as_fd());
    }

    fn start_disk(
        &mut self,
        file: BorrowedFd<'_>,
        operation: Box<DiskOperation>,
    ) -> Result<(), Box<DiskOperation>> {
        self.queue_disk(file, operation);
        Ok(())
    }
}
