//! Decides which connections move to another reactor.
//!
//! A reactor reviews each of its active connections now and then, and asks the scheduling policy
//! about it. A reactor with time to spare also sends a steal request to a busy peer, which answers
//! by giving up connections in its next reviews.

use std::sync::Arc;

use tessera_policy::{Observation, Reason, is_worth_stealing_from};
use tessera_steering::{Mailboxes, ReactorId};

use crate::batch::ConnectionId;
use crate::frontend::{Arrival, Mover, REVIEW_EVERY_NS};
use crate::shared::{Shared, WINDOW_NS};
use crate::turn::Turn;

const CONNECTIONS_PER_STEAL: u32 = 8;

pub(crate) struct StealRequest {
    thief: ReactorId,
}

pub(super) struct Scheduler {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<StealRequest>,
    steal: Option<PendingSteal>,
    /// Of a connection's requests, the share that is executed here because it is served here.
    executed_share: f64,
    rng: fastrand::Rng,
}

/// The thief gets the next connections that are reviewed and that would even out the load.
struct PendingSteal {
    thief: ReactorId,
    connections_left: u32,
    until_ns: u64,
}

impl Scheduler {
    pub fn new(shared: Arc<Shared>, id: ReactorId, mailboxes: Mailboxes<StealRequest>) -> Self {
        let options = &shared.options;
        Self {
            mailboxes,
            steal: None,
            executed_share: if options.group_size(id) > 1 { options.own_share(id) } else { 0.0 },
            rng: fastrand::Rng::with_seed(!options.hash_seed ^ u64::from(id.0)),
            shared,
        }
    }

    pub fn review(
        &mut self,
        id: ConnectionId,
        received_on: Option<u32>,
        connections: &mut Mover<'_>,
        turn: &Turn,
    ) {
        if !connections.can_move(id) {
            return;
        }
        if self.shared.options.scheduling.churn {
            return self.churn(id, connections, turn);
        }
        let observed = self.observe(id, received_on, connections, turn);
        let Shared { options, load_table, nearest, .. } = &*self.shared;
        let Some((to, reason)) = options.scheduling.policy.reconsider(&observed) else { return };
        load_table.shift(&observed.load, turn.id(), ReactorId(to));
        let placement = connections.placement(id);
        match reason {
            Reason::Affinity => placement.follows = placement.follows.saturating_add(1),
            _ => placement.was_sent_away |= nearest.is_at_nearest(placement),
        }
        let arrival = if reason == Reason::Stolen {
            self.steal.iter_mut().for_each(|steal| steal.connections_left -= 1);
            Arrival::Stolen
        } else {
            Arrival::Moved
        };
        connections.migrate(id, ReactorId(to), arrival, turn);
    }

    /// Call at the end of each window. It compares this reactor with two others at random.
    pub fn try_to_steal(&mut self, turn: &mut Turn) {
        let (shared, id, now_ns) = (&*self.shared, turn.id(), turn.clock.ns);
        if !shared.options.scheduling.stealing || !shared.active_set.contains(id) {
            return;
        }
        let own = shared.candidate(id, now_ns).gauge;
        for peer in shared.draw_two(&mut self.rng, now_ns) {
            let to = ReactorId(peer.reactor);
            if is_worth_stealing_from(&own, &peer.gauge) {
                turn.post(&self.mailboxes, to, StealRequest { thief: id });
            } else if is_worth_stealing_from(&peer.gauge, &own)
                && shared.load_table.is_stale(to, now_ns)
            {
                // An idle reactor sleeps for a second at a time, and would not think of asking.
                turn.wake(to);
            }
        }
    }

    pub fn on_steal_request(&mut self, StealRequest { thief }: StealRequest, turn: &Turn) {
        let until_ns = turn.clock.ns + REVIEW_EVERY_NS + WINDOW_NS;
        self.steal =
            Some(PendingSteal { thief, connections_left: CONNECTIONS_PER_STEAL, until_ns });
    }

    /// Gathers what the policy needs, and starts the connection's measurement afresh.
    fn observe(
        &mut self,
        id: ConnectionId,
        received_on: Option<u32>,
        connections: &mut Mover<'_>,
        turn: &Turn,
    ) -> Observation {
        let (shared, now_ns) = (&*self.shared, turn.clock.ns);
        // Reactors have much the same load, so where this one lends, its peers do too.
        let executed_share =
            if shared.lenders.contains(turn.id()) { 1.0 } else { self.executed_share };
        let demand = connections.take_demand(id, executed_share, now_ns);
        let placement = connections.placement(id);
        shared.nearest.locate(placement, received_on);
        let here = shared.candidate(turn.id(), now_ns);
        self.steal.take_if(|steal| {
            steal.connections_left == 0
                || steal.until_ns < now_ns
                || !shared.active_set.contains(steal.thief)
        });
        Observation {
            load: here.gauge.connection_load(demand.unwrap_or_default()),
            here,
            nearest: shared.nearest_candidate(placement, now_ns),
            drawn: shared.draw_two(&mut self.rng, now_ns),
            thief: self.steal.as_ref().map(|steal| shared.candidate(steal.thief, now_ns)),
            may_balance: demand.is_some() && shared.moves.is_settled(now_ns),
            by_execution: shared.moves.has_given_up(),
        }
    }

    /// For tests: moves the connection after a few requests, and now and then within one.
    fn churn(&mut self, id: ConnectionId, connections: &mut Mover<'_>, turn: &Turn) {
        let ((requests, bytes), rng) = (connections.traffic(id), &mut self.rng);
        let reactors = self.shared.active_set.len();
        if reactors > 1 && (requests >= rng.u32(1..=5) || (bytes > 0 && rng.u8(..8) == 0)) {
            let to = ReactorId((turn.id().0 + rng.u16(1..reactors)) % reactors);
            connections.migrate(id, to, Arrival::Moved, turn);
        }
    }
}
