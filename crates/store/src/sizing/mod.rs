//! Estimates the miss ratio that the cache would have at other sizes.
//!
//! The keys whose hash is below a threshold go through miniatures of the cache, which have the same
//! fraction of its memory (SHARDS, Waldspurger et al., FAST 2015 and ATC 2017). The threshold falls
//! as needed to keep the sample within its memory.

mod keys;
mod miniature;
mod refills;
mod simulation;
mod window;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;

use self::simulation::Simulation;
use crate::hash::KeyHash;
use crate::pool::{Now, Pool};
use crate::record::Expiry;

/// The simulated sizes, as multiples of the limit.
pub const SIMULATED_SIZES: [f64; SIZES] = [0.5, 1.0, 2.0, 4.0];
const SIZES: usize = 4;
/// Where the real size is among them.
const REAL_SIZE: usize = 1;
/// So many accesses can wait while another thread has the simulation. Further ones are lost.
const MAX_WAITING: usize = 256;

/// What a request has done with a key.
#[derive(Clone, Copy)]
pub enum Access {
    /// `is_get` is false for a use that the miss ratio leaves out, such as a touch.
    Hit {
        item: ItemShape,
        is_get: bool,
    },
    Miss,
    Write(ItemShape),
    /// Whether or not it had an item.
    Remove,
}

#[derive(Clone, Copy)]
pub struct ItemShape {
    /// Its key and its value.
    pub bytes: u32,
    pub expiry: Expiry,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SizingEstimate {
    /// By [`SIMULATED_SIZES`].
    pub miss_ratios: [f64; SIZES],
    pub window_seconds: u32,
    pub gets: u64,
    pub sampled_gets: u64,
    pub sampled_keys: usize,
    pub sample_rate: f64,
}

pub(crate) struct Sizing {
    /// Zero while nothing is simulated.
    threshold: AtomicU32,
    simulation: CachePadded<Mutex<Option<Box<Simulation>>>>,
    waiting: ArrayQueue<(KeyHash, Access)>,
}

impl Default for Sizing {
    fn default() -> Self {
        let waiting = ArrayQueue::new(MAX_WAITING);
        Self { threshold: 0.into(), simulation: CachePadded::default(), waiting }
    }
}

impl Pool {
    /// The miniatures have neither flash nor `-M`, so a cache with either is not simulated.
    pub fn start_sizing(&self, unix_seconds: u32) {
        if self.evictions_allowed() && self.flash().is_none() {
            *self.lock_simulation() = Some(Simulation::new(self, unix_seconds).into());
        }
    }

    /// The keys to [record](Self::record_access) are those with [`KeyHash::is_below`] this.
    #[inline(always)]
    pub fn sizing_threshold(&self) -> u32 {
        self.sizing.threshold.load(Relaxed)
    }

    /// It does not wait for the simulation's lock.
    #[inline(never)]
    pub fn record_access(&self, hash: KeyHash, access: Access, now: Now) {
        let Sizing { simulation, waiting, .. } = &self.sizing;
        let Ok(mut simulation) = simulation.try_lock() else {
            _ = waiting.push((hash, access));
            return;
        };
        let Some(simulation) = simulation.as_mut() else { return };
        if !waiting.is_empty() {
            self.play_waiting(simulation, now);
        }
        simulation.play(hash, access, self, now.unix_seconds);
    }

    /// Call about once a second, with the real gets and misses since the last call.
    pub fn record_gets(&self, gets: u64, misses: u64, now: Now) {
        if let Some(simulation) = self.lock_simulation().as_mut() {
            self.play_waiting(simulation, now);
            simulation.add_real(gets, misses, self, now.unix_seconds);
        }
    }

    /// Each reactor may tell of the same flush.
    pub fn record_flush(&self, epoch: u32) {
        self.lock_simulation().iter_mut().for_each(|simulation| simulation.flush(epoch));
    }

    /// The miniatures keep their items, but what has been counted is forgotten.
    pub fn reset_sizing(&self, unix_seconds: u32) {
        self.lock_simulation().iter_mut().for_each(|one| one.reset(unix_seconds));
    }

    /// `None` if nothing is simulated.
    pub fn sizing_estimate(&self, unix_seconds: u32) -> Option<SizingEstimate> {
        Some(self.lock_simulation().as_ref()?.estimate(unix_seconds))
    }

    #[cold]
    fn play_waiting(&self, simulation: &mut Simulation, now: Now) {
        for (hash, access) in std::iter::from_fn(|| self.sizing.waiting.pop()).take(MAX_WAITING) {
            simulation.play(hash, access, self, now.unix_seconds);
        }
    }

    fn lock_simulation(&self) -> MutexGuard<'_, Option<Box<Simulation>>> {
        self.sizing.simulation.lock().expect("a panic ends the process")
    }
}
