//! Moves memory to the queue whose evictions are missed more, as ARC does (Megiddo and Modha,
//! FAST 2003).

use std::sync::atomic::Ordering::Relaxed;

use crate::log::Queue;
use crate::pool::Pool;

/// The counts are halved when they come to this, so that they follow the workload.
const REMEMBERED_EVICTIONS: u32 = 1 << 12;
/// One request moves at most so many items' worth of memory.
const MAX_WEIGHT: u32 = 16;
/// An item that is written again after its miss is promoted anyway, so probation gains less.
const MAIN_BIAS: i64 = 2;

/// One partition's counts, by [`Queue`].
#[derive(Default)]
pub(crate) struct Feedback {
    evictions: [u32; 2],
    ghost_hits: [u32; 2],
}

impl Feedback {
    #[inline]
    pub fn add_eviction(&mut self, queue: Queue) {
        self.evictions[queue as usize] = self.evictions[queue as usize].wrapping_add(1);
    }

    #[inline]
    pub fn add_ghost_hit(&mut self, queue: Queue) {
        self.ghost_hits[queue as usize] = self.ghost_hits[queue as usize].saturating_add(1);
    }

    /// Call before each step of eviction.
    #[inline]
    pub fn apply(&mut self, pool: &Pool, mean_item_bytes: impl FnOnce() -> u64) {
        if let Some(items) = self.take_shift() {
            let (shares, mean_bytes) = (pool.shares(), mean_item_bytes());
            let adjust = |bytes| Some(shares.shift(bytes, items, mean_bytes));
            _ = pool.eviction.extra_probation_bytes.fetch_update(Relaxed, Relaxed, adjust);
        }
    }

    /// By how many items probation should grow, if any ghost has been hit since the last call.
    #[inline(always)]
    pub fn take_shift(&mut self) -> Option<i64> {
        if self.evictions.iter().any(|&count| count >= REMEMBERED_EVICTIONS) {
            self.evictions = self.evictions.map(|count| count / 2);
        }
        if self.ghost_hits == [0; 2] {
            return None;
        }
        // A queue that evicts less has fewer ghosts, so each hit on one says more.
        let weight = |own: u32, other: u32| (other / own.max(1)).clamp(1, MAX_WEIGHT);
        let [probation, main] = self.evictions;
        let [for_probation, for_main] = std::mem::take(&mut self.ghost_hits).map(i64::from);
        Some(
            for_probation * i64::from(weight(probation, main))
                - MAIN_BIAS * for_main * i64::from(weight(main, probation)),
        )
    }
}
