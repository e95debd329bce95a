//! What the turn loop needs from a back end.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use tessera_reactor::{ConnectionId, DiskOperation, Outbound, Reactor, Rest};

use crate::stream::Stream;
use crate::wakeup::WakeupFd;

/// Whether the turn loop needs to know that a descriptor has been signalled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Silent,
    Reported,
}

/// Sockets that a reactor's actions can be performed on.
///
/// [`tessera_reactor::Action`] says what each method must do and report. A set may make the system
/// call at once, or only queue it.
pub(crate) trait SocketSet {
    fn open(&mut self, id: ConnectionId, stream: Stream, reactor: &mut Reactor);

    fn send(
        &mut self,
        id: ConnectionId,
        outbound: Box<Outbound>,
        report_promptly: bool,
        reactor: &mut Reactor,
    );

    fn set_paused(&mut self, id: ConnectionId, is_paused: bool, reactor: &mut Reactor);

    fn end_input(&mut self, id: ConnectionId, reactor: &mut Reactor);

    fn detach(&mut self, id: ConnectionId, reactor: &mut Reactor);

    fn close(&mut self, id: ConnectionId, reactor: &mut Reactor);

    fn wake(&mut self, peer: &WakeupFd);

    /// Gives the operation back if it could not be done without blocking. The file stays open.
    fn start_disk(
        &mut self,
        _file: BorrowedFd<'_>,
        operation: Box<DiskOperation>,
    ) -> Result<(), Box<DiskOperation>> {
        Err(operation)
    }

    /// For the queries in `socket_info`, which are the same under every back end.
    fn stream(&mut self, id: ConnectionId) -> &impl AsRawFd;
}

/// A set of sockets that the thread can also wait on. Each turn calls the last three methods once,
/// in this order.
pub(crate) trait IoBackend: SocketSet {
    /// From now on, each signal on this descriptor ends a wait. It must stay open.
    fn wake_on(&mut self, wakeup: BorrowedFd<'_>, signal: Signal) -> io::Result<()>;

    /// Whether a descriptor with [`Signal::Reported`] has been signalled since the last call.
    fn take_signal(&mut self) -> bool;

    /// Tells the reactor what has happened on the sockets. Reads beyond `max_reads` are left for a
    /// later turn. There is such a limit only if the reactor has priorities.
    fn report_events(&mut self, max_reads: Option<usize>, reactor: &mut Reactor) -> io::Result<()>;

    /// Called after the turn's actions and before the reactor decides whether to sleep.
    fn finish_actions(&mut self, reactor: &mut Reactor);

    /// Submits what is queued, and waits as `rest` says. The timer is already set.
    ///
    /// A back end that blocks the thread does so in this call, and returns a future that is ready.
    fn wait(&mut self, rest: Rest, has_priorities: bool) -> impl Future<Output = io::Result<()>>;
}
