//! Instructions per request on the in-memory driver, counted by callgrind, beside the baseline.
//!
//! Unlike time, the count is steady enough to show a change of one percent. It includes the
//! driver's copying, and leaves out the kernel. `-- --save` makes this run the baseline.

use std::path::Path;
use std::process::{Command, ExitCode};

use tessera_reactor::Options;
use tessera_sim::{Simulation, WireId};

const CONNECTIONS: usize = 16;
const ITEMS: usize = 50_000;
/// Keys asked for in the measured part.
const REQUESTS: usize = 64_000;

#[derive(Clone, Copy)]
enum Verb {
    Get,
    Multiget,
    Overwrite,
    /// New keys, into a full cache.
    Insert,
}

/// Name, reactors, what is asked, and how many keys each connection has in flight.
const WORKLOADS: &[(&str, u16, Verb, usize)] = &[
    ("get, depth 1", 1, Verb::Get, 1),
    ("get, depth 16", 1, Verb::Get, 16),
    ("get of 100 keys, per key", 1, Verb::Multiget, 100),
    ("set, depth 16", 1, Verb::Overwrite, 16),
    ("set while evicting, depth 16", 1, Verb::Insert, 16),
    ("get, depth 16, two reactors", 2, Verb::Get, 16),
    ("set, depth 16, two reactors", 2, Verb::Overwrite, 16),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, flag, number] = &arguments[..]
        && flag == "--workload"
    {
        run(number.parse().expect("a workload's number"));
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
    println!("{:32}{:>8}{:>10}{:>9}", "Instructions per request", "now", "baseline", "change");
    for (number, (name, ..)) in WORKLOADS.iter().enumerate() {
        let now = count(number)? as f64 / REQUESTS as f64;
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(": ")?.parse::<f64>().ok();
        match baseline.lines().find_map(value) {
            Some(old) => {
                println!("{name:32}{now:8.0}{old:10.0}{:+8.1}%", (now / old - 1.0) * 100.0)
            }
            None => println!("{name:32}{now:8.0}{:>10}", "none"),
        }
        saved += &format!("{name}: {now:.1}\n");
    }
    Ok(if save { std::fs::write(path, saved) } else { Ok(()) }?)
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

fn run(workload: usize) {
    let (_, reactors, verb, depth) = WORKLOADS[workload];
    let memory_bytes = if matches!(verb, Verb::Insert) { 8 << 20 } else { 1 << 30 };
    let mut simulation =
        Simulation::new(Options { memory_bytes, ..tessera_sim::options(reactors) });
    let wires: Vec<_> = (0..CONNECTIONS).map(|_| simulation.connect()).collect();
    let set = |key: usize| format!("set {key:030} 0 0 200\r\n{key:0200}\r\n");
    simulation.wire(wires[0]).send((0..ITEMS).map(set).collect::<String>().as_bytes());
    simulation.settle();
    simulation.wire(wires[0]).replies.clear();

    let (mut rng, mut new_keys) = (fastrand::Rng::with_seed(1), ITEMS..);
    let mut request = || match verb {
        Verb::Get => format!("get {:030}\r\n", rng.usize(..ITEMS)),
        Verb::Multiget => format!(" {:030}", rng.usize(..ITEMS)),
        Verb::Overwrite => set(rng.usize(..ITEMS)),
        Verb::Insert => set(new_keys.next().expect("numbers do not run out")),
    };
    let mut reply_bytes = 0;
    for _ in 0..REQUESTS / depth / CONNECTIONS {
        for &wire in &wires {
            let burst: String = (0..depth).map(|_| request()).collect();
            let burst =
                if matches!(verb, Verb::Multiget) { format!("get{burst}\r\n") } else { burst };
            simulation.wire(wire).send(burst.as_bytes());
        }
        measured(&mut simulation);
        let mut read = |wire: &WireId| simulation.wire(*wire).replies.drain(..).len();
        reply_bytes += wires.iter().map(&mut read).sum::<usize>();
    }
    let expected = match verb {
        Verb::Get => 251.0,
        Verb::Multiget => 246.05,
        Verb::Overwrite | Verb::Insert => 8.0,
    };
    assert_eq!(reply_bytes as f64 / REQUESTS as f64, expected, "not all were hits, or stored");
}

#[inline(never)]
fn measured(simulation: &mut Simulation) {
    simulation.settle();
}
