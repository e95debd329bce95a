//! What steering costs: two reactors that poll the in-memory driver, beside a bare ring.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use rtrb::{Consumer, Producer, RingBuffer};
use tessera_load::Spread;
use tessera_load::report::{Table, number, text};
use tessera_reactor::Options;
use tessera_sim::{Simulation, StandaloneReactor};
use tessera_store::Hasher;

use crate::report::Report;
use crate::{Bench, ITEMS, Result, pin};

pub const BATCH: usize = 32;
/// For each reactor, in one round.
const BATCHES: usize = 8192;
/// Each has one batch in flight, which keeps both reactors in work.
pub const CONNECTIONS: usize = 8;
const KEY_BYTES: usize = crate::KEY_BYTES as usize;
const REQUEST_BYTES: usize = "get \r\n".len() + KEY_BYTES;
const REPLY_BYTES: usize = "VALUE  0 200\r\n\r\nEND\r\n".len() + KEY_BYTES + 200;

pub fn measure(bench: &Bench) -> Result<Report> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let [mut one, mut two] = [1, 2].map(|reactors| filled(tessera_sim::options(reactors)));
    let scheduling = tessera_sim::in_rotation();
    let mut adaptive = filled(Options { scheduling, ..tessera_sim::spinning(2) });
    let (owned, mut rounds) = (owned_by_two(), Vec::new());
    for _ in 0..bench.rounds() {
        let mut in_lockstep = |shift: usize| {
            let requests_text = |reactor: usize| {
                let keys: &Vec<_> = &owned[(reactor + shift) % 2];
                requests_text(|| keys[fastrand::usize(..keys.len())])
            };
            let before = two[0].work().forwarded;
            let workers =
                two.iter_mut().enumerate().map(|(n, one)| serve(one, requests_text(n), 1, None));
            let ns = ns_per_request(cpus, Coupling::Lockstep, workers.collect());
            assert_eq!(
                two[0].work().forwarded > before,
                shift > 0,
                "the owners are not as assumed"
            );
            ns
        };
        let (local, steered) = (in_lockstep(0)?, in_lockstep(1)?);
        let ring = ns_per_request(cpus, Coupling::Lockstep, bare_rings().map(exchange).into())?;
        let alone = uniform_ns_per_request(cpus, &mut one)?;
        let together = uniform_ns_per_request(cpus, &mut two)?;
        let by_default = adaptive_ns_per_request(cpus, &mut adaptive)?;
        let [gain, default_gain] = [together, by_default].map(|ns| 2.0 * alone / ns);
        rounds.push([local, steered, ring, (steered - local) / ring, gain, default_gain]);
    }
    let spreads = std::array::from_fn(|at| Spread::of(rounds.iter().map(|round| round[at])));
    let [Some(local), Some(steered), Some(ring), Some(extra), Some(gain), Some(default_gain)] =
        spreads
    else {
        return Err("no round took any time".into());
    };
    let (mut report, mut table) = (Report::default(), Table::new(["Without sockets", "Result"]));
    for (name, ns) in [
        ("CPU for a get of the reactor's own key", local),
        ("CPU for a get that is steered to the other reactor", steered),
        ("CPU for passing the same bytes over a bare ring", ring),
    ] {
        let [low, median, high] = [ns.low, ns.median, ns.high].map(number);
        table.push([name, &format!("{median} ns ({low}-{high})")]);
    }
    table.push(["The extra CPU of a steered get, against the bare ring's", &text::times(extra)]);
    table.push(["Throughput of two reactors that only steer, against one", &text::times(gain)]);
    table.push(["The same by default, when they may also borrow", &text::times(default_gain)]);
    report.target(
        "the default has at least 0.97 times the throughput of steering alone",
        default_gain.median >= 0.97 * gain.median,
    );
    report.target("steering adds at most twice the bare ring's time", extra.median <= 2.0);
    report.target("two reactors have at least 1.5 times the throughput of one", gain.median >= 1.5);
    report.table("steering", table, Vec::new());
    Ok(report)
}

