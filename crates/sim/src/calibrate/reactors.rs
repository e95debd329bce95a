//! The reactors' own work. Real ones take turns on one CPU, under loads that differ in one thing.

use std::sync::Arc;
use std::time::Instant;

use tessera_load::Keys;
use tessera_reactor::{Options, PartitionMode};
use tessera_store::Hasher;

use crate::clients::RequestGenerator;
use crate::{Costs, Simulation, Traffic};

const KEY_BYTES: u32 = 30;
const CONNECTIONS: usize = 16;
const DEPTH: usize = 16;
const REQUESTS: usize = 1 << 15;
const LONE_REQUESTS: usize = 1 << 11;
const IDLE_REACTORS: u16 = 17;
/// About half of what an item takes.
const MEMORY_PER_ITEM_WHEN_FULL: usize = 128;

pub(super) struct Testbeds {
    one: Testbed,
    /// Loaded with keys that the other reactor owns.
    two: Testbed,
    shared: Testbed,
    /// Loaded with keys that it has never seen.
    full: Testbed,
    many: Simulation,
}

struct Testbed {
    simulation: Simulation,
    keys: Keys,
}

#[derive(Clone, Copy)]
struct Load {
    connections: usize,
    depth: usize,
    set_share: f64,
    bursts: usize,
}

const DEEP: Load = Load {
    connections: CONNECTIONS,
    depth: DEPTH,
    set_share: 0.0,
    bursts: REQUESTS / CONNECTIONS / DEPTH,
};
const SHALLOW: Load = Load { depth: 1, bursts: REQUESTS / CONNECTIONS, ..DEEP };
const LONE: Load = Load { connections: 1, depth: 1, bursts: LONE_REQUESTS, ..DEEP };

impl Testbeds {
    pub fn new(items: u64) -> Self {
        let steady =
            Options { rebalance: false, scheduling: crate::in_rotation(), ..crate::options(2) };
        let (hasher, partitions) = (Hasher::new(steady.hash_seed), steady.partitions);
        let is_foreign = |id: &u64| {
            let key = format!("{id:0width$}", width = KEY_BYTES as usize);
            hasher.hash(key.as_bytes()).partition(partitions).0 % 2 == 1
        };
        let keys = Keys::Among(Arc::new((0..items).filter(is_foreign).collect()));
        let reactor_groups = PartitionMode::SharedEverything.groups(2, 2);
        let small = Some((items as usize * MEMORY_PER_ITEM_WHEN_FULL).max(4 << 20));
        Self {
            full: Testbed {
                keys: Keys::Uniform { count: 1 << 40 },
                ..Testbed::with_memory(crate::options(1), items, small)
            },
            one: Testbed::new(crate::options(1), items),
            shared: Testbed::new(Options { reactor_groups, ..steady.clone() }, items),
            two: Testbed { keys, ..Testbed::new(steady, items) },
            many: Simulation::new(crate::options(IDLE_REACTORS)),
        }
    }

    pub fn measure(&mut self, costs: &mut Costs) {
        costs.turn = idle_turn_ns(&mut self.one.simulation);
        costs.peer = (idle_turn_ns(&mut self.many) - costs.turn) / f64::from(IDLE_REACTORS - 1);

        let [deep, shallow, lone] = [DEEP, SHALLOW, LONE].map(|load| self.one.play(load, None)[0]);
        costs.connection = ((shallow - deep) / (1.0 - 1.0 / DEPTH as f64)).max(0.0);
        let overhead = costs.connection / DEPTH as f64;
        costs.get = deep - overhead;
        costs.first_lookup = lone - costs.turn - costs.connection - costs.get;
        costs.set = self.one.play(Load { set_share: 1.0, ..DEEP }, None)[0] - overhead;

        let freed_kib =
            |full: &Testbed| full.simulation.drivers[0].reactor.work().freed_bytes >> 10;
        let kib_before = freed_kib(&self.full);
        let evicting = self.full.play(Load { set_share: 1.0, ..DEEP }, None)[0] - overhead;
        let kib_per_set = (freed_kib(&self.full) - kib_before).max(1) as f64 / REQUESTS as f64;
        costs.eviction_kib = (evicting - costs.set) / kib_per_set;

        let [origin, owner] = self.two.play(DEEP, None);
        (costs.forward, costs.serve) = (origin - overhead, owner);
        // The origin has two turns for each, and the owner one.
        let lone_steered: f64 = self.two.play(LONE, None).iter().sum();
        let known = 2.0 * costs.turn + 3.0 * costs.peer + (origin + owner - deep);
        costs.ring_hop = lone_steered - lone - known;
        let hot = Keys::Uniform { count: 3 };
        costs.copy_read = self.two.play(DEEP, Some(hot))[0] - overhead;

        // Sixteen jobs at random meet about ten of sixteen partitions.
        let locks_per_job = 10.3 / 16.0;
        costs.lock = (self.shared.play(DEEP, None)[0] - deep) / locks_per_job;
    }
}

impl Testbed {
    fn new(options: Options, items: u64) -> Self {
        Self::with_memory(options, items, None)
    }

    /// Without a limit, it holds all the items.
    fn with_memory(options: Options, items: u64, memory_bytes: Option<usize>) -> Self {
        let keys = Keys::Uniform { count: items };
        let traffic = traffic(keys.clone(), DEEP);
        let memory_bytes = memory_bytes.unwrap_or(traffic.memory_bytes() as usize);
        let mut simulation = Simulation::new(Options { memory_bytes, ..options });
        (0..CONNECTIONS * simulation.reactors()).for_each(|_| _ = simulation.connect());
        RequestGenerator::new(traffic, 0).fill(&mut simulation);
        Self { simulation, keys }
    }

    /// Sends to the first reactor. Gives each reactor's time per request.
    fn play(&mut self, load: Load, keys: Option<Keys>) -> [f64; 2] {
        let (simulation, mut spent_ns) = (&mut self.simulation, [0.0; 2]);
        // A new second, so that what was hot in an earlier load cools.
        simulation.pass(std::time::Duration::from_secs(2));
        let keys = keys.unwrap_or_else(|| self.keys.clone());
        let mut generator = RequestGenerator::new(traffic(keys, load), simulation.now_ns);
        let (reactors, clock_ns) = (simulation.reactors(), clock_ns());
        for _ in 0..load.bursts {
            for wire in simulation.wires.iter_mut().step_by(reactors).take(load.connections) {
                generator.send_burst(wire);
            }
            while let Some(reactor) = (0..reactors).rev().find(|&one| simulation.is_runnable(one)) {
                let started = Instant::now();
                simulation.turn(reactor, |bytes| bytes);
                spent_ns[reactor] += started.elapsed().as_nanos() as f64 - clock_ns;
            }
        }
        spent_ns.map(|ns| ns / (load.bursts * load.connections * load.depth) as f64)
    }
}

fn traffic(keys: Keys, Load { depth, set_share, .. }: Load) -> Traffic {
    Traffic { keys, key_bytes: KEY_BYTES, value_bytes: 200, set_share, depth }
}

fn idle_turn_ns(simulation: &mut Simulation) -> f64 {
    const TURNS: u32 = 4096;
    let started = Instant::now();
    (0..TURNS).for_each(|_| simulation.turn(0, |bytes| bytes));
    started.elapsed().as_nanos() as f64 / f64::from(TURNS)
}

/// What timing adds to a turn.
fn clock_ns() -> f64 {
    (0..100).map(|_| Instant::now().elapsed().as_nanos()).min().unwrap_or(0) as f64
}
