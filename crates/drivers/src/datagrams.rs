//! UDP has two threads per socket: one hands datagrams to the reactors, one sends their replies.
//!
//! That costs two wakeups a request, but works alike under every back end, and a reply of hundreds
//! of datagrams delays no reactor.

use std::io;
use std::net::UdpSocket;
use std::thread::Builder;

use crossbeam::channel::{Receiver, bounded, unbounded};
use tessera_reactor::{Admission, Datagrams};

use crate::wakeup::Wakers;

/// Beyond this, datagrams wait in the kernel, which drops them when it has too many.
const MAX_IN_FLIGHT: usize = 64;
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

/// Counts one request as in flight until it is dropped.
struct Permit(Receiver<()>);

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.0.try_recv();
    }
}

/// `listener` is the socket's index among the listeners that the reactors know.
pub fn serve_datagrams(
    socket: UdpSocket,
    listener: usize,
    mut admission: Admission,
    wakers: Wakers,
) -> io::Result<()> {
    let (sending_socket, (replies, outbox)) = (socket.try_clone()?, unbounded());
    Builder::new().name("udp-send".into()).spawn(move || {
        for (reply, client, _permit) in outbox {
            // UDP promises nothing, and the client will ask again.
            Datagrams::for_each(reply, |datagram| _ = sending_socket.send_to(datagram, client));
        }
    })?;
    Builder::new().name("udp-receive".into()).spawn(move || {
        let ((issued, permits), mut buffer) = (bounded(MAX_IN_FLIGHT), vec![0; MAX_DATAGRAM_BYTES]);
        while issued.send(()).is_ok() {
            let (permit, replies) = (Permit(permits.clone()), replies.clone());
            if let Ok((bytes, client)) = socket.recv_from(&mut buffer) {
                let responder = Box::new(move |reply| _ = replies.send((reply, client, permit)));
                wakers.wake_any(admission.deliver(listener, &buffer[..bytes], responder));
            }
        }
    })?;
    Ok(())
}
