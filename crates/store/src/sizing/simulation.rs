//! Plays the sampled accesses on all miniatures, and chooses how many keys to sample.

use std::sync::atomic::Ordering::Relaxed;

use super::keys::{KeyId, SampledKeys};
use super::miniature::{Miniature, State};
use super::refills::Refills;
use super::window::{Gets, Window};
use super::{Access, ItemShape, SIMULATED_SIZES, SIZES, SizingEstimate};
use crate::hash::KeyHash;
use crate::pool::Pool;
use crate::record::{Expiry, FIXED_BYTES};

/// An item's header, and its part of an index that is about two thirds full.
const ITEM_OVERHEAD_BYTES: u32 = FIXED_BYTES as u32 + 8;
/// The sample has room for one key for every so many bytes of the limit, within the bounds below.
const LIMIT_BYTES_PER_KEY: usize = 2 << 10;
const MIN_KEYS: usize = 8 << 10;
const MAX_KEYS: usize = 12 << 10;
/// One key in 16. Simulating more of small items would cost over 1% of their instructions.
const MAX_THRESHOLD: u32 = u32::MAX / 16;
/// Items of this size are all simulated, and smaller ones in proportion.
const FULL_RATE_BYTES: u64 = 16 << 10;
/// The threshold is reviewed after so many accesses, and once a second.
const ACCESSES_PER_REVIEW: u32 = 1024;
/// More would keep reactors waiting for each other's cache lines.
const MAX_ACCESSES_PER_SECOND: u32 = 200_000;
const KEYS_SWEPT_PER_ACCESS: KeyId = 32;

pub(super) struct Simulation {
    keys: SampledKeys,
    miniatures: Miniatures,
    refills: Refills,
    threshold: u32,
    /// What the miniatures' sizes go by. It follows a lower threshold once the sweep has ended.
    scale: u32,
    /// How many misses a sampled one stands for.
    weight: f64,
    /// The next key to look at, while keys that have expired or left the sample are removed.
    sweep: Option<KeyId>,
    /// The Unix second in which the next sweep is due.
    sweep_at: u32,
    /// The earliest expiry that the sweep under way has left behind.
    next_expiry: Expiry,
    traffic: Traffic,
    /// Since they were last added to the window.
    gets: Gets,
    window: Window,
    flush_epoch: u32,
}

type Miniatures = (Miniature<0>, Miniature<1>, Miniature<2>, Miniature<3>);

/// Each miniature is a type of its own, so that its place in a key is a constant.
macro_rules! each {
    ($miniatures:expr, |$one:ident| $work:expr) => {{
        let (a, b, c, d) = &mut $miniatures;
        [
            {
                let $one = a;
                $work
            },
            {
                let $one = b;
                $work
            },
            {
                let $one = c;
                $work
            },
            {
                let $one = d;
                $work
            },
        ]
    }};
}

/// The sampled accesses since the last review.
#[derive(Default)]
struct Traffic {
    accesses: u32,
    misses: u32,
    bytes: u64,
    /// The Unix second, and the accesses in it up to the last review.
    second: (u32, u32),
}

impl Simulation {
    pub fn new(pool: &Pool, unix_seconds: u32) -> Self {
        let capacity = (pool.limit_bytes() / LIMIT_BYTES_PER_KEY).clamp(MIN_KEYS, MAX_KEYS);
        let mut simulation = Self {
            keys: SampledKeys::new(capacity),
            miniatures: Miniatures::default(),
            refills: Refills::default(),
            threshold: u32::MAX,
            scale: u32::MAX,
            weight: 1.0,
            sweep: None,
            sweep_at: u32::MAX,
            next_expiry: Expiry::NEVER,
            traffic: Traffic::default(),
            gets: Gets::default(),
            window: Window::starting_at(unix_seconds),
            flush_epoch: 0,
        };
        simulation.set_threshold(u32::MAX, pool);
        simulation
    }

