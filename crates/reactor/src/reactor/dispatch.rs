//! Batches: sending ours, executing what we own, and taking in the answers.

use tessera_steering::{Activity, ReactorId};
use tessera_store::NoRoom;

use super::Reactor;
use crate::batch::{Batch, Requests};
use crate::room::Progress;
use crate::stats::Counter;

impl Reactor {
    /// Tries to get a full batch out of the way.
    #[inline(never)]
    pub(super) fn dispatch(&mut self, owner: ReactorId) {
        if owner == self.id() { self.execute_own_batch() } else { self.publish_batch(owner) }
    }

    #[inline]
    pub(super) fn publish_batches(&mut self) {
        self.mesh.peers().for_each(|peer| self.publish_batch(peer));
    }

    #[inline]
    fn publish_batch(&mut self, peer: ReactorId) {
        let requests =
            self.lanes.publish(peer, &mut self.mesh, &mut self.shard.operations.counters);
        if requests > 0 {
            self.counters()[Counter::Received] += requests as u64;
            self.counters()[Counter::Forwarded] += requests as u64;
            self.counters()[Counter::BatchesForwarded] += 1;
            self.note_activity(Activity::Steered);
            self.connections.release(self.lanes.waiters(peer));
        }
    }

    /// Our own requests are batched too, so that their cache misses overlap.
    pub(super) fn execute_own_batch(&mut self) {
        let id = self.id();
        if self.lanes.filling(id).jobs.is_empty() {
            return;
        }
        while let Err(lack) = self.shard.execute(
            self.lanes.filling(id),
            id,
            &mut self.connections,
            self.clock.unix_seconds,
        ) {
            let mut requests = std::mem::take(self.lanes.filling(id));
            let may_go_on = self.resolve(lack, &mut requests);
            *self.lanes.filling(id) = requests;
            if !may_go_on {
                return;
            }
        }
        let (wanted, requests) = (self.lanes.finish_own(id), self.lanes.filling(id));
        let lent = wanted.and_then(|job| self.shard.lend(requests, job, self.clock.unix_seconds));
        self.shard.operations.counters[Counter::Received] += requests.jobs.len() as u64;
        requests.clear();
        lent.into_iter().for_each(|lent| self.add_copy(lent, id));
        self.connections.release(self.lanes.waiters(id));
        self.publish_events();
        self.pay_for_writes();
    }

    pub(super) fn serve_peers(&mut self) {
        for peer in self.mesh.peers() {
            // A peer can refill its ring as fast as we answer, and our own clients are waiting.
            let is_unfinished = self.unfinished[peer.index()].is_some();
            for _ in 0..self.mesh.waiting(peer) + usize::from(is_unfinished) {
                let next = self.unfinished[peer.index()].take().or_else(|| self.mesh.receive(peer));
                let Some(mut batch) = next else { break };
                if !self.execute_for_peer(peer, &mut batch) {
                    self.unfinished[peer.index()] = Some(batch);
                    break;
                }
                self.publish_events();
                self.mesh.answer(peer, batch);
                self.counters()[Counter::BatchesServed] += 1;
                self.note_activity(Activity::Steered);
                self.pay_for_writes();
            }
        }
    }

    pub(super) fn collect_answers(&mut self) {
        for peer in self.mesh.peers() {
            while let Some(mut batch) = self.mesh.collect(peer) {
                batch.answers.deliver(&mut self.connections);
                batch.lent.take().into_iter().for_each(|lent| self.add_copy(lent, peer));
                self.lanes.recycle(peer, batch);
                self.connections.release(self.lanes.waiters(peer));
                self.note_activity(Activity::Steered);
            }
        }
    }

    /// True if the whole batch is done.
    fn execute_for_peer(
        &mut self,
        peer: ReactorId,
        Batch { requests, answers, wanted, lent }: &mut Batch,
    ) -> bool {
        requests.prefetch();
        loop {
            let outcome =
                self.shard.execute(requests, peer, &mut self.draft, self.clock.unix_seconds);
            self.draft.move_to(answers);
            match outcome {
                Ok(()) => break,
                Err(lack) if !self.resolve(lack, requests) => return false,
                Err(_) => {}
            }
        }
        *lent = wanted.and_then(|job| self.shard.lend(requests, job, self.clock.unix_seconds));
        true
    }

    /// Deals with a write that has no room. True if the batch can go on now.
    #[cold]
    fn resolve(&mut self, lack: NoRoom, requests: &mut Requests) -> bool {
        match self.make_room(lack.blocks) {
            Progress::Made => true,
            Progress::Exhausted => {
                requests.refuse_next();
                true
            }
            Progress::Working | Progress::Waiting => false,
        }
    }

    #[inline]
    fn pay_for_writes(&mut self) {
        if self.shard.operations.has_written {
            let (room, site) = self.room();
            room.top_up(site);
        }
    }
}
