//! The settings that can change while the server runs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// Items of no more than this size stay in memory.
    pub item_bytes: u32,
    /// Values that have been idle for so many seconds go to disk even while memory is free.
    pub item_age: Option<u32>,
    /// Values that are read often go back into memory.
    pub recaches: bool,
    /// A segment is compacted only if no more than this fraction of it is live.
    pub compact_below: f32,
}

/// memcached's defaults.
impl Default for Tuning {
    fn default() -> Self {
        Self { item_bytes: 512, item_age: None, recaches: true, compact_below: 0.8 }
    }
}

#[derive(Default)]
pub(crate) struct SharedTuning {
    item_bytes: AtomicU32,
    item_age: AtomicU32,
    recaches: AtomicBool,
    compact_below: AtomicU32,
}

impl SharedTuning {
    #[inline]
    pub fn get(&self) -> Tuning {
        Tuning {
            item_bytes: self.item_bytes.load(Relaxed),
            item_age: Some(self.item_age.load(Relaxed)).filter(|&age| age != u32::MAX),
            recaches: self.recaches.load(Relaxed),
            compact_below: f32::from_bits(self.compact_below.load(Relaxed)),
        }
    }

    pub fn set(&self, tuning: Tuning) {
        self.item_bytes.store(tuning.item_bytes, Relaxed);
        self.item_age.store(tuning.item_age.unwrap_or(u32::MAX), Relaxed);
        self.recaches.store(tuning.recaches, Relaxed);
        self.compact_below.store(tuning.compact_below.to_bits(), Relaxed);
    }
}
