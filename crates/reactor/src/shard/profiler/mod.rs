//! Learns about the workload from the operations that one reactor executes: the hits and misses of
//! each namespace, the keys that move the most bytes, and the sample for `stats sizing`.

mod heavy_keys;
mod namespaces;

use std::sync::Arc;

use tessera_store::{Access, Expiry, Item, ItemShape, Key, NewItem, Now, Pool};

pub(crate) use self::heavy_keys::HeavyKey;
use self::heavy_keys::{HeavyKeys, Use};
pub(crate) use self::namespaces::NamespaceFigures;
use self::namespaces::{NamespaceReads, Outcome};
use super::counters::CacheCounters;
use crate::shared::Shared;
use crate::turn::Clock;

pub(super) struct Profiler {
    pool: Arc<Pool>,
    sizing_threshold: u32,
    /// The gets and misses that the pool has been told of.
    reported_gets: [u64; 2],
    namespaces: NamespaceReads,
    heavy_keys: HeavyKeys,
}

/// Any read that has found an item.
pub(super) struct Read {
    pub value_bytes: usize,
    pub expiry: Expiry,
    /// It counts in `get_hits`.
    pub is_get: bool,
    pub sends_value: bool,
}

impl Profiler {
    pub fn new(shared: &Shared) -> Self {
        Self {
            pool: Arc::clone(&shared.pool),
            sizing_threshold: 0,
            reported_gets: [0; 2],
            namespaces: NamespaceReads::default(),
            heavy_keys: HeavyKeys::new(shared.hasher, &shared.options),
        }
    }

    #[inline(always)]
    pub fn follow_threshold(&mut self, pool: &Pool) {
        self.sizing_threshold = pool.sizing_threshold();
    }

    pub fn follow_namespaces(&mut self) {
        self.namespaces.follow(self.pool.namespaces());
    }

    pub fn begin_second(&mut self, counters: &CacheCounters, now: Now) {
        self.heavy_keys.age();
        self.report_gets(counters, now);
    }

    pub fn report_gets(&mut self, counters: &CacheCounters, now: Now) {
        let ([gets, misses], [old_gets, old_misses]) = (counters.gets(), self.reported_gets);
        self.pool.record_gets(gets - old_gets, misses - old_misses, now);
        self.reported_gets = [gets, misses];
    }

    /// Call when the counters have been zeroed.
    pub fn reset(&mut self) {
        self.reported_gets = [0; 2];
        self.namespaces.reset();
    }

    pub fn namespace_figures(&self) -> NamespaceFigures {
        self.namespaces.figures()
    }

    pub fn heavy_keys(&self, clock: &Clock) -> Vec<HeavyKey> {
        self.heavy_keys.list(clock)
    }

    /// For a plain get of a value in memory.
    #[inline(always)]
    pub fn hit(&mut self, key: Key<'_>, item: Item<'_>, now: Now) {
        let (value_bytes, expiry) = (item.value.bytes(), item.expiry());
        self.read(key, Read { value_bytes, expiry, is_get: true, sends_value: true }, now);
    }

    #[inline(always)]
    pub fn read(&mut self, key: Key<'_>, read: Read, now: Now) {
        let Read { value_bytes, expiry, is_get, sends_value } = read;
        if is_get {
            self.namespaces.count(key.bytes, Outcome::Hit);
        }
        if sends_value {
            // A read that touches its item is a write to the router's sample too.
            self.heavy_keys.add(
                key.bytes,
                value_bytes,
                if is_get { Use::Read } else { Use::Write },
            );
        }
        self.simulate(key, now, || Access::Hit { item: shape(key, value_bytes, expiry), is_get });
    }

    /// So hot an item would be in a cache of any size, so it is not simulated.
    #[inline(always)]
    pub fn replica_hit(&mut self, key: &[u8], sent_bytes: usize) {
        self.namespaces.count(key, Outcome::Hit);
        self.heavy_keys.add(key, sent_bytes, Use::Read);
    }

    #[inline(always)]
    pub fn miss(&mut self, key: Key<'_>, now: Now) {
        self.namespaces.count(key.bytes, Outcome::Miss);
        self.simulate(key, now, || Access::Miss);
    }

    /// For a value that a client has sent, whether it is stored or not.
    #[inline(always)]
    pub fn receive(&mut self, key: &[u8], value_bytes: usize) {
        self.heavy_keys.add(key, value_bytes, Use::Write);
    }

    #[inline(always)]
    pub fn write(&self, key: Key<'_>, item: &NewItem<'_>, now: Now) {
        self.simulate(key, now, || Access::Write(shape(key, item.value().bytes(), item.expiry)));
    }

    #[inline]
    pub fn remove(&self, key: Key<'_>, now: Now) {
        self.simulate(key, now, || Access::Remove);
    }

    #[inline(always)]
    fn simulate(&self, key: Key<'_>, now: Now, access: impl FnOnce() -> Access) {
        if key.hash.is_below(self.sizing_threshold) {
            self.pool.record_access(key.hash, access(), now);
        }
    }
}

#[inline(always)]
fn shape(key: Key<'_>, value_bytes: usize, expiry: Expiry) -> ItemShape {
    ItemShape { bytes: (key.bytes.len() + value_bytes) as u32, expiry }
}
