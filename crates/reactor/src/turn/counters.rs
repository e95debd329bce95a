//! What a reactor counts about its own work. The counts of cache operations are the shard's.

use std::ops::{AddAssign, Index, IndexMut, Sub};

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    BytesRead,
    BytesWritten,
    /// Key operations done here.
    Executed,
    /// Among those executed.
    ReplicaReads,
    /// Among those executed: on a partition of another owner.
    Borrowed,
    /// Among those executed: for a peer, which sent them through a ring.
    Served,
    Forwarded,
    BatchesForwarded,
    BatchesServed,
    /// Batches that had to wait for a free slot in a ring.
    RingStalls,
    /// One for each connection and each peer's batch that a turn has attended to.
    Events,
    /// Turns that had any such event.
    BusyTurns,
    /// Partitions taken over.
    PartitionMoves,
    /// Connections taken over.
    Migrations,
    /// Among those.
    Steals,
    /// Sent to peers.
    Wakeups,
    BusyNs,
    SpinNs,
    RunQueueNs,
    Parks,
    /// From the start of those resizes until it had handed everything over.
    ParkingNs,
    CmdFlush,
    CmdFlushPrefix,
    AuthCmds,
    AuthErrors,
    IdleKicks,
    TlsErrors,
    TotalConnections,
    ConnYields,
    /// This one stays last, because the number of counters is taken from it.
    StalledKicks,
}

/// They never go back, not even for `stats reset`, because the load meter reads them too.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters([u64; Counter::StalledKicks as usize + 1]);

impl Counters {
    /// The key operations that were parsed here, and have been executed or forwarded.
    pub fn received(&self) -> u64 {
        self[Counter::Executed] - self[Counter::Served] + self[Counter::Forwarded]
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - earlier.0[index]))
    }
}
