//! From a connection's bytes to requests in batches, for as long as nothing makes it wait.

use tessera_protocol::{Command, Error, Parser, Reply, Request, Scratch, Style};
use tessera_steering::{Activity, LaneId};
use tessera_store::{Hasher, KeyHash, PartitionId};

use super::Reactor;
use crate::connection::{Connection, ConnectionId, Farewell, Overlap, Ticket, Wait};
use crate::lanes::{Lanes, NOBODY};
use crate::server::Server;
use crate::stats::Counter;

/// A request's leave to join a batch.
pub(super) struct Seat {
    pub hash: KeyHash,
    pub partition: PartitionId,
    pub lane: LaneId,
    pub ticket: Ticket,
}

impl Reactor {
    /// The driver has its buffer back when this returns.
    #[inline]
    pub fn received(&mut self, id: ConnectionId, bytes: &[u8]) {
        match self.connections[id].link {
            None => self.take_input(id, bytes),
            Some(_) => self.received_sealed(id, bytes),
        }
    }

    #[inline(always)]
    pub(super) fn take_input(&mut self, id: ConnectionId, mut bytes: &[u8]) {
        self.counters()[Counter::BytesRead] += bytes.len() as u64;
        self.note_activity(Activity::Local);
        let connection = self.connections.touch(id);
        if self.scheduler.is_some() {
            self.meter.add_read(connection.usage.add_read(bytes.len(), self.meter.epoch));
        }
        connection.heard_at = self.clock.unix_seconds;
        let (wait, is_behind) = (connection.wait, connection.unparsed.is_some());
        if wait == Wait::Input && !is_behind {
            bytes = &bytes[self.take_requests(id, bytes)..];
        }
        if bytes.is_empty() || self.connections[id].wait == Wait::Forever {
            return;
        }
        let unparsed = self.connections[id].unparsed.take();
        let mut unparsed = unparsed.unwrap_or_else(|| self.connections.spare_unparsed.take());
        unparsed.extend(bytes);
        self.connections[id].unparsed = Some(unparsed);
        if wait == Wait::Input && is_behind {
            self.take_unparsed(id);
        }
    }

    pub(super) fn resume_queued(&mut self) {
        let mut queued = std::mem::take(&mut self.worklist);
        std::mem::swap(&mut queued, &mut self.connections.queued);
        queued.drain(..).for_each(|id| self.resume(id));
        self.worklist = queued;
    }

    /// For a connection that has been taken off its list of waiters.
    #[inline]
    pub(super) fn resume(&mut self, id: ConnectionId) {
        self.connections.touch(id).wait = Wait::Input;
        self.take_unparsed(id);
    }

    fn take_unparsed(&mut self, id: ConnectionId) {
        let Some(mut unparsed) = self.connections[id].unparsed.take() else { return };
        let taken = self.take_requests(id, unparsed.bytes());
        if taken > 0 {
            // A turn that only works off a backlog is busy too.
            self.note_activity(Activity::Local);
        }
        unparsed.consume(taken);
        if unparsed.bytes().is_empty() || self.connections[id].wait == Wait::Forever {
            self.connections.spare_unparsed.put(unparsed);
        } else {
            self.connections[id].unparsed = Some(unparsed);
        }
    }

    /// Gives the bytes taken, and leaves the connection waiting for whatever stopped it.
    #[inline(always)]
    fn take_requests(&mut self, id: ConnectionId, input: &[u8]) -> usize {
        match self.rations {
            None => self.take_freely(id, input),
            Some(_) => self.take_rationed(id, input),
        }
    }

