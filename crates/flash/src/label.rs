//! The first block of each file, which says who has last written to it.

use crate::geometry::BLOCK_BYTES;

const MAGIC: &[u8; 16] = b"TESSERA FLASH 1\n";

/// Every start writes a new one. A restart file is believed only about the run that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// A random number.
    pub run: u64,
    /// The file's place among the server's files.
    pub file: u16,
}

impl Label {
    pub fn to_block(self) -> [u8; BLOCK_BYTES] {
        let fields = [&MAGIC[..], &self.run.to_le_bytes(), &self.file.to_le_bytes()].concat();
        std::array::from_fn(|at| fields.get(at).copied().unwrap_or(0))
    }

    /// `None` if something else has written the block.
    pub fn from_block(block: &[u8]) -> Option<Self> {
        let (run, rest) = block.strip_prefix(MAGIC)?.split_first_chunk()?;
        Some(Self { run: u64::from_le_bytes(*run), file: u16::from_le_bytes(*rest.first_chunk()?) })
    }
}
