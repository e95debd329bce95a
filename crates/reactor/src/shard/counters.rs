//! Counts of operations on the cache, by their outcome.

use std::ops::{AddAssign, Index, IndexMut};

use tessera_protocol::{Reply, StoreMode};
use tessera_store::{Liveness, SizeClass};

#[derive(Clone, Copy)]
pub(crate) enum CacheCounter {
    GetMisses,
    GetExpired,
    GetFlushed,
    TouchMisses,
    DeleteMisses,
    IncrMisses,
    DecrMisses,
    CasMisses,
    CmdMeta,
    StoreTooLarge,
    StoreNoMemory,
    TotalItems,
}

/// Monitors want these for each slab class.
#[derive(Clone, Copy)]
pub(crate) enum ClassCounter {
    GetHits,
    CmdSet,
    DeleteHits,
    IncrHits,
    DecrHits,
    CasHits,
    CasBadval,
    TouchHits,
    OutOfMemory,
}

#[derive(Clone, Default)]
pub(crate) struct CacheCounters {
    plain: [u64; CacheCounter::TotalItems as usize + 1],
    by_class: [[u64; SizeClass::COUNT]; ClassCounter::OutOfMemory as usize + 1],
}

impl CacheCounters {
    #[inline]
    pub(super) fn count_store(&mut self, class: SizeClass, mode: StoreMode, reply: Reply) {
        self[CacheCounter::TotalItems] += u64::from(reply == Reply::Stored);
        self[(class, ClassCounter::CmdSet)] += 1;
        if mode == StoreMode::Cas {
            match reply {
                Reply::Stored => self[(class, ClassCounter::CasHits)] += 1,
                Reply::Exists => self[(class, ClassCounter::CasBadval)] += 1,
                _ => self[CacheCounter::CasMisses] += 1,
            }
        }
    }

    /// For a read whose lookup has removed such an item.
    #[inline]
    pub(super) fn count_met(&mut self, met: Liveness) {
        self[CacheCounter::GetExpired] += u64::from(met == Liveness::Expired);
        self[CacheCounter::GetFlushed] += u64::from(met == Liveness::Flushed);
    }

    /// Those of `cmd_get`, and the misses among them.
    pub fn gets(&self) -> [u64; 2] {
        let misses = self[CacheCounter::GetMisses];
        [self.total(ClassCounter::GetHits) + misses, misses]
    }

    pub fn total(&self, counter: ClassCounter) -> u64 {
        self.by_class[counter as usize].iter().sum()
    }

    pub fn has_any(&self, class: SizeClass) -> bool {
        self.by_class.iter().any(|counts| counts[class.index()] > 0)
    }
}

impl Index<(SizeClass, ClassCounter)> for CacheCounters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, (class, counter): (SizeClass, ClassCounter)) -> &u64 {
        &self.by_class[counter as usize][class.index()]
    }
}

impl IndexMut<(SizeClass, ClassCounter)> for CacheCounters {
    #[inline(always)]
    fn index_mut(&mut self, (class, counter): (SizeClass, ClassCounter)) -> &mut u64 {
        &mut self.by_class[counter as usize][class.index()]
    }
}

impl Index<CacheCounter> for CacheCounters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: CacheCounter) -> &u64 {
        &self.plain[counter as usize]
    }
}

impl IndexMut<CacheCounter> for CacheCounters {
    #[inline(always)]
    fn index_mut(&mut self, counter: CacheCounter) -> &mut u64 {
        &mut self.plain[counter as usize]
    }
}

impl AddAssign<&Self> for CacheCounters {
    fn add_assign(&mut self, other: &Self) {
        self.plain.iter_mut().zip(other.plain).for_each(|(sum, count)| *sum += count);
        let by_class =
            self.by_class.as_flattened_mut().iter_mut().zip(other.by_class.as_flattened());
        by_class.for_each(|(sum, count)| *sum += count);
    }
}