    #[inline(never)]
    pub(super) fn take_freely(&mut self, id: ConnectionId, input: &[u8]) -> usize {
        let mut rest = input;
        let wait = loop {
            let is_tight = self.connections.is_tight();
            let connection = &mut self.connections[id];
            rest = take_plain(connection, id, is_tight, &mut self.lanes, &self.server, rest);
            if rest.is_empty() {
                break Wait::Input;
            }
            if connection.quota == 0 {
                self.counters()[Counter::ConnYields] += 1;
                self.must_go_on = true;
                break Wait::NextTurn;
            }
            match self.take_any(id, rest) {
                Ok(consumed) => rest = &rest[consumed..],
                Err(wait) => break wait,
            }
        };
        self.connections[id].wait = wait;
        if let Some(waiters) = self.waiters(wait) {
            waiters.push(id);
        }
        input.len() - rest.len()
    }

    /// Gives the bytes taken.
    #[inline(never)]
    fn take_any(&mut self, id: ConnectionId, input: &[u8]) -> Result<usize, Wait> {
        let (mut scratch, parser) = (Scratch::default(), self.connections[id].parser);
        let mut step = parser.parse(input, &self.server.limits, &mut scratch).ok_or(Wait::Input)?;
        match step.request {
            Request::Command(command) => self.take_command(id, command)?,
            other => self.take_other(id, other, &mut step.next)?,
        }
        let connection = &mut self.connections[id];
        (connection.parser, connection.quota) = (step.next, connection.quota - 1);
        Ok(step.consumed)
    }

    /// The list of those who wait for the same, if there is one.
    #[inline]
    pub(super) fn waiters(&mut self, wait: Wait) -> Option<&mut Vec<ConnectionId>> {
        match wait {
            Wait::Input | Wait::Replies | Wait::Departure | Wait::Forever => None,
            Wait::Lane(lane) => Some(self.lanes.waiters(lane)),
            Wait::Ration(priority) => Some(&mut self.ration(priority).waiters),
            Wait::Move => Some(&mut self.lanes.paused),
            Wait::Transit => Some(&mut self.stalls.waiters),
            Wait::NextTurn => Some(&mut self.connections.deferred),
            Wait::Queued => Some(&mut self.connections.queued),
        }
    }