/// Reactors that hold the standard items.
pub fn filled(options: Options) -> Vec<StandaloneReactor> {
    let mut simulation = Simulation::new(Options { memory_bytes: 1 << 30, ..options });
    let wires: Vec<_> =
        (0..CONNECTIONS * simulation.reactors()).map(|_| simulation.connect()).collect();
    for id in 0..ITEMS {
        let set = format!("set {id:0KEY_BYTES$} 0 0 200 noreply\r\n{id:0200}\r\n");
        simulation.wire(wires[0]).send(set.as_bytes());
    }
    simulation.into_standalone()
}

/// The numbers of the items that each of two reactors owns.
fn owned_by_two() -> [Vec<u64>; 2] {
    let Options { hash_seed, partitions, .. } = tessera_sim::options(2);
    let hasher = Hasher::new(hash_seed);
    let partition = |id| hasher.hash(format!("{id:0KEY_BYTES$}").as_bytes()).partition(partitions);
    (0..ITEMS).partition(|&id| partition(id).0 % 2 == 0).into()
}

/// CPU time of all reactors, with every connection asking for any key.
pub fn uniform_ns_per_request(cpus: [usize; 2], reactors: &mut [StandaloneReactor]) -> Result<f64> {
    let worker = |reactor| serve(reactor, uniform_requests_text(), CONNECTIONS, None);
    ns_per_request(cpus, Coupling::Free, reactors.iter_mut().map(worker).collect())
}

/// The same with a running clock, without which an owner would never decide whether to lend.
fn adaptive_ns_per_request(cpus: [usize; 2], reactors: &mut [StandaloneReactor]) -> Result<f64> {
    let texts = Vec::from_iter(reactors.iter().map(|_| uniform_requests_text()));
    let latest_ns = reactors.iter().map(|one| one.now_ns).max().unwrap_or(0);
    let origin = Instant::now().checked_sub(Duration::from_nanos(latest_ns));
    let worker = |(reactor, text)| serve(reactor, text, CONNECTIONS, origin);
    ns_per_request(cpus, Coupling::Free, reactors.iter_mut().zip(texts).map(worker).collect())
}

fn uniform_requests_text() -> String {
    requests_text(|| fastrand::u64(..ITEMS))
}

fn requests_text(mut id: impl FnMut() -> u64) -> String {
    (0..BATCHES * BATCH).map(|_| format!("get {:0KEY_BYTES$}\r\n", id())).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Coupling {
    Free,
    /// Neither thread gets far ahead. Where one sends a batch a turn and the other does its work,
    /// the one in the lead would keep the other busy, and its own waiting would count as cost.
    Lockstep,
}

/// One thread's batches.
struct Progress {
    sent: usize,
    answered: usize,
    /// It sends no more than this.
    limit: usize,
}

impl Progress {
    fn may_send(&self) -> bool {
        self.sent < self.limit && self.sent - self.answered < CONNECTIONS
    }
}

/// CPU time of all threads. Each repeats its step, and the clock stops when the first is through.
fn ns_per_request<S: FnMut(&mut Progress) + Send>(
    cpus: [usize; 2],
    coupling: Coupling,
    steps: Vec<S>,
) -> Result<f64> {
    let sent = &[(); 2].map(|()| CachePadded::new(AtomicUsize::new(0)));
    let (start, is_over) = (&Barrier::new(steps.len()), &AtomicBool::new(false));
    let unfinished = &AtomicUsize::new(steps.len());
    let run = |step: &mut dyn FnMut(&mut Progress), thread: usize| {
        let pinned = pin(&[cpus[thread]]);
        let mut progress = Progress { sent: 0, answered: 0, limit: BATCHES };
        start.wait();
        let started = Instant::now();
        while progress.answered < BATCHES && !is_over.load(Relaxed) {
            if coupling == Coupling::Lockstep {
                sent[thread].store(progress.sent, Relaxed);
                progress.limit = BATCHES.min(sent[1 - thread].load(Relaxed) + CONNECTIONS);
            }
            step(&mut progress);
        }
        let result = (started.elapsed().as_nanos() as f64, (progress.answered * BATCH) as f64);
        is_over.store(true, Relaxed);
        progress.limit = 0;
        while progress.answered < progress.sent {
            step(&mut progress);
        }
        unfinished.fetch_sub(1, Relaxed);
        while unfinished.load(Relaxed) > 0 {
            step(&mut progress);
        }
        pinned.ok().map(|()| result)
    };
    let results = std::thread::scope(|threads| {
        let spawn = |(thread, mut step): (_, S)| threads.spawn(move || run(&mut step, thread));
        let workers: Vec<_> = steps.into_iter().enumerate().map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().ok()?).collect::<Option<Vec<_>>>()
    });
    let (ns, requests): (Vec<_>, Vec<_>) = results.ok_or("cannot pin")?.into_iter().unzip();
    Ok(ns.iter().sum::<f64>() / requests.iter().sum::<f64>())
}

