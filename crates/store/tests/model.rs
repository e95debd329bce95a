//! Random operations on a partition, checked against a plain map.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use proptest::prelude::*;
use tessera_store::{
    Cursor, Effort, Expiry, Hasher, Item, Liveness, Lookahead, MAX_LOOKAHEAD, Marks, NewItem,
    NoRoom, Now, Partition, PartitionId, Pool, PoolOptions, Pressure, Queue, ReclaimSource,
    Replica, ValueBuilder,
};

/// Marks the items that are written during a scan.
const WRITTEN_DURING_SCAN: Expiry = Expiry(1_000_000);

#[derive(Clone, Debug)]
enum Step {
    /// To a run of keys, so that the index splits and merges.
    Write {
        first: u16,
        count: u16,
        bytes: usize,
        ttl: Option<u32>,
    },
    Remove {
        first: u16,
        count: u16,
    },
    Touch {
        key: u16,
        ttl: Option<u32>,
    },
    Read {
        first: u16,
        count: u16,
    },
    RenewCas {
        key: u16,
        cas: u64,
    },
    Wait,
    Compact,
    Evict(Queue, Pressure),
    Flush,
}

fn step() -> impl Strategy<Value = Step> {
    let (key, ttl) = (0..3000u16, prop::option::of(0..4u32));
    let queue = prop::sample::select(&[Queue::Probation, Queue::Main][..]);
    let pressure =
        prop::sample::select(&[Pressure::Normal, Pressure::AnyAge, Pressure::AnyItem][..]);
    let write = |count, bytes| {
        (key.clone(), count, bytes, ttl.clone())
            .prop_map(|(first, count, bytes, ttl)| Step::Write { first, count, bytes, ttl })
    };
    prop_oneof![
        10 => write(1..800u16, 0..60usize),
        10 => write(1..20, 0..4200),
        4 => write(1..3, 3000..40_000),
        // Large values that replace others of their size.
        4 => (0..3u16, 30_000..30_002usize, ttl.clone())
            .prop_map(|(first, bytes, ttl)| Step::Write { first, count: 2, bytes, ttl }),
        6 => (key.clone(), 1..1500u16).prop_map(|(first, count)| Step::Remove { first, count }),
        6 => (key.clone(), 1..1500u16).prop_map(|(first, count)| Step::Read { first, count }),
        3 => (key.clone(), ttl.clone()).prop_map(|(key, ttl)| Step::Touch { key, ttl }),
        6 => (key.clone(), 1..u64::MAX, 0..64u32)
            .prop_map(|(key, cas, shift)| Step::RenewCas { key, cas: (cas >> shift).max(1) }),
        3 => Just(Step::Wait),
        6 => Just(Step::Compact),
        8 => (queue, pressure).prop_map(|(queue, pressure)| Step::Evict(queue, pressure)),
        1 => Just(Step::Flush),
    ]
}

#[derive(Debug, PartialEq)]
struct Expected {
    value: Vec<u8>,
    flags: u32,
    cas: u64,
    expiry: Expiry,
}

impl From<Item<'_>> for Expected {
    fn from(item: Item<'_>) -> Self {
        let value = item.value.chunks().flatten().copied().collect();
        Self { value, flags: item.flags(), cas: item.cas(), expiry: item.expiry() }
    }
}

struct Harness {
    pool: Arc<Pool>,
    hasher: Hasher,
    partition: Partition,
    unix_seconds: u32,
    model: HashMap<u16, Expected>,
    replicas: Vec<(u16, Arc<Replica>)>,
    writes: u32,
    last_cas: u64,
}

fn key_bytes(key: u16) -> Vec<u8> {
    let padding = if key.is_multiple_of(50) { 250 } else { usize::from(key % 20) };
    format!("{key:_<padding$}").into()
}

impl Harness {
    fn new(limit_bytes: usize, seed: u64) -> Self {
        let options = PoolOptions { limit_bytes, partitions: 16, owners: 1, evictions: true };
        let (pool, hasher) = (Arc::new(Pool::new(options)), Hasher::new(seed));
        let partition = Partition::new(PartitionId(0), NonZeroU16::MIN, Arc::clone(&pool), hasher);
        Self {
            pool,
            hasher,
            partition,
            unix_seconds: 1000,
            model: HashMap::new(),
            replicas: Vec::new(),
            writes: 0,
            last_cas: 0,
        }
    }

    fn now(&self) -> Now {
        self.pool.now(self.unix_seconds)
    }

