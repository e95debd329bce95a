//! Parses a connection's bytes and submits its requests, for as long as nothing makes it wait.

use tessera_protocol::{
    Admin, Command, Error, Parser, Reply, Request, Scratch, Style, write_version,
};
use tessera_steering::{Activity, Priority};
use tessera_store::Hasher;

use super::client::CloseReason;
use super::connection::{Connection, Connections, Overlap, Wait};
use super::{Clients, Downstream, uploads};
use crate::batch::{ConnectionId, ReplySink};
use crate::router::Submitter;
use crate::shared::{Shared, VERSION};
use crate::turn::{Counter, Turn};

/// Parses straight from the driver's buffer where it can, and keeps a copy of the rest.
#[inline(always)]
pub(super) fn take_input(
    id: ConnectionId,
    mut bytes: &[u8],
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) {
    let (wait, is_behind) = (connections[id].wait, connections[id].unparsed.is_some());
    if wait == Wait::Input && !is_behind {
        bytes = &bytes[take_requests(id, bytes, connections, downstream, turn)..];
    }
    if bytes.is_empty() || connections[id].wait == Wait::Forever {
        return;
    }
    let unparsed = connections[id].unparsed.take();
    let mut unparsed = unparsed.unwrap_or_else(|| connections.spare_unparsed.take());
    unparsed.extend(bytes);
    connections[id].unparsed = Some(unparsed);
    if wait == Wait::Input && is_behind {
        take_unparsed(id, connections, downstream, turn);
    }
}

/// For a connection that has been taken off its list of waiters.
#[inline]
pub(super) fn resume(
    id: ConnectionId,
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) {
    connections.touch(id).wait = Wait::Input;
    take_unparsed(id, connections, downstream, turn);
}

pub(super) fn resume_within_budget(
    priority: Priority,
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) {
    let wait = Wait::Budget(priority);
    // One that is turned away again goes to the back.
    for _ in 0..connections.waiters(wait).len() {
        if !turn.budgets()[priority].has_some_left() {
            break;
        }
        resume(connections.take_first_waiter(wait), connections, downstream, turn);
    }
}

fn take_unparsed(
    id: ConnectionId,
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) {
    let Some(mut unparsed) = connections[id].unparsed.take() else { return };
    let taken = take_requests(id, unparsed.bytes(), connections, downstream, turn);
    if taken > 0 {
        // A turn that only works through a backlog is busy too.
        turn.record_activity(Activity::Local);
    }
    unparsed.consume(taken);
    if unparsed.bytes().is_empty() || connections[id].wait == Wait::Forever {
        connections.spare_unparsed.put(unparsed);
    } else {
        connections[id].unparsed = Some(unparsed);
    }
}

/// Gives the bytes taken, and leaves the connection waiting for whatever stopped it.
#[inline(always)]
fn take_requests(
    id: ConnectionId,
    input: &[u8],
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) -> usize {
    match turn.budgets {
        None => take_until_blocked(id, input, connections, downstream, turn),
        Some(_) => take_within_budget(id, input, connections, downstream, turn),
    }
}

#[inline(never)]
fn take_within_budget(
    id: ConnectionId,
    input: &[u8],
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) -> usize {
    let priority = connections[id].priority;
    if !turn.budgets()[priority].may_overdraw() {
        connections.begin_wait(id, Wait::Budget(priority));
        return 0;
    }
    // Its socket costs once a turn, in however many buffers its bytes have come.
    let reads = u32::from(!connections.has_begun(id));
    let before = connections[id].replies.requests();
    let taken_bytes = take_until_blocked(id, input, connections, downstream, turn);
    let keys = connections[id].replies.requests().wrapping_sub(before);
    turn.budgets().charge_parsing(priority, reads, taken_bytes, keys);
    taken_bytes
}

#[inline(never)]
fn take_until_blocked(
    id: ConnectionId,
    input: &[u8],
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) -> usize {
    let mut rest = input;
    let wait = loop {
        let is_tight = connections.is_tight();
        let (connection, shared) = connections.with_shared(id);
        rest = take_plain(id, rest, connection, is_tight, downstream.submitter(), shared);
        if rest.is_empty() {
            connection.wait = Wait::Input;
            return input.len();
        }
        if connection.quota == 0 {
            turn.counters[Counter::ConnYields] += 1;
            break Wait::NextTurn;
        }
        match take_any(id, rest, connections, downstream, turn) {
            Ok(consumed) => rest = &rest[consumed..],
            Err(wait) => break wait,
        }
    };
    connections.begin_wait(id, wait);
    input.len() - rest.len()
}

