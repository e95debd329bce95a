//! A file is a sequence of frames, each with its own checksum, so that several threads can work
//! on it at once.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use crate::LoadError;

pub const HEADER: u8 = b'H';
pub const FLASH: u8 = b'F';
pub const ITEMS: u8 = b'I';
pub const END: u8 = b'E';

/// The kind, the length of the body, and the checksum of those three.
const HEAD_BYTES: usize = 9;

/// What several threads can read at once.
pub trait ReadAt: Sync {
    fn bytes(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn bytes(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }
}

impl ReadAt for [u8] {
    fn bytes(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.get(offset as usize..).ok_or(ErrorKind::UnexpectedEof)?.read_exact(buffer)
    }
}

/// For a body that is made of `parts`.
pub fn head<'a>(kind: u8, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; HEAD_BYTES] {
    let (mut checksum, mut length) = (crc32fast::Hasher::new(), 0);
    parts.into_iter().for_each(|part| {
        checksum.update(part);
        length += part.len();
    });
    let length = u32::try_from(length).expect("an item has at most 1 GiB");
    let mut head = [kind; HEAD_BYTES];
    head[1..5].copy_from_slice(&length.to_le_bytes());
    head[5..].copy_from_slice(&finish_checksum(checksum, kind, length).to_le_bytes());
    head
}

fn finish_checksum(mut checksum: crc32fast::Hasher, kind: u8, length: u32) -> u32 {
    checksum.update(&[kind]);
    checksum.update(&length.to_le_bytes());
    checksum.finalize()
}

#[inline]
pub fn field<const BYTES: usize>(from: &mut impl Read) -> io::Result<[u8; BYTES]> {
    let mut field = [0; BYTES];
    from.read_exact(&mut field).map(|()| field)
}

pub struct Frames<'a, S: ?Sized> {
    source: &'a S,
    next_offset: u64,
    end_offset: u64,
}

/// Its body is unchecked until [`Self::verify`].
pub struct Frame<'a, S: ?Sized> {
    pub kind: u8,
    source: &'a S,
    offset: u64,
    length: u32,
    unread_bytes: usize,
    checksum: crc32fast::Hasher,
    expected: u32,
}

impl<'a, S: ReadAt + ?Sized> Frames<'a, S> {
    pub fn new(source: &'a S, next_offset: u64) -> io::Result<Self> {
        Ok(Self { source, next_offset, end_offset: source.bytes()? })
    }

    pub fn next(&mut self) -> Result<Frame<'a, S>, LoadError> {
        let (source, mut head) = (self.source, [0; HEAD_BYTES]);
        source.read_exact_at(&mut head, self.next_offset)?;
        let (kind, mut numbers) = (head[0], &head[1..]);
        let [length, expected] =
            [field(&mut numbers)?, field(&mut numbers)?].map(u32::from_le_bytes);
        let offset = self.next_offset + HEAD_BYTES as u64;
        self.next_offset = offset + u64::from(length);
        if self.next_offset > self.end_offset {
            return Err(LoadError::Truncated);
        }
        let (unread_bytes, checksum) = (length as usize, crc32fast::Hasher::new());
        Ok(Frame { kind, source, offset, length, unread_bytes, checksum, expected })
    }

    pub fn share_done(&self) -> f64 {
        self.next_offset as f64 / self.end_offset as f64
    }

    pub fn is_at_end(&self) -> bool {
        self.next_offset == self.end_offset
    }
}

impl<S: ?Sized> Frame<'_, S> {
    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes
    }

    /// Call when all of it has been read.
    pub fn verify(self) -> Result<(), LoadError> {
        let is_intact = finish_checksum(self.checksum, self.kind, self.length) == self.expected;
        if is_intact { Ok(()) } else { Err(LoadError::Damaged("a checksum is wrong")) }
    }
}

impl<S: ReadAt + ?Sized> Read for Frame<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.unread_bytes);
        self.source.read_exact_at(&mut buffer[..count], self.offset)?;
        self.checksum.update(&buffer[..count]);
        self.offset += count as u64;
        self.unread_bytes -= count;
        Ok(count)
    }
}