    fn expiry(&self, ttl: Option<u32>) -> Expiry {
        ttl.map_or(Expiry::NEVER, |ttl| Expiry(self.unix_seconds + ttl))
    }

    fn apply(&mut self, step: &Step) {
        let now = self.now();
        match *step {
            Step::Write { first, count, bytes, ttl } => {
                // A write without room must leave the old item as it was.
                (first..first + count).for_each(|key| _ = self.write(key, bytes, ttl));
            }
            Step::Remove { first, count } => (first..first + count).for_each(|key| {
                let removed = self.partition.entry(self.hasher.key(&key_bytes(key)), now).remove();
                assert_eq!(removed, self.model.remove(&key).is_some());
            }),
            Step::Touch { key, ttl } => {
                let expiry = self.expiry(ttl);
                self.partition.entry(self.hasher.key(&key_bytes(key)), now).set_expiry(expiry);
                self.model.entry(key).and_modify(|item| item.expiry = expiry);
            }
            Step::Read { first, count } => (first..first + count).for_each(|key| {
                assert_eq!(self.read(key).as_ref(), self.model.get(&key), "key {key}");
                let bytes = key_bytes(key);
                self.partition.entry(self.hasher.key(&bytes), now).record_use(Marks::FETCHED);
                let replica = self.partition.replicate(self.hasher.key(&bytes), true, 0);
                self.replicas.extend(replica.map(|replica| (key, replica)));
            }),
            Step::RenewCas { key: first, cas } => (first..first + 50).for_each(|key| {
                let bytes = key_bytes(key);
                let mut entry = self.partition.entry(self.hasher.key(&bytes), now);
                if entry.renew_cas(cas.try_into().ok()).is_ok() {
                    self.model.entry(key).and_modify(|item| item.cas = cas);
                }
            }),
            Step::Wait => self.unix_seconds += 1,
            Step::Compact => (0..8).for_each(|_| {
                self.partition.reclaim(ReclaimSource::Slack, Pressure::Normal.into(), now);
            }),
            Step::Evict(queue, pressure) => self.evict(queue, pressure),
            Step::Flush => {
                self.partition.flush();
                self.model.clear();
            }
        }
        let now = self.now();
        self.model.retain(|_, item| item.expiry.0 > now.unix_seconds);
        self.replicas.retain(|(key, replica)| {
            let found = replica.item(now, 0).map(Expected::from);
            found
                .inspect(|found| assert_eq!(Some(found), self.model.get(key), "replica of {key}"))
                .is_some()
        });
        assert!(self.pool.used_blocks() <= self.pool.capacity_blocks());
    }

    fn write(&mut self, key: u16, bytes: usize, ttl: Option<u32>) -> Result<(), NoRoom> {
        self.writes += 1;
        let value: Vec<_> =
            (0..bytes).map(|at| ((at + self.writes as usize) % 251) as u8).collect();
        let mut builder = ValueBuilder::new(Arc::clone(&self.pool), bytes, Vec::new());
        for part in value.chunks(1000) {
            builder.reserve(part.len())?;
            builder.push(part);
        }
        let ((blob, inline), now) = (builder.finish(), self.now());
        let (flags, expiry) = (self.writes.pow(self.writes % 2) - 1, self.expiry(ttl));
        let marks = Marks::default();
        let item =
            NewItem { flags, expiry, marks, cas: None, blob: blob.as_ref(), inline: &inline };
        let cas = self.partition.entry(self.hasher.key(&key_bytes(key)), now).write(item)?.cas;
        self.model.insert(key, Expected { value, flags, cas, expiry });
        assert!(std::mem::replace(&mut self.last_cas, cas) < cas);
        Ok(())
    }

    fn read(&mut self, key: u16) -> Option<Expected> {
        let (key, now) = (key_bytes(key), self.now());
        let entry = self.partition.entry(self.hasher.key(&key), now);
        entry.item().map(Expected::from)
    }

    /// Hints from before a step may fail after it, but never lead to a wrong item.
    fn apply_between_hints_and_use(&mut self, step: &Step) {
        let first = match *step {
            Step::Write { first, .. } | Step::Remove { first, .. } => first,
            Step::Touch { key, .. } | Step::RenewCas { key, .. } => key,
            _ => self.model.keys().min().copied().unwrap_or(0),
        };
        let (keys, mut lookahead) = (first..first + MAX_LOOKAHEAD as u16, Lookahead::default());
        lookahead
            .start(keys.clone().map(|key| (&self.partition, self.hasher.hash(&key_bytes(key)))));
        self.apply(step);
        let now = self.now();
        for (place, key) in keys.enumerate() {
            let Some(hint) = lookahead.hint(place) else { continue };
            if let Some(item) = self.partition.use_hinted(&key_bytes(key), hint, now) {
                assert_eq!(Some(&item.into()), self.model.get(&key), "key {key}");
            }
        }
    }

