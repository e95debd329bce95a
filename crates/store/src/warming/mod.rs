//! Filling a cache from a source while it serves, as in post-copy migration of virtual machines.
//!
//! A request for a key that is not here has to wait until the source has been asked. Whatever the
//! source sends is stored only if this cache knows nothing of its key, so nothing that a client has
//! changed is ever undone. Each partition has a [`Ledger`] of the keys that it knows without having
//! an item.

mod export;
mod ledger;
mod shipment;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

pub(crate) use self::ledger::Ledger;
pub use self::ledger::{Intent, Presence};
pub use self::shipment::{Incoming, Shipment};
use crate::contents::Contents;
use crate::pool::Pool;

/// At most.
const TOMBSTONE_BYTES: usize = 21;
/// So together they stay below a twelfth of the budget.
const BUDGET_BYTES_PER_TOMBSTONE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarmingState {
    Off,
    Running,
    Complete,
    /// A flush has made the rest of the source void.
    Flushed,
    /// More keys were removed, or more prefixes flushed, than can be remembered.
    Overrun,
    Failed,
}

/// What all partitions share of it.
#[derive(Default)]
pub struct Warming {
    state: AtomicU8,
    tombstones: AtomicUsize,
    /// As many as the source said that it has.
    pub source_items: AtomicU64,
    pub stored_items: AtomicU64,
    /// Evicted meanwhile, or too large to be stored.
    pub dropped_items: AtomicU64,
    /// Keys that a request has had to wait for.
    pub awaited_keys: AtomicU64,
}

impl WarmingState {
    const ALL: [Self; 6] =
        [Self::Off, Self::Running, Self::Complete, Self::Flushed, Self::Overrun, Self::Failed];

    /// As `stats` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Running => "running",
            Self::Complete | Self::Flushed => "done",
            Self::Overrun | Self::Failed => "failed",
        }
    }
}

impl Warming {
    pub fn state(&self) -> WarmingState {
        WarmingState::ALL[usize::from(self.state.load(SeqCst))]
    }

    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.state.load(SeqCst) == WarmingState::Running as u8
    }

    /// The first end is the one that counts. Nothing from the source is stored after it.
    pub fn end(&self, how: WarmingState) {
        _ = self.state.compare_exchange(WarmingState::Running as u8, how as u8, SeqCst, SeqCst);
    }
}

impl Pool {
    #[inline(always)]
    pub fn warming(&self) -> &Warming {
        &self.warming
    }

    /// For anything that has to be remembered until warming ends.
    pub(crate) fn count_tombstones_of(&self, bytes: usize) {
        let most = self.limit_bytes() / BUDGET_BYTES_PER_TOMBSTONE;
        if self.warming.tombstones.fetch_add(bytes.div_ceil(TOMBSTONE_BYTES), Relaxed) >= most {
            self.warming.end(WarmingState::Overrun);
        }
    }
}

impl Contents {
    /// For a cache that is empty. `source_forgets` holds if the source sends no item twice.
    pub fn begin_warming(&mut self, source_forgets: bool) {
        for partition in &mut self.partitions {
            let spared_below = if source_forgets { partition.next_serial } else { 0 };
            partition.ledger = Some(Box::new(Ledger::new(spared_below)));
        }
        self.pool.warming.state.store(WarmingState::Running as u8, SeqCst);
    }
}
