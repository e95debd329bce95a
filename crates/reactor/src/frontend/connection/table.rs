//! A reactor's connections, and the lists of those that need attention.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;
use tessera_protocol::{Operation, Reply, Style};
use tessera_steering::{LaneId, Priority, ReactorId};

use super::replies::ReplySpares;
use super::unparsed::Unparsed;
use super::waiting::WaitLists;
use super::{Connection, Overlap, SocketState, Wait};
use crate::batch::{ConnectionId, DeferredReply, ReplyRun, ReplySink, Ticket};
use crate::buffers::{Outbound, Spares};
use crate::frontend::client::CloseReason;
use crate::router::Origin;
use crate::shared::Shared;
use crate::turn::{Action, Counter, Turn};

/// What one connection may ask in one turn, so that a deep pipeline delays the others little.
const REQUESTS_PER_TURN: u16 = 256;
/// Where connections are to move after every few.
const CHURNING_REQUESTS_PER_TURN: u16 = 3;
const SPARE_OUTBOUND_BYTES: usize = 2 << 20;
const SPARE_EARLY_BYTES: usize = 512 << 10;
const SPARE_UNPARSED_BYTES: usize = 512 << 10;

pub(in crate::frontend) struct Connections {
    pub shared: Arc<Shared>,
    table: Slab<Connection>,
    /// Those to settle at the end of this turn.
    touched: Vec<ConnectionId>,
    waiting: WaitLists,
    /// Those that hold memory which eviction cannot free, or lately did.
    holders: Vec<ConnectionId>,
    /// The replies that have been deferred in this turn.
    pub deferred: Vec<(Ticket, DeferredReply)>,
    quota: u16,
    pub spare_unparsed: Spares<Unparsed>,
    spares: ReplySpares,
}

/// The table.
impl Connections {
    pub fn new(shared: Arc<Shared>) -> Self {
        let churn = shared.options.scheduling.churn;
        Self {
            table: Slab::new(),
            touched: Vec::new(),
            waiting: WaitLists::new(shared.options.layout()),
            holders: Vec::new(),
            deferred: Vec::new(),
            quota: if churn { CHURNING_REQUESTS_PER_TURN } else { REQUESTS_PER_TURN },
            spare_unparsed: Spares::new(SPARE_UNPARSED_BYTES),
            spares: ReplySpares {
                overdraft_bytes: 0,
                outbound: Spares::new(SPARE_OUTBOUND_BYTES),
                early: Spares::new(SPARE_EARLY_BYTES),
            },
            shared,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// No id is as high as this.
    pub fn id_limit(&self) -> usize {
        self.table.capacity()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.table.get(id.index())
    }

    #[inline(always)]
    pub fn with_shared(&mut self, id: ConnectionId) -> (&mut Connection, &Shared) {
        (&mut self.table[id.index()], &self.shared)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Connection)> {
        self.table.iter_mut().map(|(index, connection)| (ConnectionId(index as u32), connection))
    }

    pub fn open_ids(&self) -> Vec<ConnectionId> {
        let open = self.table.iter().filter(|(_, connection)| connection.socket.is_open());
        open.map(|(index, _)| ConnectionId(index as u32)).collect()
    }

    /// `number` is what operators know it by.
    pub fn insert(&mut self, connection: Connection, number: u32, turn: &mut Turn) -> ConnectionId {
        let (requests, is_tracked) = (connection.replies.requests(), connection.is_tracked);
        let id = ConnectionId(self.table.insert(connection) as u32);
        self.holders.extend(is_tracked.then_some(id));
        self.shared.client_numbers.set(turn.id(), id, number);
        turn.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.start(id, requests));
        id
    }

    pub fn remove(&mut self, id: ConnectionId) -> Connection {
        if self[id].is_tracked {
            self.holders.retain(|&holder| holder != id);
        }
        self.forgive_overdraft(id);
        self.table.remove(id.index())
    }

    /// Lists the connection to be settled at the end of the turn.
    #[inline(always)]
    pub fn touch(&mut self, id: ConnectionId) -> &mut Connection {
        let connection = &mut self.table[id.index()];
        touch(connection, id, &mut self.touched, self.quota);
        connection
    }

    /// For one that is touched: whether it has had a request taken since.
    pub fn has_begun(&self, id: ConnectionId) -> bool {
        self[id].quota < self.quota
    }

    /// Exchanges the touched connections, in the order of touching, for an empty list.
    pub fn swap_touched(&mut self, empty: &mut Vec<ConnectionId>) {
        std::mem::swap(&mut self.touched, empty);
        empty.iter().for_each(|id| self.table[id.index()].is_touched = false);
    }

    /// Whether a connection could get further in a turn that began now.
    #[inline]
    pub fn has_work(&self) -> bool {
        let [high, normal] = Priority::BOTH.map(Wait::Budget);
        !self.touched.is_empty()
            || self.has_waiters(Wait::Queued)
            || self.has_waiters(Wait::NextTurn)
            || self.has_waiters(high)
            || self.has_waiters(normal)
    }

    /// Starts the clock on a connection that has become a holder.
    pub fn track_holder(&mut self, id: ConnectionId, now_ns: u64) {
        self[id].progressed_ns = now_ns;
        if !std::mem::replace(&mut self[id].is_tracked, true) {
            self.holders.push(id);
        }
    }

    #[inline]
    pub fn holders(&self) -> &[ConnectionId] {
        &self.holders
    }

    /// Stops tracking those that hold nothing any more.
    pub fn prune_holders(&mut self) {
        self.holders.retain(|id| {
            let connection = &mut self.table[id.index()];
            connection.is_tracked = connection.is_holder();
            connection.is_tracked
        });
    }
}

/// Waiting.
impl Connections {
    /// For a connection that is on no list.
    pub fn begin_wait(&mut self, id: ConnectionId, wait: Wait) {
        self[id].wait = wait;
        if let Some(waiters) = self.waiting.get_mut(wait) {
            waiters.push(id);
        }
    }

