//! The blocks with enough dead bytes to be worth compacting before anything is evicted.

use std::collections::VecDeque;

use super::{BlockId, BlockInfo};
use crate::pool::Pool;
use crate::record::MAX_HEAD_BYTES;

/// The emptiest of this many is taken.
const SAMPLE: usize = 8;

pub(super) struct WasteList {
    /// May name blocks that have since been freed or refilled.
    blocks: VecDeque<BlockId>,
    listed: Vec<bool>,
    max_live_bytes: usize,
}

impl WasteList {
    pub fn new(pool: &Pool) -> Self {
        // At an eighth, compaction copies at most seven bytes for each that it frees. Where the
        // alternative is to refuse the write, it pays to go much further.
        let share = if pool.evictions_allowed() { 8 } else { 64 };
        // Compaction itself can leave a head's length unused, which must not count.
        let min_waste = (pool.block_bytes() / share).max(MAX_HEAD_BYTES + 1);
        Self {
            blocks: VecDeque::new(),
            listed: Vec::new(),
            max_live_bytes: pool.block_bytes() - min_waste,
        }
    }

    pub fn add_block(&mut self) {
        self.listed.push(false);
    }

    pub fn remove_all_blocks(&mut self) {
        self.blocks.clear();
        self.listed.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    #[inline]
    pub fn consider(&mut self, id: BlockId, info: &BlockInfo) {
        if self.qualifies(info) && !std::mem::replace(&mut self.listed[id.index()], true) {
            self.blocks.push_back(id);
        }
    }

    /// `full_block` returns `None` for a block that is free or still open.
    pub fn take_best<'a>(
        &mut self,
        full_block: impl Fn(BlockId) -> Option<&'a BlockInfo>,
    ) -> Option<BlockId> {
        let mut best: Option<(u32, BlockId)> = None;
        for _ in 0..SAMPLE.min(self.blocks.len()) {
            let id = self.blocks.pop_front()?;
            let Some(info) = full_block(id).filter(|info| self.qualifies(info)) else {
                self.listed[id.index()] = false;
                continue;
            };
            let passed_over = match best {
                Some((fewest, _)) if fewest <= info.live_bytes => Some(id),
                _ => best.replace((info.live_bytes, id)).map(|(_, id)| id),
            };
            self.blocks.extend(passed_over);
        }
        let (_, id) = best?;
        self.listed[id.index()] = false;
        Some(id)
    }

    /// Blobs count for a little: moving a record makes it young again, which is too high a price
    /// for a few bytes beside a large value.
    #[inline]
    fn qualifies(&self, info: &BlockInfo) -> bool {
        (info.live_bytes + info.blob_bytes / 8) as usize <= self.max_live_bytes
    }
}
