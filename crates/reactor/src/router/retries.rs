//! Works through the backlog. A request of this reactor's own that still cannot borrow its
//! partition is forwarded to the owner. The replies to a peer's requests follow their batch as a
//! control message.

use tessera_steering::{Activity, LaneId, Priority};

use super::backlog::{Piece, Queue};
use super::{Origin, Router};
use crate::batch::{Replies, Requests};
use crate::shard::Shard;
use crate::turn::Turn;

/// Replies to requests that had to wait after their batch had gone back. There is at most one such
/// message for each request.
pub(crate) struct Message {
    /// As the receiver knows it.
    lane: LaneId,
    replies: Replies,
    /// The batch and the bytes of the piece that these replies complete.
    finished: Option<(u64, usize)>,
}

impl Router {
    pub fn receive(&mut self, mut message: Message, origin: &mut impl Origin, turn: &mut Turn) {
        // The batch that announces the piece was sent first, but may not have been collected.
        self.collect_replies(origin, turn);
        message.replies.deliver(origin);
        if let Some((batch, bytes)) = message.finished {
            self.end_piece(message.lane, batch, bytes, origin);
        }
    }

    #[cold]
    pub(super) fn retry_backlog(
        &mut self,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) {
        let mut queues = std::mem::take(&mut self.backlog.queues);
        queues.retain_mut(|queue| {
            while queue.is_due && !queue.pieces.is_empty() && self.retry(queue, shard, origin, turn)
            {
                queue.pieces.pop_front();
            }
            // One that is to be forwarded waits only for a slot in the ring, which any answer frees.
            let next = queue.pieces.front().map(|piece| piece.requests.remaining()[0].partition);
            let is_own = self.lanes.layout.reactor(queue.lane) == turn.id();
            queue.is_due =
                is_own && next.is_some_and(|id| self.routes.of(id).fallback != turn.id());
            next.is_some()
        });
        self.backlog.queues = queues;
        shard.reclaim_after_writes(turn);
    }

    /// True if the queue's first piece is finished.
    fn retry(
        &mut self,
        Queue { lane, pieces, .. }: &mut Queue,
        shard: &mut Shard,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> bool {
        let (layout, Piece { batch, bytes, requests }) = (self.lanes.layout, &mut pieces[0]);
        let (peer, jobs_before) = (layout.reactor(*lane), requests.remaining().len());
        if peer == turn.id() {
            while !shard.execute(requests, peer, origin, turn)
                && self.forward(requests, layout.priority(*lane), origin, turn)
            {}
            if requests.remaining().is_empty() {
                self.end_piece(*lane, *batch, *bytes, origin);
            }
        } else {
            let mut replies = Replies::default();
            let finished =
                shard.execute(requests, peer, &mut replies, turn).then_some((*batch, *bytes));
            if requests.remaining().len() < jobs_before {
                let lane = layout.reverse(*lane, turn.id());
                turn.post(&self.mailboxes, peer, Message { lane, replies, finished });
            }
        }
        if requests.remaining().len() < jobs_before {
            turn.record_activity(Activity::Local);
        }
        requests.remaining().is_empty()
    }

    /// Passes the next request on to its owner, with all the later ones that have to stay in order
    /// behind it. False if it has to wait here.
    fn forward(
        &mut self,
        requests: &mut Requests,
        priority: Priority,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> bool {
        let owner = self.routes.of(requests.remaining()[0].partition).fallback;
        if owner == turn.id() {
            return false;
        }
        let (lane, jobs) = (self.lanes.layout.lane(owner, priority), requests.remaining().len());
        if !self.lanes.open(lane).is_some_and(|filling| filling.has_room_for(jobs)) {
            self.send_batches(origin, turn);
        }
        let filling = self.lanes.open(lane).filter(|filling| filling.has_room_for(jobs));
        let Some(filling) = filling else { return false };
        requests.move_some(|job| self.routes.of(job.partition).fallback == owner, filling);
        // A move must now wait for these too.
        self.pause.iter_mut().for_each(|under_way| under_way.extend(self.lanes.watermarks(owner)));
        true
    }

    fn end_piece(&mut self, lane: LaneId, batch: u64, bytes: usize, origin: &mut impl Origin) {
        self.lanes.remove_late(lane, batch, bytes);
        if !self.lanes.is_congested() {
            origin.congestion_ended();
        }
    }
}
