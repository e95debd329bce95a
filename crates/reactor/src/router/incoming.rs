//! Executes the batches that peers send here, and sends them back with their replies.

use tessera_steering::{Activity, LaneId, Layout, Priority, ReactorId};

use super::Mesh;
use crate::batch::{Batch, Replies};
use crate::shard::Shard;
use crate::shared::Options;
use crate::turn::{Counter, Due, Turn};

pub(super) struct Incoming {
    layout: Layout,
    reactors: u16,
    /// By lane: a batch in which a write waits for memory.
    unfinished: Vec<Option<Box<Batch>>>,
    /// Where replies are written before they go into their batch.
    draft: Replies,
    /// By priority. Peers are served in rotation, so that a short budget starves none.
    next_peer: [u16; 2],
    /// A budget ran out in this turn before every lane had been looked at.
    has_skipped_lanes: bool,
}

impl Incoming {
    pub fn new(options: &Options) -> Self {
        Self {
            layout: options.layout(),
            reactors: options.reactors(),
            unfinished: options.layout().all().map(|_| None).collect(),
            draft: Replies::default(),
            next_peer: [0; 2],
            has_skipped_lanes: false,
        }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        self.has_skipped_lanes = false;
    }

    /// A skipped lane may have an unfinished batch, which would keep nobody awake.
    #[inline]
    pub fn next_turn(&self) -> Due {
        Due::now_if(self.has_skipped_lanes)
    }

    /// If so, the batches behind the unfinished one have to wait too.
    #[inline]
    pub fn is_blocked(&self, lane: LaneId) -> bool {
        self.unfinished[lane.index()].is_some()
    }

    #[inline]
    pub fn serve_all(&mut self, mesh: &mut Mesh, shard: &mut Shard, turn: &mut Turn) {
        for lane in mesh.lanes() {
            // A peer can refill its ring as fast as we answer, and our own clients are waiting.
            for _ in 0..mesh.waiting(lane) + usize::from(self.is_blocked(lane)) {
                if self.serve_one(lane, mesh, shard, turn).is_none() {
                    break;
                }
            }
        }
    }

    /// Serves the lanes of one priority until its budget is down to `floor_ns`.
    #[inline(never)]
    pub fn serve_within_budget(
        &mut self,
        priority: Priority,
        floor_ns: f64,
        mesh: &mut Mesh,
        shard: &mut Shard,
        turn: &mut Turn,
    ) {
        let mut found_empty = 0;
        while found_empty < self.reactors && turn.budgets()[priority].left_ns() > floor_ns {
            let next_peer = &mut self.next_peer[priority as usize];
            let peer = ReactorId(std::mem::replace(next_peer, (*next_peer + 1) % self.reactors));
            let lane = self.layout.lane(peer, priority);
            found_empty += 1;
            if peer != turn.id()
                && let Some(jobs) = self.serve_one(lane, mesh, shard, turn)
            {
                turn.budgets().charge_execution(priority, jobs);
                found_empty = 0;
            }
        }
        self.has_skipped_lanes |= found_empty < self.reactors;
    }

    /// Gives the number of the batch's jobs. `None` if there is no batch, or it waits for memory.
    fn serve_one(
        &mut self,
        lane: LaneId,
        mesh: &mut Mesh,
        shard: &mut Shard,
        turn: &mut Turn,
    ) -> Option<usize> {
        let mut batch = self.unfinished[lane.index()].take().or_else(|| mesh.receive(lane))?;
        let Batch { requests, replies, hot_job, replica } = &mut *batch;
        requests.prefetch();
        let is_finished = shard.execute(requests, self.layout.reactor(lane), &mut self.draft, turn);
        self.draft.move_to(replies);
        if !is_finished {
            self.unfinished[lane.index()] = Some(batch);
            return None;
        }
        *replica = hot_job.and_then(|job| shard.replicate(requests, job, turn));
        let jobs = requests.jobs.len();
        mesh.answer(lane, batch);
        turn.counters[Counter::BatchesServed] += 1;
        turn.counters[Counter::Events] += 1;
        turn.record_activity(Activity::Steered);
        shard.reclaim_after_writes(turn);
        Some(jobs)
    }
}
