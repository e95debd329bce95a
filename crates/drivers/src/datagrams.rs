//! UDP. A reactor receives a datagram, executes it and sends the reply. Only a reply of many
//! datagrams goes to a thread of its own, which may wait for the network.

use std::io::{self, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::thread::Builder;

use crossbeam::channel::{Sender, unbounded};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, SockaddrStorage, recvmsg, sendto};
use tessera_reactor::{Admission, Datagrams};

use crate::listeners::{LISTENING_REACTOR, Remainder};
use crate::wakeup::Wakers;

/// For each socket. Beyond this, datagrams wait in the kernel, which drops them when it has too many.
const MAX_IN_FLIGHT: usize = 64;
const RECEIVES_PER_TURN: usize = 32;
const RETRY_AFTER_NS: u64 = 100_000;
const MAX_DATAGRAM_BYTES: usize = 64 << 10;
/// The most datagrams of one reply that a reactor sends itself.
const MAX_DIRECT_SENDS: usize = 8;

pub struct DatagramSockets {
    /// Each with its index among the listeners that the reactors know. Each request in flight holds
    /// a clone, so the number of references counts them.
    sockets: Vec<(Arc<UdpSocket>, usize)>,
    admission: Admission,
    wakers: Wakers,
    long_replies: Sender<Reply>,
    buffer: Vec<u8>,
}

struct Reply {
    datagrams: Datagrams,
    to: Destination,
}

struct Destination {
    socket: Arc<UdpSocket>,
    client: SockaddrStorage,
    long_replies: Sender<Reply>,
}

impl DatagramSockets {
    pub fn new(
        sockets: Vec<(UdpSocket, usize)>,
        admission: Admission,
        wakers: Wakers,
    ) -> io::Result<Self> {
        let (long_replies, outbox) = unbounded::<Reply>();
        if !sockets.is_empty() {
            Builder::new().name("udp-send".into()).spawn(move || {
                for Reply { mut datagrams, to } in outbox {
                    datagrams.send_while(|datagram| to.send(datagram, MsgFlags::empty()));
                }
            })?;
        }
        Ok(Self {
            buffer: vec![0; if sockets.is_empty() { 0 } else { MAX_DATAGRAM_BYTES }],
            sockets: sockets.into_iter().map(|(socket, number)| (socket.into(), number)).collect(),
            admission: admission.on(LISTENING_REACTOR),
            wakers,
            long_replies,
        })
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(|(socket, _)| socket.as_fd())
    }

    /// For a socket that is known to have a datagram.
    pub(crate) fn remainder(&self, index: usize) -> Remainder {
        match Arc::strong_count(&self.sockets[index].0) - 1 {
            ..MAX_IN_FLIGHT => Remainder::More,
            _ => Remainder::RetryAfterNs(RETRY_AFTER_NS),
        }
    }

    pub(crate) fn receive_some(&mut self, index: usize, now_ns: u64) -> Remainder {
        for _ in 0..RECEIVES_PER_TURN {
            if self.remainder(index) != Remainder::More {
                break;
            }
            let (socket, listener) = &self.sockets[index];
            let buffers = &mut [IoSliceMut::new(&mut self.buffer)];
            let received = recvmsg(socket.as_raw_fd(), buffers, None, MsgFlags::MSG_DONTWAIT);
            match received.map(|message| (message.bytes, message.address)) {
                Ok((bytes, Some(client))) => {
                    let (socket, long_replies) = (Arc::clone(socket), self.long_replies.clone());
                    let to = Destination { socket, client, long_replies };
                    let responder = Box::new(move |datagrams| to.reply(datagrams));
                    let datagram = &self.buffer[..bytes];
                    self.wakers
                        .wake_any(self.admission.deliver(*listener, datagram, responder, now_ns));
                }
                Err(Errno::EAGAIN) => return Remainder::Nothing,
                // Such an error concerns one datagram, and the client will ask again.
                Ok((_, None)) | Err(_) => {}
            }
        }
        self.remainder(index)
    }
}

impl Destination {
    fn reply(self, mut datagrams: Datagrams) {
        if datagrams.unsent() <= MAX_DIRECT_SENDS {
            datagrams.send_while(|datagram| self.send(datagram, MsgFlags::MSG_DONTWAIT));
        }
        if datagrams.unsent() > 0 {
            let sender = self.long_replies.clone();
            sender.send(Reply { datagrams, to: self }).expect("the thread never ends");
        }
    }

    /// False if the socket has no room. Other failures lose the datagram, as UDP may.
    fn send(&self, datagram: &[u8], flags: MsgFlags) -> bool {
        sendto(self.socket.as_raw_fd(), datagram, &self.client, flags) != Err(Errno::EAGAIN)
    }
}
