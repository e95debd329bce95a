//! Which reactor serves a connection, after SKQ (Zhao, Gu and Mashtizadeh, ATC 2021).
//!
//! SKQ chooses anew for each event. Here the choice lasts and a move has a price, so it rests on
//! averages, and a difference counts only when noise does not explain it.

use crate::{ConnectionLoad, Gauge};

/// What a move delays its connection by: a cancelled receive, a control message and a wakeup.
const MOVE_NS: f64 = 20_000.0;
/// A lead in time has to be this many standard errors.
const TIME_ERRORS: f64 = 2.5;
/// Stealing has to shorten a queue by this much, which takes less imbalance the busier it is.
const MIN_QUEUE_GAIN: f64 = 0.02;
const MIN_BUSY_GAIN: f64 = 0.003;
/// Times a connection's busy time. At one, a move would only swap the two reactors' roles.
const BUSY_MARGIN: f64 = 1.25;
/// The reviews before `hybrid` moves a connection to a new nearest reactor. The number doubles with
/// each such move, up to a limit.
const STEADY_REVIEWS: u32 = 8;
const MAX_DOUBLINGS: u8 = 10;
/// A shorter stall is no reason to send a whole burst of new connections elsewhere.
const LONG_STALL_NS: f64 = 100e6;
/// Above this share of its time, a reactor is as busy as it can look.
const SATURATED: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Hybrid,
    QueueAffinity,
    CpuAffinity,
    BestOfTwo,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate {
    pub reactor: u16,
    pub connections: u32,
    pub gauge: Gauge,
}

/// A reactor nearest to the CPU that receives a connection's packets.
#[derive(Clone, Copy, Debug)]
pub struct Nearest {
    pub candidate: Candidate,
    /// Far more than their share of all connections are received there, as on loopback.
    pub is_crowded: bool,
    /// How many reviews in a row have found it the same.
    pub steady_reviews: u32,
    /// How often the connection has followed its packets before.
    pub follows: u8,
}

/// What a decision about a connection that is being served can draw on.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub load: ConnectionLoad,
    pub here: Candidate,
    /// `None` if it is unknown, if the connection is there, or if it was sent away from there.
    pub nearest: Option<Nearest>,
    /// Two reactors chosen at random.
    pub drawn: [Candidate; 2],
    /// A reactor that has asked for connections.
    pub thief: Option<Candidate>,
    /// False while partitions move, or while the connection's load is unknown.
    pub may_balance: bool,
    /// Moving partitions has not evened out execution, so connections are to make up for it.
    pub by_execution: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Affinity,
    ShorterWait,
    Stolen,
}