    /// For a wait that has no list.
    pub fn wait_instead(&mut self, id: ConnectionId, wait: Wait) {
        let old_wait = std::mem::replace(&mut self[id].wait, wait);
        if let Some(waiters) = self.waiting.get_mut(old_wait) {
            waiters.retain(|&waiter| waiter != id);
        }
    }

    #[inline(always)]
    pub fn waiters(&self, wait: Wait) -> &[ConnectionId] {
        self.waiting.get(wait)
    }

    #[inline(always)]
    pub fn has_waiters(&self, wait: Wait) -> bool {
        !self.waiters(wait).is_empty()
    }

    pub fn take_first_waiter(&mut self, wait: Wait) -> ConnectionId {
        self.waiting.get_mut(wait).expect(HAS_LIST).remove(0)
    }

    /// Exchanges a list of waiters for an empty one.
    #[inline]
    pub fn swap_waiters(&mut self, wait: Wait, empty: &mut Vec<ConnectionId>) {
        std::mem::swap(self.waiting.get_mut(wait).expect(HAS_LIST), empty);
    }

    /// Lets all the connections go on that have this wait.
    #[inline(always)]
    pub fn release(&mut self, wait: Wait) {
        if self.has_waiters(wait) {
            self.queue_waiters(wait);
        }
    }

    /// Lets a connection go on that is on no list.
    #[inline]
    pub fn queue(&mut self, id: ConnectionId) {
        self.touch(id).wait = Wait::Queued;
        self.waiting.queued.push(id);
    }

    #[inline(never)]
    fn queue_waiters(&mut self, wait: Wait) {
        let mut waiters = Vec::new();
        self.swap_waiters(wait, &mut waiters);
        waiters.drain(..).for_each(|id| self.queue(id));
        // The list keeps its capacity.
        self.swap_waiters(wait, &mut waiters);
    }
}

/// Replies.
impl Connections {
    /// Whether the connections are together too far beyond their credit.
    #[inline(always)]
    pub fn is_tight(&self) -> bool {
        self.spares.is_tight()
    }

    pub fn overdraft_bytes(&self) -> usize {
        self.spares.overdraft_bytes
    }

    pub fn forgive_overdraft(&mut self, id: ConnectionId) {
        self.table[id.index()].replies.write_off(&mut self.spares);
    }

    pub fn has_credit(&self, id: ConnectionId) -> bool {
        self[id].replies.has_credit(self.is_tight())
    }

    #[inline(always)]
    pub fn admit(&mut self, id: ConnectionId, next: Overlap) -> Result<(), Wait> {
        self.table[id.index()].admit(next, self.spares.is_tight())
    }

    /// A ticket for a request that involves no partition.
    pub fn plain_ticket(&mut self, id: ConnectionId) -> Result<Ticket, Wait> {
        if self.has_credit(id) { Ok(self[id].ticket(id, 0)) } else { Err(Wait::Replies) }
    }

    pub fn answer_now(&mut self, id: ConnectionId, reply: Reply, style: Style) -> Result<(), Wait> {
        let ticket = self.plain_ticket(id)?;
        self.answer(ticket, |out| reply.write(&mut out.bytes, style));
        Ok(())
    }

    pub fn answer_with_line(
        &mut self,
        id: ConnectionId,
        line: &str,
        style: Style,
    ) -> Result<(), Wait> {
        let ticket = self.plain_ticket(id)?;
        self.answer(ticket, |out| style.write_line(&mut out.bytes, line));
        Ok(())
    }

    #[inline]
    pub fn take_output(&mut self, id: ConnectionId) -> Option<Box<Outbound>> {
        self.table[id.index()].replies.take_ready(&mut self.spares)
    }

    /// Takes back what [`Self::take_output`] gave.
    #[inline]
    pub fn return_output(&mut self, id: ConnectionId, outbound: Box<Outbound>) {
        let connection = &mut self.table[id.index()];
        connection.replies.sent(outbound, &mut self.spares);
        replies_moved(connection, id, &mut self.waiting.queued);
    }

