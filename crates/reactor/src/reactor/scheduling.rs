//! When connections move: a reactor visits its active ones now and then, and asks `policy` about
//! each. At the end of a window it shows its load, and may ask a peer for connections.

use tessera_policy::{Observation, Reason, is_worth_stealing_from};
use tessera_steering::ReactorId;

use super::{Action, Arrival, Reactor};
use crate::clock::MILLISECOND_NS;
use crate::connection::{ConnectionId, Usage};
use crate::note::Note;
use crate::options::Options;
use crate::schedule::{ReceivePath, WINDOW_NS};

const VISIT_EVERY_NS: u64 = 100 * MILLISECOND_NS;
/// How long a connection stays after a move.
const STAY_NS: u64 = 500 * MILLISECOND_NS;
/// So that the cost does not grow with the connections. Busy ones come first, and get the visits.
const VISITS_PER_WINDOW: u32 = 32;
const CONNECTIONS_PER_STEAL: u32 = 8;

pub(super) struct Scheduler {
    visits_left: u32,
    theft: Option<Theft>,
    /// Of the requests that a connection makes here, those that are executed here for that reason.
    executed_share: f64,
    rng: fastrand::Rng,
}

/// A peer's request for connections. The next ones that are visited and fit are given.
struct Theft {
    thief: ReactorId,
    connections_left: u32,
    until_ns: u64,
}

impl Scheduler {
    pub(super) fn new(options: &Options, reactor: ReactorId) -> Option<Box<Self>> {
        let (scheduling, reactors) = (&options.scheduling, options.reactor_cpus.len());
        let is_shared = options.group_size(reactor) > 1;
        (reactors > 1 && scheduling.can_move && scheduling.would_move()).then(|| {
            Box::new(Self {
                visits_left: VISITS_PER_WINDOW,
                theft: None,
                executed_share: if is_shared { options.own_share(reactor) } else { 0.0 },
                rng: fastrand::Rng::with_seed(!options.hash_seed ^ u64::from(reactor.0)),
            })
        })
    }
}

impl Reactor {
    /// What [`Action::Locate`] asks for. `None` if it does not matter.
    pub fn receive_path(&self) -> Option<ReceivePath> {
        self.server.roster.homes.receive_path
    }

    /// Ends a visit. `inlet` is `None` if the kernel does not know.
    pub fn located(&mut self, id: ConnectionId, inlet: Option<u32>) {
        if !self.connections[id].can_move() {
            return;
        }
        if self.server.options.scheduling.churn {
            return self.churn(id);
        }
        let Some(observed) = self.observed(id, inlet) else { return };
        let Some((to, reason)) = self.server.options.scheduling.policy.reconsider(&observed) else {
            return;
        };
        let (roster, to) = (&self.server.roster, ReactorId(to));
        roster.shift(&observed.load, self.mesh.id(), to);
        if let Some(client) = &mut self.connections[id].client {
            let placement = &mut client.placement;
            match reason {
                Reason::Affinity => placement.follows = placement.follows.saturating_add(1),
                _ => placement.was_sent_away |= roster.is_at_home(placement),
            }
        }
        if reason != Reason::Stolen {
            return self.depart(id, to, Arrival::Moved);
        }
        self.scheduler().theft.iter_mut().for_each(|theft| theft.connections_left -= 1);
        self.depart(id, to, Arrival::Stolen);
    }

    pub(super) fn first_visit_ns(&self, arrival: Arrival) -> u64 {
        match arrival {
            _ if self.scheduler.is_none() => Usage::NEVER,
            _ if self.server.options.scheduling.churn => 0,
            Arrival::New => self.clock.ns + VISIT_EVERY_NS,
            Arrival::Moved | Arrival::Stolen => self.clock.ns + STAY_NS,
        }
    }

    #[cold]
    pub(super) fn begin_visit(&mut self, id: ConnectionId) {
        let now_ns = self.clock.ns;
        if self.server.options.scheduling.churn {
            return self.actions.push(Action::Locate(id));
        }
        let visits_left = &mut self.scheduler().visits_left;
        let is_let_in = visits_left.checked_sub(1).map(|left| *visits_left = left).is_some();
        self.connections[id].usage.visit_ns =
            now_ns + if is_let_in { VISIT_EVERY_NS } else { WINDOW_NS };
        self.actions.extend(is_let_in.then_some(Action::Locate(id)));
    }

