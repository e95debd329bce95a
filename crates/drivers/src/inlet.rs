//! Where a socket's latest packet came in.

use std::os::fd::AsRawFd;

use nix::libc;
use tessera_reactor::InletKind;

/// `None` if the kernel does not know, as of a unix socket, or of a queue on loopback.
pub(crate) fn inlet(socket: &impl AsRawFd, kind: Option<InletKind>) -> Option<u32> {
    let (option, unknown) = match kind? {
        InletKind::Cpu => (libc::SO_INCOMING_CPU, u32::MAX),
        InletKind::Queue => (libc::SO_INCOMING_NAPI_ID, 0),
    };
    let (mut value, mut length) = (unknown, size_of::<u32>() as libc::socklen_t);
    let place = (&raw mut value).cast();
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `value`. If the call
    // fails, it writes none.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, place, &mut length) };
    (value != unknown).then_some(value)
}
