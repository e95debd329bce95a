//! The reply to a read whose value is on flash.
//!
//! The read has taken effect, so later requests need not wait for it. Only the reply does, and the
//! connection's own reactor completes it.

use tessera_flash::PinnedEntry;
use tessera_protocol::{self as protocol, Facts, Reply, Style};

use crate::buffers::Outbound;

pub(crate) struct DeferredReply {
    pub entry: PinnedEntry,
    /// The value is to go back into memory as well.
    pub is_hot: bool,
    /// What goes before the value, and then the reply for when there is none.
    text: Vec<u8>,
    hit_bytes: usize,
    style: Style,
}

impl DeferredReply {
    /// `hit_start` is what [`protocol::write_hit_start`] has written.
    pub fn new(entry: PinnedEntry, mut hit_start: Vec<u8>, style: Style, echo: &[u8]) -> Self {
        let hit_bytes = hit_start.len();
        let facts = Facts { key: entry.key(), ..Facts::default() };
        protocol::write_reply(&mut hit_start, Reply::Miss, &facts, style, echo);
        Self { entry, is_hot: false, text: hit_start, hit_bytes, style }
    }

    pub fn value_bytes(&self) -> usize {
        self.entry.location().value_bytes()
    }

    pub fn write_hit(&self, out: &mut Outbound, write_value: impl FnOnce(&mut Outbound)) {
        out.bytes.extend_from_slice(&self.text[..self.hit_bytes]);
        write_value(out);
        protocol::write_hit_end(&mut out.bytes, self.style);
    }

    pub fn write_miss(&self, out: &mut Outbound) {
        out.bytes.extend_from_slice(&self.text[self.hit_bytes..]);
    }
}
