//! Stores what a warming cache receives from its source. A reactor installs the answers that
//! belong to its partitions, and passes the others on to their owners.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use crossbeam::channel::Sender;
use tessera_steering::{Mailboxes, ReactorId};
use tessera_store::{NoRoom, Partition, PartitionId, Shipment};

use super::cache::Cache;
use super::reclaimer::{ReclaimStatus, Reclaimer};
use crate::turn::Turn;

/// So many cache misses overlap.
const ANSWERS_PER_STEP: usize = 16;
const STEPS_PER_TURN: usize = 16;

/// Some of a shipment's answers. Whoever ships bounds how many shipments are under way.
pub(crate) struct Parcel {
    shipment: Arc<Shipment>,
    /// Those of one partition stand together.
    answers: VecDeque<u32>,
    /// The shipment is installed when its last parcel has dropped this.
    receipt: Sender<Infallible>,
}

pub(super) struct Installer {
    mailboxes: Mailboxes<Parcel>,
    parcels: VecDeque<Parcel>,
    /// No memory can be freed for the next answer's item.
    drops_next: bool,
}

impl Parcel {
    pub fn new(shipment: Shipment, receipt: Sender<Infallible>) -> Self {
        let mut answers = Vec::from_iter(0..shipment.answers() as u32);
        answers.sort_by_cached_key(|&answer| shipment.partition_of(answer as usize));
        Self { shipment: Arc::new(shipment), answers: answers.into(), receipt }
    }

    fn partition_of(&self, answer: u32) -> PartitionId {
        self.shipment.partition_of(answer as usize)
    }
}

impl Installer {
    pub fn new(mailboxes: Mailboxes<Parcel>) -> Self {
        Self { mailboxes, parcels: VecDeque::new(), drops_next: false }
    }

    pub fn receive(&mut self, parcel: Parcel, cache: &Cache, turn: &mut Turn) {
        let owner = |answer: &u32| cache.table.ownership.owner(parcel.partition_of(*answer));
        let mut answers = Vec::from_iter(parcel.answers.iter().copied());
        answers.sort_by_key(owner);
        for answers in answers.chunk_by(|one, other| owner(one) == owner(other)) {
            let (shipment, receipt) = (Arc::clone(&parcel.shipment), parcel.receipt.clone());
            let part = Parcel { shipment, answers: answers.to_vec().into(), receipt };
            match owner(&answers[0]) {
                owner if owner == turn.id() => self.parcels.push_back(part),
                owner => turn.post(&self.mailboxes, owner, part),
            }
        }
    }

    /// True if it needs another turn.
    pub fn advance(
        &mut self,
        cache: &mut Cache,
        reclaimer: &mut Reclaimer,
        turn: &mut Turn,
    ) -> bool {
        for _ in 0..STEPS_PER_TURN {
            let Some(mut parcel) = self.parcels.pop_front() else { break };
            let id = parcel.partition_of(parcel.answers[0]);
            if !cache.table.ownership.is_ours(id) {
                // The partition has moved meanwhile.
                self.receive(parcel, cache, turn);
                continue;
            }
            let goes_on = match self.install_some(&mut parcel, id, cache, turn) {
                // It is borrowed, or on its way here.
                None => false,
                Some(Ok(())) => true,
                Some(Err(lack)) => {
                    let status = reclaimer.free_for_write(lack, 0, cache, turn);
                    self.drops_next = status == ReclaimStatus::Exhausted;
                    matches!(status, ReclaimStatus::Done | ReclaimStatus::Exhausted)
                }
            };
            reclaimer.top_up(cache, turn);
            if !parcel.answers.is_empty() {
                self.parcels.push_front(parcel);
            }
            if !goes_on {
                break;
            }
        }
        !self.parcels.is_empty()
    }

    fn install_some(
        &mut self,
        Parcel { shipment, answers, .. }: &mut Parcel,
        id: PartitionId,
        cache: &mut Cache,
        turn: &mut Turn,
    ) -> Option<Result<(), NoRoom>> {
        let (now, mut to_wake, mut grown_bytes) = (cache.catch_up(turn), Vec::new(), 0);
        let install = |partition: &mut Partition| {
            let next = answers.iter().take(ANSWERS_PER_STEP).map(|&answer| answer as usize);
            let next = next.take_while(|&answer| shipment.partition_of(answer) == id);
            for _ in 0..next.map(|answer| partition.prefetch_answer(shipment, answer)).count() {
                let (answer, drops_item) =
                    (answers[0] as usize, std::mem::take(&mut self.drops_next));
                grown_bytes +=
                    partition.install((shipment, answer), drops_item, &mut to_wake, now)?;
                answers.pop_front();
            }
            Ok(())
        };
        let outcome = cache.table.with(id, now, install);
        cache.executor.grown_bytes += grown_bytes;
        cache.executor.has_written = true;
        to_wake.into_iter().for_each(|reactor| turn.wake(ReactorId(reactor)));
        outcome
    }
}
