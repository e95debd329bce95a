//! Plays a script over a wire at a random pace, and checks each reply.

use std::collections::{HashSet, VecDeque};

use fastrand::Rng;
use tessera_sim::{Simulation, WireId};

use crate::script::{Expect, Role, Step, script};

/// What all clients together have seen of the shared counter.
#[derive(Default)]
pub struct SeenCounts {
    counts: HashSet<u64>,
    highest: u64,
}

pub struct ScriptedClient {
    /// It will reset its connection at some point.
    resets: bool,
    wire: WireId,
    unsent: VecDeque<Step>,
    /// With the highest count that anybody had seen when the request was sent.
    awaited: VecDeque<(Step, u64)>,
    unchecked: Vec<u8>,
    depth: usize,
    last_count: u64,
}

impl ScriptedClient {
    pub fn new(role: Role, id: usize, rng: &mut Rng, simulation: &mut Simulation) -> Self {
        let wire = simulation.connect_to(rng.usize(..2), None);
        simulation.wire(wire).window_bytes = rng.bool().then(|| rng.usize(2000..100_000));
        Self {
            resets: matches!(role, Role::Private | Role::Evicted | Role::Spilled) && rng.bool(),
            wire,
            unsent: script(role, id, rng),
            awaited: VecDeque::new(),
            unchecked: Vec::new(),
            depth: [1, 5, 1000][rng.usize(..3)],
            last_count: 0,
        }
    }

    /// False once it has finished.
    pub fn step(&mut self, rng: &mut Rng, sim: &mut Simulation, seen: &mut SeenCounts) -> bool {
        let wire = sim.wire(self.wire);
        if self.resets && rng.u8(..200) == 0 {
            wire.reset();
            return false;
        }
        for _ in 0..rng.usize(..20).min(self.depth - self.awaited.len()) {
            let Some(step) = self.unsent.pop_front() else { break };
            wire.send(&step.request);
            self.awaited.push_back((step, seen.highest));
        }
        if self.unsent.is_empty() {
            wire.half_close();
        }
        let is_closed = wire.is_closed_by_server();
        if is_closed || rng.bool() {
            self.unchecked.append(&mut wire.replies);
            while let Some(reply_bytes) = self.check_next(seen) {
                self.unchecked.drain(..reply_bytes);
                self.awaited.pop_front();
            }
        }
        let is_answered = self.unsent.is_empty() && self.awaited.is_empty();
        assert!(!is_closed || is_answered, "closed with replies owed");
        assert!(!self.awaited.is_empty() || self.unchecked.is_empty(), "a reply too many");
        !is_closed
    }

    /// The length of the next reply, if it has arrived in full.
    fn check_next(&mut self, seen: &mut SeenCounts) -> Option<usize> {
        let (step, highest_when_sent) = self.awaited.front()?;
        let through = |end: &[u8]| {
            let at = self.unchecked.windows(end.len()).position(|window| window == end)?;
            Some(str::from_utf8(&self.unchecked[..at + end.len()]).unwrap())
        };
        match &step.expect {
            Expect::HitOrMiss(_) if self.unchecked.get(..5)? == b"END\r\n" => Some(5),
            Expect::Exactly(expected) | Expect::HitOrMiss(expected) => {
                let got = self.unchecked.get(..expected.len())?;
                let [request, got_text, wanted] = [&step.request[..], got, expected].map(start_of);
                assert!(got == expected, "{request:?} gave {got_text:?}, not {wanted:?}");
                Some(got.len())
            }
            Expect::Items(count) => {
                let stats = through(b"END\r\n")?;
                assert!(
                    stats.contains(&format!("STAT curr_items {count}\r\n")),
                    "{count}: {stats}"
                );
                Some(stats.len())
            }
            Expect::Count => {
                let line = through(b"\r\n")?;
                let count = line.trim_end().parse().unwrap();
                assert!(count > self.last_count.max(*highest_when_sent), "a count went back");
                assert!(seen.counts.insert(count), "two clients got the same count");
                (seen.highest, self.last_count) = (seen.highest.max(count), count);
                Some(line.len())
            }
            Expect::DataAsNewAsFlag => {
                let replies = through(b"END\r\n")?;
                let number = |line| replies.lines().nth(line).unwrap().parse::<u32>().unwrap();
                assert!(number(2) >= number(0), "the flag overtook the data: {replies:?}");
                Some(replies.len())
            }
        }
    }
}

fn start_of(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(120)])
}
