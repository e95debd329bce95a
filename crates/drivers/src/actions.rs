//! The one place that interprets a reactor's actions.

use tessera_reactor::{Action, Reactor};

use crate::backend::SocketSet;
use crate::disk::DiskPort;
use crate::socket_info::{is_delivered, queues, receive_source};
use crate::wakeup::Wakers;

/// Performs the actions in order, and leaves the list empty.
#[inline(always)]
pub(crate) fn perform(
    actions: &mut Vec<Action>,
    sockets: &mut impl SocketSet,
    reactor: &mut Reactor,
    wakers: &Wakers,
    disk: Option<&DiskPort<'_>>,
) {
    for action in actions.drain(..) {
        match action {
            Action::Open(id, socket) => {
                let stream = *socket.downcast().expect("the acceptor hands over streams");
                sockets.open(id, stream, reactor);
            }
            Action::Send { id, outbound, report_promptly } => {
                sockets.send(id, outbound, report_promptly, reactor);
            }
            Action::Pause(id) => sockets.set_paused(id, true, reactor),
            Action::Resume(id) => sockets.set_paused(id, false, reactor),
            Action::EndInput(id) => sockets.end_input(id, reactor),
            Action::CheckDelivery(id) => {
                if is_delivered(sockets.stream(id)) {
                    reactor.delivered(id);
                }
            }
            Action::Probe(id) => reactor.probed(id, queues(sockets.stream(id))),
            Action::Locate(id) => {
                reactor.located(id, receive_source(sockets.stream(id), reactor.receive_path()));
            }
            Action::Detach(id) => sockets.detach(id, reactor),
            Action::Close(id) => sockets.close(id, reactor),
            Action::Wake(peer) => sockets.wake(wakers.fd(peer)),
            Action::Disk(operation) => {
                let disk = disk.expect("a reactor with flash is given its files");
                if let Err(operation) = sockets.start_disk(disk.file(&operation.io), operation) {
                    disk.pass_to_threads(operation, reactor.id());
                }
            }
        }
    }
}
