//! Large values on their way in. Their bytes are copied from the driver's buffers into the blocks
//! that will store them, or received directly into those blocks.

use std::io::IoSliceMut;

use arrayvec::ArrayVec;
use tessera_protocol::{Command, Error, Reply};

use super::connection::{Connection, Connections, Upload, Wait};
use crate::batch::ConnectionId;
use crate::router::Submitter;
use crate::shard::{Allocator, ReclaimStatus};
use crate::shared::Shared;
use crate::turn::{Counter, Turn};

/// Less is not worth a system call of its own.
const MIN_DIRECT_BYTES: usize = 16 << 10;
const MAX_DIRECT_BLOCKS: usize = 16;
/// For what follows the blocks: the value's tail, and the next request.
const OVERFLOW_BYTES: usize = 16 << 10;
const NO_UPLOAD: &str = "a value's parts follow its start";

/// What came of `Reactor::receive_direct`.
pub struct DirectReceive {
    pub bytes: usize,
    /// The socket gave all that was asked, and the value has more to come.
    pub wants_more: bool,
}

/// Where the bytes of a direct receive have gone.
#[derive(Default)]
pub(super) struct Placed {
    pub value_bytes: usize,
    pub overflow_bytes: usize,
    pub has_filled_blocks: bool,
}

pub(super) fn begin(
    id: ConnectionId,
    command: (Command<'_>, &[u8]),
    value_bytes: usize,
    connections: &mut Connections,
    turn: &Turn,
) {
    let upload = Upload::new(command, value_bytes, &connections.shared.pool);
    connections[id].upload = Some(Box::new(upload));
    connections.track_holder(id, turn.clock.ns);
}

pub(super) fn append(
    id: ConnectionId,
    part: &[u8],
    connections: &mut Connections,
    mut allocator: Allocator<'_>,
    turn: &mut Turn,
) -> Result<(), Wait> {
    let (connection, Shared { shortage, .. }) = connections.with_shared(id);
    let upload = connection.upload.as_mut().expect(NO_UPLOAD);
    // Any delay from here on is ours, and must not count as the client's.
    connection.progressed_ns = turn.clock.ns;
    if !upload.admit(part.len(), shortage, turn.clock.ns) {
        // Its own earlier values may be what is in the way.
        let is_answered = connection.replies.in_flight() == 0;
        return Err(if is_answered { Wait::Transit } else { Wait::Replies });
    }
    let Some(builder) = &mut upload.builder else { return Ok(()) };
    while let Err(lack) = builder.reserve(part.len()) {
        match allocator.free(lack, upload.size_class, builder.transit_bytes(), turn) {
            ReclaimStatus::Done => {}
            ReclaimStatus::Working | ReclaimStatus::Waiting => return Err(Wait::Memory),
            ReclaimStatus::Exhausted => {
                upload.refuse(shortage);
                return Ok(());
            }
        }
    }
    builder.push(part);
    allocator.top_up(turn);
    Ok(())
}

/// `is_intact` is false if the value did not end where its command said it would.
pub(super) fn finish(
    id: ConnectionId,
    is_intact: bool,
    connections: &mut Connections,
    mut router: Submitter<'_>,
    turn: &mut Turn,
) -> Result<(), Wait> {
    let mut upload = connections[id].upload.take().expect(NO_UPLOAD);
    let Upload { key, echo, operation, style, builder, .. } = &mut *upload;
    let outcome = if !is_intact && builder.is_some() {
        connections.answer_now(id, Reply::Error(Error::BadDataChunk), *style)
    } else {
        let command = Command { operation: *operation, key, value: &[], style: *style, echo };
        let take_value = || builder.take().map(|builder| builder.finish()).unwrap_or_default();
        let hash = connections.shared.hasher.hash(key);
        router.submit_upload(id, command, hash, take_value, connections, turn).map_err(Wait::from)
    };
    outcome.inspect_err(|_| connections[id].upload = Some(upload))
}

#[inline]
pub(super) fn can_receive_direct(connection: &Connection) -> bool {
    // The same call brings the value's tail, so that counts too.
    connection.upload.is_some()
        && directly_receivable_bytes(connection) > 0
        && connection.parser.skippable_value_bytes() >= MIN_DIRECT_BYTES
}

/// Has `read` fill the value's next blocks, and `overflow` with whatever follows the last of them.
pub(super) fn read_into_blocks(
    id: ConnectionId,
    read: impl FnOnce(&mut [IoSliceMut<'_>]) -> usize,
    overflow: &mut Vec<u8>,
    connections: &mut Connections,
    turn: &mut Turn,
) -> Placed {
    let (connection, Shared { pool, shortage, .. }) = connections.with_shared(id);
    let receivable_bytes = directly_receivable_bytes(connection);
    // Freeing memory is left to `append`, which knows how to wait for it.
    let free_bytes = pool.free_blocks().min(MAX_DIRECT_BLOCKS) * pool.block_bytes();
    let wanted_bytes = receivable_bytes.min(free_bytes);
    let reserved = connection.upload.as_mut().and_then(|upload| {
        upload.admit(wanted_bytes, shortage, turn.clock.ns).then_some(())?;
        let builder = upload.builder.as_mut()?;
        builder.reserve(wanted_bytes).ok().map(|()| builder)
    });
    let Some(builder) = reserved.filter(|_| wanted_bytes > 0) else { return Placed::default() };
    overflow.resize(OVERFLOW_BYTES, 0);
    let last = (wanted_bytes == receivable_bytes).then_some(&mut overflow[..]);
    let slices = builder.vacant(wanted_bytes).chain(last).map(IoSliceMut::new);
    let bytes = read(&mut slices.collect::<ArrayVec<_, { MAX_DIRECT_BLOCKS + 2 }>>());

    let value_bytes = bytes.min(wanted_bytes);
    builder.advance(value_bytes);
    connection.parser = connection.parser.after_value_bytes(value_bytes);
    connection.usage.bytes += value_bytes as u64;
    if bytes > 0 {
        connection.progressed_ns = turn.clock.ns;
    }
    turn.budgets.iter_mut().for_each(|all| all.charge_bytes(connection.priority, value_bytes));
    turn.counters[Counter::BytesRead] += value_bytes as u64;
    Placed {
        value_bytes,
        overflow_bytes: bytes - value_bytes,
        has_filled_blocks: bytes >= wanted_bytes,
    }
}

fn directly_receivable_bytes(connection: &Connection) -> usize {
    let is_next = connection.wait == Wait::Input
        && connection.unparsed.is_none()
        && connection.transport.is_none();
    let builder = connection.upload.as_ref().and_then(|upload| upload.builder.as_ref());
    let blob_bytes = builder.filter(|_| is_next).map_or(0, |one| one.blob_bytes_to_come());
    blob_bytes.min(connection.parser.skippable_value_bytes())
}
