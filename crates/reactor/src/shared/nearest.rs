//! Which reactors are nearest to the CPU or the NIC queue that receives a connection's packets.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_steering::ReactorId;

use super::Options;

/// A set is crowded when it is nearest to more than this many times its share of the connections.
const CROWDED: f64 = 1.5;
/// A NIC's queues get new ids whenever it is set up, so the oldest are forgotten.
const MAX_QUEUES: usize = 4096;

/// What the kernel is asked about a socket's latest packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceivePath {
    Cpu,
    /// The NAPI id of the receive queue.
    Queue,
}

pub(crate) struct NearestReactors {
    /// `None` if it does not matter where packets are received.
    pub receive_path: Option<ReceivePath>,
    sets: Vec<NearestSet>,
    /// The sum over all sets.
    connections: AtomicU32,
    set_by_cpu: Vec<u16>,
    /// In the order of their first packets. They take the sets in rotation.
    queues: Mutex<Vec<u32>>,
    /// By reactor. One that floats is near to no CPU.
    floating: Box<[AtomicBool]>,
    fallbacks: AtomicU64,
    unexpected_queues: AtomicU64,
}

/// Reactors that are equally near to a CPU or a queue.
struct NearestSet {
    reactors: Vec<u16>,
    /// Those to which it is nearest, wherever they are served.
    connections: AtomicU32,
}

/// Where one connection is served, and where its packets are received.
#[derive(Default)]
pub(crate) struct Placement {
    pub(super) reactor: Option<ReactorId>,
    pub(super) nearest_set: Option<u16>,
    /// How many reviews in a row have found the same set.
    pub(super) steady_reviews: u32,
    /// How often it has moved to follow its packets.
    pub follows: u8,
    /// From its nearest reactor, for the sake of balance. Going back would undo that.
    pub was_sent_away: bool,
}

impl NearestReactors {
    pub fn new(options: &Options) -> Self {
        let scheduling = &options.scheduling;
        let mut sets = Vec::from_iter((0..scheduling.napi_ids).map(|reactor| vec![reactor]));
        let mut set_by_cpu = Vec::new();
        for nearest in scheduling.nearest_reactors.iter().filter(|_| scheduling.napi_ids == 0) {
            let known = sets.iter().position(|set| set == nearest);
            set_by_cpu.push(known.unwrap_or(sets.len()) as u16);
            sets.extend(known.is_none().then(|| nearest.clone()));
        }
        let path = if scheduling.napi_ids > 0 { ReceivePath::Queue } else { ReceivePath::Cpu };
        let set = |reactors| NearestSet { reactors, connections: 0.into() };
        Self {
            receive_path: (scheduling.policy.uses_nearest() && !sets.is_empty()).then_some(path),
            sets: sets.into_iter().map(set).collect(),
            connections: 0.into(),
            set_by_cpu,
            queues: Mutex::default(),
            floating: (0..options.reactors()).map(|_| false.into()).collect(),
            fallbacks: 0.into(),
            unexpected_queues: 0.into(),
        }
    }

    /// `received_on` is a CPU or a queue, as [`Self::receive_path`] says.
    pub fn locate(&self, placement: &mut Placement, received_on: Option<u32>) {
        let set = received_on.and_then(|id| match self.receive_path? {
            ReceivePath::Cpu => self.set_by_cpu.get(id as usize).copied(),
            ReceivePath::Queue => Some(self.set_of_queue(id)),
        });
        placement.steady_reviews = placement.steady_reviews.saturating_add(1);
        let Some(set) = set.filter(|&set| placement.nearest_set != Some(set)) else { return };
        self.forget(placement);
        placement.nearest_set = Some(set);
        (placement.steady_reviews, placement.was_sent_away) = (0, false);
        self.sets[usize::from(set)].connections.fetch_add(1, Relaxed);
        self.connections.fetch_add(1, Relaxed);
    }

    pub fn forget(&self, placement: &mut Placement) {
        if let Some(set) = placement.nearest_set.take() {
            self.sets[usize::from(set)].connections.fetch_sub(1, Relaxed);
            self.connections.fetch_sub(1, Relaxed);
        }
    }

    pub fn set_floating(&self, reactor: ReactorId, is_floating: bool) {
        self.floating[reactor.index()].store(is_floating, Relaxed);
    }

    pub fn is_floating(&self, reactor: ReactorId) -> bool {
        self.floating[reactor.index()].load(Relaxed)
    }

    /// Whether the reactor is where its set is. Pairs with receive queues hold on any CPU.
    pub(super) fn is_in_place(&self, reactor: u16) -> bool {
        self.receive_path != Some(ReceivePath::Cpu) || !self.is_floating(ReactorId(reactor))
    }

    pub fn is_at_nearest(&self, placement: &Placement) -> bool {
        let both = placement.nearest_set.zip(placement.reactor);
        both.is_some_and(|(set, reactor)| self.reactors(set).contains(&reactor.0))
    }

    pub(super) fn reactors(&self, set: u16) -> &[u16] {
        &self.sets[usize::from(set)].reactors
    }

    pub(super) fn is_crowded(&self, set: u16) -> bool {
        let NearestSet { reactors, connections } = &self.sets[usize::from(set)];
        let each = f64::from(self.connections.load(Relaxed)) / self.floating.len() as f64;
        f64::from(connections.load(Relaxed)) > (each * CROWDED).max(1.0) * reactors.len() as f64
    }

    /// Call for each new connection.
    pub fn count_fallback(&self, received_on: Option<u32>) {
        if received_on.is_none() && self.receive_path == Some(ReceivePath::Queue) {
            self.fallbacks.fetch_add(1, Relaxed);
        }
    }

    pub fn stats(&self) -> [(&'static str, u64); 2] {
        [
            ("unexpected_napi_ids", self.unexpected_queues.load(Relaxed)),
            ("round_robin_fallback", self.fallbacks.load(Relaxed)),
        ]
    }

    pub fn reset_stats(&self) {
        [&self.fallbacks, &self.unexpected_queues].iter().for_each(|one| one.store(0, Relaxed));
    }

    fn set_of_queue(&self, id: u32) -> u16 {
        let mut queues = self.queues.lock().expect("a panic ends the process");
        let position = queues.iter().position(|&known| known == id).unwrap_or_else(|| {
            if queues.len() >= MAX_QUEUES {
                // A whole round of them, so that the others keep their sets.
                queues.drain(..self.sets.len());
            }
            self.unexpected_queues.fetch_add((queues.len() >= self.sets.len()).into(), Relaxed);
            queues.push(id);
            queues.len() - 1
        });
        (position % self.sets.len()) as u16
    }
}
