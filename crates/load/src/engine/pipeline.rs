//! One connection's requests in flight, and the check of each reply against them. No I/O.

use std::collections::{HashSet, VecDeque};

use rand::RngExt;
use rand::rngs::SmallRng;

use super::Run;
use crate::Outcome;
use crate::codec::{Place, Reply};
use crate::error::excerpt;
use crate::workload::KeyBuffer;

#[derive(Default)]
pub(super) struct Pipeline {
    /// Requests that the socket has yet to take.
    pub output: Vec<u8>,
    pending: VecDeque<Pending>,
    /// The keys of the pending gets.
    asked: VecDeque<AskedKey>,
    /// Where among them the next hit is likely to be.
    next_hit: usize,
    /// The oldest request has had an error.
    has_failed: bool,
}

#[derive(Clone, Copy)]
struct Pending {
    due_ns: u64,
    /// Zero for a set.
    keys: usize,
}

struct AskedKey {
    id: u64,
    was_hit: bool,
}

/// What a thread's connections share.
pub(super) struct ThreadState<'a> {
    pub run: &'a Run<'a>,
    pub rng: &'a mut SmallRng,
    pub outcome: Outcome,
    key: KeyBuffer,
    missed: HashSet<u64>,
}

impl<'a> ThreadState<'a> {
    pub fn new(run: &'a Run<'a>, rng: &'a mut SmallRng) -> Self {
        Self { run, rng, outcome: <_>::default(), key: <_>::default(), missed: HashSet::new() }
    }
}

impl Pipeline {
    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// Writes one burst. False once the requests or the keys have run out.
    pub fn write_burst(&mut self, due_ns: u64, state: &mut ThreadState<'_>) -> bool {
        let Run { workload, cursor, clients, .. } = state.run;
        let requests = state.run.claim(workload.depth);
        for _ in 0..requests {
            let is_set = state.rng.random_bool(workload.set_share);
            let mut draw = || workload.keys.draw(state.rng, cursor);
            if is_set {
                let Some(id) = draw() else { return false };
                self.pending.push_back(write_set(id, due_ns, &mut self.output, state));
                continue;
            }
            let first = self.asked.len();
            let ids = std::iter::from_fn(draw).take(workload.keys_per_get);
            self.asked.extend(ids.map(|id| AskedKey { id, was_hit: false }));
            let keys = self.asked.len() - first;
            if keys == 0 {
                return false;
            }
            for (number, asked) in self.asked.range(first..).enumerate() {
                let place = Place { is_first: number == 0, is_last: number + 1 == keys };
                let key = workload.items.key(asked.id, &mut state.key);
                clients.protocol.write_get(&mut self.output, key, place);
            }
            self.pending.push_back(Pending { due_ns, keys });
        }
        requests == workload.depth
    }

    /// Gives the bytes that were whole replies, or what is wrong with one.
    pub fn read_replies(
        &mut self,
        input: &[u8],
        now_ns: u64,
        state: &mut ThreadState<'_>,
    ) -> Result<usize, String> {
        let (protocol, mut rest) = (state.run.clients.protocol, input);
        let max_value_bytes = state.run.workload.items.max_value_bytes();
        while let Some((reply, bytes)) = protocol.parse(rest, max_value_bytes)? {
            let misplaced = |asked| format!("\"{}\" came when {asked}", excerpt(&rest[..bytes]));
            let request = *self.pending.front().ok_or_else(|| misplaced("nothing was asked"))?;
            match (reply, request.keys) {
                (Reply::Hit { key, value }, keys @ 1..) => {
                    self.check_hit(key, value, keys, state)?
                }
                (Reply::Miss { key }, 1) => self.check_miss(key, state)?,
                (Reply::End, 1..) | (Reply::Stored, 0) => {}
                (Reply::Error(message), _) => {
                    self.has_failed = true;
                    state.outcome.errors += 1;
                    state.outcome.first_error.get_or_insert_with(|| excerpt(message));
                }
                (_, 0) => return Err(misplaced("a set was to be answered")),
                (_, 1..) => return Err(misplaced("a get was to be answered")),
            }
            if request.keys == 0 || protocol.ends_get(reply, request.keys) {
                self.finish(request, now_ns, state);
            }
            rest = &rest[bytes..];
        }
        Ok(input.len() - rest.len())
    }

    #[inline]
    fn check_hit(
        &mut self,
        key: &[u8],
        value: &[u8],
        keys: usize,
        state: &mut ThreadState<'_>,
    ) -> Result<(), String> {
        let items = &state.run.workload.items;
        // Hits usually come in the order of asking, but the protocol does not promise that.
        let place = (self.next_hit..keys).chain(0..self.next_hit).find(|&place| {
            !self.asked[place].was_hit && items.key(self.asked[place].id, &mut state.key) == key
        });
        let place = place.ok_or_else(|| unasked("a value", key))?;
        self.next_hit = place + 1;
        self.asked[place].was_hit = true;
        let expected = items.value(self.asked[place].id);
        if value == expected {
            return Ok(());
        }
        let same_bytes = value.iter().zip(expected).take_while(|(a, b)| a == b).count();
        Err(format!(
            "the value of \"{}\" has {} bytes, and from byte {same_bytes} on differs from the {} \
             that this workload stores; if other key or value sizes filled the cache, empty it",
            excerpt(key),
            value.len(),
            expected.len(),
        ))
    }

    fn check_miss(&self, key: &[u8], state: &mut ThreadState<'_>) -> Result<(), String> {
        let asked = state.run.workload.items.key(self.asked[0].id, &mut state.key);
        if key == asked { Ok(()) } else { Err(unasked("a miss", key)) }
    }

    #[inline]
    fn finish(
        &mut self,
        Pending { due_ns, keys }: Pending,
        now_ns: u64,
        state: &mut ThreadState<'_>,
    ) {
        self.pending.pop_front();
        self.next_hit = 0;
        state.outcome.answered += 1;
        let has_failed = std::mem::take(&mut self.has_failed);
        if has_failed {
            // Neither a miss nor a latency: a server must not look fast for failing fast.
            return drop(self.asked.drain(..keys));
        }
        let latencies = if keys == 0 { &mut state.outcome.sets } else { &mut state.outcome.gets };
        latencies.record(now_ns - due_ns, 1);
        state.outcome.sets_stored += u64::from(keys == 0);
        for AskedKey { id, was_hit } in self.asked.drain(..keys) {
            // An application fills a gap once, so only a key's first miss in a get is one.
            let is_miss =
                !was_hit && (!state.run.workload.sets_after_miss || state.missed.insert(id));
            state.outcome.hits += u64::from(!is_miss);
            state.outcome.misses += u64::from(is_miss);
            if is_miss && state.run.workload.sets_after_miss {
                state.outcome.refills += 1;
                self.pending.push_back(write_set(id, now_ns, &mut self.output, state));
            }
        }
        state.missed.clear();
    }
}

fn unasked(reply: &str, key: &[u8]) -> String {
    format!("{reply} came for \"{}\", which this get did not ask for", excerpt(key))
}

fn write_set(id: u64, due_ns: u64, output: &mut Vec<u8>, state: &mut ThreadState<'_>) -> Pending {
    let Run { workload, clients, .. } = state.run;
    let (key, value) = (workload.items.key(id, &mut state.key), workload.items.value(id));
    let ttl_seconds = state.rng.random_range(workload.ttl_seconds.clone());
    clients.protocol.write_set(output, key, value, ttl_seconds);
    Pending { due_ns, keys: 0 }
}
