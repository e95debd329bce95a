//! Messages between two processes, over a unix socket. Each may bring one open file.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The kind, and the length of the body.
const HEAD_BYTES: usize = 5;
/// The length is the peer's word, so beyond this a body takes memory only as its bytes come.
const MAX_RESERVED_BYTES: usize = 4 << 20;

pub struct Channel(UnixStream);

pub struct Message {
    pub kind: u8,
    pub body: Vec<u8>,
    pub file: Option<OwnedFd>,
}

impl Channel {
    /// Gives the other end too.
    pub fn pair(timeout: Duration) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Self(ours);
        channel.set_timeout(timeout).map(|()| (channel, theirs.into()))
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout)).and(self.0.set_write_timeout(Some(timeout)))
    }

    pub fn send(&self, kind: u8, body: &[u8]) -> io::Result<()> {
        self.send_with(kind, body, None)
    }

    pub fn send_with(&self, kind: u8, body: &[u8], file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut head = [kind; HEAD_BYTES];
        head[1..]
            .copy_from_slice(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            files.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let parts = [IoSlice::new(&head), IoSlice::new(body)];
        let sent = retry_on_intr(|| sendmsg(&self.0, &parts, &mut files, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&head[sent.min(HEAD_BYTES)..])?;
        (&self.0).write_all(&body[sent.saturating_sub(HEAD_BYTES)..])
    }

    /// The file is missing if this process has too many open.
    pub fn receive(&self) -> io::Result<Message> {
        let mut head = [0; HEAD_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut head)], &mut files, RecvFlags::CMSG_CLOEXEC)
        })?;
        let file = files.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut head[received.bytes..])?;
        let [kind, length @ ..] = head;
        let length = u32::from_le_bytes(length) as usize;
        let mut body = vec![0; length.min(MAX_RESERVED_BYTES)];
        (&self.0).read_exact(&mut body)?;
        (&self.0).take((length - body.len()) as u64).read_to_end(&mut body)?;
        (body.len() == length)
            .then_some(Message { kind, body, file })
            .ok_or(ErrorKind::UnexpectedEof.into())
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What an error on a channel says of the other process.
pub fn explain(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::WouldBlock => "does not answer within upgrade.timeout_ms".into(),
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            "has ended".into()
        }
        _ => format!("cannot be understood: {cause}"),
    }
}
