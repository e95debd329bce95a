//! Large values. The whole blocks of such a value form a blob, which is immutable and is sent from
//! where it lies. The remainder goes into the record, so that no block is left mostly empty.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::block::Block;
use crate::pool::{NoRoom, Pool, Purpose};
use crate::transit::TransitClass;

// A blob's blocks count as in transit in every state but `STORED`.
const ARRIVING: u8 = 0;
const STORED: u8 = 1;
const ORPHANED: u8 = 2;

/// The blocks go back to the pool with the last clone.
#[derive(Clone)]
pub struct Blob(Arc<BlobData>);

struct BlobData {
    blocks: Vec<Block>,
    len: usize,
    /// How many it has once it has arrived.
    full_blocks: usize,
    /// Where it is counted while it arrives.
    class: TransitClass,
    state: AtomicU8,
    pool: Arc<Pool>,
}

impl Blob {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.len
    }

    /// The bytes from `offset` on, block by block.
    pub fn chunks(&self, offset: usize) -> impl Iterator<Item = &[u8]> + Clone {
        let (len, block_bytes) = (self.0.len, self.0.pool.block_bytes());
        let first = if offset < len { offset / block_bytes } else { self.0.blocks.len() };
        self.0.blocks[first..].iter().zip(first..).map(move |(block, number)| {
            let start = number * block_bytes;
            &block[offset.saturating_sub(start)..block_bytes.min(len - start)]
        })
    }

    /// Whether its item has left the cache, so that only clones keep it alive.
    pub fn is_orphaned(&self) -> bool {
        self.0.state.load(Relaxed) == ORPHANED
    }
}

impl BlobData {
    fn leave_transit(&self) {
        match self.state.swap(STORED, Relaxed) {
            ARRIVING => self.pool.transit.remove(self.class, self.arriving_blocks()),
            ORPHANED => self.pool.transit.remove(TransitClass::Orphaned, self.full_blocks),
            _ => {}
        }
    }

    fn arriving_blocks(&self) -> usize {
        if self.class == TransitClass::Unadmitted { self.blocks.len() } else { self.full_blocks }
    }
}

impl Drop for BlobData {
    fn drop(&mut self) {
        self.leave_transit();
        if !self.blocks.is_empty() {
            self.pool.release(self.blocks.drain(..));
        }
    }
}

/// A partition's reference to a blob.
pub(crate) struct StoredBlob(pub Blob);

impl StoredBlob {
    pub fn adopt(blob: &Blob) -> Self {
        blob.0.leave_transit();
        Self(blob.clone())
    }
}

impl Drop for StoredBlob {
    fn drop(&mut self) {
        let data = &self.0.0;
        if Arc::strong_count(data) > 1 {
            data.pool.transit.add(TransitClass::Orphaned, data.full_blocks);
            data.state.store(ORPHANED, Relaxed);
        }
    }
}

/// Puts a value of known length together from parts, taking blocks only as the bytes come.
pub struct ValueBuilder {
    data: BlobData,
    blob_bytes: usize,
    tail: Vec<u8>,
}

impl ValueBuilder {
    /// `tail` is a buffer to reuse.
    pub fn new(pool: Arc<Pool>, value_bytes: usize, mut tail: Vec<u8>) -> Self {
        let remainder = value_bytes % pool.block_bytes();
        let tail_bytes = if remainder <= pool.max_inline_bytes() { remainder } else { 0 };
        let blob_bytes = value_bytes - tail_bytes;
        let full_blocks = blob_bytes.div_ceil(pool.block_bytes());
        let state = AtomicU8::new(if full_blocks > 0 { ARRIVING } else { STORED });
        let class = TransitClass::Unadmitted;
        tail.clear();
        Self {
            data: BlobData { blocks: Vec::new(), len: 0, full_blocks, class, state, pool },
            blob_bytes,
            tail,
        }
    }

