//! Reads of a hot item's copy, which cannot change it.

use tessera_protocol::{Command, Facts, Lease, Operation};
use tessera_store::{Item, Now};

use super::fetch::lease;
use super::{Operations, write_hit};
use crate::outbound::Outbound;
use crate::stats::Counter;

pub(crate) fn can_read_copy(operation: &Operation, item: Item<'_>, now: Now) -> bool {
    match operation {
        Operation::Fetch(fetch) => operation.is_read() && lease(item, fetch, now) == Lease::None,
        _ => operation.is_read(),
    }
}

impl Operations {
    #[inline]
    pub fn read_copy(
        &mut self,
        command: &Command<'_>,
        item: Item<'_>,
        now: Now,
        out: &mut Outbound,
    ) {
        let Operation::Fetch(fetch) = command.operation else {
            return self.write_plain_hit(command.key, item, command.style, out);
        };
        let is_known = fetch.known_cas == Some(self.cas_of(item));
        // The copy has the time at which it was made, and has been in use since.
        let facts = Facts { is_known, idle_seconds: 0, ..self.describe(item, now) };
        write_hit(&facts, item.value, (command.style, command.echo), out);
        self.counters[Counter::GetHits] += 1;
    }
}
