//! What has happened on flash since the start.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Requests that needed a value from flash.
    Gets,
    /// Among those: the client had gone before the value was read.
    AbortedGets,
    /// Among those: the value could not be had.
    Misses,
    /// Values that have gone back into memory.
    Recaches,
    BadChecksums,
    ReadErrors,
    WriteErrors,
    ObjectsRead,
    BytesRead,
    /// Entries, whether they came from memory or from compaction.
    ObjectsWritten,
    BytesWritten,
    /// What the disk was given, with padding.
    DiskBytesWritten,
    SegmentsOpened,
    /// Segments that were dropped for being the oldest, or for damage.
    SegmentsEvicted,
    /// Segments that were freed once nothing in them was live.
    SegmentsReclaimed,
    ObjectsEvicted,
    BytesEvicted,
    Rescues,
    /// Live values that compaction could not move.
    LostInCompaction,
    /// How often eviction has had to wait for the disk.
    WriteWaits,
    /// How often reads have begun to wait for buffers.
    ReadWaits,
    Stalls,
    /// Commands that set something which has no meaning here.
    IgnoredCommands,
    /// Values that were evicted because the disk had stalled or failed. This one stays last.
    Bypassed,
}

#[derive(Default)]
pub(crate) struct Counters([AtomicU64; Counter::Bypassed as usize + 1]);

impl Counters {
    /// Gives the new count.
    pub fn add(&self, counter: Counter, amount: usize) -> u64 {
        self.0[counter as usize].fetch_add(amount as u64, Relaxed) + amount as u64
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }

    pub fn reset(&self) {
        self.0.iter().for_each(|count| count.store(0, Relaxed));
    }

    /// Counts a fault, and logs the first, the second, the fourth and so on.
    pub fn add_fault(&self, counter: Counter, message: std::fmt::Arguments<'_>) {
        let count = self.add(counter, 1);
        if count.is_power_of_two() {
            tracing::warn!("{message} ({count} so far)");
        }
    }
}
