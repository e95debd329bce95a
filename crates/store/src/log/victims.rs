//! Finding the blocks, and the records in them, that are to be swept, emptied or saved.

use std::iter::successors;

use arrayvec::ArrayVec;

use super::{Address, BlockId, BlockInfo, Log, MAX_RECORDS_PER_BLOCK, Queue};
use crate::record::Header;

impl Log {
    /// Lists the live records that touch a block, oldest first. With `max_bytes`, only the first
    /// and as many more as fit, and none after a large one.
    pub fn live_records(
        &mut self,
        id: BlockId,
        max_bytes: Option<usize>,
        records: &mut ArrayVec<Address, MAX_RECORDS_PER_BLOCK>,
    ) {
        let BlockInfo { start, end, continues, .. } = self.info[id.index()];
        let (start, end) = (usize::from(start), usize::from(end));
        let mut room_bytes = max_bytes.unwrap_or(usize::MAX);
        // Each header tells where the next is, so without this the misses come one at a time.
        if start < end {
            let first = Address(id.0 << self.offset_bits | start as u32);
            self.span(first, room_bytes.min(end - start)).prefetch();
        }
        let mut take = |address, header: Header| {
            let fits = header.record_bytes() <= room_bytes || records.is_empty();
            if fits {
                records.push(address);
                let is_last = header.has_blob() && max_bytes.is_some();
                room_bytes =
                    if is_last { 0 } else { room_bytes.saturating_sub(header.record_bytes()) };
            }
            fits
        };
        continues.inspect(|&at| _ = take(at, self.head(at).header));
        let (block, mut offset, mut first_live) = (self.block(id), start, end);
        while offset < end {
            let header = Header::read(&block[offset..]);
            if !header.is_dead() {
                first_live = first_live.min(offset);
                if !take(Address(id.0 << self.offset_bits | offset as u32), header) {
                    break;
                }
            }
            offset += header.record_bytes();
        }
        // The next call need not walk over the dead again.
        self.info[id.index()].start = first_live as u16;
    }

    /// A queue's live records.
    pub fn oldest_first(&self, queue: Queue) -> impl Iterator<Item = Address> {
        let blocks = successors(self.oldest(queue), |id| self.info[id.index()].newer);
        blocks.flat_map(|id| self.live_in(id))
    }

    /// The live records of each queue's two oldest blocks, and of about so many others.
    pub fn sample_records(&self, others: usize) -> impl Iterator<Item = Address> {
        let oldest = |queue| successors(self.oldest(queue), |id| self.info[id.index()].newer);
        let spread = (0..self.blocks.len() as u32).step_by(self.blocks.len() / others + 1);
        let oldest = Queue::BOTH.into_iter().flat_map(move |queue| oldest(queue).take(2));
        let blocks = oldest.chain(spread.map(BlockId).filter(|&id| self.holds(id)));
        blocks.flat_map(|id| self.live_in(id))
    }

    /// No block has so high a number.
    pub fn block_limit(&self) -> u32 {
        self.blocks.len() as u32
    }

    /// The block with this number, if the log holds one.
    pub fn held(&self, number: u32) -> Option<BlockId> {
        self.blocks.get(number as usize)?.as_ref().map(|_| BlockId(number))
    }

    /// Of the block in which a record starts.
    #[inline]
    pub fn block_number(&self, address: Address) -> u32 {
        self.locate(address).0.0
    }

    pub fn start_of(&self, block_number: u32) -> Address {
        Address(block_number << self.offset_bits)
    }

    /// Whether some of its records may have a blob or be stubs.
    pub fn has_outside_values(&self, id: BlockId) -> bool {
        self.info[id.index()].blob_bytes > 0 || self.info[id.index()].queue == Queue::Cold
    }

    /// The live records that start in the block.
    pub fn live_in(&self, id: BlockId) -> impl Iterator<Item = Address> {
        let BlockInfo { start, end, .. } = self.info[id.index()];
        let at = move |offset| {
            (offset < end.into()).then(|| (offset, Header::read(&self.block(id)[offset..])))
        };
        successors(at(usize::from(start)), move |(offset, header)| {
            at(offset + header.record_bytes())
        })
        .filter(|(_, header)| !header.is_dead())
        .map(move |(offset, _)| Address(id.0 << self.offset_bits | offset as u32))
    }

    /// Some full block of these queues, far from the one given last time.
    pub fn sample(&mut self, queues: &[Queue]) -> Option<BlockId> {
        const LARGE_PRIME: usize = 1_000_003;
        const TRIES: usize = 32;
        (0..TRIES).find_map(|_| {
            self.sample_cursor =
                (self.sample_cursor + LARGE_PRIME).checked_rem(self.blocks.len())?;
            let id = BlockId(self.sample_cursor as u32);
            (self.holds(id) && !self.is_open(id) && queues.contains(&self.info[id.index()].queue))
                .then_some(id)
        })
    }

    /// A block that is worth emptying for its dead bytes alone.
    pub fn most_wasteful(&mut self) -> Option<BlockId> {
        let (blocks, info, queues) = (&self.blocks, &self.info, &self.queues);
        self.waste.take_best(|id| {
            let info = &info[id.index()];
            let full = blocks[id.index()].is_some() && queues[info.queue as usize].open != Some(id);
            full.then_some(info)
        })
    }
}
