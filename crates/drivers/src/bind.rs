//! Opens listening sockets. None is ever shared: a second server would split the cache unnoticed.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

/// What the kernel takes beyond what the client can receive. It would take megabytes, and then a
/// client that reads steadily would seem to stall in between.
const UNSENT_BYTES: u32 = 256 << 10;

/// Whether the machine must have an address for it to be bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Required,
    /// The socket begins to work when the address appears.
    Awaited,
}

pub fn bind_tcp(address: SocketAddr, presence: Presence, backlog: i32) -> io::Result<Socket> {
    let socket = internet_socket(address, presence, Type::STREAM.nonblocking())?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    listen(&socket, backlog).map(|()| socket)
}

/// Also for a socket that another process has bound, and may be listening on.
pub fn listen(socket: &Socket, backlog: i32) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    if !socket.local_addr()?.is_unix() {
        // Connections inherit these three.
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
    }
    socket.listen(backlog)
}

pub fn bind_udp(address: SocketAddr, presence: Presence) -> io::Result<UdpSocket> {
    let socket = internet_socket(address, presence, Type::DGRAM)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Fails as binding would. It does not listen, so it takes no client from anybody.
pub fn probe_port(address: SocketAddr, is_udp: bool) -> io::Result<()> {
    let kind = if is_udp { Type::DGRAM } else { Type::STREAM };
    let socket = internet_socket(address, Presence::Required, kind)?;
    socket.set_reuse_address(!is_udp)?;
    socket.bind(&address.into())
}

/// Replaces a socket file that no server is behind, and nothing else.
pub fn bind_unix(path: &Path, mode: u32, backlog: i32) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|why| why.kind() == ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect until it listens.
    std::fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(backlog)?;
    Ok(socket)
}

fn internet_socket(address: SocketAddr, presence: Presence, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    match (presence, address) {
        (Presence::Required, _) => {}
        (Presence::Awaited, SocketAddr::V4(_)) => socket.set_freebind_v4(true)?,
        (Presence::Awaited, SocketAddr::V6(_)) => socket.set_freebind_v6(true)?,
    }
    Ok(socket)
}
