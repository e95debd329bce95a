//! What steering costs: two reactors that poll the in-memory driver, beside a bare ring.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use crossbeam::utils::CachePadded;
use rtrb::{Consumer, Producer, RingBuffer};
use tessera_load::Spread;
use tessera_load::report::{Table, number, text};
use tessera_reactor::Options;
use tessera_sim::{Detached, Simulation};
use tessera_store::Hasher;

use crate::findings::Findings;
use crate::{Bench, ITEMS, Result, pin};

const BATCH: usize = 32;
/// For each reactor, in one round.
const BATCHES: usize = 8192;
/// Each has one batch in flight, which keeps both reactors in work.
const CONNECTIONS: usize = 8;
const KEY_BYTES: usize = crate::KEY_BYTES as usize;
const REQUEST_BYTES: usize = "get \r\n".len() + KEY_BYTES;
const REPLY_BYTES: usize = "VALUE  0 200\r\n\r\nEND\r\n".len() + KEY_BYTES + 200;

pub fn measure(bench: &Bench) -> Result<Findings> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let ((mut one, _), (mut two, owned)) = (filled(1), filled(2));
    let (all, mut rng) = (owned.concat(), fastrand::Rng::with_seed(1));
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds() {
        let mut gets = |reactors: &mut [Detached], keys: [&[u64]; 2], batches_per_turn, pace| {
            let script = |keys: &[u64]| {
                let ids = (0..BATCHES * BATCH).map(|_| keys[rng.usize(..keys.len())]);
                ids.map(|id| format!("get {id:0KEY_BYTES$}\r\n")).collect::<String>()
            };
            let players = reactors.iter_mut().zip(keys.map(script));
            ns_per_request(
                cpus,
                pace,
                players.map(|(reactor, script)| serve(reactor, script, batches_per_turn)).collect(),
            )
        };
        let local = gets(&mut two, [&owned[0], &owned[1]], 1, Pace::InStep)?;
        let steered = gets(&mut two, [&owned[1], &owned[0]], 1, Pace::InStep)?;
        let ring = ns_per_request(cpus, Pace::InStep, bare_rings().map(exchange).into())?;
        let alone = gets(&mut one, [&all, &[0]], CONNECTIONS, Pace::Free)?;
        let together = gets(&mut two, [&all, &all], CONNECTIONS, Pace::Free)?;
        rounds.push([local, steered, ring, (steered - local) / ring, 2.0 * alone / together]);
    }
    let spreads = [0, 1, 2, 3, 4].map(|at| Spread::of(rounds.iter().map(|round| round[at])));
    let [Some(local), Some(steered), Some(ring), Some(extra), Some(gain)] = spreads else {
        return Err("no round took any time".into());
    };
    let (mut findings, mut table) = (Findings::new(), Table::new(["In process", "", "Target"]));
    for (name, ns) in [("A local get", local), ("A steered get", steered), ("A bare ring", ring)] {
        let [low, median, high] = [ns.low, ns.median, ns.high].map(number);
        table.push([name, &format!("{median} ns ({low}-{high})"), ""]);
    }
    let verdict = findings.judge("at most 2", extra.median <= 2.0);
    table.push(["What steering adds, against the ring", &text::times(extra), &verdict]);
    let verdict = findings.judge("at least 1.5", gain.median >= 1.5);
    table.push(["Throughput of two reactors against one", &text::times(gain), &verdict]);
    findings.table("steering", table, Vec::new());
    Ok(findings)
}

/// Reactors that hold the standard items, and the numbers of those that each one owns.
fn filled(reactors: u16) -> (Vec<Detached>, Vec<Vec<u64>>) {
    let options = Options { memory_bytes: 1 << 30, ..tessera_sim::options(reactors) };
    let (hasher, partitions) = (Hasher::new(options.hash_seed), options.partitions);
    let mut simulation = Simulation::new(options);
    let wires: Vec<_> =
        (0..CONNECTIONS * usize::from(reactors)).map(|_| simulation.connect()).collect();
    let mut owned = vec![Vec::new(); reactors.into()];
    for id in 0..ITEMS {
        let key = format!("{id:0KEY_BYTES$}");
        simulation
            .wire(wires[0])
            .send(format!("set {key} 0 0 200 noreply\r\n{id:0200}\r\n").as_bytes());
        owned[usize::from(hasher.hash(key.as_bytes()).partition(partitions).0 % reactors)].push(id);
    }
    simulation.wire(wires[0]).send(b"stats reactors\r\n");
    simulation.settle();
    let stats = String::from_utf8(std::mem::take(&mut simulation.wire(wires[0]).replies));
    let executed = format!("STAT reactor0_executed {}\r\n", owned[0].len());
    assert!(stats.is_ok_and(|stats| stats.contains(&executed)), "the owners are not as assumed");
    (simulation.detach(), owned)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Free,
    /// Neither thread gets far ahead. Where one sends a batch a turn and the other does its work,
    /// the one in the lead would keep the other busy, and its own waiting would count as cost.
    InStep,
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
    pace: Pace,
    steps: Vec<S>,
) -> Result<f64> {
    let sent = &[(); 2].map(|()| CachePadded::new(AtomicUsize::new(0)));
    let (start, is_over) = (&Barrier::new(steps.len()), &AtomicBool::new(false));
    let unfinished = &AtomicUsize::new(steps.len());
    let play = |step: &mut dyn FnMut(&mut Progress), thread: usize| {
        let pinned = pin(&[cpus[thread]]);
        let mut progress = Progress { sent: 0, answered: 0, limit: BATCHES };
        start.wait();
        let started = Instant::now();
        while progress.answered < BATCHES && !is_over.load(Relaxed) {
            if pace == Pace::InStep {
                sent[thread].store(progress.sent, Relaxed);
                progress.limit = BATCHES.min(sent[1 - thread].load(Relaxed) + CONNECTIONS);
            }
            step(&mut progress);
        }
        let tally = (started.elapsed().as_nanos() as f64, (progress.answered * BATCH) as f64);
        is_over.store(true, Relaxed);
        progress.limit = 0;
        while progress.answered < progress.sent {
            step(&mut progress);
        }
        unfinished.fetch_sub(1, Relaxed);
        while unfinished.load(Relaxed) > 0 {
            step(&mut progress);
        }
        pinned.ok().map(|()| tally)
    };
    let tallies = std::thread::scope(|threads| {
        let spawn = |(thread, mut step): (_, S)| threads.spawn(move || play(&mut step, thread));
        let players: Vec<_> = steps.into_iter().enumerate().map(spawn).collect();
        players.into_iter().map(|player| player.join().ok()?).collect::<Option<Vec<_>>>()
    });
    let (ns, requests): (Vec<_>, Vec<_>) = tallies.ok_or("cannot pin")?.into_iter().unzip();
    Ok(ns.iter().sum::<f64>() / requests.iter().sum::<f64>())
}

fn serve(
    reactor: &mut Detached,
    script: String,
    batches_per_turn: usize,
) -> impl FnMut(&mut Progress) + Send {
    move |progress| {
        for _ in 0..batches_per_turn {
            if progress.may_send() {
                let start = progress.sent * BATCH * REQUEST_BYTES;
                let batch = &script.as_bytes()[start..][..BATCH * REQUEST_BYTES];
                reactor.wires[progress.sent % CONNECTIONS].send(batch);
                progress.sent += 1;
            }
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
