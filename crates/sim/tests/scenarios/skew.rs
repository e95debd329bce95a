//! Partitions that move, and replicas of hot keys.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tessera_load::Keys;
use tessera_reactor::{Options, PartitionMode};
use tessera_sim::WireId;

use crate::cache::{Cache, MIB, set};

const REACTORS: u16 = 8;
const KEYS: u64 = 20_000;

/// A full cache with a client on each reactor.
struct LoadedCache {
    cache: Cache,
    wires: Vec<WireId>,
    rng: SmallRng,
}

impl LoadedCache {
    fn new(options: Options) -> Self {
        let mut cache = Cache::with(options);
        cache.fill("", KEYS as usize, 10, 0);
        let wires = (0..REACTORS).map(|_| cache.simulation.connect()).collect();
        Self { cache, wires, rng: SmallRng::seed_from_u64(1) }
    }

    /// At 80,000 requests a second. Gives what the busiest executed, as a multiple of the mean.
    fn load(&mut self, milliseconds: u32, mut request: impl FnMut(&mut SmallRng) -> String) -> f64 {
        let before = self.cache.by_reactor("executed");
        for _ in 0..milliseconds {
            for &wire in &self.wires {
                let burst: String = (0..10).map(|_| request(&mut self.rng)).collect();
                self.cache.simulation.wire(wire).replies.clear();
                self.cache.simulation.wire(wire).send(burst.as_bytes());
            }
            self.cache.simulation.pass(Duration::from_millis(1));
        }
        let after = self.cache.by_reactor("executed");
        let executed = || after.iter().zip(&before).map(|(after, before)| after - before);
        (executed().max().unwrap() * after.len()) as f64 / executed().sum::<usize>() as f64
    }

    fn read(&mut self, milliseconds: u32, popularity: &str, keys: u64) -> f64 {
        let keys = Keys::parse(popularity, keys).unwrap();
        self.load(milliseconds, |rng| format!("get {}\r\n", keys.draw(rng, &0.into()).unwrap()))
    }

    fn sum(&mut self, name: &str) -> usize {
        self.cache.by_reactor(name).iter().sum()
    }
}

fn options() -> Options {
    tessera_sim::options(REACTORS)
}

#[test]
fn skewed_reads_are_spread_and_then_nothing_moves() {
    for (popularity, keys) in [("uniform", 3), ("zipf:1.2", KEYS)] {
        for is_on in [true, false] {
            let mut loaded =
                LoadedCache::new(Options { rebalance: is_on, hot_keys: is_on, ..options() });
            loaded.read(1500, popularity, keys);
            let busiest = loaded.read(500, popularity, keys);
            assert_eq!(busiest <= 1.25, is_on, "{popularity}: {busiest}");
            loaded.read(3000, popularity, keys);
            let moves = loaded.sum("partition_moves");
            loaded.read(5000, popularity, keys);
            assert_eq!(loaded.sum("partition_moves"), moves);
        }
    }
}

#[test]
fn moves_even_out_writes_and_lose_nothing() {
    for mode in [PartitionMode::SharedNothing, PartitionMode::SharedSomething] {
        let mut loaded =
            LoadedCache::new(Options { reactor_groups: mode.groups(REACTORS, 2), ..options() });
        let keys = Keys::Uniform { count: 40 };
        let write = |rng: &mut _| set(&keys.draw(rng, &0.into()).unwrap().to_string(), 10, 0);
        let [first, _, last] =
            [50, 1000, 1000].map(|milliseconds| loaded.load(milliseconds, write));
        assert!(first > 1.5 && last < 1.25, "{mode:?}: from {first} to {last}");
        assert_eq!(loaded.sum("copy_reads"), 0);
        assert_eq!(loaded.cache.hits("", KEYS as usize), KEYS as usize);
    }
}

#[test]
fn uniform_load_moves_and_replicates_nothing() {
    let mut loaded = LoadedCache::new(options());
    loaded.read(5000, "uniform", KEYS);
    assert_eq!([loaded.sum("partition_moves"), loaded.sum("copy_reads")], [0, 0]);
}

