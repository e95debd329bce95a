//! Time to start a task on another core: from before the spawn to the task's first clock reading.
//!
//! Contenders take turns in short rounds, each with the two CPUs to itself. A ratio is taken within
//! a round, so that a slow spell of the machine touches both of its sides.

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
struct Pair {
    parent: usize,
    child: usize,
}

/// Gives a round's median in nanoseconds, unless too few tasks started on another CPU.
type Contender = fn(Pair) -> Option<f64>;

const CONTENDERS: [(&str, Contender); 7] = [
    ("spawn", spawn),
    ("spawn_detached", spawn_detached),
    ("floor: one line to a polling thread", floor),
    ("tokio, worker kept awake", |pair| tokio(pair, true)),
    ("tokio", |pair| tokio(pair, false)),
    ("spawn, core asleep", spawn_asleep),
    ("std::thread", std_thread),
];

static DELAY_NS: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
static CHILD_CPU: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));

/// What every child does.
fn arrive(spawned: Instant) {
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

fn runtime(pair: Pair, spin: Duration) -> Runtime {
    Builder::on_cpus([pair.child]).spin(spin).start().unwrap()
}

fn spawn_on(runtime: &Runtime) -> Option<f64> {
    median_delay(|now| runtime.spawner().spawn(async move { arrive(now) }).unwrap(), drop)
}

fn spawn(pair: Pair) -> Option<f64> {
    spawn_on(&runtime(pair, Duration::MAX))
}

fn spawn_asleep(pair: Pair) -> Option<f64> {
    spawn_on(&runtime(pair, Duration::ZERO))
}

fn spawn_detached(pair: Pair) -> Option<f64> {
    let runtime = runtime(pair, Duration::MAX);
    median_delay(|now| runtime.spawner().spawn_detached(async move { arrive(now) }).unwrap(), drop)
}

/// Tokio lets an idle worker sleep at once. Keeping it awake leaves only the cost of its queue.
fn tokio(pair: Pair, keep_awake: bool) -> Option<f64> {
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
    let keeper = keep_awake.then(|| runtime.spawn(yield_forever));
    let median = median_delay(|now| runtime.spawn(async move { arrive(now) }), drop);
    // With so long an interval, a worker notices the shutdown only when it is idle.
    keeper.inspect(|keeper| keeper.abort());
    median
}

/// A thread inherits its parent's affinity, so the parent gets both CPUs and the kernel chooses.
fn std_thread(pair: Pair) -> Option<f64> {
    pin([pair.parent, pair.child]);
    median_delay(|now| thread::spawn(move || arrive(now)), |child| child.join().unwrap())
}

/// No runtime can be faster than this, and its time includes the clock's, as all others do.
fn floor(pair: Pair) -> Option<f64> {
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
                    arrive(epoch + Duration::from_nanos(ns));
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
    let mut rounds = [[None; CONTENDERS.len()]; ROUNDS];
    let mut order = Vec::from_iter(0..CONTENDERS.len());
    for round in &mut rounds {
        fastrand::shuffle(&mut order);
        for &index in &order {
            pin([parent]);
            round[index] = CONTENDERS[index].1(Pair { parent, child });
        }
    }

    println!(
        "From CPU {parent} to CPU {child}. Medians of {SAMPLES} starts: their median over the rounds,"
    );
    println!("and their 10th to 90th percentile. The Arachne paper has 217 ns on a Xeon D-1548.\n");
    println!("{:36} {:>6} {:>26} {:>26}", "", "rounds", "ns", "times `spawn`");
    for (index, (name, _)) in CONTENDERS.iter().enumerate() {
        let both = rounds.iter().filter_map(|round| round[index].zip(round[0]));
        let (ns, ratios): (Vec<_>, Vec<_>) = both.map(|(ns, ours)| (ns, ns / ours)).unzip();
        match ns.len() {
            0 => println!("{name:36} NOT TESTED: the kernel kept its children on the parent's CPU"),
            rounds => {
                println!("{name:36} {rounds:6} {:>26} {:>26}", spread(ns, 0), spread(ratios, 2))
            }
        }
    }
    ExitCode::SUCCESS
}
