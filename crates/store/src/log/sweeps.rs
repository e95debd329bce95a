//! When each block is next worth sweeping for expired records.

use super::BlockId;
use crate::record::Expiry;

/// Blocks looked at in one step.
const SCAN_SLICE: usize = 4096;

pub(crate) struct SweepSchedule {
    /// By block.
    due: Vec<Expiry>,
    /// No block is due before this.
    earliest: Expiry,
    cursor: usize,
    /// What `earliest` becomes when the cursor reaches the end.
    earliest_this_pass: Expiry,
}

impl SweepSchedule {
    pub(super) fn new() -> Self {
        Self {
            due: Vec::new(),
            earliest: Expiry::NEVER,
            cursor: 0,
            earliest_this_pass: Expiry::NEVER,
        }
    }

    pub(super) fn add_block(&mut self) {
        self.due.push(Expiry::NEVER);
    }

    pub(super) fn remove_all_blocks(&mut self) {
        self.due.clear();
        *self = Self { due: std::mem::take(&mut self.due), ..Self::new() };
    }

    pub(super) fn clear(&mut self, id: BlockId) {
        self.due[id.index()] = Expiry::NEVER;
    }

    /// The block is due at `expiry` at the latest.
    #[inline]
    pub fn schedule(&mut self, id: BlockId, expiry: Expiry) {
        for due_at in [&mut self.due[id.index()], &mut self.earliest, &mut self.earliest_this_pass]
        {
            *due_at = expiry.min(*due_at);
        }
    }

    pub fn is_due(&self, unix_seconds: u32) -> bool {
        self.earliest <= Expiry(unix_seconds)
    }

    /// Looks through a slice of the blocks. One that it returns is not due again until it is next
    /// scheduled.
    pub fn take_due(&mut self, unix_seconds: u32) -> Option<BlockId> {
        for _ in 0..SCAN_SLICE {
            let Some(due_at) = self.due.get_mut(self.cursor) else {
                self.cursor = 0;
                self.earliest = std::mem::replace(&mut self.earliest_this_pass, Expiry::NEVER);
                return None;
            };
            self.cursor += 1;
            if *due_at <= Expiry(unix_seconds) {
                *due_at = Expiry::NEVER;
                return Some(BlockId(self.cursor as u32 - 1));
            }
            self.earliest_this_pass = self.earliest_this_pass.min(*due_at);
        }
        None
    }
}
