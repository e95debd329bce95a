//! The few things that the admin and balancing parts may do with connections.

use std::ops::Range;

use tessera_policy::Demand;
use tessera_protocol::{Reply, Style};
use tessera_steering::ReactorId;

use super::connection::{Connection, Connections, Wait};
use super::migration::Migrations;
use super::usage::UsageMeter;
use super::{Arrival, Client, ReadCounts};
use crate::batch::{ConnectionId, ReplySink, Ticket};
use crate::buffers::Outbound;
use crate::shared::{Placement, WatcherId};
use crate::turn::Turn;

/// The connections as admin commands see them: as something to answer, and to list.
pub(crate) struct Clients<'a>(&'a mut Connections);

/// For `stats conns`.
pub(crate) struct ConnectionInfo<'a> {
    pub client: &'a Client,
    /// The nearest of memcached's states.
    pub state: &'static str,
    /// The Unix second in which it last sent something.
    pub heard_at: u32,
}

impl<'a> Clients<'a> {
    #[inline]
    pub(super) fn new(connections: &'a mut Connections) -> Self {
        Self(connections)
    }

    /// Reserves the next place in the connection's output, if it has the credit.
    pub fn ticket(&mut self, id: ConnectionId) -> Result<Ticket, Wait> {
        self.0.plain_ticket(id)
    }

    pub fn answer(&mut self, ticket: Ticket, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.answer(ticket, |out: &mut Outbound| write(&mut out.bytes));
    }

    pub fn answer_now(&mut self, id: ConnectionId, reply: Reply, style: Style) -> Result<(), Wait> {
        self.0.answer_now(id, reply, style)
    }

    pub fn answer_with_line(
        &mut self,
        id: ConnectionId,
        line: &str,
        style: Style,
    ) -> Result<(), Wait> {
        self.0.answer_with_line(id, line, style)
    }

    /// Whether the replies to earlier requests are still waiting for their send to begin.
    pub fn is_pipelining(&self, id: ConnectionId) -> bool {
        self.0[id].replies.has_ready()
    }

    pub fn has_input_ended(&self, id: ConnectionId) -> bool {
        self.0[id].input_ended
    }

    /// Whether too many replies are waiting for clients that do not read them.
    pub fn is_tight(&self) -> bool {
        self.0.is_tight()
    }

    /// It turns false by itself if the connection closes.
    pub fn is_dumping(&self, id: ConnectionId) -> bool {
        self.0.get(id).is_some_and(|connection| connection.is_dumping)
    }

    pub fn set_dumping(&mut self, id: ConnectionId, is_dumping: bool) {
        self.0[id].is_dumping = is_dumping;
    }

    /// `None` again once the connection closes.
    pub fn watcher(&self, id: ConnectionId) -> Option<WatcherId> {
        self.0.get(id)?.watcher
    }

    /// The connection ignores its input from now on, and removes the watcher when it closes.
    pub fn set_watcher(&mut self, id: ConnectionId, watcher: WatcherId) {
        self.0[id].watcher = Some(watcher);
    }

    /// Sends a watcher what `take_lines` gives. That is not called unless the client has read the
    /// lines before.
    pub fn stream(&mut self, id: ConnectionId, take_lines: impl FnOnce() -> Vec<u8>) {
        if self.0[id].is_sending || !self.0.has_credit(id) {
            return;
        }
        let lines = take_lines();
        if !lines.is_empty() {
            let ticket = self.0[id].ticket(id, 0);
            self.answer(ticket, |out| out.extend_from_slice(&lines));
            // The watcher's own buffer bounds these.
            self.0.forgive_overdraft(id);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// No id is as high as this.
    pub fn id_limit(&self) -> usize {
        self.0.id_limit()
    }

    /// Those with a client among these ids.
    pub fn list(&self, ids: Range<usize>) -> impl Iterator<Item = ConnectionInfo<'_>> {
        ids.filter_map(|index| {
            let connection = self.0.get(ConnectionId(index as u32))?;
            let (state, heard_at) = (state_name(connection), connection.heard_at);
            Some(ConnectionInfo { client: connection.client.as_ref()?, state, heard_at })
        })
    }
}

fn state_name(connection: &Connection) -> &'static str {
    match connection.wait {
        _ if connection.watcher.is_some() => "conn_watch",
        _ if connection.is_dumping => "conn_parse_cmd",
        _ if connection.is_sending => "conn_mwrite",
        Wait::Forever => "conn_closing",
        Wait::Input if connection.is_within_request() => "conn_nread",
        Wait::Input => "conn_waiting",
        _ => "conn_parse_cmd",
    }
}

/// The connections as balancing sees them: as loads that can be moved.
pub(crate) struct Mover<'a> {
    connections: &'a mut Connections,
    migrations: &'a mut Migrations,
    usage: &'a mut UsageMeter,
}

impl<'a> Mover<'a> {
    #[inline]
    pub(super) fn new(
        connections: &'a mut Connections,
        migrations: &'a mut Migrations,
        usage: &'a mut UsageMeter,
    ) -> Self {
        Self { connections, migrations, usage }
    }

    /// No id is as high as this.
    pub fn id_limit(&self) -> usize {
        self.connections.id_limit()
    }

    /// False too if there is no such connection.
    pub fn can_move(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(Connection::can_move)
    }

    /// For a connection that can move.
    pub fn migrate(&mut self, id: ConnectionId, to: ReactorId, arrival: Arrival, turn: &Turn) {
        self.migrations.start(id, to, arrival, self.connections, turn);
    }

    pub fn migrations_under_way(&self) -> usize {
        self.migrations.len()
    }

    /// For a connection that can move.
    pub fn placement(&mut self, id: ConnectionId) -> &mut Placement {
        &mut self.connections[id].client.as_mut().expect("its socket is open").placement
    }

    /// What the connection has asked for per second since the last call. `None` if that is too
    /// little to tell. Of its requests, `executed_share` is executed by whoever parses them.
    pub fn take_demand(
        &mut self,
        id: ConnectionId,
        executed_share: f64,
        now_ns: u64,
    ) -> Option<Demand> {
        let connection = &mut self.connections[id];
        let (usage, requests) = (connection.usage, connection.replies.requests());
        connection.usage.restart(now_ns, requests);
        usage.demand(now_ns, requests, executed_share)
    }

    /// Its requests and its bytes since it came, if nobody takes its demand.
    pub fn traffic(&self, id: ConnectionId) -> (u32, u64) {
        let Connection { usage, replies, .. } = &self.connections[id];
        (usage.requests(replies.requests()), usage.bytes)
    }

    pub fn windows_since_read(&self, id: ConnectionId) -> u32 {
        self.usage.windows_since_read(&self.connections[id].usage)
    }

    pub fn end_window(&mut self) -> ReadCounts {
        self.usage.end_window()
    }
}