    /// Any item may go, but each one is counted and the others are untouched.
    fn evict(&mut self, queue: Queue, pressure: Pressure) {
        let evicted_before = self.partition.counts().total().evicted;
        let (mut reported, max_bytes) = (0, self.writes as usize % 5 * 2000);
        let effort = Effort { pressure, max_bytes, on_evict: Some(&mut |_| reported += 1) };
        self.partition.reclaim(ReclaimSource::Oldest(queue), effort, self.now());
        let mut model = std::mem::take(&mut self.model);
        let items_before = model.len();
        model
            .retain(|&key, item| self.read(key).inspect(|found| assert_eq!(found, item)).is_some());
        let evicted = self.partition.counts().total().evicted - evicted_before;
        assert_eq!([evicted as usize, reported], [items_before - model.len(); 2]);
        self.model = model;
    }
}

#[test]
fn a_replica_is_live_only_in_the_latest_flush_epoch_in_which_it_was_requested() {
    let mut harness = Harness::new(4 << 20, 1);
    harness.write(7, 10, None).unwrap();
    let (bytes, now) = (key_bytes(7), harness.now());
    let key = harness.hasher.key(&bytes);
    harness.partition.entry(key, now).record_use(Marks::FETCHED);
    let replica = harness.partition.replicate(key, true, u32::MAX).unwrap();
    let is_read = || [u32::MAX, 0].map(|epoch| replica.item(now, epoch).is_some());
    assert_eq!(is_read(), [true, false]);
    for epoch in [0, u32::MAX] {
        harness.partition.replicate(key, true, epoch).unwrap();
        assert_eq!(is_read(), [false, true], "asked for in {epoch}");
    }
}

#[test]
fn a_peek_tells_whether_the_item_is_live_and_leaves_it_there() {
    let mut harness = Harness::new(4 << 20, 1);
    harness.write(7, 10, Some(2)).unwrap();
    let peek = |key, unix_seconds| {
        let (bytes, now) = (key_bytes(key), harness.pool.now(unix_seconds));
        harness.partition.peek(harness.hasher.key(&bytes), now).map(|(_, liveness)| liveness)
    };
    assert_eq!(
        [peek(7, 1002), peek(7, 1001), peek(8, 1001)],
        [Some(Liveness::Expired), Some(Liveness::Live), None]
    );
}

proptest! {
    #[test]
    fn a_partition_is_a_map_that_gives_all_its_memory_back(
        steps in prop::collection::vec(step(), 1..80),
        limit_bytes in prop::sample::select(&[200usize << 10, 4 << 20, 256 << 20][..]),
        seed: u64,
    ) {
        let mut harness = Harness::new(limit_bytes, seed);
        steps.iter().for_each(|step| harness.apply_between_hints_and_use(step));
        harness.apply(&Step::Read { first: 0, count: 4500 });
        prop_assert_eq!(harness.partition.counts().total().items as usize, harness.model.len());

        // The index grows and shrinks under the scan, which must still meet each old key once.
        let mut expected: Vec<_> = harness.model.keys().map(|&key| key_bytes(key)).collect();
        let (mut cursor, mut met, mut slices) = (Some(Cursor::default()), Vec::new(), 0);
        while let Some(from) = cursor {
            cursor = harness.partition.scan(from, harness.now(), |item| {
                met.extend((item.expiry() != WRITTEN_DURING_SCAN).then(|| item.key().to_vec()));
            });
            let now = harness.now();
            harness.partition.run_maintenance(now);
            slices += 1;
            if slices == 2 {
                let ttl = Some(WRITTEN_DURING_SCAN.0 - now.unix_seconds);
                harness.apply(&Step::Write { first: 10_000, count: 3000, bytes: 0, ttl });
            }
        }
        met.sort();
        expected.sort();
        prop_assert_eq!(met, expected);

        harness.apply(&Step::Remove { first: 0, count: 13_000 });
        let now = harness.now();
        for _ in 0..1000 {
            harness.partition.run_maintenance(now);
        }
        prop_assert!(!harness.partition.needs_maintenance(now));
        let total = harness.partition.counts().total();
        prop_assert_eq!((total.items, total.bytes), (0, 0));
        prop_assert_eq!((harness.pool.used_blocks(), harness.pool.transit_bytes()), (0, 0));
    }
}
