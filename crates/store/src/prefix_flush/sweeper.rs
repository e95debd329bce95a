//! A partition's side of prefix flushes: which of its records they cover, and removing those.
//!
//! A pass visits every block once, and serves all flushes that came before it began. Whatever moves
//! a record first asks whether it is live, so a flushed one cannot slip behind the pass.

use std::collections::VecDeque;
use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{FlushTree, MAX_PENDING_FLUSHES};
use crate::partition::Partition;
use crate::pool::Now;
use crate::record::Head;

/// Passes rest so that each reactor reads no more records than this, in about 5% of its time.
const RECORDS_PER_SECOND: usize = 2_000_000;
/// Writes that need memory may begin so many passes early that then free little.
const EARLY_PASSES: u32 = 4;
/// After this many blocks in a row without a flushed item, eviction stops waiting for the pass.
const MAX_BARREN_BLOCKS: u32 = 16;

/// A pass that frees this fraction of what it goes through has paid for itself.
const FRUITFUL_DIVISOR: usize = 16;
const FREE_BLOCKS_PER_STEP: usize = 256;

#[derive(Default)]
pub(crate) struct FlushSweeper {
    /// The latest flush that the partition has followed.
    pub followed: u64,
    pending: Option<Box<Pending>>,
    /// The Unix second in which the last pass has had its rest.
    rested_at: u32,
}

/// The flushes that a partition has yet to sweep for.
struct Pending {
    tree: Arc<FlushTree>,
    swept: u64,
    /// The oldest first.
    cutoffs: VecDeque<Cutoff>,
    pass: Option<Pass>,
}

/// The flushes after the cutoff before it, up to `through`, cover serial numbers below `serial`.
struct Cutoff {
    through: u64,
    serial: u64,
}

struct Pass {
    through: u64,
    steps: Range<u64>,
    /// From one block to the next.
    stride: u64,
    barren_blocks: u32,
    gained_bytes: usize,
}

impl FlushSweeper {
    #[inline(always)]
    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    #[inline(always)]
    pub fn covers(&self, record: Head<'_>) -> bool {
        let Some(pending) = &self.pending else { return false };
        let flush = pending.tree.prefixes.highest(record.key());
        flush > pending.swept && pending.is_before(flush, record)
    }
}

impl Pass {
    /// Strides of the golden ratio make the first few blocks a fair sample. One that has no factor
    /// in common with their number meets each of them once.
    fn new(through: u64, blocks: u64) -> Self {
        let is_coprime = |&stride: &u64| {
            let pairs = successors(Some((stride, blocks)), |&(a, b)| Some((b, a.checked_rem(b)?)));
            blocks == 0 || pairs.last() == Some((1, 0))
        };
        let stride = (blocks * 618 / 1000..).find(is_coprime).expect("one above their number is");
        Self { through, steps: 0..blocks, stride, barren_blocks: 0, gained_bytes: 0 }
    }
}

impl Pending {
    #[cold]
    fn is_before(&self, flush: u64, record: Head<'_>) -> bool {
        let place = self.cutoffs.partition_point(|cutoff| cutoff.through < flush);
        record.serial() < self.cutoffs[place].serial
    }
}

impl Partition {
    #[cold]
    pub(crate) fn follow_prefix_flushes(&mut self) {
        let tree = self.pool.prefix_flushes.tree();
        let swept = std::mem::replace(&mut self.sweeper.followed, tree.latest);
        if swept == tree.latest {
            return;
        }
        self.ledger.iter_mut().for_each(|ledger| ledger.flushed = tree.prefixes.clone());
        let cutoff = Cutoff { through: tree.latest, serial: self.next_serial };
        let new = || Pending { tree: Arc::clone(&tree), swept, cutoffs: [].into(), pass: None };
        let pending = self.sweeper.pending.get_or_insert_with(|| new().into());
        pending.tree = tree;
        match pending.cutoffs.back_mut() {
            Some(last) if last.serial == cutoff.serial => *last = cutoff,
            _ => pending.cutoffs.push_back(cutoff),
        }
        if self.index.len() == 0 {
            self.finish_pass(self.sweeper.followed);
        }
    }

    /// Whether a pass is under way, or should begin.
    #[inline]
    pub(crate) fn is_flush_sweep_due(&self, now: Now) -> bool {
        self.sweeper.pending.as_ref().is_some_and(|pending| {
            pending.pass.is_some()
                || self.sweeper.rested_at <= now.unix_seconds
                || self.sweeper.followed - pending.swept >= MAX_PENDING_FLUSHES / 2
        })
    }

    /// Whether a write that needs memory should have a step of a pass taken first.
    #[inline]
    pub(crate) fn may_have_flushed_slack(&self, now: Now) -> bool {
        self.sweeper.pending.as_ref().is_some_and(|pending| {
            let early = (EARLY_PASSES + u32::from(pending.pass.is_some())) * self.rest_seconds();
            // Where the alternative is to refuse the write, it pays to look everywhere.
            let is_barren = |pass: &Pass| {
                pass.barren_blocks >= MAX_BARREN_BLOCKS && self.pool.evictions_allowed()
            };
            self.sweeper.rested_at < now.unix_seconds + early
                && !pending.pass.as_ref().is_some_and(is_barren)
        })
    }

    /// One step of a pass. Returns the bytes gained.
    pub(crate) fn sweep_flushed(&mut self, now: Now) -> usize {
        let rest_seconds = self.rest_seconds();
        let FlushSweeper { followed, pending: Some(pending), rested_at } = &mut self.sweeper else {
            return 0;
        };
        let pass = pending.pass.get_or_insert_with(|| {
            // Passes that a flood of flushes forces do not make later ones wait.
            let latest = now.unix_seconds + EARLY_PASSES * rest_seconds;
            *rested_at = (*rested_at).clamp(now.unix_seconds, latest) + rest_seconds;
            Pass::new(*followed, self.log.block_limit().into())
        });
        let (through, stride, count) = (pass.through, pass.stride, pass.steps.end);
        let next = pass.steps.by_ref().take(FREE_BLOCKS_PER_STEP);
        let block = next.filter_map(|step| self.log.held((step * stride % count) as u32)).next();
        let gained_bytes = block.map_or(0, |block| self.sweep(block, now));
        let pass = self.sweeper.pending.as_mut().and_then(|pending| pending.pass.as_mut());
        let pass = pass.expect("sweeping a block leaves it alone");
        pass.barren_blocks = if gained_bytes > 0 { 0 } else { pass.barren_blocks + 1 };
        pass.gained_bytes += gained_bytes;
        if pass.steps.is_empty() {
            let least_bytes = match self.pool.evictions_allowed() {
                true => count as usize * self.pool.block_bytes() / FRUITFUL_DIVISOR,
                false => 0,
            };
            let owed_until =
                if pass.gained_bytes > least_bytes { 0 } else { self.sweeper.rested_at };
            self.sweeper.rested_at = owed_until.max(now.unix_seconds + rest_seconds);
            self.finish_pass(through);
        }
        gained_bytes
    }

    fn finish_pass(&mut self, through: u64) {
        self.sweeper.pending.take_if(|pending| {
            (pending.swept, pending.pass) = (through, None);
            let done = pending.cutoffs.partition_point(|cutoff| cutoff.through <= through);
            pending.cutoffs.drain(..done);
            pending.cutoffs.is_empty()
        });
        self.pool.prefix_flushes.swept[self.id.index()].store(through, SeqCst);
    }

    fn rest_seconds(&self) -> u32 {
        let records = self.index.len() * self.pool.partitions() / self.pool.owners();
        1 + (records / RECORDS_PER_SECOND) as u32
    }
}
