//! Tells which of a partition's items were written recently, wherever their records lie by now.
//!
//! A record's serial number rises with each write to the partition. Checkpoints tie those numbers
//! to how much the whole server had written by then, so no record needs a time of its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Eviction;
use crate::pool::Pool;

/// A partition reports its writes in pieces. All that is unreported is at most this fraction of
/// the limit, and so is the distance between two checkpoints.
const RESOLUTION: u64 = 256;
/// A small part of what 32 bits can tell apart.
const MAX_CORRELATED_SERIALS: u64 = 1 << 28;

#[derive(Default)]
pub(crate) struct Protection {
    /// Oldest first.
    checkpoints: VecDeque<Checkpoint>,
    /// Lower serial numbers are no longer protected.
    first_serial: u64,
    /// Reads of the records with so many of the latest serial numbers do not count as hits.
    correlated_serials: u32,
    unreported_bytes: u64,
    report_at_bytes: u64,
    /// The [`horizon`] that is worth catching up with.
    next_horizon: i64,
    /// Between the checkpoints.
    step_bytes: u64,
}

/// All records below `serial` were written before the server had written `written_bytes`.
struct Checkpoint {
    written_bytes: u64,
    serial: u64,
}

impl Protection {
    pub fn starting_at(first_serial: u64) -> Self {
        Self { first_serial, ..Self::default() }
    }

    /// True if it is time to [`Self::report`].
    #[inline(always)]
    pub fn add_write(&mut self, item_bytes: usize) -> bool {
        self.unreported_bytes += item_bytes as u64;
        self.unreported_bytes >= self.report_at_bytes
    }

    /// The low halves of the numbers will do: a false answer only loses a hit, and very seldom.
    #[inline(always)]
    pub fn counts_hit(&self, serial: u32, next_serial: u64) -> bool {
        (next_serial as u32).wrapping_sub(serial) > self.correlated_serials
    }

    #[cold]
    pub fn report(&mut self, pool: &Pool, next_serial: u64) {
        let step_bytes = step_bytes(pool);
        self.step_bytes = self.step_bytes.max(step_bytes);
        self.report_at_bytes = step_bytes / pool.partitions() as u64;
        let bytes = std::mem::take(&mut self.unreported_bytes);
        let written_bytes = pool.eviction.written_bytes.fetch_add(bytes, Relaxed) + bytes;
        match self.checkpoints.back_mut() {
            Some(last) if last.written_bytes >= written_bytes => last.serial = next_serial,
            _ => {
                let written_bytes = written_bytes + step_bytes;
                self.checkpoints.push_back(Checkpoint { written_bytes, serial: next_serial });
                self.catch_up(pool, next_serial);
            }
        }
    }

    /// The serial numbers that eviction must keep. Unless `is_exact`, there may be a few more.
    pub fn serials(&mut self, pool: &Pool, next_serial: u64, is_exact: bool) -> Range<u64> {
        if !is_exact && horizon(pool) < self.next_horizon {
            return self.first_serial..next_serial;
        }
        // In a cache that has become much smaller, old checkpoints could protect everything.
        if self.step_bytes > 4 * step_bytes(pool) {
            *self = Self::starting_at(next_serial);
        }
        // A partition that is seldom written would otherwise protect its last writes for ever.
        if self.checkpoints.is_empty() && self.unreported_bytes > 0 {
            self.report(pool, next_serial);
        }
        self.catch_up(pool, next_serial);
        self.first_serial..next_serial
    }

    fn catch_up(&mut self, pool: &Pool, next_serial: u64) {
        let written_bytes = pool.eviction.written_bytes.load(Relaxed);
        self.next_horizon = horizon(pool) + step_bytes(pool) as i64;
        let older_than = |bytes: u64| {
            let count =
                self.checkpoints.partition_point(|one| one.written_bytes + bytes <= written_bytes);
            (
                count,
                count
                    .checked_sub(1)
                    .map_or(self.first_serial, |last| self.checkpoints[last].serial),
            )
        };
        let (_, first_correlated) = older_than(pool.shares().correlated_bytes());
        let (expired, first_serial) = older_than(pool.shares().protected_bytes());
        self.checkpoints.drain(..expired);
        self.first_serial = first_serial;
        self.correlated_serials = match pool.eviction() {
            Eviction::Balanced => {
                (next_serial - first_correlated).min(MAX_CORRELATED_SERIALS) as u32
            }
            Eviction::Frequency => 0,
        };
    }
}

/// How much had been written before the oldest write that is protected.
fn horizon(pool: &Pool) -> i64 {
    pool.eviction.written_bytes.load(Relaxed) as i64 - pool.shares().protected_bytes() as i64
}

fn step_bytes(pool: &Pool) -> u64 {
    (pool.limit_bytes().min(pool.capacity_bytes()) as u64 / RESOLUTION).max(1)
}