    /// For a value that comes from a client: whether it may [`Self::reserve`] `bytes` more now.
    /// One that `is_favoured` is admitted even when others are not.
    pub fn admit(&mut self, bytes: usize, is_favoured: bool) -> bool {
        let (needed, data) = (self.blocks_needed(bytes), &mut self.data);
        if data.class != TransitClass::Unadmitted
            || needed == 0
            || data.pool.allows_unadmitted(needed)
        {
            return true;
        }
        let Some(class) = data.pool.admit(self.blob_bytes, is_favoured) else { return false };
        data.pool.transit.add(class, data.full_blocks);
        data.pool.transit.remove(TransitClass::Unadmitted, data.blocks.len());
        data.class = class;
        true
    }

    /// Gives up its claim to the blocks that it has not filled yet, if the pool allows that.
    pub fn yield_admission(&mut self) {
        let data = &mut self.data;
        let used_blocks = data.len.div_ceil(data.pool.block_bytes());
        if data.class != TransitClass::Unadmitted && data.pool.allows_yield(used_blocks) {
            data.pool.release(data.blocks.drain(used_blocks..));
            data.pool.transit.add(TransitClass::Unadmitted, used_blocks);
            data.pool.transit.remove(data.class, data.full_blocks);
            data.class = TransitClass::Unadmitted;
        }
    }

    pub fn is_admitted(&self) -> bool {
        self.data.class != TransitClass::Unadmitted
    }

    /// Takes the blocks for `bytes` more, or none.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), NoRoom> {
        let needed = self.blocks_needed(bytes);
        if needed > 0 {
            let BlobData { pool, blocks, class, .. } = &mut self.data;
            pool.take_many(needed, Purpose::Write, |block| blocks.push(block))?;
            if *class == TransitClass::Unadmitted {
                pool.transit.add(TransitClass::Unadmitted, needed);
            }
        }
        Ok(())
    }

    /// Adds bytes that have been reserved.
    pub fn push(&mut self, mut part: &[u8]) {
        let block_bytes = self.data.pool.block_bytes();
        while !part.is_empty() && self.data.len < self.blob_bytes {
            let at = self.data.len;
            let room = &mut self.data.blocks[at / block_bytes][at % block_bytes..];
            let piece;
            (piece, part) = part.split_at(part.len().min(room.len()));
            room[..piece.len()].copy_from_slice(piece);
            self.data.len += piece.len();
        }
        self.tail.extend_from_slice(part);
    }

    /// Room for the next `bytes` of the blob, which have been reserved.
    pub fn vacant(&mut self, bytes: usize) -> impl Iterator<Item = &mut [u8]> {
        let (start, block_bytes) = (self.data.len, self.data.pool.block_bytes());
        let (first, end) = (start / block_bytes, start + bytes);
        let blocks = self.data.blocks[first..end.div_ceil(block_bytes)].iter_mut();
        blocks
            .zip((first * block_bytes..).step_by(block_bytes))
            .map(move |(block, at)| &mut block[start.saturating_sub(at)..block_bytes.min(end - at)])
    }

    /// Adds bytes that have been written through [`Self::vacant`].
    pub fn advance(&mut self, bytes: usize) {
        assert!(bytes <= self.blob_bytes_to_come());
        self.data.len += bytes;
    }

    /// The bytes that it has so far.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let (len, block_bytes) = (self.data.len, self.data.pool.block_bytes());
        let filled = self.data.blocks.iter().zip((0..len).step_by(block_bytes));
        filled.map(move |(block, at)| &block[..block_bytes.min(len - at)]).chain([&self.tail[..]])
    }

    pub fn blob_bytes_to_come(&self) -> usize {
        self.blob_bytes - self.data.len
    }

    /// What it counts for in [`Pool::transit_bytes`].
    pub fn transit_bytes(&self) -> usize {
        self.data.arriving_blocks() * self.data.pool.block_bytes()
    }

    /// The value's blob, if it is large, and the bytes that follow it.
    pub fn finish(self) -> (Option<Blob>, Vec<u8>) {
        ((self.blob_bytes > 0).then(|| Blob(Arc::new(self.data))), self.tail)
    }

    fn blocks_needed(&self, bytes: usize) -> usize {
        let len = self.blob_bytes.min(self.data.len + bytes);
        len.div_ceil(self.data.pool.block_bytes()).saturating_sub(self.data.blocks.len())
    }
}
