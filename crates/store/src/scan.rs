//! Goes through a partition's items a slice at a time, in the order of their hashes.
//!
//! That order does not change when the index grows or records move, so an item that is there
//! throughout is met exactly once.

use crate::entry::Item;
use crate::liveness::Liveness;
use crate::partition::Partition;
use crate::pool::Now;

/// About this many items are visited in a slice.
const SLICE_ITEMS: usize = 256;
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
                    && Liveness::of(head, now, &self.pool).is_live()
                {
                    visit(self.item_at(address));
                }
            }
        }
        (end >> 32 == 0).then_some(Cursor(end))
    }
}
