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
        if self.evictions.iter().any(|&count| count >= REMEMBERED_EVICTIONS) {
            self.evictions = self.evictions.map(|count| count / 2);
        }
        if self.ghost_hits == [0; 2] {
            return;
        }
        // A queue that evicts less has fewer ghosts, so each hit on one says more.
        let weight = |own: u32, other: u32| (other / own.max(1)).clamp(1, MAX_WEIGHT);
        let [probation, main] = self.evictions;
        let [for_probation, for_main] = std::mem::take(&mut self.ghost_hits).map(i64::from);
        let items = for_probation * i64::from(weight(probation, main))
            - MAIN_BIAS * for_main * i64::from(weight(main, probation));
        let (change, most) =
            (items.saturating_mul(mean_item_bytes() as i64), pool.max_extra_probation_bytes());
        let adjust = |bytes: u64| Some(bytes.saturating_add_signed(change).min(most));
        _ = pool.eviction.extra_probation_bytes.fetch_update(Relaxed, Relaxed, adjust);
    }
}