    #[inline(always)]
    pub fn play(&mut self, hash: KeyHash, access: Access, pool: &Pool, unix_seconds: u32) {
        // The caller's threshold may be old.
        if !hash.is_below(self.threshold) {
            return;
        }
        if matches!(access, Access::Hit { is_get: true, .. } | Access::Miss) {
            self.gets.sampled += 1;
            if self.refills.tick() {
                self.refill();
            }
        }
        let mut id = self.keys.find(hash);
        if let Some(expired) = id.take_if(|id| self.keys[*id].expiry.0 <= unix_seconds) {
            self.remove(expired);
        }
        match access {
            Access::Hit { item, is_get } => self.hit(hash, id, item, is_get),
            Access::Miss => self.miss(hash, id),
            Access::Write(item) => self.write(hash, id, item),
            Access::Remove => id.into_iter().for_each(|id| self.remove(id)),
        }
        self.traffic.accesses += 1;
        if self.traffic.accesses >= ACCESSES_PER_REVIEW {
            self.lower_threshold_if_needed(pool, unix_seconds);
        }
        if self.sweep_at <= unix_seconds {
            self.sweep_some(pool, unix_seconds);
        }
    }

    pub fn add_real(&mut self, real: u64, real_misses: u64, pool: &Pool, unix_seconds: u32) {
        self.window.add(Gets { real, real_misses, ..std::mem::take(&mut self.gets) }, unix_seconds);
        // Items have grown, or the traffic has fallen. Keys join the sample as they are next used.
        let is_sparse = self.keys.len() < self.keys.capacity() / 8 && self.miniatures.0.is_full();
        let (second, accesses) = self.traffic.second;
        let is_calm = second + 1 < unix_seconds
            || (second < unix_seconds && accesses < MAX_ACCESSES_PER_SECOND / 4);
        if is_sparse && is_calm && self.threshold <= MAX_THRESHOLD / 2 && self.sweep.is_none() {
            self.traffic.second = (unix_seconds, 0);
            self.set_threshold(2 * self.threshold, pool);
        }
        // The limit or the policy may have changed.
        self.configure(pool);
    }

    pub fn flush(&mut self, epoch: u32) {
        if epoch.wrapping_sub(self.flush_epoch) as i32 > 0 {
            self.flush_epoch = epoch;
            self.keys.clear();
            each!(self.miniatures, |one| one.clear());
        }
    }

    pub fn reset(&mut self, unix_seconds: u32) {
        (self.gets, self.window) = (Gets::default(), Window::starting_at(unix_seconds));
    }

    pub fn estimate(&self, unix_seconds: u32) -> SizingEstimate {
        SizingEstimate {
            sampled_keys: self.keys.len(),
            sample_rate: self.weight.recip(),
            ..self.window.estimate(unix_seconds)
        }
    }

    #[inline(always)]
    fn hit(&mut self, hash: KeyHash, id: Option<KeyId>, item: ItemShape, is_get: bool) {
        // It came by a restart, or before its key joined the sample.
        let Some(id) = id else { return self.write(hash, None, item) };
        self.traffic.bytes += u64::from(item.bytes);
        if self.keys[id].expiry != item.expiry {
            self.set_expiry(id, item.expiry);
        }
        if !self.read(id) && is_get {
            self.miss_in_some(id);
        }
    }

    /// True if every miniature has the item.
    #[inline(always)]
    fn read(&mut self, id: KeyId) -> bool {
        let key = &mut self.keys[id];
        let counts_hit = each!(self.miniatures, |one| one.counts_hit(key));
        key.reads = key.reads.saturating_add(1);
        State::read_all(&mut key.states, counts_hit)
    }

    /// For a get that the real cache has answered.
    #[inline(never)]
    fn miss_in_some(&mut self, id: KeyId) {
        self.count_misses(Some(id));
        self.refills.imagine(&self.keys[id]);
    }

    /// Plays the writes that are due after such gets.
    #[inline(never)]
    fn refill(&mut self) {
        while let Some(hash) = self.refills.take_due() {
            self.keys.find(hash).inspect(|&id| self.store(id, self.keys[id].bytes, true));
        }
    }

    #[inline(never)]
    fn miss(&mut self, hash: KeyHash, id: Option<KeyId>) {
        self.traffic.misses += 1;
        self.refills.add_miss(hash);
        id.map(|id| self.read(id));
        self.count_misses(id);
    }

    #[inline(never)]
    fn write(&mut self, hash: KeyHash, id: Option<KeyId>, item: ItemShape) {
        self.traffic.bytes += u64::from(item.bytes);
        let is_refill = self.refills.add_write(hash);
        let Some(id) = id.or_else(|| self.keys.add(hash)) else { return };
        self.set_expiry(id, item.expiry);
        let key = &mut self.keys[id];
        (key.was_refilled, key.reads) = (is_refill, 0);
        let old_bytes = std::mem::replace(&mut key.bytes, item.bytes + ITEM_OVERHEAD_BYTES);
        self.store(id, old_bytes, is_refill);
    }

