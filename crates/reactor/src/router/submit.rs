//! How a parsed request enters the router. This is all that the front end can do with it.

use tessera_protocol::{Command, Operation};
use tessera_steering::{LaneId, Priority, ReactorId};
use tessera_store::{Blob, Key, KeyHash, PartitionId};

use super::Router;
use super::routes::NOBODY;
use crate::batch::{ConnectionId, ReplySink, Requests, Ticket};
use crate::shard::Shard;
use crate::turn::{Counter, Turn};

/// What the router needs from the connections that its requests come from.
pub(crate) trait Origin: ReplySink {
    fn priority(&self, id: ConnectionId) -> Priority;

    /// `None` if the request has to wait for the connection's earlier ones. `executor` is the
    /// reactor with whose other requests it will stay in order, if there is one.
    fn issue_ticket(
        &mut self,
        id: ConnectionId,
        operation: Operation,
        executor: Option<ReactorId>,
        value_bytes: usize,
    ) -> Option<Ticket>;

    /// Requests that were blocked by this lane may try again.
    fn lane_advanced(&mut self, lane: LaneId);

    /// So may those that were blocked by a move.
    fn routes_resumed(&mut self);

    /// And those that were blocked by congestion.
    fn congestion_ended(&mut self);

    /// The connection gets no further ticket until all its requests are answered.
    fn hold_back(&mut self, id: ConnectionId);

    fn hold_all_back(&mut self);
}

/// Why a request cannot be taken now.
pub(crate) enum Blocked {
    /// The lane's batch is full and cannot leave yet, or its earlier batches must be answered.
    Lane(LaneId),
    /// Its partition is changing owner.
    Move,
    /// It has a value, and too many of this reactor's requests are waiting in backlogs.
    Congestion,
    /// The origin gave it no ticket.
    Origin,
}

/// It holds the shard too, because a full batch for this reactor is executed on the spot.
pub(crate) struct Submitter<'a> {
    router: &'a mut Router,
    shard: &'a mut Shard,
}

impl<'a> Submitter<'a> {
    #[inline(always)]
    pub fn new(router: &'a mut Router, shard: &'a mut Shard) -> Self {
        Self { router, shard }
    }

    /// The fast path. It gives `None` and changes nothing if anything is in the way, or if the
    /// key may have a replica. `issue_ticket` is given the executor, as in [`Origin`].
    #[inline(always)]
    pub fn try_submit(
        &mut self,
        command: Command<'_>,
        hash: KeyHash,
        priority: Priority,
        issue_ticket: impl FnOnce(ReactorId) -> Option<Ticket>,
    ) -> Option<()> {
        let Router { routes, lanes, replicas, .. } = &mut *self.router;
        if replicas.may_hold(hash) || (!command.value.is_empty() && lanes.is_congested()) {
            return None;
        }
        let (partition, route) = routes.find(hash);
        let requests = lanes.open(lanes.layout.lane(route.executor, priority))?;
        requests.push(command, hash, partition, issue_ticket(route.fallback)?);
        Some(())
    }

    /// Answers the request from a replica, or adds it to the batch for its partition's owner.
    #[inline(always)]
    pub fn submit(
        &mut self,
        id: ConnectionId,
        command: Command<'_>,
        hash: KeyHash,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> Result<(), Blocked> {
        if self.router.replicas.may_hold(hash)
            && self.read_replica(id, &command, hash, origin, turn)?
        {
            return Ok(());
        }
        let (requests, partition, ticket) = self.reserve(id, &command, hash, origin, turn)?;
        requests.push(command, hash, partition, ticket);
        Ok(())
    }

    /// For a write of a large value. `take_value` is called only if the write is accepted, and
    /// gives the value's blob and the bytes that follow it.
    pub fn submit_upload(
        &mut self,
        id: ConnectionId,
        command: Command<'_>,
        hash: KeyHash,
        take_value: impl FnOnce() -> (Option<Blob>, Vec<u8>),
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> Result<(), Blocked> {
        let (requests, partition, ticket) = self.reserve(id, &command, hash, origin, turn)?;
        let (blob, tail) = take_value();
        requests.push(Command { value: &tail, ..command }, hash, partition, ticket);
        blob.into_iter().for_each(|blob| requests.attach(blob));
        Ok(())
    }

    /// Finds the batch that the request has to join, and sees to it that it can.
    #[inline(always)]
    fn reserve(
        &mut self,
        id: ConnectionId,
        command: &Command<'_>,
        hash: KeyHash,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> Result<(&mut Requests, PartitionId, Ticket), Blocked> {
        let router = &mut *self.router;
        let (partition, route) = router.routes.find(hash);
        if route.executor == NOBODY {
            return Err(Blocked::Move);
        }
        if !command.value.is_empty() && router.lanes.is_congested() {
            return Err(Blocked::Congestion);
        }
        let lane = router.lanes.layout.lane(route.executor, origin.priority(id));
        if router.lanes.open(lane).is_none() {
            router.dispatch(lane, self.shard, origin, turn);
        }
        let requests = router.lanes.open(lane).ok_or(Blocked::Lane(lane))?;
        // Only now, because our own batch may just have brought one.
        router.replicas.remove(hash);
        let ticket =
            origin.issue_ticket(id, command.operation, Some(route.fallback), command.value.len());
        Ok((requests, partition, ticket.ok_or(Blocked::Origin)?))
    }

    /// False if the request has to go to the key's owner.
    #[inline(never)]
    fn read_replica(
        &mut self,
        id: ConnectionId,
        command: &Command<'_>,
        hash: KeyHash,
        origin: &mut impl Origin,
        turn: &mut Turn,
    ) -> Result<bool, Blocked> {
        let Router { lanes, replicas, sketch, .. } = &mut *self.router;
        let Some(held) = replicas.find(hash) else { return Ok(false) };
        let Some(hit) = self.shard.look_up_replica(&held.replica, command, turn) else {
            return Ok(false);
        };
        let under_way = held.under_way[origin.priority(id) as usize];
        // A connection whose requests have gone into a backlog gets no ticket below.
        if !lanes.is_back(under_way) {
            return Err(Blocked::Lane(under_way.lane));
        }
        let ticket = origin.issue_ticket(id, command.operation, None, 0).ok_or(Blocked::Origin)?;
        origin.answer(ticket, |out| self.shard.read_replica(hit, command, out));
        for counter in [Counter::Executed, Counter::ReplicaReads] {
            turn.counters[counter] += 1;
        }
        sketch.sample_one(Key { bytes: command.key, hash }, &command.operation);
        Ok(true)
    }
}
