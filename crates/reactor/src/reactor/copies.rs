//! Answering reads of hot keys from copies, without their owner.

use tessera_protocol::Command;
use tessera_steering::ReactorId;
use tessera_store::Key;

use super::Reactor;
use crate::connection::{ConnectionId, Overlap, Wait};
use crate::hot::Lent;
use crate::stats::Counter;

impl Reactor {
    /// False if the request has to go to the key's owner.
    #[inline(never)]
    pub(super) fn read_copy(
        &mut self,
        id: ConnectionId,
        command: &Command<'_>,
        key: Key<'_>,
    ) -> Result<bool, Wait> {
        let Some((lent, under_way)) = self.lanes.copies.find(key.hash) else { return Ok(false) };
        let now = self.shard.catch_up(self.clock.unix_seconds);
        // Watchers and prefix counts hear only of what owners do.
        let is_usable = !self.shard.observer.is_active();
        let item = lent.replica.item(now, self.shard.flush_epoch()).filter(|&item| {
            is_usable
                && item.key() == key.bytes
                && self.shard.operations.can_read_copy(&command.operation, item, now)
        });
        let Some(item) = item else { return Ok(false) };
        let under_way = under_way[self.connections[id].priority as usize];
        if !self.lanes.has_passed(under_way) {
            return Err(Wait::Lane(under_way.lane));
        }
        self.connections.admit(id, Overlap::at_once(command.operation))?;
        let (ticket, operations) = (self.connections.ticket(id, 0), &mut self.shard.operations);
        self.connections.answer(ticket, |out| operations.read_copy(command, item, now, out));
        for counter in [Counter::Received, Counter::Executed, Counter::CopyReads] {
            operations.counters[counter] += 1;
        }
        self.shard.load.iter_mut().for_each(|load| load.add_copy_read());
        self.lanes.sketch.sample_one(key, &command.operation);
        Ok(true)
    }

    #[cold]
    pub(super) fn add_copy(&mut self, lent: Lent, owner: ReactorId) {
        let under_way = self.lanes.marks(owner);
        self.lanes.copies.add(lent, under_way);
    }

    /// Call once a second.
    pub(super) fn review_copies(&mut self) {
        let (now, lanes) = (self.shard.catch_up(self.clock.unix_seconds), &mut self.lanes);
        lanes.sketch.age();
        lanes.copies.retain(|lent| {
            lanes.sketch.is_hot(lent.hash)
                && lent.replica.item(now, self.shard.flush_epoch()).is_some()
        });
        self.shard.holdings.each(now, |partition| partition.review_replicas(now));
    }
}
