//! What the caller is to do with a file.

use std::io;
use std::sync::Arc;

use crate::buffer::Buffer;
use crate::location::SegmentId;

/// One read or write. Its memory, offset and length suit direct I/O.
pub struct Io {
    /// The file's place in the [`crate::Geometry`].
    pub file: usize,
    pub offset: u64,
    pub data: Data,
    /// The segment, and the offset within it.
    pub(crate) place: (SegmentId, usize),
}

pub enum Data {
    Read(Buffer),
    /// Readers are served from it until it has been written.
    Write(Arc<Buffer>),
}

impl Io {
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Read(buffer) => buffer,
            Data::Write(buffer) => buffer,
        }
    }

    /// `moved` is what the system call gave. Less than all is a failure too.
    pub(crate) fn check(&self, moved: io::Result<usize>) -> io::Result<()> {
        match moved? {
            bytes if bytes == self.bytes().len() => Ok(()),
            _ => Err(io::Error::other("it stopped short, as if the file had been cut")),
        }
    }

    pub(crate) fn into_read_buffer(self) -> Buffer {
        match self.data {
            Data::Read(buffer) => buffer,
            Data::Write(_) => unreachable!("an operation goes back to whoever handed it out"),
        }
    }
}
