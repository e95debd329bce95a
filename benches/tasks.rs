//! Time to start a task on another core: from before the spawn to the task's first clock reading.
//!
//! The methods take turns in short rounds, each with the two CPUs to itself. A ratio is taken
//! within a round, so that a slow spell of the machine touches both of its sides.

use std::future::poll_fn;
use std::process::ExitCode;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use nix::sched::sched_getcpu;
use tessera_cores::runtime::{Builder, Runtime};
use tessera_host::Cpus;

const ROUNDS: usize = 40;
const WARM_UP: usize = 300;
const SAMPLES: usize = 500;
/// Lets the other core finish with one task before the next is timed.
const GAP: Duration = Duration::from_micros(5);

#[derive(Clone, Copy)]
struct CpuPair {
    parent: usize,
    child: usize,
}

/// Gives a round's median in nanoseconds, unless too few tasks started on another CPU.
type Method = fn(CpuPair) -> Option<f64>;

/// Each has a name, and some a target: how many times slower than `spawn` it should be.
const METHODS: [(&str, Method, Option<f64>); 7] = [
    ("spawn", spawn, None),
    ("spawn_detached", spawn_detached, None),
    ("floor: one line to a polling thread", floor, None),
    ("tokio, worker kept awake", |pair| tokio(pair, true), Some(1.0)),
    ("tokio", |pair| tokio(pair, false), Some(1.0)),
    ("spawn, core asleep", spawn_asleep, None),
    ("std::thread", std_thread, Some(20.0)),
];

static DELAY_NS: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
static CHILD_CPU: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));

/// What every child does.
fn record_start(spawned: Instant) {
    let delay = spawned.elapsed();
    CHILD_CPU.store(this_cpu(), Relaxed);
    DELAY_NS.store((delay.as_nanos() as u64).max(1), Release);
}

/// What `start` returns is passed to `finish` once the child has run.
fn median_delay<H>(mut start: impl FnMut(Instant) -> H, finish: impl Fn(H)) -> Option<f64> {
    let mut delays = Vec::with_capacity(SAMPLES);
    for sample in 0..WARM_UP + SAMPLES {
        DELAY_NS.store(0, Relaxed);
        let gap = Instant::now();
        while gap.elapsed() < GAP {}
        let parent_cpu = this_cpu();
        let handle = start(Instant::now());
        while DELAY_NS.load(Acquire) == 0 {
            // The kernel may have queued a new thread behind us.
            if gap.elapsed() > 100 * GAP {
                thread::yield_now();
            }
        }
        if sample >= WARM_UP && CHILD_CPU.load(Relaxed) != parent_cpu {
            delays.push(DELAY_NS.load(Relaxed) as f64);
        }
        finish(handle);
    }
    (delays.len() >= SAMPLES / 10).then(|| quantiles(delays)[1])
}

fn runtime(pair: CpuPair, spin: Duration) -> Runtime {
    Builder::on_cpus([pair.child]).spin(spin).start().unwrap()
}

fn spawn_on(runtime: &Runtime) -> Option<f64> {
    median_delay(|now| runtime.spawner().spawn(async move { record_start(now) }).unwrap(), drop)
}

fn spawn(pair: CpuPair) -> Option<f64> {
    spawn_on(&runtime(pair, Duration::MAX))
}

fn spawn_asleep(pair: CpuPair) -> Option<f64> {
    spawn_on(&runtime(pair, Duration::ZERO))
}

fn spawn_detached(pair: CpuPair) -> Option<f64> {
    let runtime = runtime(pair, Duration::MAX);
    median_delay(
        |now| runtime.spawner().spawn_detached(async move { record_start(now) }).unwrap(),
        drop,
    )
}

