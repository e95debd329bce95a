//! What each reactor publishes about its load, and how many connections it has.
//!
//! No request takes these locks. They are taken at the end of a window, for the review of a
//! connection and for a new connection, and are held only for a copy.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_policy::{Candidate, ConnectionLoad, Gauge, Nearest, Sample, TotalLoad};
use tessera_steering::ReactorId;

use super::{MILLISECOND_NS, Placement, Shared};

/// Each reactor measures its load over windows of this length.
pub(crate) const WINDOW_NS: u64 = 20 * MILLISECOND_NS;
/// A reactor that has ended no window for this long is asleep or stalled.
const STALE_NS: u64 = 2 * WINDOW_NS;
/// One that has only just been woken looks stalled too, but not for this long.
const WAKING_NS: u64 = WINDOW_NS / 4;
/// What came before a window as long as this says nothing of the present.
const FORGOTTEN_NS: u64 = 10 * WINDOW_NS;

pub(crate) struct LoadTable(Box<[CachePadded<Row>]>);

#[derive(Default)]
struct Row {
    /// Those on their way here included.
    connections: AtomicU32,
    load: Mutex<PublishedLoad>,
}

#[derive(Default)]
struct PublishedLoad {
    gauge: Gauge,
    latest: Sample,
    /// The end of its latest window.
    at_ns: u64,
    /// When it was first found awake with a stale gauge.
    suspected_ns: Option<u64>,
}

impl LoadTable {
    pub fn new(reactors: usize) -> Self {
        Self((0..reactors).map(|_| CachePadded::default()).collect())
    }

    /// Counts a connection for `reactor` from now on.
    pub fn assign(&self, placement: &mut Placement, reactor: Option<ReactorId>) {
        let count = |reactor: ReactorId| &self.0[reactor.index()].connections;
        reactor.map(|new| count(new).fetch_add(1, Relaxed));
        std::mem::replace(&mut placement.reactor, reactor)
            .map(|old| count(old).fetch_sub(1, Relaxed));
    }

    pub fn connections(&self, reactor: ReactorId) -> u32 {
        self.0[reactor.index()].connections.load(Relaxed)
    }

    /// The first of those with the fewest connections.
    pub fn emptiest(&self, among: impl Iterator<Item = u16>) -> ReactorId {
        let emptiest = among.map(ReactorId).min_by_key(|&one| self.connections(one));
        emptiest.expect("there is a reactor to choose from")
    }

    pub fn publish(&self, reactor: ReactorId, sample: Sample, length_ns: u64, now_ns: u64) {
        let PublishedLoad { gauge, latest, at_ns, suspected_ns } = &mut *self.load(reactor);
        if length_ns < FORGOTTEN_NS {
            gauge.add(sample)
        } else {
            *gauge = Gauge::steady(sample)
        }
        (*latest, *at_ns, *suspected_ns) = (sample, now_ns, None);
    }

    pub fn is_stale(&self, reactor: ReactorId, now_ns: u64) -> bool {
        self.load(reactor).at_ns + STALE_NS < now_ns
    }

    /// Shows a connection's move at once, before either reactor has measured its effect.
    pub fn shift(&self, load: &ConnectionLoad, from: ReactorId, to: ReactorId) {
        self.load(from).gauge.shed(load);
        self.load(to).gauge.take_on(load);
    }

    fn load(&self, reactor: ReactorId) -> MutexGuard<'_, PublishedLoad> {
        self.0[reactor.index()].load.lock().expect("a panic ends the process")
    }
}

/// The load table in the terms of the `policy` crate.
impl Shared {
    pub fn candidate(&self, reactor: ReactorId, now_ns: u64) -> Candidate {
        let load = &mut *self.load_table.load(reactor);
        let mut gauge = load.gauge;
        if load.at_ns + STALE_NS < now_ns {
            gauge = Gauge::default();
            if !self.doorbells.is_asleep(reactor) {
                let since_ns = *load.suspected_ns.get_or_insert(now_ns) + WAKING_NS;
                gauge.stalled_ns = now_ns.saturating_sub(since_ns) as f64;
            }
        }
        Candidate { reactor: reactor.0, connections: self.load_table.connections(reactor), gauge }
    }

    /// From each active reactor's latest window. One that has slept since then has no load.
    pub fn total_load(&self, now_ns: u64) -> TotalLoad {
        let mut sum = TotalLoad::default();
        for reactor in (0..self.active_set.len()).map(ReactorId) {
            if !(self.load_table.is_stale(reactor, now_ns) && self.doorbells.is_asleep(reactor)) {
                let Sample { busy, queue_length, .. } = self.load_table.load(reactor).latest;
                sum.utilisation += busy;
                sum.queue_length += queue_length;
            }
        }
        sum
    }

    /// Two active reactors at random. They differ, if there are two.
    pub fn draw_two(&self, rng: &mut fastrand::Rng, now_ns: u64) -> [Candidate; 2] {
        let reactors = self.active_set.len();
        let first = rng.u16(..reactors);
        let second = (first + rng.u16(1..reactors.max(2))) % reactors;
        [first, second].map(|one| self.candidate(ReactorId(one), now_ns))
    }

    /// The emptiest of a connection's nearest reactors. `None` if those are unknown, parked or floating, if
    /// the connection is with one already, or if it was sent away from there.
    pub fn nearest_candidate(&self, placement: &Placement, now_ns: u64) -> Option<Nearest> {
        let may_go = !placement.was_sent_away && !self.nearest.is_at_nearest(placement);
        let (set, active) = (placement.nearest_set.filter(|_| may_go)?, self.active_set.len());
        let is_there = |&&one: &&u16| one < active && self.nearest.is_in_place(one);
        let mut near = self.nearest.reactors(set).iter().filter(is_there).peekable();
        near.peek()?;
        Some(Nearest {
            candidate: self.candidate(self.load_table.emptiest(near.copied()), now_ns),
            is_crowded: self.nearest.is_crowded(set),
            steady_reviews: placement.steady_reviews,
            follows: placement.follows,
        })
    }
}
