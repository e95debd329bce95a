//! Flash files in memory. A test decides when each operation ends, and how.

use std::collections::HashMap;
use std::io;

use tessera_flash::{BLOCK_BYTES, Data, Io};

/// What goes wrong with one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Error,
    /// Only half of it is done, and it says so.
    Short,
    /// Nothing is done, and it claims success.
    Lie,
    /// One bit is changed. The number is taken modulo the bits that there are.
    Flip(usize),
}

/// The files' contents. What has never been written reads as zero.
#[derive(Clone, Default)]
pub struct Disk(HashMap<(usize, u64), Box<[u8; BLOCK_BYTES]>>);

impl Disk {
    /// Gives what the system call would.
    pub fn perform(&mut self, io: &mut Io, fault: Option<Fault>) -> io::Result<usize> {
        let (file, offset, all_bytes) = (io.file, io.offset, io.bytes().len());
        let (bytes, flipped) = match fault {
            Some(Fault::Error) => return Err(io::Error::other("simulated")),
            Some(Fault::Lie) => return Ok(all_bytes),
            Some(Fault::Short) => (all_bytes / 2, None),
            Some(Fault::Flip(bit)) => (all_bytes, Some((bit / 8 % all_bytes, 1 << (bit % 8)))),
            None => (all_bytes, None),
        };
        let mut done = 0;
        while done < bytes {
            let at = offset + done as u64;
            let (start, number) = (at as usize % BLOCK_BYTES, at / BLOCK_BYTES as u64);
            let block = self.0.entry((file, number)).or_insert_with(|| [0; BLOCK_BYTES].into());
            let stored = &mut block[start..BLOCK_BYTES.min(start + bytes - done)];
            let range = done..done + stored.len();
            let copy = match &mut io.data {
                Data::Read(buffer) => {
                    buffer[range.clone()].copy_from_slice(stored);
                    &mut buffer[range.clone()]
                }
                Data::Write(buffer) => {
                    stored.copy_from_slice(&buffer[range.clone()]);
                    stored
                }
            };
            if let Some((byte, mask)) = flipped.filter(|(byte, _)| range.contains(byte)) {
                copy[byte - done] ^= mask;
            }
            done = range.end;
        }
        Ok(bytes)
    }
}
