//! Moves partitions while the server is serving.
//!
//! Each step is a control message, and whoever finishes a step last begins the next. Requests for a
//! partition wait at their origin from before it leaves until it has arrived, so none is forwarded
//! or overtaken.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tessera_policy::Move;
use tessera_steering::{Mailboxes, ReactorId};
use tessera_store::PartitionId;

use crate::router::{Origin, Router};
use crate::shard::{MovingPartition, Shard};
use crate::shared::Shared;
use crate::turn::{Counter, Turn};

/// In the order in which they come.
pub(crate) enum MoveStep {
    /// To the active reactors: report your load.
    Report,
    /// To all: hold back requests for these partitions, and wait for those under way.
    Pause(Arc<[Move]>),
    /// To the old owner.
    HandOver(Move),
    /// To the new owner.
    TakeOver(MovingPartition),
    /// To all: take the new routes.
    Resume,
}

pub(super) struct PartitionMoves {
    shared: Arc<Shared>,
    mailboxes: Mailboxes<MoveStep>,
    pause: Option<Pause>,
}

struct Pause {
    moves: Arc<[Move]>,
    /// This reactor has reported that it has no more requests under way for them.
    is_drained: bool,
}

impl PartitionMoves {
    pub fn new(shared: Arc<Shared>, mailboxes: Mailboxes<MoveStep>) -> Self {
        Self { shared, mailboxes, pause: None }
    }

    #[inline]
    pub fn advance(
        &mut self,
        router: &Router,
        shard: &Shard,
        are_partitions_read: impl FnOnce() -> bool,
        turn: &mut Turn,
    ) {
        if self.pause.is_some() {
            if !are_partitions_read() {
                self.hand_over_if_drained(router, turn);
            }
        } else if shard.load().is_some_and(|load| load.is_worth_a_rebalance())
            && self.shared.moves.begin_rebalance(turn.clock.ns)
        {
            self.tell_first(self.shared.active_set.len(), || MoveStep::Report, turn);
        }
    }

    /// For the reactor that has begun a round. Parked reactors need the routes too.
    pub fn begin(&self, moves: &Arc<[Move]>, turn: &mut Turn) {
        self.tell_all(|| MoveStep::Pause(Arc::clone(moves)), turn);
    }

    pub fn take_step(
        &mut self,
        step: MoveStep,
        router: &mut Router,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) {
        match step {
            MoveStep::Report => self.report_load(shard, turn),
            MoveStep::Pause(moves) => {
                self.shared.moves.unsettle(turn.clock.ns);
                router.pause(moves.iter().map(|one| PartitionId(one.partition)));
                self.pause = Some(Pause { moves, is_drained: false });
            }
            MoveStep::HandOver(Move { partition, to, .. }) => {
                let partition = shard.hand_over(PartitionId(partition), ReactorId(to));
                turn.post(&self.mailboxes, ReactorId(to), MoveStep::TakeOver(partition));
            }
            MoveStep::TakeOver(partition) => {
                shard.take_over(partition, turn);
                turn.counters[Counter::PartitionMoves] += 1;
                if self.shared.moves.finish_step() {
                    self.shared.moves.is_handing_over.store(false, SeqCst);
                    self.tell_all(|| MoveStep::Resume, turn);
                }
            }
            MoveStep::Resume => self.resume(router, shard, origin, turn),
        }
    }

    fn report_load(&self, shard: &mut Shard, turn: &mut Turn) {
        let (coordinator, id) = (&self.shared.moves, turn.id());
        let load = shard.load().expect("all reactors count their load, or none");
        // What was done for another owner's partition would not go with a move.
        let counts = load.by_partition().iter().copied().enumerate();
        let owned = counts.filter(|&(partition, _)| shard.owners()[partition] == id);
        coordinator.report(id, load.total(), owned);
        shard.clear_load();
        if coordinator.finish_step() {
            match coordinator.decide(shard.owners(), self.shared.active_set.len()) {
                moves if moves.is_empty() => coordinator.end_round(turn.clock.ns),
                moves => self.begin(&moves, turn),
            }
        }
    }

    #[cold]
    fn hand_over_if_drained(&mut self, router: &Router, turn: &mut Turn) {
        let Some(Pause { moves, is_drained: is_drained @ false }) = &mut self.pause else { return };
        let coordinator = &self.shared.moves;
        *is_drained = router.is_drained();
        if *is_drained && coordinator.finish_step() {
            if moves.is_empty() {
                return self.tell_all(|| MoveStep::Resume, turn);
            }
            coordinator.is_handing_over.store(true, SeqCst);
            coordinator.begin_step(moves.len());
            for &one in moves.iter() {
                turn.post(&self.mailboxes, ReactorId(one.from), MoveStep::HandOver(one));
            }
        }
    }

    fn resume(
        &mut self,
        router: &mut Router,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &Turn,
    ) {
        let moves = self.pause.take().expect("a pause comes first").moves;
        let owners = moves.iter().map(|one| (PartitionId(one.partition), ReactorId(one.to)));
        owners.clone().for_each(|(partition, owner)| shard.set_owner(partition, owner));
        router.resume(owners, origin);
        let coordinator = &self.shared.moves;
        coordinator.unsettle(turn.clock.ns);
        if coordinator.finish_step() {
            coordinator.end_round(turn.clock.ns);
        }
    }

    fn tell_all(&self, step: impl Fn() -> MoveStep, turn: &mut Turn) {
        self.tell_first(self.shared.options.reactors(), step, turn);
    }

    fn tell_first(&self, reactors: u16, step: impl Fn() -> MoveStep, turn: &mut Turn) {
        self.shared.moves.begin_step(reactors.into());
        (0..reactors).for_each(|one| turn.post(&self.mailboxes, ReactorId(one), step()));
    }
}
