//! When each block is next worth sweeping for records that are no longer live. The clock is the
//! caller's.

use super::BlockId;

/// Blocks looked at in one step.
const SCAN_SLICE: usize = 4096;
const NEVER: u32 = u32::MAX;

pub(crate) struct SweepSchedule {
    /// By block.
    due: Vec<u32>,
    /// No block is due before this.
    earliest: u32,
    cursor: usize,
    /// What `earliest` becomes when the cursor reaches the end.
    earliest_this_pass: u32,
}

impl SweepSchedule {
    pub(super) fn new() -> Self {
        Self { due: Vec::new(), earliest: NEVER, cursor: 0, earliest_this_pass: NEVER }
    }

    pub(super) fn add_block(&mut self) {
        self.due.push(NEVER);
    }

    /// For a schedule that is not told of each block.
    pub(super) fn cover(&mut self, id: BlockId) {
        self.due.resize(self.due.len().max(id.index() + 1), NEVER);
    }

    pub(super) fn remove_all_blocks(&mut self) {
        self.due.clear();
        *self = Self { due: std::mem::take(&mut self.due), ..Self::new() };
    }

    pub(super) fn clear(&mut self, id: BlockId) {
        self.due[id.index()] = NEVER;
    }

    /// The block is due at `at` at the latest.
    #[inline]
    pub fn schedule(&mut self, id: BlockId, at: u32) {
        for due_at in [&mut self.due[id.index()], &mut self.earliest, &mut self.earliest_this_pass]
        {
            *due_at = at.min(*due_at);
        }
    }

    pub fn is_due(&self, now: u32) -> bool {
        self.earliest <= now
    }

    /// Looks through a slice of the blocks. One that it returns is not due again until it is next
    /// scheduled.
    pub fn take_due(&mut self, now: u32) -> Option<BlockId> {
        for _ in 0..SCAN_SLICE {
            let Some(due_at) = self.due.get_mut(self.cursor) else {
                self.cursor = 0;
                self.earliest = std::mem::replace(&mut self.earliest_this_pass, NEVER);
                return None;
            };
            self.cursor += 1;
            if *due_at <= now {
                *due_at = NEVER;
                return Some(BlockId(self.cursor as u32 - 1));
            }
            self.earliest_this_pass = self.earliest_this_pass.min(*due_at);
        }
        None
    }
}
