use std::ops::{AddAssign, Index, IndexMut};

use tessera_protocol::{Reply, StoreMode};
use tessera_store::Band;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    GetHits,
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
    TouchHits,
    TouchMisses,
    DeleteHits,
    DeleteMisses,
    IncrHits,
    IncrMisses,
    DecrHits,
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
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StoreCounts {
    pub cmd_set: u64,
    pub cas_hits: u64,
    pub cas_badval: u64,
}

#[derive(Clone)]
pub(crate) struct Counters {
    plain: [u64; COUNTERS],
    stores: [StoreCounts; Band::COUNT],
}

impl Default for Counters {
    fn default() -> Self {
        Self { plain: [0; COUNTERS], stores: <_>::default() }
    }
}

impl Counters {
    #[inline]
    pub fn count_store(&mut self, band: Band, mode: StoreMode, reply: Reply) {
        self[Counter::TotalItems] += u64::from(reply == Reply::Stored);
        self.stores[band.index()].cmd_set += 1;
        if mode == StoreMode::Cas {
            match reply {
                Reply::Stored => self.stores[band.index()].cas_hits += 1,
                Reply::Exists => self.stores[band.index()].cas_badval += 1,
                _ => self[Counter::CasMisses] += 1,
            }
        }
    }

    pub fn stores(&self, band: Band) -> StoreCounts {
        self.stores[band.index()]
    }

    pub fn all_stores(&self) -> StoreCounts {
        let mut total = StoreCounts::default();
        self.stores.iter().for_each(|&band| total += band);
        total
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

impl AddAssign for StoreCounts {
    fn add_assign(&mut self, other: Self) {
        self.cmd_set += other.cmd_set;
        self.cas_hits += other.cas_hits;
        self.cas_badval += other.cas_badval;
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.plain.iter_mut().zip(other.plain).for_each(|(sum, count)| *sum += count);
        self.stores.iter_mut().zip(other.stores).for_each(|(sum, counts)| *sum += counts);
    }
}
