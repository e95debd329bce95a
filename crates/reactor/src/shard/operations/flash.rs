//! Operations on items whose value is on flash.
//!
//! A read takes effect at once, and its reply is deferred. An operation that computes a new value
//! from the old is interrupted instead, and executed again when the value has been fetched.

use std::sync::Arc;

use tessera_flash::{Flash, Location, PinnedEntry, ReadValue};
use tessera_protocol::{self as protocol, Facts};
use tessera_store::{Item, Value};

use super::Interruption;
use crate::batch::{DeferredReply, JobView};
use crate::buffers::Outbound;

/// Room for the usual line before a value, and for the miss.
const REPLY_TEXT_BYTES: usize = 48;

#[derive(Default)]
pub(in crate::shard) struct FlashValues {
    flash: Option<Arc<Flash>>,
    /// After [`Interruption::Deferred`].
    deferred: Option<DeferredReply>,
    /// After [`Interruption::NeedsValue`].
    needed: Option<PinnedEntry>,
    pub fetched: Vec<Fetched>,
}

pub(in crate::shard) struct Fetched {
    pub location: Location,
    pub value: Arc<ReadValue>,
    /// An operation has asked for it since this was last cleared.
    pub is_used: bool,
}

/// An item's value, wherever it was.
pub(super) enum OldValue<'a> {
    InMemory(Value<'a>),
    Fetched(Arc<ReadValue>),
}

impl OldValue<'_> {
    #[inline]
    pub fn get(&self) -> Value<'_> {
        match self {
            Self::InMemory(value) => *value,
            Self::Fetched(value) => Value { blob: None, inline: [value, &[]] },
        }
    }
}

impl FlashValues {
    pub fn new(flash: Option<&Arc<Flash>>) -> Self {
        Self { flash: flash.cloned(), ..Self::default() }
    }

    pub fn take_deferred(&mut self) -> DeferredReply {
        self.deferred.take().expect("a reply has just been deferred")
    }

    pub fn take_needed(&mut self) -> PinnedEntry {
        self.needed.take().expect("an operation has just asked for a value")
    }

    /// Writes the reply if it has no value. Otherwise it gives one that is to be deferred.
    #[cold]
    pub(super) fn reply(
        &self,
        (facts, location): (&Facts<'_>, Location),
        job: &JobView<'_>,
        out: &mut Outbound,
    ) -> Option<DeferredReply> {
        let mut text = Vec::with_capacity(facts.key.len() + REPLY_TEXT_BYTES);
        if !protocol::write_hit_start(&mut text, facts, job.style, job.echo) {
            out.bytes.extend_from_slice(&text);
            return None;
        }
        Some(DeferredReply::new(self.pin(facts.key, location), text, job.style, job.echo))
    }

    pub(super) fn defer(&mut self, mut reply: DeferredReply, is_hot: bool) -> Interruption {
        reply.is_hot = is_hot;
        self.deferred = Some(reply);
        Interruption::Deferred
    }

    #[inline]
    pub(super) fn value_of<'a>(&mut self, item: Item<'a>) -> Result<OldValue<'a>, Interruption> {
        let Some(location) = item.location() else { return Ok(OldValue::InMemory(item.value)) };
        let Some(fetched) = self.fetched.iter_mut().find(|one| one.location == location) else {
            self.needed = Some(self.pin(item.key(), location));
            return Err(Interruption::NeedsValue);
        };
        fetched.is_used = true;
        Ok(OldValue::Fetched(Arc::clone(&fetched.value)))
    }

    fn pin(&self, key: &[u8], location: Location) -> PinnedEntry {
        self.flash.as_ref().expect("only a cache with flash has stubs").pin(key, location)
    }
}
