//! Batches: sending ours, executing what we own, and taking in the answers.

use tessera_steering::{Activity, LaneId, ReactorId};
use tessera_store::{Blob, NoRoom, SizeClass};

use super::Reactor;
use crate::batch::{Batch, Requests};
use crate::room::Progress;
use crate::stats::{ClassCounter, Counter};

impl Reactor {
    /// Tries to get a full batch out of the way.
    #[inline(never)]
    pub(super) fn dispatch(&mut self, lane: LaneId) {
        let is_own = self.lanes.layout.reactor(lane) == self.id();
        if is_own { self.execute_own_batch(lane) } else { self.publish_batch(lane) }
    }

    /// Executes and publishes what has been parsed, and parses what that lets go on.
    #[inline(always)]
    pub(super) fn work_off(&mut self) {
        loop {
            self.lanes.layout.lanes_to(self.id()).for_each(|lane| {
                if !self.lanes.filling(lane).jobs.is_empty() {
                    self.execute_own_batch(lane);
                }
            });
            self.collect_answers();
            self.publish_batches();
            // Ends, because each connection has a quota for the turn.
            if self.connections.queued.is_empty() {
                break;
            }
            self.resume_queued();
        }
    }

    #[inline]
    pub(super) fn publish_batches(&mut self) {
        self.mesh.lanes().for_each(|lane| self.publish_batch(lane));
    }

    #[inline]
    fn publish_batch(&mut self, lane: LaneId) {
        let requests =
            self.lanes.publish(lane, &mut self.mesh, &mut self.shard.operations.counters);
        if requests > 0 {
            self.counters()[Counter::Received] += requests as u64;
            self.counters()[Counter::Forwarded] += requests as u64;
            self.counters()[Counter::BatchesForwarded] += 1;
            self.note_activity(Activity::Steered);
            self.connections.release(self.lanes.waiters(lane));
        }
    }

    /// Our own requests are batched too, so that their cache misses overlap.
    #[inline(never)]
    fn execute_own_batch(&mut self, lane: LaneId) {
        let id = self.id();
        while let Err(lack) = self.shard.execute(
            self.lanes.filling(lane),
            id,
            &mut self.connections,
            self.clock.unix_seconds,
        ) {
            let mut requests = std::mem::take(self.lanes.filling(lane));
            let may_go_on = self.resolve(lack, &mut requests);
            *self.lanes.filling(lane) = requests;
            if !may_go_on {
                return;
            }
        }
        let (wanted, requests) = (self.lanes.finish_own(lane), self.lanes.filling(lane));
        let lent =
            wanted.and_then(|job| self.shard.replicate(requests, job, self.clock.unix_seconds));
        self.shard.operations.counters[Counter::Received] += requests.jobs.len() as u64;
        requests.clear();
        lent.into_iter().for_each(|lent| self.add_copy(lent, id));
        self.connections.release(self.lanes.waiters(lane));
        self.publish_events();
        self.pay_for_writes();
    }

    pub(super) fn serve_peers(&mut self) {
        if self.rations.is_some() {
            return self.serve_peers_rationed();
        }
        for lane in self.mesh.lanes() {
            // A peer can refill its ring as fast as we answer, and our own clients are waiting.
            let is_unfinished = self.unfinished[lane.index()].is_some();
            for _ in 0..self.mesh.waiting(lane) + usize::from(is_unfinished) {
                if self.serve_batch(lane).is_none() {
                    break;
                }
            }
        }
    }

    /// Gives its requests. `None` if there is no batch, or it waits for room.
    pub(super) fn serve_batch(&mut self, lane: LaneId) -> Option<usize> {
        let mut batch = self.unfinished[lane.index()].take().or_else(|| self.mesh.receive(lane))?;
        if !self.execute_for_peer(self.lanes.layout.reactor(lane), &mut batch) {
            self.unfinished[lane.index()] = Some(batch);
            return None;
        }
        self.publish_events();
        let requests = batch.requests.jobs.len();
        self.mesh.answer(lane, batch);
        self.counters()[Counter::BatchesServed] += 1;
        self.meter.events += 1;
        self.note_activity(Activity::Steered);
        self.pay_for_writes();
        Some(requests)
    }

    #[inline]
    fn collect_answers(&mut self) {
        for lane in self.mesh.lanes() {
            while let Some(mut batch) = self.mesh.collect(lane) {
                batch.answers.deliver(&mut self.connections);
                if let Some(lent) = batch.lent.take() {
                    self.add_copy(lent, self.lanes.layout.reactor(lane));
                }
                self.lanes.recycle(lane, batch);
                self.connections.release(self.lanes.waiters(lane));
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
        *lent = wanted.and_then(|job| self.shard.replicate(requests, job, self.clock.unix_seconds));
        true
    }

    /// Deals with a write that has no room. True if the batch can go on now.
    #[cold]
    fn resolve(&mut self, lack: NoRoom, requests: &mut Requests) -> bool {
        let task = requests.task(requests.done);
        let blob_bytes = task.blob.map_or(0, Blob::bytes);
        match self.make_room(lack, blob_bytes) {
            Progress::Made => true,
            Progress::Exhausted => {
                let size_class =
                    SizeClass::for_item(task.key.bytes.len(), blob_bytes + task.inline.len());
                self.counters()[(size_class, ClassCounter::OutOfMemory)] += 1;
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
