//! Puts a connection's replies back into request order, and limits how many it may be owed.

use std::collections::VecDeque;
use std::ops::Range;

use tessera_store::{Blob, NoRoom};

use crate::outbound::Outbound;
use crate::spares::{Reusable, Spares};

/// No request is taken while the replies that are unsent or expected come to more than this.
const CREDIT_BYTES: usize = 64 << 10;
const MAX_IN_FLIGHT: u32 = 128;
/// Replies can turn out larger than expected. When a reactor's connections are this far beyond
/// their credit together, none may have more in flight than fits whatever the replies are.
pub(crate) const MAX_OVERDRAFT_BYTES: usize = 2 << 20;
const SAFE_IN_FLIGHT: u32 = 4;

pub(crate) struct Replies {
    next_request: u32,
    next_reply: u32,
    /// In order and ready to send.
    ready: Option<Box<Outbound>>,
    early: Option<Box<Early>>,
    /// In `ready`, in `early` and with the driver.
    backlog_bytes: usize,
    /// What was copied when the credit was already used up, or that exceeds it alone.
    overdraft_bytes: usize,
    /// A decaying maximum: a reply's size is unknown until its owner has written it.
    expected_bytes: usize,
}

/// Replies that have overtaken an earlier one.
#[derive(Default)]
pub(crate) struct Early {
    /// Emptied only when all have left. It counts as backlog, which makes that happen.
    text: Outbound,
    /// From `next_reply` on.
    places: VecDeque<Option<Range<usize>>>,
}

/// What a reactor's connections share.
pub(crate) struct ReplySpares {
    pub overdraft_bytes: usize,
    pub outbound: Spares<Outbound>,
    pub early: Spares<Early>,
}

impl ReplySpares {
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.overdraft_bytes > MAX_OVERDRAFT_BYTES
    }
}

impl Default for Replies {
    fn default() -> Self {
        Self {
            next_request: 0,
            next_reply: 0,
            ready: None,
            early: None,
            backlog_bytes: 0,
            overdraft_bytes: 0,
            expected_bytes: CREDIT_BYTES / 4,
        }
    }
}

impl Replies {
    #[inline(always)]
    pub fn in_flight(&self) -> u32 {
        self.next_request.wrapping_sub(self.next_reply)
    }

    #[inline(always)]
    pub fn has_credit(&self, spares: &ReplySpares) -> bool {
        let in_flight = self.in_flight();
        in_flight < if spares.is_tight() { SAFE_IN_FLIGHT } else { MAX_IN_FLIGHT }
            && self.backlog_bytes + in_flight as usize * self.expected_bytes < CREDIT_BYTES
    }

    pub fn overdraft_bytes(&self) -> usize {
        self.overdraft_bytes
    }

    /// Every request is answered, and every answer sent.
    pub fn is_settled(&self) -> bool {
        self.in_flight() == 0 && self.backlog_bytes == 0
    }

    /// The number of a new request. A value that it carries takes credit as a reply does.
    #[inline(always)]
    pub fn enlist(&mut self, value_bytes: usize) -> u32 {
        self.expected_bytes = self.expected_bytes.max(value_bytes);
        let number = self.next_request;
        self.next_request = number.wrapping_add(1);
        number
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        number: u32,
        spares: &mut ReplySpares,
        write: impl FnOnce(&mut Outbound) -> Result<(), NoRoom>,
    ) -> Result<(), NoRoom> {
        let ahead = number.wrapping_sub(self.next_reply) as usize;
        let out = match ahead {
            0 => self.ready.get_or_insert_with(|| spares.outbound.take()),
            _ => &mut self.early.get_or_insert_with(|| spares.early.take()).text,
        };
        let (start, bytes_before) = (out.bytes.len(), out.total_bytes());
        write(out)?;
        let (end, reply_bytes) = (out.bytes.len(), out.total_bytes() - bytes_before);
        if self.backlog_bytes.max(reply_bytes) >= CREDIT_BYTES && reply_bytes == end - start {
            self.overdraft_bytes += reply_bytes;
            spares.overdraft_bytes += reply_bytes;
        }
        self.backlog_bytes += reply_bytes;
        self.expected_bytes = (self.expected_bytes / 4 * 3).max(reply_bytes.min(CREDIT_BYTES));
        if self.early.is_some() {
            self.reorder(ahead, start..end, spares);
        } else {
            self.next_reply = number.wrapping_add(1);
        }
        Ok(())
    }

    /// Whether replies have been written since the last send began.
    pub fn has_ready(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| !ready.bytes.is_empty())
    }

    /// What there is to send. It stays on the account until [`Self::sent`].
    #[inline]
    pub fn take_ready(&mut self, spares: &mut ReplySpares) -> Option<Box<Outbound>> {
        let ready = self.ready.take()?;
        if ready.bytes.is_empty() {
            spares.outbound.put(ready);
            return None;
        }
        Some(ready)
    }

    #[inline]
    pub fn sent(&mut self, outbound: Box<Outbound>, spares: &mut ReplySpares) {
        self.backlog_bytes -= outbound.total_bytes();
        if self.overdraft_bytes > 0 && self.backlog_bytes < CREDIT_BYTES {
            self.write_off(spares);
        }
        spares.outbound.put(outbound);
    }

    pub fn write_off(&mut self, spares: &mut ReplySpares) {
        spares.overdraft_bytes -= std::mem::take(&mut self.overdraft_bytes);
    }

    /// The large values that are not yet with the driver.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let early = self.early.iter().map(|early| &early.text);
        self.ready.as_deref().into_iter().chain(early).flat_map(Outbound::blobs)
    }

    fn reorder(&mut self, ahead: usize, place: Range<usize>, spares: &mut ReplySpares) {
        let Some(early) = &mut self.early else { return };
        if ahead > 0 {
            early.places.resize(early.places.len().max(ahead + 1), None);
            early.places[ahead] = Some(place);
            return;
        }
        let ready = self.ready.as_mut().expect("a reply was just written there");
        let bytes_before = ready.total_bytes();
        loop {
            early.places.pop_front();
            self.next_reply = self.next_reply.wrapping_add(1);
            let Some(Some(place)) = early.places.front() else { break };
            ready.copy_reply(&early.text, place.clone());
        }
        self.backlog_bytes += ready.total_bytes() - bytes_before;
        if let Some(early) = self.early.take_if(|early| early.places.is_empty()) {
            self.backlog_bytes -= early.text.total_bytes();
            spares.early.put(early);
        }
    }
}

impl Reusable for Early {
    fn clear(&mut self) {
        self.text.clear();
        self.places.clear();
    }

    fn heap_bytes(&self) -> usize {
        self.text.heap_bytes() + self.places.capacity() * size_of::<Option<Range<usize>>>()
    }
}