    #[inline(always)]
    fn take_command(&mut self, id: ConnectionId, command: Command<'_>) -> Result<(), Wait> {
        let key = self.server.hasher.key(command.key);
        if self.lanes.copies.may_hold(key.hash) && self.read_copy(id, &command, key)? {
            return Ok(());
        }
        let seat = self.find_seat(id, command, key.hash)?;
        self.lanes.filling(seat.lane).push(command, seat.hash, seat.partition, seat.ticket);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn find_seat(
        &mut self,
        id: ConnectionId,
        command: Command<'_>,
        hash: KeyHash,
    ) -> Result<Seat, Wait> {
        let (partition, owner) = self.lanes.route(hash);
        if owner == NOBODY {
            return Err(Wait::Move);
        }
        let lane = self.lanes.layout.lane(owner, self.connections[id].priority);
        if self.lanes.filling(lane).is_full() {
            self.dispatch(lane);
            if self.lanes.filling(lane).is_full() {
                return Err(Wait::Lane(lane));
            }
        }
        // Only now, because our own batch may just have brought one.
        self.lanes.copies.remove(hash);
        self.connections.admit(id, Overlap::of(command.operation, owner))?;
        Ok(Seat { hash, partition, lane, ticket: self.connections.ticket(id, command.value.len()) })
    }

    #[inline(never)]
    fn take_other(
        &mut self,
        id: ConnectionId,
        request: Request<'_>,
        next: &mut Parser,
    ) -> Result<(), Wait> {
        match request {
            Request::Command(_) => unreachable!("take_any keeps commands on the short path"),
            Request::Skipped => Ok(()),
            Request::Answered(reply, style) => self.answer_now(id, reply, style),
            Request::Admin(admin, style) => self.take_admin(id, admin, style, next),
            Request::AnsweredWith(line, style) => self.answer_with(id, line, style),
            Request::Login { user, password, style } => {
                let is_accepted = self.server.process.accepts_login(user, password);
                let reply =
                    if is_accepted { Reply::LoggedIn } else { Reply::Error(Error::LoginFailed) };
                self.answer_now(id, reply, style)?;
                self.counters()[Counter::AuthCmds] += 1;
                self.counters()[Counter::AuthErrors] += u64::from(!is_accepted);
                *next = if is_accepted { next.logged_in() } else { *next };
                Ok(())
            }
            Request::Close { last_reply: farewell, is_error } => {
                farewell.map_or(Ok(()), |(reply, style)| self.answer_now(id, reply, style))?;
                self.connections[id].farewell =
                    if is_error { Farewell::Error } else { Farewell::Normal };
                Err(Wait::Forever)
            }
            Request::ValueStart { command, value_bytes } => {
                self.take_value_start(id, command, value_bytes);
                Ok(())
            }
            Request::ValuePart(part) => {
                let mut upload = self.connections[id].upload.take().expect(NO_UPLOAD);
                let taken = self.take_value_part(id, &mut upload, part);
                self.connections[id].upload = Some(upload);
                taken
            }
            Request::ValueEnd { intact } => {
                let mut upload = self.connections[id].upload.take().expect(NO_UPLOAD);
                let taken = self.take_value_end(id, &mut upload, intact);
                taken.inspect_err(|_| self.connections[id].upload = Some(upload))
            }
        }
    }

    /// A ticket for a request that involves no owner.
    pub(super) fn plain_ticket(&mut self, id: ConnectionId) -> Result<Ticket, Wait> {
        let has_credit = self.connections.has_credit(id);
        if has_credit { Ok(self.connections.ticket(id, 0)) } else { Err(Wait::Replies) }
    }

    pub(super) fn answer_now(
        &mut self,
        id: ConnectionId,
        reply: Reply,
        style: Style,
    ) -> Result<(), Wait> {
        let ticket = self.plain_ticket(id)?;
        self.connections.answer(ticket, |out| reply.write(&mut out.bytes, style));
        Ok(())
    }

    pub(super) fn answer_with(
        &mut self,
        id: ConnectionId,
        line: &str,
        style: Style,
    ) -> Result<(), Wait> {
        let ticket = self.plain_ticket(id)?;
        self.connections.answer(ticket, |out| style.write_line(&mut out.bytes, line));
        Ok(())
    }
}

/// Takes plain gets and sets until anything is in the way. Apart from the reactor, so that the
/// connection's state can stay in registers.
#[inline(always)]
fn take_plain<'a>(
    connection: &mut Connection,
    id: ConnectionId,
    is_tight: bool,
    lanes: &mut Lanes,
    Server { hasher, limits, .. }: &Server,
    mut input: &'a [u8],
) -> &'a [u8] {
    while connection.quota > 0 {
        let taken = if let Some((get, consumed, next)) = connection.parser.plain_get(input) {
            seat(get, connection, id, is_tight, lanes, hasher).map(|()| (consumed, next))
        } else if let Some((set, consumed)) = connection.parser.plain_set(input, limits) {
            seat(set, connection, id, is_tight, lanes, hasher)
                .map(|()| (consumed, connection.parser))
        } else {
            None
        };
        let Some((consumed, next)) = taken else { break };
        (connection.parser, connection.quota) = (next, connection.quota - 1);
        input = &input[consumed..];
    }
    input
}

/// `None` if the request has to wait, or its key may have a copy.
#[inline(always)]
fn seat(
    command: Command<'_>,
    connection: &mut Connection,
    id: ConnectionId,
    is_tight: bool,
    lanes: &mut Lanes,
    hasher: &Hasher,
) -> Option<()> {
    let hash = Some(hasher.hash(command.key)).filter(|&hash| !lanes.copies.may_hold(hash))?;
    let (partition, owner) = lanes.route(hash);
    let requests = lanes.open(lanes.layout.lane(owner, connection.priority))?;
    connection.admit(Overlap::of(command.operation, owner), is_tight).ok()?;
    requests.push(command, hash, partition, connection.ticket(id, command.value.len()));
    Some(())
}

const NO_UPLOAD: &str = "a value's parts follow its start";
