//! Tries the operations that the back end relies on. A sandbox or an old kernel may grant a ring
//! and refuse them.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use tessera_reactor::{ConnectionId, Outbound};

use super::ring::Ring;
use crate::completion::{Attempt, Completion};
use crate::stream::RECEIVE_BYTES;

const ID: ConnectionId = ConnectionId(0);

pub(super) fn check(ring: &mut Ring) -> io::Result<()> {
    if !receives(ring)? {
        ring.drop_receive_limit();
        if !receives(ring)? {
            return Err(io::Error::other("multishot receive does not work"));
        }
    }
    if !reports_short_sends(ring)? {
        return Err(io::Error::other("a send to a full socket is not reported at once"));
    }
    Ok(())
}

fn receives(ring: &mut Ring) -> io::Result<bool> {
    const MESSAGE: &[u8] = b"probe";
    let (ours, mut theirs) = UnixStream::pair()?;
    theirs.write_all(MESSAGE)?;
    drop(theirs);
    let (mut received, mut has_ended) = (Vec::new(), false);
    ring.queue_receive(ID, ours.as_fd(), RECEIVE_BYTES);

    ring.submit_and_wait()?;
    ring.queue_cancel_receive(ID);
    while !has_ended {
        ring.submit_and_wait()?;
        ring.reap(usize::MAX, |completion| match completion {
            Completion::Received(_, bytes) => received.extend_from_slice(bytes),
            _ => has_ended = true,
        })?;
    }
    Ok(received == MESSAGE)
}

fn reports_short_sends(ring: &mut Ring) -> io::Result<bool> {
    const BYTES: usize = 64 << 10;
    let (ours, _theirs) = UnixStream::pair()?;
    socket2::SockRef::from(&ours).set_send_buffer_size(BYTES / 16)?;
    let outbound = Box::new(Outbound::from(vec![0; BYTES]));
    ring.queue_send(ID, ours.as_fd(), outbound, Attempt::First { report_promptly: true });
    ring.submit_and_wait()?;
    let mut is_reported = false;
    ring.reap(usize::MAX, |completion| {
        is_reported |= matches!(completion, Completion::Sent(_, _, Some(1..BYTES)))
    })?;
    Ok(is_reported)
}
