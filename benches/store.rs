//! Time per operation in one partition of a million items, which is far beyond the CPU's caches.

use std::hint::black_box;
use std::num::NonZeroU16;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tessera_store::{
    Expiry, Hasher, Item, Key, Lookahead, Marks, NewItem, Partition, PartitionId, Pool,
    PoolOptions, Pressure, ReclaimSource,
};

const ITEMS: u64 = 1_000_000;
const BATCH: usize = 32;

struct Store {
    pool: Arc<Pool>,
    hasher: Hasher,
    partition: Partition,
}

fn key_bytes(number: u64) -> [u8; 30] {
    let mut bytes = [b'k'; 30];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

impl Store {
    fn set(&mut self, number: u64) {
        let (bytes, now) = (key_bytes(number), self.pool.now(0));
        let (expiry, marks) = (Expiry::NEVER, Marks::default());
        let item = NewItem { flags: 0, expiry, marks, cas: None, blob: None, inline: &[b'v'; 200] };
        while self.partition.entry(self.hasher.key(&bytes), now).write(item).is_err() {
            let queue = self.pool.queue_to_evict(&self.partition.eviction_summary(now)).unwrap();
            self.partition.reclaim(ReclaimSource::Oldest(queue), Pressure::Normal.into(), now);
        }
    }

    fn get_batch(&mut self, looks_ahead: bool) {
        let names: [_; BATCH] = std::array::from_fn(|_| key_bytes(fastrand::u64(..ITEMS)));
        let keys: [Key<'_>; BATCH] = names.each_ref().map(|name| self.hasher.key(name));
        let (mut lookahead, now) = (Lookahead::default(), self.pool.now(0));
        if looks_ahead {
            lookahead.start(keys.iter().map(|key| (&self.partition, key.hash)));
        }
        for (place, key) in keys.into_iter().enumerate() {
            let mut copy = [0; 200];
            let mut read = |item: Item<'_>| {
                let [first, second] = item.value.inline;
                copy[..first.len()].copy_from_slice(first);
                copy[first.len()..].copy_from_slice(second);
            };
            let hint = lookahead.hint(place);
            match hint.and_then(|hint| self.partition.use_hinted(key.bytes, hint, now)) {
                Some(item) => read(item),
                None => read(self.partition.entry(key, now).item().unwrap()),
            }
            black_box(&copy);
        }
    }
}

fn store(criterion: &mut Criterion) {
    let options = PoolOptions { limit_bytes: 256 << 20, partitions: 1, owners: 1, evictions: true };
    let (pool, hasher) = (Arc::new(Pool::new(options)), Hasher::new(1));
    let partition = Partition::new(PartitionId(0), NonZeroU16::MIN, Arc::clone(&pool), hasher);
    let mut store = Store { pool, hasher, partition };
    (0..ITEMS).for_each(|number| store.set(number));

    let mut group = criterion.benchmark_group("store");
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("32 gets", |bencher| bencher.iter(|| store.get_batch(false)));
    group.bench_function("32 gets, prefetched", |bencher| bencher.iter(|| store.get_batch(true)));
    let mut numbers = ITEMS..;
    group.bench_function("32 sets, evicting", |bencher| {
        bencher.iter(|| numbers.by_ref().take(BATCH).for_each(|number| store.set(number)));
    });
}

criterion_group!(benches, store);
criterion_main!(benches);
