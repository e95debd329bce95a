//! Instructions per request on the in-memory driver, counted by callgrind, beside the baseline.
//!
//! Unlike time, the count is steady enough to show a change of one percent. It includes the
//! driver's copying, and leaves out the kernel. `-- --save` makes this run the baseline.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, ExitCode};

use tessera_reactor::{Namespace, Options, PartitionMode, Priority, Scheduling, SteeringMode};
use tessera_sim::{Simulation, WireId};

const CONNECTIONS: usize = 16;
const ITEMS: usize = 50_000;
/// Keys asked for in the measured part.
const REQUESTS: usize = 64_000;
const MAX_SCALED_RATIO: f64 = 1.1;
const MAX_BALANCING_RATIO: f64 = 1.03;
const MAX_SCHEDULING_RATIO: f64 = 1.02;
const MAX_PREFIXES_RATIO: f64 = 1.05;
const NAMESPACES: usize = 16;
const PENDING_FLUSHES: usize = 100;
/// What a burst takes in virtual time, so that connection reviews and windows come as often as under load.
const BURST_NS: u64 = 6000;

#[derive(Clone, Copy)]
enum Verb {
    Get,
    Multiget,
    Overwrite,
    /// New keys, into a full cache.
    Insert,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Prefixes {
    None,
    /// Every key is in one of them.
    Namespaces,
    /// The same, and each has a small reserve.
    Reserves,
    /// They are pending, and differ from the keys only in a user's number.
    Flushes,
}

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    verb: Verb,
    /// How many keys each connection has in flight.
    depth: usize,
    reactors: u16,
    items: usize,
    connections: usize,
    mode: PartitionMode,
    /// Without it, requests for other reactors' keys are forwarded.
    borrows: bool,
    /// Each request is answered before the next is sent, so that it has its turns to itself.
    is_sparse: bool,
    /// With `partition.rebalance` and `partition.hot_keys`.
    balances: bool,
    /// With the default `scheduler.policy`, or else with `queue-affinity`.
    schedules: bool,
    /// Of a second listener, which nobody uses.
    priority: Priority,
    /// With the histograms of `metrics.listen`.
    is_timed: bool,
    prefixes: Prefixes,
    /// An earlier workload, and how many times its cost this one may have.
    bound: Option<(&'static str, f64)>,
}

fn workloads() -> Vec<Workload> {
    let plain = |name, verb, depth| Workload {
        name,
        verb,
        depth,
        reactors: 1,
        items: ITEMS,
        connections: CONNECTIONS,
        mode: PartitionMode::SharedNothing,
        borrows: false,
        is_sparse: false,
        balances: true,
        schedules: true,
        priority: Priority::Normal,
        is_timed: false,
        prefixes: Prefixes::None,
        bound: None,
    };
    let get = plain("get, depth 16", Verb::Get, 16);
    let set = plain("set, depth 16", Verb::Overwrite, 16);
    let scaled = |name, base: Workload| Workload {
        name,
        bound: Some((base.name, MAX_SCALED_RATIO)),
        ..base
    };
    let unbalanced =
        |name, base| Workload { name, reactors: 2, balances: false, schedules: false, ..base };
    let balanced = |name, base: Workload| Workload {
        name,
        balances: true,
        bound: Some((base.name, MAX_BALANCING_RATIO)),
        ..base
    };
    let scheduled = |name, base: Workload| Workload {
        name,
        schedules: true,
        bound: Some((base.name, MAX_SCHEDULING_RATIO)),
        ..base
    };
    let shared =
        |name, base| Workload { name, reactors: 2, mode: PartitionMode::SharedEverything, ..base };
    let two_get = unbalanced("get, two reactors, no balancing", get);
    let two_set = unbalanced("set, two reactors, no balancing", set);
    let staying_get = balanced("get, two reactors, no scheduling", two_get);
    let staying_set = balanced("set, two reactors, no scheduling", two_set);
    let staying_lone =
        Workload { name: "get, depth 1, no scheduling", depth: 1, bound: None, ..staying_get };
    let (items, connections) = (10 * ITEMS, 10 * CONNECTIONS);
    let few = |name, verb| Workload {
        reactors: 2,
        connections: 2,
        borrows: true,
        is_sparse: true,
        ..plain(name, verb, 1)
    };
    let many = |name, base| Workload { reactors: 64, connections: 64, ..scaled(name, base) };
    let lone_get = few("lone get, two reactors", Verb::Get);
    let lone_set = few("lone evicting set, two reactors", Verb::Insert);
    let insert = plain("set while evicting, depth 16", Verb::Insert, 16);
    let with = |prefixes, name, base: Workload| Workload {
        name,
        prefixes,
        bound: Some((base.name, MAX_PREFIXES_RATIO)),
        ..base
    };
    vec![
        plain("get, depth 1", Verb::Get, 1),
        get,
        plain("get of 100 keys, per key", Verb::Multiget, 100),
        set,
        insert,
        two_get,
        two_set,
        staying_get,
        staying_set,
        staying_lone,
        scheduled("get, depth 16, two reactors", staying_get),
        scheduled("set, depth 16, two reactors", staying_set),
        scheduled("get, depth 1, two reactors", staying_lone),
        Workload { name: "get, depth 16, with priorities", priority: Priority::High, ..get },
        shared("get, two reactors, shared", get),
        shared("set, two reactors, shared", set),
        Workload { name: "get, depth 16, with metrics", is_timed: true, ..get },
        Workload { name: "get, depth 1, with metrics", is_timed: true, depth: 1, ..get },
        Workload { items, ..scaled("get, ten times the items", get) },
        Workload { items, ..scaled("set, ten times the items", set) },
        Workload { connections, ..scaled("get, ten times the connections", get) },
        Workload { connections, ..scaled("set, ten times the connections", set) },
        Workload { name: "get, two reactors, borrowing", reactors: 2, borrows: true, ..get },
        Workload { name: "set, two reactors, borrowing", reactors: 2, borrows: true, ..set },
        lone_get,
        many("lone get, 64 reactors", lone_get),
        lone_set,
        many("lone evicting set, 64 reactors", lone_set),
        with(Prefixes::Namespaces, "get, 16 namespaces", get),
        with(Prefixes::Namespaces, "set, 16 namespaces", set),
        with(Prefixes::Namespaces, "evicting set, 16 namespaces", insert),
        with(Prefixes::Reserves, "evicting set, 16 reserves", insert),
        with(Prefixes::Flushes, "get, 100 pending flushes", get),
        with(Prefixes::Flushes, "set, 100 pending flushes", set),
        with(Prefixes::Flushes, "evicting set, 100 pending flushes", insert),
    ]
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, flag, number] = &arguments[..]
        && flag == "--workload"
    {
        run(workloads()[number.parse::<usize>().expect("a workload's number")]);
        return ExitCode::SUCCESS;
    }
    compare(arguments.iter().any(|argument| argument == "--save")).map_or_else(
        |problem| {
            eprintln!("{problem}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare(save: bool) -> Result<(), Box<dyn std::error::Error>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/instructions.txt");
    let (baseline, mut saved) = (std::fs::read_to_string(&path)?, String::new());
    println!("{:34}{:>8}{:>10}{:>9}", "Instructions per request", "now", "baseline", "change");
    let (mut counts, mut all_met) = (HashMap::new(), true);
    for (number, Workload { name, bound, .. }) in workloads().into_iter().enumerate() {
        let now = count(number)? as f64 / REQUESTS as f64;
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(": ")?.parse::<f64>().ok();
        match baseline.lines().find_map(value) {
            Some(old) => print!("{name:34}{now:8.0}{old:10.0}{:+8.1}%", (now / old - 1.0) * 100.0),
            None => print!("{name:34}{now:8.0}{:>10}{:9}", "none", ""),
        }
        if let Some((base, at_most)) = bound {
            let ratio = now / counts[base];
            print!("  {ratio:.3} times \"{base}\", at most {at_most}");
            all_met &= ratio <= at_most;
        }
        println!();
        counts.insert(name, now);
        saved += &format!("{name}: {now:.1}\n");
    }
    if save {
        std::fs::write(path, saved)?;
    }
    if all_met { Ok(()) } else { Err("A target was missed.".into()) }
}

fn count(workload: usize) -> Result<u64, Box<dyn std::error::Error>> {
    let profile = tempfile::NamedTempFile::new()?;
    let status = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", "--toggle-collect=*instructions::measured*"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(std::env::current_exe()?)
        .args(["--workload", &workload.to_string()])
        .status()
        .map_err(|cause| format!("cannot run valgrind, which this benchmark needs: {cause}"))?;
    let profile = std::fs::read_to_string(profile.path())?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok());
    Ok(total.filter(|&total| total > 0 && status.success()).ok_or("callgrind counted nothing")?)
}

fn run(workload: Workload) {
    let Workload { verb, depth, reactors, items, connections, mode, balances, .. } = workload;
    // Sixty-four reactors need more memory, and so more items to fill it.
    let (memory_bytes, items) = match (verb, workload.is_sparse) {
        (Verb::Insert, true) => (128 << 20, 12 * items),
        (Verb::Insert, false) => (8 << 20, items),
        _ => (1 << 30, items),
    };
    let mut simulation = Simulation::new(Options {
        memory_bytes,
        reactor_groups: mode.groups(reactors, 1),
        steering: if workload.borrows { SteeringMode::Adaptive } else { SteeringMode::Eventfd },
        // So that owners go on lending, however busy they are.
        oversubscribed: workload.borrows,
        rebalance: balances,
        hot_keys: balances,
        scheduling: match workload.schedules {
            true => {
                let nearest_reactors = (0..reactors.max(2)).map(|one| vec![one]).collect();
                Scheduling { nearest_reactors, ..Scheduling::default() }
            }
            false => tessera_sim::in_rotation(),
        },
        listeners: tessera_sim::listeners(workload.priority),
        is_timed: workload.is_timed,
        namespaces: match workload.prefixes {
            Prefixes::Namespaces => namespaces(0),
            Prefixes::Reserves => namespaces(memory_bytes / 8 / NAMESPACES),
            Prefixes::None | Prefixes::Flushes => Vec::new(),
        },
        ..tessera_sim::options(reactors)
    });
    let wires: Vec<_> = (0..connections as u32)
        .map(|number| simulation.connect_to(0, Some(number % u32::from(reactors))))
        .collect();
    let value = "v".repeat(200);
    let key = |number: usize| {
        let prefix = match workload.prefixes {
            Prefixes::None => String::new(),
            Prefixes::Namespaces | Prefixes::Reserves => format!("app{}:", number % NAMESPACES),
            Prefixes::Flushes => format!("user:{}:", 2 * (number % 5000)),
        };
        format!("{prefix}{number:0width$}", width = 30 - prefix.len())
    };
    let set = |number: usize| format!("set {} 0 0 200\r\n{value}\r\n", key(number));
    simulation.wire(wires[0]).send((0..items).map(set).collect::<String>().as_bytes());
    simulation.settle();
    if workload.prefixes == Prefixes::Flushes {
        // The first few are swept at once. The rest wait for the next second, which never comes.
        let mut users = fastrand::Rng::with_seed(1);
        for round in 0..PENDING_FLUSHES + 10 {
            let flush = format!("flush_prefix user:{}:\r\n", 2 * users.usize(..5000) + 1);
            let sets: String = (0..items / 20).take_while(|_| round < 10).map(set).collect();
            simulation.wire(wires[0]).send((flush + &sets).as_bytes());
            simulation.settle();
        }
    }
    simulation.wire(wires[0]).replies.clear();

    let (mut rng, mut new_keys) = (fastrand::Rng::with_seed(1), items..);
    let mut request = || match verb {
        Verb::Get => format!("get {}\r\n", key(rng.usize(..items))),
        Verb::Multiget => format!(" {:030}", rng.usize(..items)),
        Verb::Overwrite => set(rng.usize(..items)),
        Verb::Insert => set(new_keys.next().expect("numbers do not run out")),
    };
    let mut reply_bytes = 0;
    for _ in 0..REQUESTS / depth / connections {
        for &wire in &wires {
            let burst: String = (0..depth).map(|_| request()).collect();
            let burst =
                if matches!(verb, Verb::Multiget) { format!("get{burst}\r\n") } else { burst };
            simulation.wire(wire).send(burst.as_bytes());
            if workload.is_sparse {
                simulation.now_ns += BURST_NS;
                settle_measuring_turns(&mut simulation);
            }
        }
        if !workload.is_sparse {
            simulation.now_ns += BURST_NS * connections as u64;
            measured(&mut simulation);
        }
        let mut read = |wire: &WireId| simulation.wire(*wire).replies.drain(..).len();
        reply_bytes += wires.iter().map(&mut read).sum::<usize>();
    }
    let expected = match verb {
        Verb::Get => 251.0,
        Verb::Multiget => 246.05,
        Verb::Overwrite | Verb::Insert => 8.0,
    };
    assert_eq!(reply_bytes as f64 / REQUESTS as f64, expected, "not all were hits, or stored");
    if workload.prefixes == Prefixes::Flushes {
        simulation.wire(wires[0]).send(b"stats\r\n");
        simulation.settle();
        let stats = String::from_utf8_lossy(&simulation.wire(wires[0]).replies);
        let pending =
            stats.lines().find_map(|line| line.strip_prefix("STAT prefix_flushes_pending "));
        assert!(
            pending.and_then(|count| count.parse().ok()) >= Some(PENDING_FLUSHES),
            "{pending:?}"
        );
    }
}

fn namespaces(reserve_bytes: usize) -> Vec<Namespace> {
    let prefixes = (0..NAMESPACES).map(|number| format!("app{number}:"));
    prefixes.map(|prefix| Namespace { prefix: prefix.as_bytes().into(), reserve_bytes }).collect()
}

/// Finding the reactor that has work is the kernel's job, and would grow with their number here.
fn settle_measuring_turns(simulation: &mut Simulation) {
    while let Some(reactor) = (0..simulation.reactors()).find(|&one| simulation.is_runnable(one)) {
        measured_turn(simulation, reactor);
        simulation.now_ns += 1000;
    }
}

#[inline(never)]
fn measured_turn(simulation: &mut Simulation, reactor: usize) {
    simulation.turn(reactor, |bytes| bytes);
}

#[inline(never)]
fn measured(simulation: &mut Simulation) {
    simulation.settle();
}