    /// The same for output that the driver has sent. If any is unsent, the connection has failed.
    #[inline(always)]
    pub fn finish_send(&mut self, id: ConnectionId, outbound: Box<Outbound>, turn: &mut Turn) {
        let has_failed = outbound.unsent_bytes() > 0;
        let sent_bytes = outbound.total_bytes() - outbound.unsent_bytes();
        turn.counters[Counter::BytesWritten] += sent_bytes as u64;
        self.return_output(id, outbound);
        let connection = &mut self[id];
        connection.usage.bytes += sent_bytes as u64;
        connection.is_sending = false;
        // Clearing is a call, even for none.
        if !connection.sending_blobs.is_empty() {
            connection.sending_blobs.clear();
        }
        if has_failed {
            self.abort(id, turn);
        } else if connection.awaits_send() || !connection.replies.is_settled() {
            self.touch(id);
        }
    }

    pub fn spare_output(&mut self) -> Box<Outbound> {
        self.spares.outbound.take()
    }

    /// Frees the buffers that have not been needed since the last call. Gives their bytes.
    pub fn trim_spares(&mut self) -> usize {
        self.spare_unparsed.trim() + self.spares.outbound.trim() + self.spares.early.trim()
    }

    pub fn recycle_output(&mut self, outbound: Box<Outbound>) {
        self.spares.outbound.put(outbound);
    }
}

/// Closing.
impl Connections {
    /// Drops all input, and whatever was being made of it. Replies that are owed still go out.
    pub fn stop_parsing(&mut self, id: ConnectionId) {
        let (connection, shared) = self.with_shared(id);
        connection.watcher.take().inspect(|&watcher| shared.watchers.remove(watcher));
        connection.upload.iter_mut().for_each(|upload| upload.stop_waiting(&shared.shortage));
        (connection.unparsed, connection.upload, connection.is_dumping) = (None, None, false);
        self.wait_instead(id, Wait::Forever);
    }

    pub fn close(&mut self, id: ConnectionId, turn: &mut Turn) {
        self[id].socket = SocketState::Closing;
        turn.ask_driver(Action::Close(id));
    }

    /// Closes without sending what is left.
    pub fn abort(&mut self, id: ConnectionId, turn: &mut Turn) {
        self.stop_parsing(id);
        let connection = self.touch(id);
        if connection.socket.is_open() {
            connection.close_reason = CloseReason::Error;
            self.close(id, turn);
        }
    }
}

impl ReplySink for Connections {
    #[inline(always)]
    fn reply(&mut self, first: Ticket, write: impl FnOnce(&mut Outbound) -> ReplyRun) {
        let (id, connection) = (first.connection, &mut self.table[first.connection.index()]);
        touch(connection, id, &mut self.touched, self.quota);
        if connection.replies.write(first.number, &mut self.spares, write) {
            replies_moved(connection, id, &mut self.waiting.queued);
        }
    }

    fn defer(&mut self, ticket: Ticket, reply: DeferredReply) {
        let (id, connection) = (ticket.connection, &mut self.table[ticket.connection.index()]);
        touch(connection, id, &mut self.touched, self.quota);
        connection.replies.expect_less();
        replies_moved(connection, id, &mut self.waiting.queued);
        self.deferred.push((ticket, reply));
    }
}

impl Origin for Connections {
    #[inline(always)]
    fn priority(&self, id: ConnectionId) -> Priority {
        self[id].priority
    }

    #[inline(always)]
    fn issue_ticket(
        &mut self,
        id: ConnectionId,
        operation: Operation,
        executor: Option<ReactorId>,
        value_bytes: usize,
    ) -> Option<Ticket> {
        self.admit(id, Overlap::of(operation, executor)).ok()?;
        Some(self[id].ticket(id, value_bytes))
    }

    #[inline(always)]
    fn lane_advanced(&mut self, lane: LaneId) {
        self.release(Wait::Lane(lane));
    }

    fn routes_resumed(&mut self) {
        self.release(Wait::Move);
    }

    fn congestion_ended(&mut self) {
        self.release(Wait::Congestion);
    }

    fn hold_back(&mut self, id: ConnectionId) {
        self[id].overlap = Overlap::BARRIER;
    }

    fn hold_all_back(&mut self) {
        self.table.iter_mut().for_each(|(_, connection)| connection.overlap = Overlap::BARRIER);
    }
}

impl Index<ConnectionId> for Connections {
    type Output = Connection;

    #[inline(always)]
    fn index(&self, id: ConnectionId) -> &Connection {
        &self.table[id.index()]
    }
}

impl IndexMut<ConnectionId> for Connections {
    #[inline(always)]
    fn index_mut(&mut self, id: ConnectionId) -> &mut Connection {
        &mut self.table[id.index()]
    }
}

#[inline(always)]
fn touch(
    connection: &mut Connection,
    id: ConnectionId,
    touched: &mut Vec<ConnectionId>,
    quota: u16,
) {
    if !connection.is_touched {
        (connection.is_touched, connection.quota) = (true, quota);
        touched.push(id);
    }
}

#[inline(always)]
fn replies_moved(connection: &mut Connection, id: ConnectionId, queued: &mut Vec<ConnectionId>) {
    if connection.wait == Wait::Replies {
        connection.wait = Wait::Queued;
        queued.push(id);
    }
}

const HAS_LIST: &str = "this kind of wait has a list";
