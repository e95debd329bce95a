use std::ops::{AddAssign, Index, IndexMut};

use tessera_protocol::{Reply, StoreMode};
use tessera_store::SizeClass;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    BytesRead,
    BytesWritten,
    /// Key operations parsed here.
    Received,
    /// Key operations done here.
    Executed,
    Forwarded,
    BatchesForwarded,
    BatchesServed,
    /// Batches that had to wait for room in a ring.
    RingStalls,
    /// Among those executed.
    CopyReads,
    /// Partitions taken over.
    PartitionMoves,
    /// Connections taken over.
    Migrations,
    /// Among those.
    Steals,
    /// Sent to peers.
    Wakeups,
    BusyNs,
    GetMisses,
    GetExpired,
    TouchMisses,
    DeleteMisses,
    IncrMisses,
    DecrMisses,
    CasMisses,
    CmdFlush,
    CmdMeta,
    AuthCmds,
    AuthErrors,
    Parks,
    /// From the start of those resizes until it had handed everything over.
    ParkingNs,
    IdleKicks,
    TlsErrors,
    StoreTooLarge,
    StoreNoMemory,
    TotalItems,
    TotalConnections,
    ConnYields,
    StalledKicks,
}

const COUNTERS: usize = Counter::StalledKicks as usize + 1;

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

const CLASS_COUNTERS: usize = ClassCounter::OutOfMemory as usize + 1;

#[derive(Clone)]
pub(crate) struct Counters {
    plain: [u64; COUNTERS],
    by_class: [[u64; SizeClass::COUNT]; CLASS_COUNTERS],
}

impl Default for Counters {
    fn default() -> Self {
        Self { plain: [0; COUNTERS], by_class: <_>::default() }
    }
}

impl Counters {
    #[inline]
    pub fn count_store(&mut self, size_class: SizeClass, mode: StoreMode, reply: Reply) {
        self[Counter::TotalItems] += u64::from(reply == Reply::Stored);
        self[(size_class, ClassCounter::CmdSet)] += 1;
        if mode == StoreMode::Cas {
            match reply {
                Reply::Stored => self[(size_class, ClassCounter::CasHits)] += 1,
                Reply::Exists => self[(size_class, ClassCounter::CasBadval)] += 1,
                _ => self[Counter::CasMisses] += 1,
            }
        }
    }

    pub fn total(&self, counter: ClassCounter) -> u64 {
        self.by_class[counter as usize].iter().sum()
    }

    pub fn has_any(&self, size_class: SizeClass) -> bool {
        self.by_class.iter().any(|counts| counts[size_class.index()] > 0)
    }
}

impl Index<(SizeClass, ClassCounter)> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, (size_class, counter): (SizeClass, ClassCounter)) -> &u64 {
        &self.by_class[counter as usize][size_class.index()]
    }
}

impl IndexMut<(SizeClass, ClassCounter)> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, (size_class, counter): (SizeClass, ClassCounter)) -> &mut u64 {
        &mut self.by_class[counter as usize][size_class.index()]
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        &self.plain[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.plain[counter as usize]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.plain.iter_mut().zip(other.plain).for_each(|(sum, count)| *sum += count);
        let by_class =
            self.by_class.as_flattened_mut().iter_mut().zip(other.by_class.as_flattened());
        by_class.for_each(|(sum, count)| *sum += count);
    }
}
