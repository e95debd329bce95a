//! Latency and balance under a mix of light and heavy connections, in an open loop.

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tessera_reactor::{Options, Scheduling};

use super::machine::Machine;
use crate::clients::{Clients, Multigets};
use crate::{Costs, Traffic, Wire};

/// A connection that is this far behind drops further requests, which bounds an overloaded run.
const MAX_UNANSWERED: usize = 64;
/// Spinning is simulated in such steps, which adds half as much to each hop.
const SPIN_NS: u64 = 1000;

/// Some of the connections, and the multiget that they send.
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    /// Relative to the other weights.
    pub share: f64,
    pub keys: usize,
}

/// All connections send at the same rate. The NIC has a queue for each reactor's CPU, and gives
/// each connection one at random.
pub struct Mix {
    pub options: Options,
    /// Only its keys and sizes count.
    pub traffic: Traffic,
    pub connections: usize,
    pub weights: Vec<Weight>,
    pub requests_per_second: f64,
    pub warm_up_ns: u64,
    pub measured_ns: u64,
    pub seed: u64,
}

/// Simulated, not measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MixForecast {
    /// `None` if it is overloaded.
    pub median_and_p99_ns: Option<[u64; 2]>,
    /// The mean share of their time that reactors were busy.
    pub busy: f64,
    /// By how much the busiest one's time exceeds that of the least busy, as a share of that.
    pub busy_spread: f64,
    pub migrations: u64,
}

struct Crowd {
    /// By wire.
    members: Vec<Member>,
    /// The wires that await a reply.
    waiting: Vec<usize>,
    multigets: Multigets,
    rng: SmallRng,
    gap_ns: f64,
    next_request_ns: f64,
    latencies_ns: Vec<u64>,
    has_dropped: bool,
}

struct Member {
    keys: usize,
    reply_bytes: usize,
    /// When each unanswered request was sent.
    sent_ns: VecDeque<u64>,
    /// Of the oldest one's reply.
    heard_bytes: usize,
}

impl Mix {
    pub fn run(&self, costs: &Costs) -> MixForecast {
        let reactors = self.options.reactor_cpus.len() as u16;
        let nearest_reactors = (0..reactors).map(|reactor| vec![reactor]).collect();
        let scheduling = Scheduling { nearest_reactors, ..self.options.scheduling.clone() };
        let options = Options { scheduling, hash_seed: self.seed, ..self.options.clone() };
        let mut clients = Clients::new(self.traffic.clone(), self.seed);
        let mut crowd = Crowd::new(self, &mut clients);
        let inlets =
            (0..self.connections).map(|_| Some(crowd.rng.random_range(0..reactors.into())));
        let mut machine = Machine::new(options, costs, &mut clients, inlets);
        machine.spin_ns = SPIN_NS;

        crowd.play(&mut machine, self.warm_up_ns);
        crowd.latencies_ns.clear();
        crowd.has_dropped = false;
        let migrations =
            |machine: &Machine| machine.cpus.iter().map(|cpu| cpu.work.migrations).sum::<u64>();
        let migrations_before = migrations(&machine);
        machine.cpus.iter_mut().for_each(|cpu| cpu.busy_ns = 0);
        crowd.play(&mut machine, self.warm_up_ns + self.measured_ns);

        let busy = || {
            machine.cpus.iter().map(|cpu| (cpu.busy_ns as f64 / self.measured_ns as f64).min(1.0))
        };
        let latencies_ns = &mut crowd.latencies_ns;
        latencies_ns.sort_unstable();
        let percentile = |percent| latencies_ns[latencies_ns.len() * percent / 100];
        MixForecast {
            median_and_p99_ns: (!crowd.has_dropped && !latencies_ns.is_empty())
                .then(|| [50, 99].map(percentile)),
            busy: busy().sum::<f64>() / f64::from(reactors),
            busy_spread: busy().fold(0.0, f64::max) / busy().fold(f64::MAX, f64::min) - 1.0,
            migrations: migrations(&machine) - migrations_before,
        }
    }
}

impl Crowd {
    fn new(mix: &Mix, clients: &mut Clients) -> Self {
        let most_keys = mix.weights.iter().map(|weight| weight.keys).max().unwrap_or(0);
        let (multigets, mut rng) =
            (clients.multigets(most_keys), SmallRng::seed_from_u64(!mix.seed));
        let whole: f64 = mix.weights.iter().map(|weight| weight.share).sum();
        let (mut members, mut share_so_far) = (Vec::new(), 0.0);
        for &Weight { share, keys } in &mix.weights {
            share_so_far += share / whole;
            let reply_bytes = mix.traffic.multiget_bytes(keys);
            let member = || Member { keys, reply_bytes, sent_ns: VecDeque::new(), heard_bytes: 0 };
            members.resize_with((share_so_far * mix.connections as f64).round() as usize, member);
        }
        members.shuffle(&mut rng);
        Self {
            members,
            waiting: Vec::new(),
            multigets,
            rng,
            gap_ns: 1e9 / mix.requests_per_second,
            next_request_ns: 0.0,
            latencies_ns: Vec::new(),
            has_dropped: false,
        }
    }

    fn play(&mut self, machine: &mut Machine, end_ns: u64) {
        loop {
            let now_ns = end_ns.min(self.next_request_ns as u64);
            machine.run_until(now_ns, |now_ns, cpu, wires| self.hear(now_ns, cpu, wires));
            if now_ns == end_ns {
                return;
            }
            self.next_request_ns -= (1.0 - self.rng.random::<f64>()).ln() * self.gap_ns;
            self.ask(machine, now_ns);
        }
    }

    fn ask(&mut self, machine: &mut Machine, now_ns: u64) {
        let number = self.rng.random_range(..self.members.len());
        let (member, wire) = (&mut self.members[number], &mut machine.simulation.wires[number]);
        if member.sent_ns.len() == MAX_UNANSWERED {
            self.has_dropped = true;
            return;
        }
        self.waiting.extend(member.sent_ns.is_empty().then_some(number));
        member.sent_ns.push_back(now_ns);
        self.multigets.send(member.keys, wire, &mut self.rng);
        if let Some(reactor) = wire.reactor() {
            machine.wake(reactor, now_ns);
        }
    }

    fn hear(&mut self, now_ns: u64, cpu: usize, wires: &mut [Wire]) {
        self.waiting.retain(|&number| {
            let (member, wire) = (&mut self.members[number], &mut wires[number]);
            if wire.reactor() == Some(cpu) {
                member.heard_bytes += wire.replies.drain(..).len();
                let answered = member.sent_ns.drain(..member.heard_bytes / member.reply_bytes);
                self.latencies_ns.extend(answered.map(|sent_ns| now_ns - sent_ns));
                member.heard_bytes %= member.reply_bytes;
            }
            !member.sent_ns.is_empty()
        });
    }
}
