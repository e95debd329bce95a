//! A reactor's part in changing how many are active.
//!
//! Partitions move as they do for balance, and connections as they do for scheduling. A parked
//! reactor only has none left. It still answers notes, and serves whoever could not leave.

use std::sync::Arc;

use tessera_policy::redistribute;
use tessera_steering::ReactorId;

use super::Reactor;
use super::handover::Handover;
use crate::crew::{CoreArbiter, CoreGrant, Elastic, GOVERNOR};
use crate::governor::Governor;
use crate::server::Server;
use crate::stats::Counter;

pub(super) struct Resizing {
    pub governor: Option<Governor>,
    arbiter: Option<Arc<dyn CoreArbiter>>,
    min_reactors: u16,
    /// The number that this reactor has acted on.
    active: u16,
    handover: Option<Handover>,
    /// While it is parking: when that resize began.
    parking_since_ns: Option<u64>,
}

impl Resizing {
    pub fn new(server: &Server, elastic: &Elastic, id: ReactorId) -> Box<Self> {
        Box::new(Self {
            governor: (id == GOVERNOR).then(|| Governor::new(server, elastic)),
            arbiter: elastic.arbiter.clone(),
            min_reactors: elastic.min_reactors,
            active: elastic.min_reactors,
            handover: None,
            parking_since_ns: None,
        })
    }
}

impl Reactor {
    /// Call once a turn, after moves and departures have been tended.
    #[cold]
    pub(super) fn tend_resizing(&mut self) {
        let mut resizing = self.resizing.take().expect("the server is elastic");
        let (server, id) = (&*self.server, self.mesh.id());
        resizing.governor.iter_mut().for_each(|governor| governor.attend(server, self.clock.ns));
        let is_recalled =
            resizing.arbiter.as_ref().is_some_and(|one| one.grant(id) == CoreGrant::Recalled);
        if is_recalled {
            server.crew.aim_at_most(id.0.max(resizing.min_reactors));
        }
        if server.crew.target() != server.crew.active() && server.balance.begin_resize() {
            let homes = Vec::from_iter(self.shard.holdings.homes.iter().map(|home| home.0));
            let moves = redistribute(&homes, server.crew.adopt_target(self.clock.ns));
            self.begin_moves(moves.into());
        }
        if resizing.active != self.server.crew.active() {
            self.follow_resize(&mut resizing);
        }
        resizing.handover.take_if(|handover| !self.hand_over_connections(handover));
        let is_empty = resizing.handover.is_none()
            && self.departures.is_empty()
            && self.shard.holdings.homed.is_empty();
        if let Some(since_ns) = resizing.parking_since_ns.take_if(|_| is_empty) {
            self.counters()[Counter::Parks] += 1;
            self.counters()[Counter::ParkingNs] += self.clock.ns.saturating_sub(since_ns);
        }
        // One that the server cannot do without goes on among the unmanaged work.
        if is_recalled && (id.0 < resizing.min_reactors || (id.0 >= resizing.active && is_empty)) {
            resizing.arbiter.iter().for_each(|arbiter| arbiter.release(id));
        }
        self.resizing = Some(resizing);
    }

    /// For connections that were on their way to a parked reactor, or could not leave it before.
    pub(super) fn resume_handover(&mut self) {
        let id = self.id();
        if let Some(resizing) = self.resizing.as_mut().filter(|one| id.0 >= one.active) {
            resizing.handover = Some(Handover::of_all());
        }
    }

    pub(super) fn resizing_alarm_ns(&self) -> Option<u64> {
        self.resizing.as_ref()?.governor.as_ref()?.alarm_ns(self.meter.window_end_ns())
    }

    fn follow_resize(&mut self, resizing: &mut Resizing) {
        let (crew, id) = (&self.server.crew, self.id());
        let before = std::mem::replace(&mut resizing.active, crew.active());
        let (was_active, is_active) = (id.0 < before, id.0 < resizing.active);
        if is_active {
            let has_grown = resizing.active > before;
            resizing.parking_since_ns = None;
            resizing.handover = has_grown.then(|| Handover::of_surplus(&self.server, id));
        } else if was_active {
            resizing.parking_since_ns = Some(crew.resized_ns());
            resizing.handover = Some(Handover::of_all());
        }
        self.idler.set_parked(!is_active);
        self.shard.load.iter_mut().for_each(|load| load.clear());
    }
}