/// Takes plain gets and sets until anything is in the way. It sees only this one connection, so
/// that the connection's state can stay in registers.
#[inline(always)]
fn take_plain<'a>(
    id: ConnectionId,
    mut input: &'a [u8],
    connection: &mut Connection,
    is_tight: bool,
    mut router: Submitter<'_>,
    Shared { hasher, limits, .. }: &Shared,
) -> &'a [u8] {
    while connection.quota > 0 {
        let taken = if let Some((get, consumed, next)) = connection.parser.plain_get(input) {
            try_submit(id, get, connection, is_tight, &mut router, hasher)
                .map(|()| (consumed, next))
        } else if let Some((set, consumed)) = connection.parser.plain_set(input, limits) {
            try_submit(id, set, connection, is_tight, &mut router, hasher)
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

#[inline(always)]
fn try_submit(
    id: ConnectionId,
    command: Command<'_>,
    connection: &mut Connection,
    is_tight: bool,
    router: &mut Submitter<'_>,
    hasher: &Hasher,
) -> Option<()> {
    router.try_submit(command, hasher.hash(command.key), connection.priority, |executor| {
        connection.admit(Overlap::of(command.operation, Some(executor)), is_tight).ok()?;
        Some(connection.ticket(id, command.value.len()))
    })
}

/// Takes one request of any kind, and gives its bytes.
#[inline(never)]
fn take_any(
    id: ConnectionId,
    input: &[u8],
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) -> Result<usize, Wait> {
    let (mut scratch, parser, shared) =
        (Scratch::default(), connections[id].parser, &connections.shared);
    let mut step = parser.parse(input, &shared.limits, &mut scratch).ok_or(Wait::Input)?;
    match step.request {
        Request::Command(command) => {
            let hash = shared.hasher.hash(command.key);
            downstream.submitter().submit(id, command, hash, connections, turn)?
        }
        Request::ValueStart { command, value_bytes } => {
            uploads::begin(id, (command, &input[..step.consumed]), value_bytes, connections, turn);
        }
        other => take_other(id, other, &mut step.next, connections, downstream, turn)?,
    }
    let connection = &mut connections[id];
    (connection.parser, connection.quota) = (step.next, connection.quota - 1);
    Ok(step.consumed)
}

/// `next` is the parser's state after this request.
#[inline(never)]
fn take_other(
    id: ConnectionId,
    request: Request<'_>,
    next: &mut Parser,
    connections: &mut Connections,
    downstream: &mut impl Downstream,
    turn: &mut Turn,
) -> Result<(), Wait> {
    match request {
        Request::Command(_) | Request::ValueStart { .. } => unreachable!("take_any keeps these"),
        Request::Skipped => Ok(()),
        Request::Answered(reply, style) => connections.answer_now(id, reply, style),
        Request::AnsweredWith(line, style) => connections.answer_with_line(id, line, style),
        Request::Admin(Admin::Version, style) => {
            let ticket = connections.plain_ticket(id)?;
            connections.answer(ticket, |out| write_version(&mut out.bytes, VERSION, style));
            Ok(())
        }
        Request::Admin(command, style) => {
            connections.admit(id, Overlap::BARRIER)?;
            downstream.admin(id, command, style, Clients::new(connections), turn)?;
            if connections[id].watcher.is_some() {
                *next = Parser::DISCARDING;
            }
            Ok(())
        }
        Request::Login { user, password, style } => {
            if log_in(id, user, password, style, connections, turn)? {
                *next = next.logged_in();
            }
            Ok(())
        }
        Request::Close { last_reply, is_error } => {
            last_reply.map_or(Ok(()), |(reply, style)| connections.answer_now(id, reply, style))?;
            connections[id].close_reason =
                if is_error { CloseReason::Error } else { CloseReason::Normal };
            Err(Wait::Forever)
        }
        Request::ValuePart(part) => {
            uploads::append(id, part, connections, downstream.allocator(), turn)
        }
        Request::ValueEnd { intact } => {
            uploads::finish(id, intact, connections, downstream.submitter(), turn)
        }
    }
}

fn log_in(
    id: ConnectionId,
    user: &[u8],
    password: &[u8],
    style: Style,
    connections: &mut Connections,
    turn: &mut Turn,
) -> Result<bool, Wait> {
    let is_accepted = connections.shared.process.accepts_login(user, password);
    let reply = if is_accepted { Reply::LoggedIn } else { Reply::Error(Error::LoginFailed) };
    connections.answer_now(id, reply, style)?;
    turn.counters[Counter::AuthCmds] += 1;
    turn.counters[Counter::AuthErrors] += u64::from(!is_accepted);
    Ok(is_accepted)
}