fn serve(
    reactor: &mut StandaloneReactor,
    requests_text: String,
    batches_per_turn: usize,
    clock_origin: Option<Instant>,
) -> impl FnMut(&mut Progress) + Send {
    move |progress| {
        for _ in 0..batches_per_turn {
            if progress.may_send() {
                let start = progress.sent * BATCH * REQUEST_BYTES;
                let batch = &requests_text.as_bytes()[start..][..BATCH * REQUEST_BYTES];
                reactor.wires[progress.sent % CONNECTIONS].send(batch);
                progress.sent += 1;
            }
        }
        if let Some(origin) = clock_origin {
            reactor.now_ns = origin.elapsed().as_nanos() as u64;
        }
        reactor.turn();
        loop {
            let replies = &mut reactor.wires[progress.answered % CONNECTIONS].replies;
            assert!(replies.len().is_multiple_of(REPLY_BYTES), "a get missed");
            if replies.len() < BATCH * REPLY_BYTES {
                break;
            }
            replies.clear();
            progress.answered += 1;
        }
    }
}

/// One thread's ends of four rings, which carry the same bytes as a get's key and reply.
struct Rings {
    keys_out: Producer<[u8; KEY_BYTES]>,
    keys_in: Consumer<[u8; KEY_BYTES]>,
    replies_out: Producer<[u8; REPLY_BYTES]>,
    replies_in: Consumer<[u8; REPLY_BYTES]>,
}

fn bare_rings() -> [Rings; 2] {
    let [keys_there, keys_back] = [(); 2].map(|()| RingBuffer::new(CONNECTIONS * BATCH));
    let [replies_there, replies_back] = [(); 2].map(|()| RingBuffer::new(CONNECTIONS * BATCH));
    let ends = |keys_out, keys_in, replies_out, replies_in| Rings {
        keys_out,
        keys_in,
        replies_out,
        replies_in,
    };
    [
        ends(keys_there.0, keys_back.1, replies_there.0, replies_back.1),
        ends(keys_back.0, keys_there.1, replies_back.0, replies_there.1),
    ]
}

fn exchange(mut rings: Rings) -> impl FnMut(&mut Progress) + Send {
    let (mut keys, mut replies) = ([[1; KEY_BYTES]; BATCH], [[2; REPLY_BYTES]; BATCH]);
    move |progress| {
        if progress.may_send() {
            rings.keys_out.push_entire_slice(black_box(&keys)).expect("there is room");
            progress.sent += 1;
        }
        while rings.keys_in.pop_entire_slice(black_box(&mut keys)).is_ok() {
            rings.replies_out.push_entire_slice(black_box(&replies)).expect("there is room");
        }
        while rings.replies_in.pop_entire_slice(black_box(&mut replies)).is_ok() {
            progress.answered += 1;
        }
    }
}
