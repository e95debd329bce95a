//! Flushes of all keys with a prefix.
//!
//! A flush only takes the next number and joins one shared tree. A partition follows the tree
//! before it is next used, and notes its next serial number as that flush's cutoff. An item is gone
//! if its key has the prefix and its serial number is below the cutoff. The flush is pending until
//! every partition has swept such items away.

mod sweeper;

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use crossbeam::utils::CachePadded;

pub(crate) use self::sweeper::FlushSweeper;
use crate::pool::Pool;
use crate::prefix_tree::PrefixTree;

pub const MAX_PENDING_FLUSHES: u64 = 16 << 10;
const RETIRED_PER_STEP: usize = 32;
/// More than one, so that the tree shrinks even while flushes keep coming.
const RETIRED_PER_FLUSH: usize = 2;
/// About what a flush takes on the heap, beside its prefix.
const BYTES_PER_FLUSH: usize = 256;

/// As many flushes are pending as may be.
pub struct TooManyFlushes;

pub(crate) struct PrefixFlushes {
    /// It rises just before its flush is published, so nobody who could see that overlooks it.
    latest: CachePadded<AtomicU64>,
    published: ArcSwap<FlushTree>,
    /// By partition: the flush up to which it has removed all items.
    swept: Box<[AtomicU64]>,
    retained: Mutex<Retained>,
}

#[derive(Clone, Default)]
pub(crate) struct FlushTree {
    pub latest: u64,
    /// Each with the number of its latest flush.
    pub prefixes: PrefixTree,
}

/// The flushes that are in the tree.
#[derive(Default)]
struct Retained {
    /// The oldest first, each with its number.
    flushes: VecDeque<(u64, Arc<[u8]>)>,
    /// The least that any partition had swept at the last look.
    swept: u64,
}

impl PrefixFlushes {
    pub fn new(partitions: usize) -> Self {
        Self {
            latest: CachePadded::default(),
            published: ArcSwap::default(),
            swept: (0..partitions).map(|_| AtomicU64::new(0)).collect(),
            retained: Mutex::default(),
        }
    }

    #[inline(always)]
    pub fn latest(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    pub fn tree(&self) -> Arc<FlushTree> {
        self.published.load_full()
    }

    fn swept_everywhere(&self) -> u64 {
        self.swept.iter().map(|swept| swept.load(SeqCst)).min().unwrap_or(0)
    }
}

impl Pool {
    /// Gives how many flushes are now pending, this one included.
    pub fn flush_prefix(&self, prefix: &[u8]) -> Result<u64, TooManyFlushes> {
        let flushes = &self.prefix_flushes;
        let mut retained = flushes.retained.lock().expect("a panic ends the process");
        retained.swept = flushes.swept_everywhere();
        let number = flushes.latest() + 1;
        if number - retained.swept > MAX_PENDING_FLUSHES {
            return Err(TooManyFlushes);
        }
        if self.warming.is_running() {
            self.count_tombstones_of(BYTES_PER_FLUSH + prefix.len());
        }
        let (mut prefixes, prefix) = (flushes.tree().prefixes.clone(), prefix.into());
        self.retire(RETIRED_PER_FLUSH, &mut retained, &mut prefixes);
        prefixes.insert(&prefix, number);
        retained.flushes.push_back((number, prefix));
        flushes.latest.store(number, SeqCst);
        let tree = Arc::new(FlushTree { latest: number, prefixes });
        self.publish_change(|| flushes.published.store(tree));
        Ok(number - retained.swept)
    }

    pub fn pending_prefix_flushes(&self) -> u64 {
        let swept = self.prefix_flushes.swept_everywhere();
        self.prefix_flushes.latest() - swept
    }

    /// Forgets a few of the flushes that are no longer pending. False if there was none.
    pub fn retire_prefix_flushes(&self) -> bool {
        let flushes = &self.prefix_flushes;
        let Some(mut retained) = flushes.retained.try_lock().ok() else { return false };
        if retained.flushes.is_empty() {
            retained.flushes.shrink_to_fit();
            return false;
        }
        retained.swept = flushes.swept_everywhere();
        let mut tree = FlushTree::clone(&flushes.tree());
        let has_retired = self.retire(RETIRED_PER_STEP, &mut retained, &mut tree.prefixes);
        if has_retired {
            flushes.published.store(Arc::new(tree));
        }
        has_retired
    }

    fn retire(&self, most: usize, retained: &mut Retained, prefixes: &mut PrefixTree) -> bool {
        // A source has items from before every flush.
        let most = if self.warming.is_running() { 0 } else { most };
        let Retained { flushes, swept } = retained;
        let count = flushes.iter().take(most).take_while(|(number, _)| number <= swept).count();
        flushes.drain(..count).for_each(|(number, prefix)| prefixes.remove(&prefix, number));
        count > 0
    }
}