/// Tokio lets an idle worker sleep at once. Keeping it awake leaves only the cost of its queue.
fn tokio(pair: CpuPair, keep_awake: bool) -> Option<f64> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).on_thread_start(move || pin([pair.child]));
    if keep_awake {
        builder.global_queue_interval(1).event_interval(u32::MAX);
    }
    let runtime = builder.build().unwrap();
    let yield_forever = poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    let yielding_task = keep_awake.then(|| runtime.spawn(yield_forever));
    let median = median_delay(|now| runtime.spawn(async move { record_start(now) }), drop);
    // With so long an interval, a worker notices the shutdown only when it is idle.
    yielding_task.inspect(|task| task.abort());
    median
}

/// A thread inherits its parent's affinity, so the parent gets both CPUs and the kernel chooses.
fn std_thread(pair: CpuPair) -> Option<f64> {
    pin([pair.parent, pair.child]);
    median_delay(|now| thread::spawn(move || record_start(now)), |child| child.join().unwrap())
}

/// No runtime can be faster than this, and its time includes the clock's, as all others do.
fn floor(pair: CpuPair) -> Option<f64> {
    let epoch = Instant::now();
    let spawned_ns = CachePadded::new(AtomicU64::new(0));
    let is_over = CachePadded::new(AtomicBool::new(false));
    thread::scope(|threads| {
        threads.spawn(|| {
            pin([pair.child]);
            let mut last_ns = 0;
            while !is_over.load(Relaxed) {
                let ns = spawned_ns.load(Relaxed);
                if std::mem::replace(&mut last_ns, ns) != ns {
                    record_start(epoch + Duration::from_nanos(ns));
                }
            }
        });
        let median =
            median_delay(|now| spawned_ns.store((now - epoch).as_nanos() as u64, Relaxed), drop);
        is_over.store(true, Relaxed);
        median
    })
}

fn pin<const N: usize>(cpus: [usize; N]) {
    Cpus::of(cpus).unwrap().confine_this_thread().unwrap();
}

fn this_cpu() -> usize {
    sched_getcpu().unwrap()
}

/// The 10th, 50th and 90th percentile.
fn quantiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 5, 9].map(|tenths| values[values.len() * tenths / 10])
}

fn spread(values: Vec<f64>, decimals: usize) -> String {
    let [low, median, high] = quantiles(values);
    format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
}

fn main() -> ExitCode {
    let cpus = Vec::from_iter(Cpus::of_this_thread().unwrap().iter());
    let [parent, child, ..] = cpus[..] else {
        eprintln!(
            "NOT TESTED: starting a task on another core needs two CPUs; widen the affinity mask"
        );
        return ExitCode::FAILURE;
    };
    let mut rounds = [[None; METHODS.len()]; ROUNDS];
    let mut order = Vec::from_iter(0..METHODS.len());
    for round in &mut rounds {
        fastrand::shuffle(&mut order);
        for &index in &order {
            pin([parent]);
            round[index] = METHODS[index].1(CpuPair { parent, child });
        }
    }

    println!(
        "From CPU {parent} to CPU {child}. Medians of {SAMPLES} starts: their median over the rounds,"
    );
    println!("and their 10th to 90th percentile. The Arachne paper has 217 ns on a Xeon D-1548.\n");
    println!("{:36} {:>6} {:>26} {:>26}", "", "rounds", "ns", "times `spawn`");
    for (index, &(name, _, target)) in METHODS.iter().enumerate() {
        let both = rounds.iter().filter_map(|round| round[index].zip(round[0]));
        let (ns, ratios): (Vec<_>, Vec<_>) = both.map(|(ns, ours)| (ns, ns / ours)).unzip();
        if ns.is_empty() {
            println!("{name:36} NOT TESTED: the kernel kept its children on the parent's CPU");
            continue;
        }
        let (rounds, median_ratio) = (ns.len(), quantiles(ratios.clone())[1]);
        print!("{name:36} {rounds:6} {:>26} {:>26}", spread(ns, 0), spread(ratios, 2));
        if let Some(target) = target {
            let verdict = if median_ratio > target { "met" } else { "MISSED" };
            print!("  target above {target}: {verdict}");
        }
        println!();
    }
    ExitCode::SUCCESS
}
