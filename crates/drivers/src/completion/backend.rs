//! A reactor's actions, where I/O is asynchronous. Sends and wakeups start at once. Most other
//! actions only record what is wanted, and [`SocketTable::start_operations`] acts on that.

use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};

use tessera_reactor::{ConnectionId, DiskOperation, Outbound, Reactor};

use super::async_io::{AsyncIo, Attempt};
use super::table::SocketTable;
use crate::backend::SocketSet;
use crate::stream::Stream;
use crate::wakeup::WakeupFd;

pub(crate) struct CompletionBackend<I: AsyncIo> {
    pub sockets: SocketTable<I>,
    pub io: I,
}

impl<I: AsyncIo> CompletionBackend<I> {
    pub fn new(io: I) -> Self {
        Self { sockets: SocketTable::new(), io }
    }
}

impl<I: AsyncIo> SocketSet for CompletionBackend<I> {
    fn open(&mut self, id: ConnectionId, stream: Stream, _: &mut Reactor) {
        self.sockets.insert(id, I::wrap_stream(stream));
    }

    #[inline(always)]
    fn send(
        &mut self,
        id: ConnectionId,
        outbound: Box<Outbound>,
        report_promptly: bool,
        _: &mut Reactor,
    ) {
        let socket = self.sockets.socket(id);
        socket.is_sending = true;
        self.io.send(id, &socket.stream, outbound, Attempt::First { report_promptly });
    }

    fn set_paused(&mut self, id: ConnectionId, is_paused: bool, _: &mut Reactor) {
        self.sockets.change(id).is_paused = is_paused;
    }

    fn end_input(&mut self, id: ConnectionId, _: &mut Reactor) {
        I::shut_down(&self.sockets.socket(id).stream, Shutdown::Read);
    }

    fn detach(&mut self, id: ConnectionId, _: &mut Reactor) {
        self.sockets.cancel_direct_receive(id);
        let socket = self.sockets.change(id);
        (socket.is_detaching, socket.is_paused) = (true, true);
    }

    fn close(&mut self, id: ConnectionId, _: &mut Reactor) {
        self.sockets.cancel_direct_receive(id);
        let socket = self.sockets.change(id);
        socket.is_closing = true;
        if socket.is_transferring() {
            I::shut_down(&socket.stream, Shutdown::Both);
        }
    }

    #[inline(always)]
    fn wake(&mut self, peer: &WakeupFd) {
        self.io.wake(peer);
    }

    fn start_disk(
        &mut self,
        file: BorrowedFd<'_>,
        operation: Box<DiskOperation>,
    ) -> Result<(), Box<DiskOperation>> {
        self.io.start_disk(file, operation)
    }

    fn stream(&mut self, id: ConnectionId) -> &impl AsRawFd {
        &self.sockets.socket(id).stream
    }
}
