//! From where a connection's packets come in to the reactors that are nearest.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Placement;
use crate::options::Options;

/// A home is crowded with more than this many times its share of the connections.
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

pub(crate) struct Homes {
    /// `None` if no connection has a home.
    pub receive_path: Option<ReceivePath>,
    homes: Vec<Home>,
    by_cpu: Vec<u16>,
    /// In the order of their first packets. They take the homes in rotation.
    queues: Mutex<Vec<u32>>,
    reactors: usize,
    /// Over all homes.
    claims: AtomicU32,
    fallbacks: AtomicU64,
    unexpected_queues: AtomicU64,
}

/// Reactors that are equally near to an inlet.
struct Home {
    reactors: Vec<u16>,
    /// The connections whose home this is, wherever they are served.
    claims: AtomicU32,
}

impl Homes {
    pub fn new(options: &Options) -> Self {
        let scheduling = &options.scheduling;
        let mut sets = Vec::from_iter((0..scheduling.napi_ids).map(|reactor| vec![reactor]));
        let mut by_cpu = Vec::new();
        for nearest in scheduling.nearest_reactors.iter().filter(|_| scheduling.napi_ids == 0) {
            let known = sets.iter().position(|set| set == nearest);
            by_cpu.push(known.unwrap_or(sets.len()) as u16);
            sets.extend(known.is_none().then(|| nearest.clone()));
        }
        let kind = if scheduling.napi_ids > 0 { ReceivePath::Queue } else { ReceivePath::Cpu };
        Self {
            receive_path: (scheduling.policy.uses_nearest() && !sets.is_empty()).then_some(kind),
            homes: sets.into_iter().map(|reactors| Home { reactors, claims: 0.into() }).collect(),
            by_cpu,
            queues: Mutex::default(),
            reactors: options.reactor_cpus.len(),
            claims: 0.into(),
            fallbacks: 0.into(),
            unexpected_queues: 0.into(),
        }
    }

    pub fn locate(&self, placement: &mut Placement, inlet: Option<u32>) {
        let home = inlet.and_then(|inlet| match self.receive_path? {
            ReceivePath::Cpu => self.by_cpu.get(inlet as usize).copied(),
            ReceivePath::Queue => Some(self.of_queue(inlet)),
        });
        placement.steady_reviews = placement.steady_reviews.saturating_add(1);
        let Some(home) = home.filter(|&home| placement.home != Some(home)) else { return };
        self.forget(placement);
        (placement.home, placement.steady_reviews, placement.was_sent_away) =
            (Some(home), 0, false);
        self.homes[usize::from(home)].claims.fetch_add(1, Relaxed);
        self.claims.fetch_add(1, Relaxed);
    }

    pub fn forget(&self, placement: &mut Placement) {
        if let Some(home) = placement.home.take() {
            self.homes[usize::from(home)].claims.fetch_sub(1, Relaxed);
            self.claims.fetch_sub(1, Relaxed);
        }
    }

    pub fn reactors(&self, home: u16) -> &[u16] {
        &self.homes[usize::from(home)].reactors
    }

    pub fn is_crowded(&self, home: u16) -> bool {
        let Home { reactors, claims } = &self.homes[usize::from(home)];
        let each = f64::from(self.claims.load(Relaxed)) / self.reactors as f64;
        f64::from(claims.load(Relaxed)) > (each * CROWDED).max(1.0) * reactors.len() as f64
    }

    /// Call for each new connection.
    pub fn count_fallback(&self, inlet: Option<u32>) {
        if inlet.is_none() && self.receive_path == Some(ReceivePath::Queue) {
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

    fn of_queue(&self, id: u32) -> u16 {
        let mut queues = self.queues.lock().expect("a panic ends the process");
        let place = queues.iter().position(|&known| known == id).unwrap_or_else(|| {
            if queues.len() >= MAX_QUEUES {
                // A whole round of them, so that the others keep their homes.
                queues.drain(..self.homes.len());
            }
            self.unexpected_queues.fetch_add((queues.len() >= self.homes.len()).into(), Relaxed);
            queues.push(id);
            queues.len() - 1
        });
        (place % self.homes.len()) as u16
    }
}
