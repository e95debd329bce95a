//! Large values on their way in: from the driver's buffers, or read straight into their blocks.

use std::io::IoSliceMut;

use arrayvec::ArrayVec;
use tessera_protocol::{Command, Error, Reply};

use super::Reactor;
use crate::connection::{ConnectionId, Upload, Wait};
use crate::room::Progress;
use crate::stats::{ClassCounter, Counter};

/// Less is not worth a system call of its own.
const MIN_PULL_BYTES: usize = 16 << 10;
const MAX_PULL_BLOCKS: usize = 16;
/// For what follows the blocks: the value's tail, and the next request.
const OVERFLOW_BYTES: usize = 16 << 10;

/// What came of [`Reactor::pull`].
pub struct DirectReceive {
    pub bytes: usize,
    /// The socket gave all that was asked, and the value has more to come.
    pub wants_more: bool,
}

impl Reactor {
    /// Whether [`Self::pull`] would now save copying.
    #[inline]
    pub fn can_receive_direct(&self, id: ConnectionId) -> bool {
        self.connections[id].upload.is_some() && self.pullable_bytes(id) >= MIN_PULL_BYTES
    }

    /// In place of [`Self::received`], once all that was received before has been reported.
    /// `read` fills the slices in order, and gives zero if the socket has nothing.
    pub fn receive_direct(
        &mut self,
        id: ConnectionId,
        read: impl FnOnce(&mut [IoSliceMut<'_>]) -> usize,
    ) -> DirectReceive {
        let (pool, pullable_bytes) = (&self.server.pool, self.pullable_bytes(id));
        // Making room is left to the usual way, which knows how to wait for it.
        let room_bytes = pool.free_blocks().min(MAX_PULL_BLOCKS) * pool.block_bytes();
        let wanted_bytes = pullable_bytes.min(room_bytes);
        let connection = &mut self.connections[id];
        let (shortage, now_ns) = (&self.server.shortage, self.clock.ns);
        let reserved = connection.upload.as_mut().and_then(|upload| {
            upload.admit(wanted_bytes, shortage, now_ns).then_some(())?;
            let builder = upload.builder.as_mut()?;
            builder.reserve(wanted_bytes).ok().map(|()| builder)
        });
        let Some(builder) = reserved.filter(|_| wanted_bytes > 0) else {
            return DirectReceive { bytes: 0, wants_more: false };
        };
        let mut overflow = std::mem::take(&mut self.overflow);
        overflow.resize(OVERFLOW_BYTES, 0);
        let last = (wanted_bytes == pullable_bytes).then_some(&mut overflow[..]);
        let slices = builder.vacant(wanted_bytes).chain(last).map(IoSliceMut::new);
        let bytes = read(&mut slices.collect::<ArrayVec<_, { MAX_PULL_BLOCKS + 2 }>>());

        let placed_bytes = bytes.min(wanted_bytes);
        builder.advance(placed_bytes);
        connection.parser = connection.parser.after_value_bytes(placed_bytes);
        self.rations.iter_mut().for_each(|all| all.charge_bytes(connection.priority, placed_bytes));
        connection.usage.bytes += placed_bytes as u64;
        self.counters()[Counter::BytesRead] += placed_bytes as u64;
        if bytes > 0 {
            self.note_upload_progress(id);
            self.take_input(id, &overflow[..bytes - placed_bytes]);
        }
        self.overflow = overflow;
        DirectReceive { bytes, wants_more: bytes >= wanted_bytes && self.can_receive_direct(id) }
    }

    fn pullable_bytes(&self, id: ConnectionId) -> usize {
        let connection = &self.connections[id];
        let is_next = connection.wait == Wait::Input
            && connection.unparsed.is_none()
            && connection.link.is_none();
        let builder = connection.upload.as_ref().and_then(|upload| upload.builder.as_ref());
        let blob_bytes = builder.filter(|_| is_next).map_or(0, |one| one.blob_bytes_to_come());
        blob_bytes.min(connection.parser.skippable_value_bytes())
    }

    pub(super) fn take_value_start(
        &mut self,
        id: ConnectionId,
        command: Command<'_>,
        value_bytes: usize,
    ) {
        let upload = Upload::new(command, value_bytes, &self.server.pool);
        self.connections[id].upload = Some(Box::new(upload));
        self.note_holder(id);
    }

    pub(super) fn take_value_part(
        &mut self,
        id: ConnectionId,
        upload: &mut Upload,
        part: &[u8],
    ) -> Result<(), Wait> {
        // Any delay from here on is ours, and must not count as the client's.
        self.connections[id].progressed_ns = self.clock.ns;
        if !upload.admit(part.len(), &self.server.shortage, self.clock.ns) {
            // Its own earlier values may be what is in the way.
            let is_answered = self.connections[id].replies.in_flight() == 0;
            return Err(if is_answered { Wait::Transit } else { Wait::Replies });
        }
        let Some(builder) = &mut upload.builder else { return Ok(()) };
        while let Err(lack) = builder.reserve(part.len()) {
            match self.make_room(lack, builder.transit_bytes()) {
                Progress::Made => {}
                Progress::Working | Progress::Waiting => return Err(Wait::NextTurn),
                Progress::Exhausted => {
                    self.counters()[(upload.size_class, ClassCounter::OutOfMemory)] += 1;
                    upload.refuse(&self.server.shortage);
                    return Ok(());
                }
            }
        }
        builder.push(part);
        self.note_upload_progress(id);
        Ok(())
    }

    pub(super) fn take_value_end(
        &mut self,
        id: ConnectionId,
        upload: &mut Upload,
        intact: bool,
    ) -> Result<(), Wait> {
        let Upload { key, echo, operation, style, builder, .. } = upload;
        if !intact && builder.is_some() {
            return self.answer_now(id, Reply::Error(Error::BadDataChunk), *style);
        }
        let command = Command { operation: *operation, key, value: &[], style: *style, echo };
        let seat = self.find_seat(id, command, self.server.hasher.hash(key))?;
        let (blob, tail) = builder.take().map(|builder| builder.finish()).unwrap_or_default();
        let requests = self.lanes.filling(seat.lane);
        requests.push(Command { value: &tail, ..command }, seat.hash, seat.partition, seat.ticket);
        if let Some(blob) = blob {
            requests.attach(blob);
        }
        Ok(())
    }

    fn note_upload_progress(&mut self, id: ConnectionId) {
        self.connections[id].progressed_ns = self.clock.ns;
        let (room, site) = self.room();
        room.top_up(site);
    }
}