#[test]
fn a_busy_client_of_a_group_moves_nothing() {
    let reactor_groups = PartitionMode::SharedSomething.groups(REACTORS, 4);
    let mut loaded = LoadedCache::new(Options { reactor_groups, ..options() });
    loaded.wires = vec![loaded.wires[0]; 8];
    let moves = loaded.sum("partition_moves");
    assert!(loaded.read(3000, "uniform", KEYS) > 3.0);
    assert_eq!(loaded.sum("partition_moves"), moves);
}

#[test]
fn a_replica_ends_when_its_item_expires_or_is_flushed() {
    for command in ["touch 0 3\r\n", "flush_all 3\r\n"] {
        let mut loaded = LoadedCache::new(options());
        loaded.cache.ask(command);
        loaded.read(1500, "uniform", 1);
        assert_eq!(loaded.cache.stat("hotkeys", "1:copies"), usize::from(REACTORS));
        loaded.read(1510, "uniform", 1);
        for &wire in &loaded.wires {
            let replies = &loaded.cache.simulation.wire(wire).replies;
            assert_eq!(replies[..], *"END\r\n".repeat(10).as_bytes(), "{command}");
        }
    }
}

#[test]
fn a_key_that_one_client_writes_often_is_not_replicated() {
    let (mut loaded, mut requests) = (LoadedCache::new(options()), 0);
    loaded.load(3000, |_| {
        requests += 1;
        if requests % 80 == 0 { set("0", 10, 0) } else { "get 0\r\n".into() }
    });
    assert!(loaded.sum("copy_reads") < requests / 100, "{}", loaded.sum("copy_reads"));
    let rate = |loaded: &mut LoadedCache, name| loaded.cache.stat("hotkeys", name) as f64;
    assert!((rate(&mut loaded, "1:reads_per_second") / 79_000.0 - 1.0).abs() < 0.1);
    assert!((rate(&mut loaded, "1:writes_per_second") / 1000.0 - 1.0).abs() < 0.5);
}

#[test]
fn replicas_take_a_bounded_part_of_the_budget_and_give_it_back() {
    let mut loaded = LoadedCache::new(Options { memory_bytes: 4 * MIB, ..options() });
    let used_bytes = |loaded: &mut LoadedCache| loaded.cache.stat("slabs", "total_malloced");
    let before = used_bytes(&mut loaded);
    loaded.read(1000, "uniform", 60);
    assert!((1..=4 * MIB / 64).contains(&(used_bytes(&mut loaded) - before)));
    loaded.cache.wait(Duration::from_secs(3));
    assert_eq!([used_bytes(&mut loaded), loaded.sum("copies")], [before, 0]);
}

#[test]
fn a_replicated_item_is_neither_evicted_nor_idle_nor_hidden_from_watchers() {
    let mut loaded = LoadedCache::new(Options { memory_bytes: 4 * MIB, ..options() });
    loaded.read(4000, "uniform", 1);
    let described = loaded.cache.ask("me 0\r\n");
    assert!(described.contains(" la=0 ") || described.contains(" la=1 "), "{described}");
    loaded.cache.fill("other", 40_000, 1000, 0);
    loaded.cache.ask("stats detail on\r\n");
    assert_eq!(loaded.cache.hits("", 2), 1);

    loaded.cache.fill("a:", 1, 1, 0);
    loaded.load(100, |_| "get a:0\r\n".into());
    assert!(loaded.cache.ask("stats detail dump\r\n").contains("PREFIX a get 8000 "));
}

#[test]
fn stats_and_dumps_meet_each_item_once_while_partitions_move() {
    for &(_, mode) in PartitionMode::NAMED {
        let reactor_groups = mode.groups(REACTORS, 2);
        let mut loaded = LoadedCache::new(Options { churn: true, reactor_groups, ..options() });
        let moves = loaded.sum("partition_moves");
        for (request, expected, count) in [
            ("stats\r\n".repeat(200), format!("STAT curr_items {KEYS}\r\n"), 200),
            ("lru_crawler metadump all\r\n".into(), "key=".into(), KEYS as usize),
        ] {
            loaded
                .cache
                .simulation
                .wire(loaded.wires[1])
                .send("delete x\r\n".repeat(100_000).as_bytes());
            assert_eq!(loaded.cache.ask(&request).matches(&expected).count(), count, "{mode:?}");
        }
        assert!(loaded.sum("partition_moves") > moves + 100, "{mode:?}");
    }
}
