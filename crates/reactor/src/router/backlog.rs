//! Requests that this reactor could not execute when their batch came: a write that waits for
//! memory, or a request whose partition another reactor is using.
//!
//! Such a request leaves its batch, together with the later ones of its connection, so that it holds
//! up nobody else. Its origin then takes no more requests from that connection until all are
//! answered, and no more values from anybody if too many wait. That bounds the backlog.

use std::collections::VecDeque;

use tessera_steering::{LaneId, Layout};

use crate::batch::{ConnectionId, LatePiece, ReplySink, Requests};
use crate::buffers::Reusable;
use crate::shard::Shard;
use crate::turn::Turn;

#[derive(Default)]
pub(super) struct Backlog {
    /// The oldest first.
    pub queues: Vec<Queue>,
}

/// All that waits here of one connection.
pub(super) struct Queue {
    /// The lane that it came by. That is one to this reactor itself for its own connections.
    pub lane: LaneId,
    pub connection: ConnectionId,
    pub pieces: VecDeque<Piece>,
    /// It has not yet been tried again in this turn.
    pub is_due: bool,
}

/// One connection's requests from one batch.
pub(super) struct Piece {
    pub batch: u64,
    pub bytes: usize,
    pub requests: Requests,
}

/// A batch on its way through [`Backlog::execute`].
pub(super) struct Arrival<'a> {
    pub lane: LaneId,
    pub batch: u64,
    pub requests: &'a mut Requests,
    /// Gets an entry for each piece that is set aside.
    pub late: &'a mut Vec<LatePiece>,
}

impl Backlog {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub fn make_due(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.is_due = true);
    }

    /// Executes what can be executed now, and keeps the rest.
    #[inline(always)]
    pub fn execute(
        &mut self,
        mut arrival: Arrival<'_>,
        layout: Layout,
        shard: &mut Shard,
        sink: &mut impl ReplySink,
        turn: &mut Turn,
    ) {
        if !self.is_empty() {
            self.set_followers_aside(&mut arrival);
        }
        while !shard.execute(arrival.requests, layout.reactor(arrival.lane), sink, turn) {
            self.set_next_aside(&mut arrival);
        }
    }

    #[cold]
    fn set_followers_aside(&mut self, arrival: &mut Arrival<'_>) {
        let lane = arrival.lane;
        for queue in self.queues.iter_mut().filter(|queue| queue.lane == lane) {
            if arrival.requests.jobs.iter().any(|job| job.ticket.connection == queue.connection) {
                queue.pieces.push_back(arrival.split_off(queue.connection));
            }
        }
    }

    #[cold]
    fn set_next_aside(&mut self, arrival: &mut Arrival<'_>) {
        let connection = arrival.requests.remaining()[0].ticket.connection;
        let pieces = [arrival.split_off(connection)].into();
        self.queues.push(Queue { lane: arrival.lane, connection, pieces, is_due: true });
    }
}

impl Arrival<'_> {
    fn split_off(&mut self, connection: ConnectionId) -> Piece {
        let mut requests = Requests::default();
        self.requests.move_some(|job| job.ticket.connection == connection, &mut requests);
        let bytes = size_of::<Queue>() + size_of::<Piece>() + requests.heap_bytes();
        self.late.push(LatePiece { connection, bytes });
        Piece { batch: self.batch, bytes, requests }
    }
}