    pub(super) fn hear_thief(&mut self, thief: ReactorId) {
        let until_ns = self.clock.ns + VISIT_EVERY_NS + WINDOW_NS;
        self.scheduler().theft =
            Some(Theft { thief, connections_left: CONNECTIONS_PER_STEAL, until_ns });
    }

    #[cold]
    pub(super) fn end_window(&mut self) {
        let (server, id, now_ns) = (&*self.server, self.mesh.id(), self.clock.ns);
        let thread_ns = server.process.thread_time().as_nanos() as u64;
        let (sample, length_ns) =
            self.meter.end_window(thread_ns, &mut self.shard.operations.counters);
        server.roster.show(id, sample, length_ns, now_ns);
        self.rations.iter_mut().for_each(|rations| rations.learn(&sample, length_ns));
        let governor = self.resizing.as_mut().and_then(|resizing| resizing.governor.as_mut());
        governor.into_iter().for_each(|governor| governor.end_window(server, length_ns, now_ns));
        let Some(scheduler) = &mut self.scheduler else { return };
        scheduler.visits_left = VISITS_PER_WINDOW;
        if !server.options.scheduling.stealing || !server.crew.is_active(id) {
            return;
        }
        let own = server.candidate(id, now_ns).gauge;
        for peer in server.draw_two(&mut scheduler.rng, now_ns) {
            let to = ReactorId(peer.reactor);
            if is_worth_stealing_from(&own, &peer.gauge) {
                self.mesh.post(to, Note::Steal { thief: id });
            } else if is_worth_stealing_from(&peer.gauge, &own)
                && server.roster.is_stale(to, now_ns)
            {
                // An idle reactor sleeps for a second at a time, and would not think of asking.
                self.mesh.post(to, Note::Wake);
            }
        }
    }

    /// Also starts the connection's usage afresh.
    fn observed(&mut self, id: ConnectionId, inlet: Option<u32>) -> Option<Observation> {
        let (server, now_ns) = (&*self.server, self.clock.ns);
        let (scheduler, connection) = (self.scheduler.as_mut()?, &mut self.connections[id]);
        let (usage, requests) = (connection.usage, connection.replies.requests());
        connection.usage.restart(now_ns, requests);
        let demand = usage.demand(now_ns, requests, scheduler.executed_share);
        let placement = &mut connection.client.as_mut()?.placement;
        server.roster.homes.locate(placement, inlet);
        let here = server.candidate(self.mesh.id(), now_ns);
        scheduler.theft.take_if(|theft| {
            theft.connections_left == 0
                || theft.until_ns < now_ns
                || !server.crew.is_active(theft.thief)
        });
        Some(Observation {
            load: here.gauge.connection_load(demand.unwrap_or_default()),
            here,
            nearest: server.home(placement, now_ns),
            drawn: server.draw_two(&mut scheduler.rng, now_ns),
            thief: scheduler.theft.as_ref().map(|theft| server.candidate(theft.thief, now_ns)),
            may_balance: demand.is_some() && server.balance.is_settled(now_ns),
            by_execution: server.balance.has_given_up(),
        })
    }

    /// After a few requests, and now and then within one.
    fn churn(&mut self, id: ConnectionId) {
        let (connection, reactors) = (&self.connections[id], self.server.crew.active());
        let (usage, from) = (connection.usage, self.id().0);
        let requests = usage.requests(connection.replies.requests());
        let rng = &mut self.scheduler().rng;
        if reactors > 1 && (requests >= rng.u32(1..=5) || (usage.bytes > 0 && rng.u8(..8) == 0)) {
            let to = ReactorId((from + rng.u16(1..reactors)) % reactors);
            self.depart(id, to, Arrival::Moved);
        }
    }

    fn scheduler(&mut self) -> &mut Scheduler {
        self.scheduler.as_mut().expect("either all reactors schedule, or none")
    }
}
