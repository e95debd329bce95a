//! Queries about a socket that no safe library offers.

use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{AddressFamily, SockaddrLike, SockaddrStorage, getpeername};
use tessera_reactor::{ReceivePath, SocketQueues};

/// The CPU or receive queue at which the socket's latest packet came in. `None` if the kernel does
/// not know, as for a unix socket, or for the queue on loopback.
pub(crate) fn receive_source(socket: &impl AsRawFd, kind: Option<ReceivePath>) -> Option<u32> {
    let (option, unknown) = match kind? {
        ReceivePath::Cpu => (libc::SO_INCOMING_CPU, u32::MAX),
        ReceivePath::Queue => (libc::SO_INCOMING_NAPI_ID, 0),
    };
    let (mut value, mut length) = (unknown, size_of::<u32>() as libc::socklen_t);
    let pointer = (&raw mut value).cast();
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `value`. If the call
    // fails, it writes none.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, pointer, &mut length) };
    (value != unknown).then_some(value)
}

pub(crate) fn queues(socket: &impl AsRawFd) -> SocketQueues {
    let [unread_bytes, undelivered_bytes] = [libc::FIONREAD, libc::TIOCOUTQ].map(|request| {
        let mut bytes: libc::c_int = 0;
        // SAFETY: for either request the kernel writes one `int`, or nothing if the call fails.
        unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) };
        bytes as u32
    });
    SocketQueues { unread_bytes, undelivered_bytes }
}

/// Whether a close can lose nothing that was sent. A connection that is dead has no more to lose.
pub(crate) fn is_delivered(socket: &impl AsRawFd) -> bool {
    let is_network_peer = |peer: SockaddrStorage| peer.family() != Some(AddressFamily::Unix);
    queues(socket).undelivered_bytes == 0
        || !getpeername(socket.as_raw_fd()).is_ok_and(is_network_peer)
}