    #[inline(never)]
    fn store(&mut self, id: KeyId, old_bytes: u32, is_refill: bool) {
        let keys = &mut self.keys;
        each!(self.miniatures, |one| one.write(keys, id, old_bytes, is_refill));
        each!(self.miniatures, |one| one.make_room(keys));
    }

    #[inline(never)]
    fn remove(&mut self, id: KeyId) {
        each!(self.miniatures, |one| one.remove(&mut self.keys, id));
        self.keys.remove_if_absent(id);
    }

    #[inline(always)]
    fn set_expiry(&mut self, id: KeyId, expiry: Expiry) {
        self.keys[id].expiry = expiry;
        self.sweep_at = self.sweep_at.min(expiry.0);
        self.next_expiry = self.next_expiry.min(expiry);
    }

    #[inline(always)]
    fn count_misses(&mut self, id: Option<KeyId>) {
        let hits = id.map_or([false; SIZES], |id| {
            each!(self.miniatures, |one| one.follow_ghost(&mut self.keys[id]));
            self.keys[id].states.map(State::is_held)
        });
        let misses = self.gets.misses.iter_mut().zip(hits);
        misses.for_each(|(misses, is_hit)| *misses += if is_hit { 0.0 } else { self.weight });
    }

    #[cold]
    fn lower_threshold_if_needed(&mut self, pool: &Pool, unix_seconds: u32) {
        let Traffic { accesses, misses, bytes, second: (second, earlier) } = self.traffic;
        let this_second = accesses + if second == unix_seconds { earlier } else { 0 };
        self.traffic = Traffic { second: (unix_seconds, this_second), ..Traffic::default() };
        let mean_bytes = (bytes / u64::from(accesses - misses).max(1)).min(FULL_RATE_BYTES);
        let by_size = (u64::from(u32::MAX) * mean_bytes / FULL_RATE_BYTES) as u32;
        let mut threshold = self.threshold.min(by_size.max(MAX_THRESHOLD));
        let free_keys = self.keys.capacity() - self.keys.len();
        if free_keys < ACCESSES_PER_REVIEW as usize && self.sweep.is_none() {
            threshold -= threshold / 8;
        }
        if this_second > MAX_ACCESSES_PER_SECOND {
            (threshold, self.traffic.second.1) = (threshold - threshold / 2, this_second / 2);
        }
        if threshold < self.threshold {
            self.set_threshold(threshold, pool);
            (self.sweep, self.sweep_at) = (Some(0), 0);
        }
    }

    fn set_threshold(&mut self, threshold: u32, pool: &Pool) {
        (self.threshold, self.scale) = (threshold, self.scale.max(threshold));
        self.weight = f64::from(u32::MAX) / f64::from(threshold);
        pool.sizing.threshold.store(threshold, Relaxed);
        self.configure(pool);
    }

    fn configure(&mut self, pool: &Pool) {
        let (rate, mut sizes) =
            (f64::from(self.scale) / f64::from(u32::MAX), SIMULATED_SIZES.iter());
        each!(self.miniatures, |one| {
            let limit_bytes = pool.limit_bytes() as f64 * sizes.next().expect("each has a size");
            one.configure(pool.eviction(), pool.shares_at(limit_bytes as usize, rate));
        });
    }

    #[inline(never)]
    fn sweep_some(&mut self, pool: &Pool, unix_seconds: u32) {
        let first = self.sweep.unwrap_or(0);
        let end = self.keys.id_limit().min(first + KEYS_SWEPT_PER_ACCESS);
        for id in first..end {
            let key = &self.keys[id];
            let is_gone = key.expiry.0 <= unix_seconds || !key.hash.is_below(self.threshold);
            match (key.is_absent(), is_gone) {
                (true, _) => {}
                (false, true) => self.remove(id),
                (false, false) => self.next_expiry = self.next_expiry.min(key.expiry),
            }
        }
        self.sweep = Some(end).filter(|&end| end < self.keys.id_limit());
        if self.sweep.is_none() {
            let next_expiry = std::mem::replace(&mut self.next_expiry, Expiry::NEVER);
            self.sweep_at = next_expiry.0.max(unix_seconds + 1);
            self.scale = self.threshold;
            self.configure(pool);
        }
    }
}
