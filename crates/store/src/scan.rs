//! Goes through a partition's items a slice at a time, in the order of their hashes.
//!
//! That order does not change when the index grows or records move, so an item that is there
//! throughout is met exactly once.

use crate::counts::SizeClass;
use crate::entry::Item;
use crate::liveness::Liveness;
use crate::partition::Partition;
use crate::pool::Now;

/// About this many items are visited in a slice.
const SLICE_ITEMS: usize = 256;
/// Blocks and records, in a slice that reads the log.
const LOG_SLICE_STEPS: usize = 512;
const PREFETCHED_AT_ONCE: usize = 16;

/// How far a scan has come. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u64);

impl Partition {
    /// Visits the live items of one slice. Returns where to go on, unless that was the last.
    pub fn scan(&self, from: Cursor, now: Now, mut visit: impl FnMut(Item<'_>)) -> Option<Cursor> {
        let (paths, addresses) = self.index.page_at(from.0)?;
        let slices = addresses.len().div_ceil(SLICE_ITEMS).max(1) as u64;
        let end = paths.end.min(from.0 + (paths.end - paths.start).div_ceil(slices));
        for group in addresses.chunks(PREFETCHED_AT_ONCE) {
            self.log.prefetch_heads(group.iter().copied());
            for &address in group {
                let head = self.log.head(address);
                if (from.0..end).contains(&self.hasher.hash(head.key()).page_path())
                    && Liveness::of(head, now, self).is_live()
                {
                    visit(self.item_at(address));
                }
            }
        }
        (end >> 32 == 0).then_some(Cursor(end))
    }

    /// The same for the items whose value has more than `value_bytes`. It reads the log, and skips
    /// what cannot hold one, which is far quicker. But an item that moves meanwhile may be missed, or
    /// met twice.
    pub fn scan_larger(
        &self,
        from: Cursor,
        value_bytes: usize,
        now: Now,
        mut visit: impl FnMut(Item<'_>),
    ) -> Option<Cursor> {
        let mut classes = SizeClass::all().filter(|one| one.max_item_bytes() > value_bytes as u64);
        if self.stubs == 0 && classes.all(|class| self.counts.size_class(class).items == 0) {
            return None;
        }
        let needs_blob = value_bytes >= self.pool.max_inline_bytes();
        let (mut numbers, mut steps) = (from.0 as u32..self.log.block_limit(), 0);
        while steps < LOG_SLICE_STEPS {
            let block = self.log.held(numbers.next()?);
            let block = block.filter(|&block| !needs_blob || self.log.has_outside_values(block));
            steps += 1;
            for item in
                block.iter().flat_map(|&one| self.log.live_in(one)).map(|at| self.item_at(at))
            {
                steps += 1;
                if item.value_bytes() > value_bytes && Liveness::of(item.head, now, self).is_live()
                {
                    visit(item);
                }
            }
        }
        Some(Cursor(numbers.start.into()))
    }
}
