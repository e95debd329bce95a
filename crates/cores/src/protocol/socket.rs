//! Packets on a unix socket.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use socket2::{Domain, SockAddr, Socket, Type};

use super::ToClient;

/// How long a client waits for the arbiter to answer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that the kernel passes in one packet.
const MAX_FILES: usize = 253;

pub struct Channel(Socket);

pub struct Received {
    pub message: ToClient,
    pub file: Option<OwnedFd>,
}

impl Channel {
    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        socket.connect(&SockAddr::unix(path)?)?;
        Ok(Self(socket))
    }

    /// Never blocks.
    pub fn send(&self, packet: &[u8], file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let file = file.map(|file| [file.as_raw_fd()]);
        let rights = file.as_ref().map(|file| ControlMessage::ScmRights(file));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(packet)], rights.as_slice(), flags, None)?;
        Ok(())
    }

    /// For the arbiter: never blocks, and takes no files. An empty packet is the end.
    pub fn take<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let bytes = socket::recv(self.0.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)?;
        Ok(&buffer[..bytes])
    }

    /// For a client: waits a few seconds at most.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        let mut control = nix::cmsg_space!([RawFd; MAX_FILES]);
        let (bytes, file) = loop {
            let (parts, flags) = (&mut [IoSliceMut::new(buffer)], MsgFlags::MSG_CMSG_CLOEXEC);
            let packet = match recvmsg::<()>(self.0.as_raw_fd(), parts, Some(&mut control), flags) {
                // A reset is reported once, ahead of the refusal that explains it.
                Err(Errno::EINTR | Errno::ECONNRESET) => continue,
                Err(Errno::EAGAIN) => return Err(ErrorKind::TimedOut.into()),
                other => other?,
            };
            let files = packet.cmsgs()?.flat_map(|control| match control {
                ControlMessageOwned::ScmRights(files) => files,
                _ => Vec::new(),
            });
            // SAFETY: The kernel has just opened these for us, and nothing else knows of them.
            let mut files = Vec::from_iter(files.map(|file| unsafe { OwnedFd::from_raw_fd(file) }));
            break (packet.bytes, files.pop());
        };
        if bytes == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        let message = ToClient::decode(&buffer[..bytes]).map_err(io::Error::other)?;
        Ok(Received { message, file })
    }

    /// Ends the connection, though other threads or a forked child still hold the socket.
    pub(crate) fn shut_down(&self) {
        _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

impl From<Socket> for Channel {
    fn from(socket: Socket) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
