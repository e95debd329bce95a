//! Moving partitions while serving.
//!
//! Each step is a note, and whoever finishes one last begins the next. Requests for a partition
//! wait at their origin from before it leaves until it has arrived, so none is forwarded or
//! overtaken. Surveys and dumps wait likewise, and so see each partition once.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_policy::Move;
use tessera_steering::ReactorId;
use tessera_store::PartitionId;

use super::Reactor;
use crate::balance::Load;
use crate::lanes::Mark;
use crate::note::Note;
use crate::shard::Parcel;
use crate::stats::Counter;

#[derive(Clone)]
pub(crate) enum Step {
    /// To the active ones: add your load to the ledger.
    Report,
    /// To all: hold back requests for these partitions, and wait for those under way.
    Pause(Arc<[Move]>),
    /// To the old owner.
    HandOver(Move),
    /// To all: take the new routes.
    Resume,
}

/// From the pause to its end.
pub(super) struct Moving {
    moves: Arc<[Move]>,
    /// What has to be answered before the partitions may leave. `None` once it has been.
    under_way: Option<Vec<Mark>>,
}

impl Reactor {
    /// Call once a turn, after answers have been collected.
    #[inline]
    pub(super) fn tend_moves(&mut self) {
        if self.moving.is_some() {
            self.check_drained();
        } else if self.shard.load.as_ref().is_some_and(Load::is_worth_a_review)
            && self.server.balance.begin_review(self.clock.ns)
        {
            self.tell_first(self.server.crew.active(), Step::Report);
        }
    }

    /// For the one who has begun a review or a resize. Parked reactors need the routes too.
    pub(super) fn begin_moves(&mut self, moves: Arc<[Move]>) {
        self.tell_all(Step::Pause(moves));
    }

    pub(super) fn take_step(&mut self, step: Step) {
        match step {
            Step::Report => self.report_load(),
            Step::Pause(moves) => {
                self.server.balance.unsettle(self.clock.ns);
                let marks =
                    moves.iter().flat_map(|one| self.lanes.pause(PartitionId(one.partition)));
                self.moving = Some(Moving { under_way: Some(marks.collect()), moves });
            }
            Step::HandOver(Move { partition, to, .. }) => {
                let parcel = self.shard.holdings.hand_over(PartitionId(partition));
                self.shard.operations.has_written = true;
                self.mesh.post(ReactorId(to), Note::Partition(parcel));
            }
            Step::Resume => self.take_new_routes(),
        }
    }

    pub(super) fn take_over(&mut self, parcel: Parcel) {
        self.shard.catch_up(self.clock.unix_seconds);
        self.shard.holdings.take_over(parcel);
        self.counters()[Counter::PartitionMoves] += 1;
        self.needs_upkeep = true;
        let (room, site) = self.room();
        room.show_standing(site);
        if self.server.balance.finish_step() {
            self.server.balance.is_in_transit.store(false, SeqCst);
            self.tell_all(Step::Resume);
        }
    }

    fn report_load(&mut self) {
        let (balance, homes) = (&self.server.balance, &self.shard.holdings.homes);
        let load = self.shard.load.as_mut().expect("all reactors count their load, or none");
        balance.report(self.mesh.id(), load, homes);
        if balance.finish_step() {
            match balance.decide(homes, self.server.crew.active()) {
                moves if moves.is_empty() => balance.end_review(self.clock.ns),
                moves => self.begin_moves(moves),
            }
        }
    }

    #[cold]
    fn check_drained(&mut self) {
        let Some(Moving { moves, under_way }) = &mut self.moving else { return };
        let is_drained = |marks: &mut Vec<Mark>| {
            marks.iter().all(|&mark| self.lanes.has_passed(mark))
                && self.slices_out == 0
                && !self.survey.is_under_way()
        };
        let balance = &self.server.balance;
        if under_way.take_if(is_drained).is_some() && balance.finish_step() {
            if moves.is_empty() {
                return self.tell_all(Step::Resume);
            }
            balance.is_in_transit.store(true, SeqCst);
            balance.begin_step(moves.len());
            for &one in moves.iter() {
                self.mesh.post(ReactorId(one.from), Note::Step(Step::HandOver(one)));
            }
        }
    }

    fn take_new_routes(&mut self) {
        for one in self.moving.take().expect("a pause comes first").moves.iter() {
            let (partition, home) = (PartitionId(one.partition), ReactorId(one.to));
            self.shard.holdings.homes[partition.index()] = home;
            self.lanes.resume(partition, self.server.options.route(self.id(), home));
        }
        self.server.balance.unsettle(self.clock.ns);
        self.connections.release(&mut self.lanes.paused);
        self.start_survey();
        if self.server.balance.finish_step() {
            self.server.balance.end_review(self.clock.ns);
        }
    }

    fn tell_all(&mut self, step: Step) {
        self.tell_first(self.server.reactors() as u16, step);
    }

    fn tell_first(&mut self, reactors: u16, step: Step) {
        self.server.balance.begin_step(reactors.into());
        (0..reactors).for_each(|one| self.mesh.post(ReactorId(one), Note::Step(step.clone())));
    }
}