impl Policy {
    pub const NAMED: &[(&str, Self)] = &[
        ("hybrid", Self::Hybrid),
        ("queue-affinity", Self::QueueAffinity),
        ("cpu-affinity", Self::CpuAffinity),
        ("best-of-two", Self::BestOfTwo),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// Whether it weighs load. The others promise a place, so by default nobody steals under them.
    pub fn balances(self) -> bool {
        matches!(self, Self::Hybrid | Self::BestOfTwo)
    }

    pub fn uses_nearest(self) -> bool {
        matches!(self, Self::Hybrid | Self::CpuAffinity)
    }

    /// For a new connection. `emptiest` has the fewest connections.
    pub fn place(
        self,
        next_in_rotation: u16,
        emptiest: Candidate,
        nearest: Option<Nearest>,
        drawn: [Candidate; 2],
    ) -> u16 {
        match self {
            Self::QueueAffinity => next_in_rotation,
            Self::CpuAffinity => {
                nearest.map_or(next_in_rotation, |nearest| nearest.candidate.reactor)
            }
            Self::BestOfTwo => {
                let [first, second] = drawn;
                let is_first_emptier = first.connections <= second.connections;
                let [emptier, fuller] = if is_first_emptier { drawn } else { [second, first] };
                place_unless_beaten(emptier, fuller, 0.0)
            }
            Self::Hybrid => {
                let nearest =
                    nearest.filter(|nearest| !nearest.is_crowded).map(|nearest| nearest.candidate);
                let nearest = nearest.filter(|nearest| has_room(nearest, &emptiest));
                place_unless_beaten(nearest.unwrap_or(emptiest), best_of_two(drawn), MOVE_NS)
            }
        }
    }

    /// `None` if the connection stays.
    pub fn reconsider(self, observed: &Observation) -> Option<(u16, Reason)> {
        let chosen = match self {
            Self::QueueAffinity => None,
            Self::CpuAffinity => {
                observed.nearest.map(|nearest| (nearest.candidate.reactor, Reason::Affinity))
            }
            Self::BestOfTwo => shorter_wait(observed, 0.0),
            Self::Hybrid => move_to_nearest(observed).or_else(|| shorter_wait(observed, MOVE_NS)),
        };
        chosen.or_else(|| steal(observed))
    }
}

pub fn is_worth_stealing_from(thief: &Gauge, victim: &Gauge) -> bool {
    let idle = 1.0 - thief.busy.mean();
    idle > 1.0 - SATURATED
        && thief.stalled_ns + victim.stalled_ns == 0.0
        && busy_lead(victim, thief) > (MIN_QUEUE_GAIN * idle * idle).max(MIN_BUSY_GAIN)
}

fn best_of_two([first, second]: [Candidate; 2]) -> Candidate {
    let wait_ns = |one: &Candidate| one.gauge.expected_wait_ns().mean();
    if wait_ns(&first) <= wait_ns(&second) { first } else { second }
}

/// Gauges do not show new connections yet, so a burst of them must not all take the same hint.
fn place_unless_beaten(preferred: Candidate, rival: Candidate, penalty_ns: f64) -> u16 {
    let is_eligible = has_room(&rival, &preferred) || preferred.gauge.stalled_ns > LONG_STALL_NS;
    let wins = is_eligible && wait_lead_ns(&preferred.gauge, &rival.gauge) > penalty_ns;
    if wins { rival.reactor } else { preferred.reactor }
}

fn has_room(one: &Candidate, other: &Candidate) -> bool {
    one.connections <= other.connections + other.connections / 8
}

/// A NIC seldom changes a connection's CPU. A local client does so all the time, and may do it
/// because the connection has moved. So the nearest reactor has to stay the same for a while.
fn move_to_nearest(Observation { here, nearest, .. }: &Observation) -> Option<(u16, Reason)> {
    let is_steady = |nearest: &Nearest| {
        nearest.steady_reviews >= STEADY_REVIEWS << nearest.follows.min(MAX_DOUBLINGS)
    };
    let nearest = nearest.filter(|nearest| !nearest.is_crowded && is_steady(nearest))?.candidate;
    (has_room(&nearest, here) && wait_lead_ns(&nearest.gauge, &here.gauge) <= MOVE_NS)
        .then_some((nearest.reactor, Reason::Affinity))
}

fn shorter_wait(observed: &Observation, penalty_ns: f64) -> Option<(u16, Reason)> {
    let (here, best) = (&observed.here.gauge, best_of_two(observed.drawn));
    let wins =
        wait_lead_ns(here, &best.gauge) > penalty_ns + 2.0 * here.wait_due_to(&observed.load);
    // Or a thief would take it back.
    let stays_even = evens_out(observed, &best.gauge) || best.gauge.busy.mean() > SATURATED;
    (wins && stays_even && may_relieve(observed, &best))
        .then_some((best.reactor, Reason::ShorterWait))
}

fn steal(observed: &Observation) -> Option<(u16, Reason)> {
    let thief = observed
        .thief
        .filter(|thief| is_worth_stealing_from(&thief.gauge, &observed.here.gauge))?;
    (evens_out(observed, &thief.gauge) && may_relieve(observed, &thief))
        .then_some((thief.reactor, Reason::Stolen))
}

fn evens_out(Observation { here, load, .. }: &Observation, other: &Gauge) -> bool {
    busy_lead(&here.gauge, other) > load.busy * BUSY_MARGIN
}

fn may_relieve(observed: &Observation, other: &Candidate) -> bool {
    let Observation { here, load, .. } = observed;
    let has_more_connections = here.connections > other.connections + 1;
    // Saturated reactors do the same amount, however many connections wait for each.
    let has_more_waiting = has_more_connections && other.gauge.busy.mean() > SATURATED;
    let speed_up = here.gauge.speed_up(&other.gauge, load, has_more_connections);
    let has_more_to_do =
        here.gauge.has_more_to_do(&other.gauge, load, speed_up, observed.by_execution);
    observed.may_balance && !here.gauge.has_one_active() && (has_more_waiting || has_more_to_do)
}

fn busy_lead(one: &Gauge, other: &Gauge) -> f64 {
    one.busy.lead_over(&other.busy, TIME_ERRORS)
}

fn wait_lead_ns(one: &Gauge, other: &Gauge) -> f64 {
    one.expected_wait_ns().lead_over(&other.expected_wait_ns(), TIME_ERRORS)
}
