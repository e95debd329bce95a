//! Clients in an open loop, and how long they have waited.

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tessera_reactor::{Options, Scheduling};

use super::machine::SimMachine;
use crate::clients::{Multigets, RequestGenerator};
use crate::{Costs, Mix, Weight, Wire};

/// A connection that is this far behind drops further requests, which bounds an overloaded run.
const MAX_UNANSWERED: usize = 64;
/// Spinning is simulated in such steps, which adds half as much to each hop.
const SPIN_NS: u64 = 1000;

pub(super) struct OpenLoop {
    /// By wire.
    clients: Vec<OpenLoopClient>,
    /// The wires that await a reply.
    waiting: Vec<usize>,
    multigets: Multigets,
    rng: SmallRng,
    gap_ns: f64,
    next_request_ns: f64,
    latencies_ns: Vec<u64>,
    has_dropped: bool,
}

struct OpenLoopClient {
    keys: usize,
    reply_bytes: usize,
    /// When each unanswered request was sent.
    sent_ns: VecDeque<u64>,
    /// How much of the oldest request's reply has arrived.
    received_bytes: usize,
}

impl OpenLoop {
    /// Also gives a machine that has the connections and holds the keys.
    pub fn with_machine(mix: &Mix, costs: &Costs) -> (Self, SimMachine) {
        let reactors = mix.options.reactor_cpus.len() as u16;
        let nearest_reactors = (0..reactors).map(|reactor| vec![reactor]).collect();
        let scheduling = Scheduling { nearest_reactors, ..mix.options.scheduling.clone() };
        let memory_bytes = mix.traffic.memory_bytes() as usize;
        let options =
            Options { scheduling, memory_bytes, hash_seed: mix.seed, ..mix.options.clone() };
        let mut generator = RequestGenerator::new(mix.traffic.clone(), mix.seed);
        let mut open_loop = Self::new(mix, &mut generator);
        let receive_cpus =
            (0..mix.connections).map(|_| Some(open_loop.rng.random_range(0..reactors.into())));
        let mut machine = SimMachine::new(options, costs, &mut generator, receive_cpus);
        machine.spin_ns = SPIN_NS;
        (open_loop, machine)
    }

    pub fn set_rate(&mut self, requests_per_second: f64) {
        self.gap_ns = 1e9 / requests_per_second;
    }

    /// Since the last call. `None` if the server was overloaded.
    pub fn take_median_and_p99_ns(&mut self) -> Option<[u64; 2]> {
        let mut latencies_ns = std::mem::take(&mut self.latencies_ns);
        latencies_ns.sort_unstable();
        let percentile = |percent| latencies_ns[latencies_ns.len() * percent / 100];
        let is_valid = !std::mem::take(&mut self.has_dropped) && !latencies_ns.is_empty();
        is_valid.then(|| [50, 99].map(percentile))
    }

    fn new(mix: &Mix, generator: &mut RequestGenerator) -> Self {
        let max_keys = mix.weights.iter().map(|weight| weight.keys).max().unwrap_or(0);
        let (multigets, mut rng) =
            (generator.multigets(max_keys), SmallRng::seed_from_u64(!mix.seed));
        let whole: f64 = mix.weights.iter().map(|weight| weight.share).sum();
        let (mut clients, mut share_so_far) = (Vec::new(), 0.0);
        for &Weight { share, keys } in &mix.weights {
            share_so_far += share / whole;
            let reply_bytes = mix.traffic.multiget_bytes(keys);
            let client = || OpenLoopClient {
                keys,
                reply_bytes,
                sent_ns: VecDeque::new(),
                received_bytes: 0,
            };
            clients.resize_with((share_so_far * mix.connections as f64).round() as usize, client);
        }
        clients.shuffle(&mut rng);
        Self {
            clients,
            waiting: Vec::new(),
            multigets,
            rng,
            gap_ns: 1e9 / mix.requests_per_second,
            next_request_ns: 0.0,
            latencies_ns: Vec::new(),
            has_dropped: false,
        }
    }

    pub fn play(&mut self, machine: &mut SimMachine, end_ns: u64) {
        loop {
            let now_ns = end_ns.min(self.next_request_ns as u64);
            machine.run_until(now_ns, |now_ns, cpu, wires| self.read_replies(now_ns, cpu, wires));
            if now_ns == end_ns {
                return;
            }
            self.next_request_ns -= (1.0 - self.rng.random::<f64>()).ln() * self.gap_ns;
            self.send_request(machine, now_ns);
        }
    }

    fn send_request(&mut self, machine: &mut SimMachine, now_ns: u64) {
        let number = self.rng.random_range(..self.clients.len());
        let (client, wire) = (&mut self.clients[number], &mut machine.simulation.wires[number]);
        if client.sent_ns.len() == MAX_UNANSWERED {
            self.has_dropped = true;
            return;
        }
        self.waiting.extend(client.sent_ns.is_empty().then_some(number));
        client.sent_ns.push_back(now_ns);
        self.multigets.send(client.keys, wire, &mut self.rng);
        if let Some(reactor) = wire.reactor() {
            machine.wake(reactor, now_ns);
        }
    }

    fn read_replies(&mut self, now_ns: u64, cpu: usize, wires: &mut [Wire]) {
        self.waiting.retain(|&number| {
            let (client, wire) = (&mut self.clients[number], &mut wires[number]);
            if wire.reactor() == Some(cpu) {
                client.received_bytes += wire.replies.drain(..).len();
                let answered = client.sent_ns.drain(..client.received_bytes / client.reply_bytes);
                self.latencies_ns.extend(answered.map(|sent_ns| now_ns - sent_ns));
                client.received_bytes %= client.reply_bytes;
            }
            !client.sent_ns.is_empty()
        });
    }
}
