//! A reactor's connections, and the lists of those that need attention.

use std::ops::{Index, IndexMut, Range};

use slab::Slab;

use super::replies::ReplySpares;
use super::unparsed::Unparsed;
use super::{Connection, Overlap, Run, Wait};
use crate::batch::Destination;
use crate::outbound::Outbound;
use crate::spares::Spares;

/// What one connection may ask in one turn, so that a deep pipeline delays the others little.
const REQUESTS_PER_TURN: u16 = 256;
/// Where connections are to move after every few.
const CHURNING_REQUESTS_PER_TURN: u16 = 3;
const SPARE_OUTBOUND_BYTES: usize = 2 << 20;
const SPARE_EARLY_BYTES: usize = 512 << 10;
const SPARE_UNPARSED_BYTES: usize = 512 << 10;

/// A small number, unique within a reactor. It is used again only when the driver has reported
/// the close and all its requests are back, so nothing late can reach the next tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u32);

impl ConnectionId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a request's reply belongs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub connection: ConnectionId,
    pub(super) number: u32,
}

impl Ticket {
    /// That of the request after a run that starts with this one.
    #[inline(always)]
    pub fn after(self, run: Run) -> Self {
        Self { number: self.number.wrapping_add(run.replies), ..self }
    }
}

pub(crate) struct Connections {
    table: Slab<Connection>,
    /// Those to settle at the end of this turn.
    touched: Vec<ConnectionId>,
    quota: u16,
    /// Those that can go on parsing in this turn.
    pub queued: Vec<ConnectionId>,
    /// Those that go on in the next.
    pub deferred: Vec<ConnectionId>,
    pub spare_unparsed: Spares<Unparsed>,
    spares: ReplySpares,
}

impl Connections {
    pub fn new(churn: bool) -> Self {
        Self {
            table: Slab::new(),
            touched: Vec::new(),
            quota: if churn { CHURNING_REQUESTS_PER_TURN } else { REQUESTS_PER_TURN },
            queued: Vec::new(),
            deferred: Vec::new(),
            spare_unparsed: Spares::new(SPARE_UNPARSED_BYTES),
            spares: ReplySpares {
                overdraft_bytes: 0,
                outbound: Spares::new(SPARE_OUTBOUND_BYTES),
                early: Spares::new(SPARE_EARLY_BYTES),
            },
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// No id is as high as this.
    pub fn id_limit(&self) -> usize {
        self.table.capacity()
    }

    pub fn within(&self, ids: Range<usize>) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        ids.filter_map(|index| Some((ConnectionId(index as u32), self.table.get(index)?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Connection)> {
        self.table.iter_mut().map(|(index, connection)| (ConnectionId(index as u32), connection))
    }

    pub fn spare_output(&mut self) -> Box<Outbound> {
        self.spares.outbound.take()
    }

    pub fn recycle_output(&mut self, outbound: Box<Outbound>) {
        self.spares.outbound.put(outbound);
    }

    pub fn insert(&mut self, connection: Connection) -> ConnectionId {
        ConnectionId(self.table.insert(connection) as u32)
    }

    pub fn remove(&mut self, id: ConnectionId) -> Connection {
        self.forgive_overdraft(id);
        self.table.remove(id.index())
    }

    /// For replies that have a bound of their own.
    pub fn forgive_overdraft(&mut self, id: ConnectionId) {
        self.table[id.index()].replies.write_off(&mut self.spares);
    }

    pub fn is_tight(&self) -> bool {
        self.spares.is_tight()
    }

    pub fn overdraft_bytes(&self) -> usize {
        self.spares.overdraft_bytes
    }

    #[inline(always)]
    pub fn has_credit(&self, id: ConnectionId) -> bool {
        self[id].replies.has_credit(self.is_tight())
    }

    #[inline(always)]
    pub fn admit(&mut self, id: ConnectionId, next: Overlap) -> Result<(), Wait> {
        self.table[id.index()].admit(next, self.spares.is_tight())
    }

    /// Lists the connection for the end of the turn.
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

    pub fn has_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Exchanges the touched connections, in the order of touching, for an empty list.
    pub fn swap_touched(&mut self, empty: &mut Vec<ConnectionId>) {
        std::mem::swap(&mut self.touched, empty);
        empty.iter().for_each(|id| self.table[id.index()].is_touched = false);
    }

    /// Lets connections go on that were on a list of waiters.
    pub fn release(&mut self, waiters: &mut Vec<ConnectionId>) {
        waiters.drain(..).for_each(|id| self.queue(id));
    }

    #[inline]
    pub fn queue(&mut self, id: ConnectionId) {
        self.touch(id).wait = Wait::Queued;
        self.queued.push(id);
    }

    #[inline(always)]
    pub fn ticket(&mut self, id: ConnectionId, value_bytes: usize) -> Ticket {
        self[id].ticket(id, value_bytes)
    }

    /// Writes one reply.
    pub fn answer(&mut self, ticket: Ticket, write: impl FnOnce(&mut Outbound)) {
        self.reply(ticket, |out| {
            let bytes_before = out.total_bytes();
            write(out);
            Run::default().with(out.total_bytes() - bytes_before)
        });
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
        replies_moved(connection, id, &mut self.queued);
    }
}

impl Destination for Connections {
    #[inline(always)]
    fn reply(&mut self, first: Ticket, write: impl FnOnce(&mut Outbound) -> Run) {
        let (id, connection) = (first.connection, &mut self.table[first.connection.index()]);
        touch(connection, id, &mut self.touched, self.quota);
        if connection.replies.write(first.number, &mut self.spares, write) {
            replies_moved(connection, id, &mut self.queued);
        }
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
