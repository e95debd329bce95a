//! A reactor's part in changing how many are active.
//!
//! Partitions and connections move in the same way as they do for balance. A parked reactor simply
//! has none left. It still reads control messages, and serves the connections that could not leave.

use std::sync::Arc;

use tessera_policy::redistribute;
use tessera_steering::{Idler, ReactorId};

use super::autoscaler::Autoscaler;
use super::handoff::Handoff;
use super::partitions::PartitionMoves;
use crate::frontend::Mover;
use crate::shard::Shard;
use crate::shared::{AUTOSCALER, CoreGrant, Elastic, Shared};
use crate::turn::{Counter, Due, Turn};

pub(super) struct Resizing {
    shared: Arc<Shared>,
    /// Only one reactor has it.
    autoscaler: Option<Autoscaler>,
    /// The number of active reactors that this one has acted on.
    active: u16,
    handoff: Option<Handoff>,
    /// While it is parking: when that resize began.
    parking_since_ns: Option<u64>,
}

impl Resizing {
    pub fn new(shared: Arc<Shared>, elastic: &Elastic, id: ReactorId) -> Self {
        Self {
            autoscaler: (id == AUTOSCALER).then(|| Autoscaler::new(&shared, elastic)),
            active: elastic.min_reactors,
            handoff: None,
            parking_since_ns: None,
            shared,
        }
    }

    pub fn end_window(&mut self, length_ns: u64, turn: &Turn) {
        if let Some(autoscaler) = &mut self.autoscaler {
            autoscaler.end_window(&self.shared, length_ns, turn.clock.ns);
        }
    }

    #[cold]
    pub fn advance(
        &mut self,
        partitions: &mut PartitionMoves,
        mut connections: Mover<'_>,
        shard: &mut Shard,
        idler: &mut Idler,
        turn: &mut Turn,
    ) {
        let (id, now_ns, least) = (turn.id(), turn.clock.ns, self.shared.options.min_reactors());
        let Shared { active_set, moves, .. } = &*self.shared;
        self.autoscaler.iter_mut().for_each(|autoscaler| autoscaler.advance(&self.shared, now_ns));
        let is_recalled =
            self.shared.arbiter().is_some_and(|one| one.grant(id) == CoreGrant::Recalled);
        if is_recalled {
            active_set.limit_target(id.0.max(least));
        }
        if active_set.target() != active_set.len() && moves.begin_resize() {
            let owners = Vec::from_iter(shard.owners().iter().map(|owner| owner.0));
            partitions.begin(&redistribute(&owners, active_set.adopt_target(now_ns)).into(), turn);
        }
        if self.active != active_set.len() {
            self.follow_resize(id);
            idler.set_parked(id.0 >= self.active);
            shard.clear_load();
        }
        self.handoff.take_if(|handoff| !handoff.advance(&self.shared, &mut connections, turn));
        let is_empty = self.handoff.is_none()
            && connections.migrations_under_way() == 0
            && shard.owns_nothing();
        if let Some(since_ns) = self.parking_since_ns.take_if(|_| is_empty) {
            turn.counters[Counter::Parks] += 1;
            turn.counters[Counter::ParkingNs] += now_ns.saturating_sub(since_ns);
        }
        // A reactor that the server cannot do without goes on among the unmanaged work.
        if is_recalled && (id.0 < least || (id.0 >= self.active && is_empty)) {
            self.shared.arbiter().inspect(|arbiter| arbiter.release(id));
        }
    }

    pub fn hand_off_if_parked(&mut self, turn: &Turn) {
        if turn.id().0 >= self.active {
            self.handoff = Some(Handoff::of_all());
        }
    }

    pub fn next_turn(&self, window_end_ns: u64) -> Due {
        let autoscaler = self.autoscaler.as_ref().map(|one| one.next_turn(window_end_ns));
        let handoff = self.handoff.as_ref().map(Handoff::next_turn);
        autoscaler.into_iter().chain(handoff).min().unwrap_or(Due::NEVER)
    }

    fn follow_resize(&mut self, id: ReactorId) {
        let active_set = &self.shared.active_set;
        let before = std::mem::replace(&mut self.active, active_set.len());
        let (was_active, is_active) = (id.0 < before, id.0 < self.active);
        if is_active {
            self.parking_since_ns = None;
            self.handoff = (self.active > before).then(|| Handoff::of_surplus(&self.shared, id));
        } else if was_active {
            self.parking_since_ns = Some(active_set.resized_ns());
            self.handoff = Some(Handoff::of_all());
        }
    }
}
