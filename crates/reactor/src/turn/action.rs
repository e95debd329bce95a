use std::any::Any;

use tessera_flash::Io;
use tessera_steering::ReactorId;

use crate::batch::ConnectionId;
use crate::buffers::Outbound;

/// A driver's handle on a connection. Reactors only pass it along.
pub type Socket = Box<dyn Any + Send>;

/// A read or a write of a flash file. A driver owns it for as long as the kernel may use it.
pub struct DiskOperation {
    pub io: Io,
    pub(crate) purpose: DiskPurpose,
}

/// Who is waiting for an operation, and under which number.
#[derive(Clone, Copy)]
pub(crate) enum DiskPurpose {
    Reply(usize),
    Fetch(usize),
    Compaction,
    Write,
}

/// What the driver is to do.
pub enum Action {
    /// Start receiving from a socket that is new here.
    Open(ConnectionId, Socket),
    /// Send all of this, then call `Reactor::sent`. A connection has one send at a time.
    Send {
        id: ConnectionId,
        outbound: Box<Outbound>,
        /// If not, the report may wait until something else ends the driver's sleep.
        report_promptly: bool,
    },
    /// Stop receiving. What is already under way may still be reported.
    Pause(ConnectionId),
    Resume(ConnectionId),
    /// Report what the kernel has received so far, and then the end of the input.
    EndInput(ConnectionId),
    /// Call `Reactor::delivered` if the client's machine has all that was sent.
    CheckDelivery(ConnectionId),
    /// Tell `Reactor::probed` what the kernel holds for the socket.
    Probe(ConnectionId),
    /// Give up any send, close the socket, then call `Reactor::closed`.
    Close(ConnectionId),
    /// Tell `Reactor::located` where the socket's packets come in.
    Locate(ConnectionId),
    /// Stop receiving, report all that has been, then give the socket to `Reactor::detached`.
    /// No send is under way.
    Detach(ConnectionId),
    /// End that reactor's sleep.
    Wake(ReactorId),
    /// Start this without waiting for it. When it has ended, call `Reactor::disk_finished`.
    Disk(Box<DiskOperation>),
}

impl Action {
    pub fn connection(&self) -> Option<ConnectionId> {
        match *self {
            Self::Open(id, _)
            | Self::Send { id, .. }
            | Self::Pause(id)
            | Self::Resume(id)
            | Self::EndInput(id)
            | Self::CheckDelivery(id)
            | Self::Probe(id)
            | Self::Close(id)
            | Self::Locate(id)
            | Self::Detach(id) => Some(id),
            Self::Wake(_) | Self::Disk(_) => None,
        }
    }
}
