//! What each reactor shows of its load and its connections.
//!
//! No request takes these locks. They are for a window's end, a visit, a new connection and
//! `watch`, and are held for a copy.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use crossbeam::utils::CachePadded;
use tessera_policy::{Candidate, ConnectionLoad, Gauge, Nearest, Sample, TotalLoad};
use tessera_steering::ReactorId;

use super::WINDOW_NS;
use super::homes::Homes;
use crate::connection::ConnectionId;
use crate::options::Options;
use crate::server::Server;

/// A reactor that has ended no window for this long is asleep or stalled.
const STALE_NS: u64 = 2 * WINDOW_NS;
/// One that has only just been woken looks stalled too, but not for this long.
const WAKING_NS: u64 = WINDOW_NS / 4;
/// What came before a window as long as this says nothing of the present.
const FORGOTTEN_NS: u64 = 10 * WINDOW_NS;

pub(crate) struct Roster {
    pub homes: Homes,
    entries: Box<[CachePadded<Entry>]>,
}

#[derive(Default)]
struct Entry {
    /// Those on their way here included.
    connections: AtomicU32,
    shown: Mutex<Shown>,
    /// By connection: its client's number, which stays the same across moves.
    numbers: Mutex<Vec<u32>>,
}

#[derive(Default)]
struct Shown {
    gauge: Gauge,
    latest: Sample,
    /// The end of its latest window.
    at_ns: u64,
    /// When it was first found awake with a stale gauge.
    suspected_ns: Option<u64>,
}

/// How one client is counted.
#[derive(Default)]
pub(crate) struct Placement {
    reactor: Option<ReactorId>,
    pub(super) home: Option<u16>,
    pub(super) steady_reviews: u32,
    pub follows: u8,
    /// From its home, for the sake of balance. Going back would undo that.
    pub was_sent_away: bool,
}

impl Roster {
    pub fn new(options: &Options) -> Self {
        let entries = options.reactor_cpus.iter().map(|_| CachePadded::default()).collect();
        Self { homes: Homes::new(options), entries }
    }

    pub fn assign(&self, placement: &mut Placement, reactor: Option<ReactorId>) {
        let count = |reactor: ReactorId| &self.entries[reactor.index()].connections;
        reactor.map(|new| count(new).fetch_add(1, Relaxed));
        std::mem::replace(&mut placement.reactor, reactor)
            .map(|old| count(old).fetch_sub(1, Relaxed));
    }

    pub fn connections(&self, reactor: ReactorId) -> u32 {
        self.entries[reactor.index()].connections.load(Relaxed)
    }

    /// The first of those with the fewest connections.
    pub fn emptiest(&self, among: impl Iterator<Item = u16>) -> ReactorId {
        let emptiest = among.map(ReactorId).min_by_key(|&one| self.connections(one));
        emptiest.expect("there is a reactor to choose from")
    }

    pub fn is_at_home(&self, placement: &Placement) -> bool {
        let both = placement.home.zip(placement.reactor);
        both.is_some_and(|(home, reactor)| self.homes.reactors(home).contains(&reactor.0))
    }

    pub fn show(&self, reactor: ReactorId, sample: Sample, length_ns: u64, now_ns: u64) {
        let Shown { gauge, latest, at_ns, suspected_ns } = &mut *self.shown(reactor);
        if length_ns < FORGOTTEN_NS {
            gauge.add(sample)
        } else {
            *gauge = Gauge::steady(sample)
        }
        (*latest, *at_ns, *suspected_ns) = (sample, now_ns, None);
    }

    pub fn is_stale(&self, reactor: ReactorId, now_ns: u64) -> bool {
        self.shown(reactor).at_ns + STALE_NS < now_ns
    }

    pub fn shift(&self, load: &ConnectionLoad, from: ReactorId, to: ReactorId) {
        self.shown(from).gauge.shed(load);
        self.shown(to).gauge.take_on(load);
    }

    pub fn set_number(&self, reactor: ReactorId, id: ConnectionId, number: u32) {
        let mut numbers = lock(&self.entries[reactor.index()].numbers);
        let length = numbers.len().max(id.index() + 1);
        numbers.resize(length, 0);
        numbers[id.index()] = number;
    }

    /// For the owner of a request, who knows its connection only by its origin's id.
    pub fn number(&self, origin: ReactorId, id: ConnectionId) -> usize {
        lock(&self.entries[origin.index()].numbers)[id.index()] as usize
    }

    fn shown(&self, reactor: ReactorId) -> MutexGuard<'_, Shown> {
        lock(&self.entries[reactor.index()].shown)
    }
}

/// The reactors as `policy` sees them.
impl Server {
    pub fn candidate(&self, reactor: ReactorId, now_ns: u64) -> Candidate {
        let shown = &mut *self.roster.shown(reactor);
        let mut gauge = shown.gauge;
        if shown.at_ns + STALE_NS < now_ns {
            gauge = Gauge::default();
            if !self.is_asleep(reactor) {
                let since_ns = *shown.suspected_ns.get_or_insert(now_ns) + WAKING_NS;
                gauge.stalled_ns = now_ns.saturating_sub(since_ns) as f64;
            }
        }
        Candidate { reactor: reactor.0, connections: self.roster.connections(reactor), gauge }
    }

    /// From each active reactor's latest window. One that has slept since then has no load.
    pub fn pressure(&self, now_ns: u64) -> TotalLoad {
        let mut sum = TotalLoad::default();
        for reactor in (0..self.crew.active()).map(ReactorId) {
            if !(self.roster.is_stale(reactor, now_ns) && self.is_asleep(reactor)) {
                let Sample { busy, queue_length, .. } = self.roster.shown(reactor).latest;
                sum.utilisation += busy;
                sum.queue_length += queue_length;
            }
        }
        sum
    }

    /// They differ, if there are two.
    pub fn draw_two(&self, rng: &mut fastrand::Rng, now_ns: u64) -> [Candidate; 2] {
        let reactors = self.crew.active();
        let first = rng.u16(..reactors);
        let second = (first + rng.u16(1..reactors.max(2))) % reactors;
        [first, second].map(|one| self.candidate(ReactorId(one), now_ns))
    }

    /// `None` if it has none to go to.
    pub fn home(&self, placement: &Placement, now_ns: u64) -> Option<Nearest> {
        let roster = &self.roster;
        let home =
            placement.home.filter(|_| !placement.was_sent_away && !roster.is_at_home(placement))?;
        let active = self.crew.active();
        let mut near = roster.homes.reactors(home).iter().filter(|&&one| one < active).peekable();
        near.peek()?;
        let reactor = roster.emptiest(near.copied());
        let is_crowded = roster.homes.is_crowded(home);
        let Placement { steady_reviews, follows, .. } = *placement;
        Some(Nearest {
            candidate: self.candidate(reactor, now_ns),
            is_crowded,
            steady_reviews,
            follows,
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
