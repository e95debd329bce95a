//! Reads of a hot item's replica, which cannot change it.

use tessera_protocol::{Command, Facts, Lease, Operation};
use tessera_store::{Item, Now};

use super::{Executor, write_hit};
use crate::buffers::Outbound;
use crate::shard::counters::ClassCounter;

impl Executor {
    pub fn can_read_replica(&mut self, operation: &Operation, item: Item<'_>, now: Now) -> bool {
        match operation {
            Operation::Fetch(fetch) => {
                operation.is_read() && self.lease(item, fetch, now) == Lease::None
            }
            _ => operation.is_read(),
        }
    }

    #[inline]
    pub fn read_replica(
        &mut self,
        command: &Command<'_>,
        item: Item<'_>,
        now: Now,
        out: &mut Outbound,
    ) {
        let Operation::Fetch(fetch) = command.operation else {
            self.profiler.replica_hit(command.key, item.value.bytes());
            return self.write_plain_hit(command.key, item, command.style, out);
        };
        let is_known = fetch.known_cas == Some(self.cas_of(item));
        // The replica has the time at which it was made, and has been in use since.
        let facts = Facts { is_known, idle_seconds: 0, ..self.describe(item, now) };
        let sends_value = write_hit(&facts, item.value, (command.style, command.echo), out);
        self.profiler.replica_hit(command.key, if sends_value { facts.value_bytes } else { 0 });
        self.counters[(item.size_class(), ClassCounter::GetHits)] += 1;
    }
}
