//! What the log does for stubs: it knows which blocks to sweep when a segment of flash is dropped.

use std::iter::successors;

use super::{Address, BlockId, BlockInfo, Log, Queue};
use crate::block::Block;
use crate::pool::Pool;
use crate::record::Head;

impl Log {
    /// The block is swept once the segment with this sequence number has been dropped.
    pub fn schedule_stub_sweep(&mut self, address: Address, sequence: u32) {
        let id = self.locate(address).0;
        self.stub_sweeps.cover(id);
        self.stub_sweeps.schedule(id, sequence);
    }

    pub fn has_lost_stubs(&self, evicted_through: u32) -> bool {
        self.stub_sweeps.is_due(evicted_through)
    }

    pub fn take_block_with_lost_stubs(&mut self, evicted_through: u32) -> Option<BlockId> {
        self.stub_sweeps.take_due(evicted_through).filter(|&id| self.holds(id))
    }

    /// The queue's oldest block, if it has a record and was opened no later than that.
    pub fn oldest_before(&self, queue: Queue, unix_seconds: u32) -> Option<BlockId> {
        self.oldest(queue).filter(|id| {
            let info = &self.info[id.index()];
            info.live_bytes > 0 && info.opened_at <= unix_seconds
        })
    }
}

/// For a block of the cold queue that has been flushed.
pub(super) fn release_all(block: &Block, info: &BlockInfo, pool: &Pool) {
    let at = |offset| (offset < info.end.into()).then(|| (offset, Head::new(&block[offset..])));
    let next = |(offset, head): &(usize, Head<'_>)| at(offset + head.header.record_bytes());
    let heads = successors(at(info.start.into()), next).map(|(_, head)| head);
    heads.filter(|head| !head.header.is_dead()).for_each(|head| pool.release_value_of(head));
    pool.count_cold_blocks(-1);
}
