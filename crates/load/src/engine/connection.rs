//! Moves a pipeline's bytes through its socket.

use std::io::{self, ErrorKind, Read};

use nix::libc::MSG_NOSIGNAL;
use socket2::Socket;

use super::pipeline::{Pipeline, ThreadState};
use crate::Error;

/// One call moves no more, so that a large value keeps the other connections waiting little.
const STEP_BYTES: usize = 256 << 10;
const FIRST_INPUT_BYTES: usize = 8 << 10;

pub(super) struct Connection {
    pub socket: Socket,
    pub pipeline: Pipeline,
    sent_bytes: usize,
    input: Vec<u8>,
    received_bytes: usize,
    pub watches_output: bool,
    /// When it last moved a byte, or began to wait for a reply.
    pub progressed_ns: u64,
    /// In an open loop: the due time of a burst that the connection cannot take yet.
    pub overdue_ns: Option<u64>,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            pipeline: Pipeline::default(),
            sent_bytes: 0,
            input: vec![0; FIRST_INPUT_BYTES],
            received_bytes: 0,
            watches_output: false,
            progressed_ns: 0,
            overdue_ns: None,
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.pipeline.output.is_empty()
    }

    /// Bounds what an open loop holds for a server that has stopped reading.
    pub fn is_output_full(&self) -> bool {
        self.pipeline.output.len() > STEP_BYTES
    }

    /// Gives the bytes sent.
    pub fn send(&mut self, state: &ThreadState<'_>) -> Result<usize, Error> {
        let unsent = &self.pipeline.output[self.sent_bytes..];
        if unsent.is_empty() {
            return Ok(0);
        }
        let step = &unsent[..unsent.len().min(STEP_BYTES)];
        let count = moved(self.socket.send_with_flags(step, MSG_NOSIGNAL), state)?;
        self.sent_bytes += count;
        if count == unsent.len() {
            self.pipeline.output.clear();
            self.sent_bytes = 0;
        }
        Ok(count)
    }

    pub fn receive(&mut self, state: &mut ThreadState<'_>) -> Result<(), Error> {
        let end = self.input.len().min(self.received_bytes + STEP_BYTES);
        let count = moved(self.socket.read(&mut self.input[self.received_bytes..end]), state)?;
        if count == 0 {
            return Ok(());
        }
        self.received_bytes += count;
        self.progressed_ns = state.run.now_ns();
        let parsed = self.pipeline.read_replies(
            &self.input[..self.received_bytes],
            self.progressed_ns,
            state,
        );
        let parsed_bytes = parsed
            .map_err(|problem| Error::BadReply { server: state.run.server.into(), problem })?;
        let was_full = self.received_bytes == self.input.len();
        if parsed_bytes > 0 {
            self.input.copy_within(parsed_bytes..self.received_bytes, 0);
            self.received_bytes -= parsed_bytes;
        }
        // The codec refuses a value that is longer than any of ours, so this has a bound.
        if was_full && (parsed_bytes == 0 || self.input.len() < STEP_BYTES) {
            self.input.resize(2 * self.input.len(), 0);
        }
        Ok(())
    }
}

/// Zero if the socket is not ready.
fn moved(result: io::Result<usize>, state: &ThreadState<'_>) -> Result<usize, Error> {
    let cause = match result {
        Ok(count @ 1..) => return Ok(count),
        Ok(0) => io::Error::other("the server closed it"),
        Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            return Ok(0);
        }
        Err(cause) => cause,
    };
    Err(Error::Lost { server: state.run.server.into(), cause })
}
