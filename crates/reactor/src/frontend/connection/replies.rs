//! Puts a connection's replies back into request order, and limits how many it may be owed.

use std::ops::Range;

use crate::batch::ReplyRun;
use crate::buffers::{LargeValue, Outbound, Reusable, Spares};

/// No request is taken while the replies that are unsent or expected come to more than this.
pub(in crate::frontend) const CREDIT_BYTES: usize = ReplyRun::MAX_COUNTED_BYTES;
const MAX_IN_FLIGHT: u32 = 128;
/// Replies can turn out larger than expected. When a reactor's connections are this far beyond
/// their credit together, none may have more in flight than fits whatever the replies are.
pub(in crate::frontend) const MAX_OVERDRAFT_BYTES: usize = 2 << 20;
const SAFE_IN_FLIGHT: u32 = 4;

pub(in crate::frontend) struct ReplyQueue {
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
pub(in crate::frontend) struct Early {
    /// Emptied only when all have left. It counts as backlog, which makes that happen.
    text: Outbound,
    /// Those of runs, at the number of their first request. That number wraps around them.
    spans: [Span; MAX_IN_FLIGHT as usize],
    runs: usize,
}

#[derive(Clone, Copy, Default)]
struct Span {
    /// Zero where no run starts.
    replies: u32,
    start: u32,
    end: u32,
}

/// What a reactor's connections share.
pub(in crate::frontend) struct ReplySpares {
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

impl Default for ReplyQueue {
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

impl ReplyQueue {
    #[inline(always)]
    pub fn in_flight(&self) -> u32 {
        self.next_request.wrapping_sub(self.next_reply)
    }

    /// How many requests it has ever taken. That wraps around.
    pub fn requests(&self) -> u32 {
        self.next_request
    }

    /// They wrap around.
    pub fn numbers_in_flight(&self) -> Range<u32> {
        self.next_reply..self.next_request
    }

    #[inline(always)]
    pub fn has_credit(&self, is_tight: bool) -> bool {
        let in_flight = self.in_flight();
        in_flight < if is_tight { SAFE_IN_FLIGHT } else { MAX_IN_FLIGHT }
            && self.backlog_bytes + in_flight as usize * self.expected_bytes < CREDIT_BYTES
    }

    pub fn overdraft_bytes(&self) -> usize {
        self.overdraft_bytes
    }

    /// The replies that are written and not yet sent.
    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    /// For a reply that takes no memory until there is room for it. More requests may then follow,
    /// so that their values are read together.
    pub fn expect_less(&mut self) {
        self.expected_bytes /= 2;
    }

    /// Every request is answered, and every answer sent.
    pub fn is_settled(&self) -> bool {
        self.in_flight() == 0 && self.backlog_bytes == 0
    }

    /// The number of a new request.
    #[inline(always)]
    pub fn add_request(&mut self, value_bytes: usize) -> u32 {
        self.expected_bytes = self.expected_bytes.max(value_bytes);
        let number = self.next_request;
        self.next_request = number.wrapping_add(1);
        number
    }

    /// False if the run was empty.
    #[inline(always)]
    pub fn write(
        &mut self,
        first: u32,
        spares: &mut ReplySpares,
        write: impl FnOnce(&mut Outbound) -> ReplyRun,
    ) -> bool {
        let is_next = first == self.next_reply;
        let out = match is_next {
            true => self.ready.get_or_insert_with(|| spares.outbound.take()),
            false => &mut self.early.get_or_insert_with(|| spares.early.take()).text,
        };
        let (start, bytes_before) = (out.bytes.len(), out.total_bytes());
        let ReplyRun { replies: replies @ 1.., largest_bytes } = write(out) else { return false };
        let (end, run_bytes) = (out.bytes.len(), out.total_bytes() - bytes_before);
        if self.backlog_bytes.max(run_bytes) >= CREDIT_BYTES && run_bytes == end - start {
            self.overdraft_bytes += run_bytes;
            spares.overdraft_bytes += run_bytes;
        }
        self.backlog_bytes += run_bytes;
        let decayed_bytes = (self.expected_bytes / 4 * 3) >> (replies / 3).min(16);
        self.expected_bytes = decayed_bytes.max(largest_bytes as usize);
        match &mut self.early {
            None => self.next_reply = first.wrapping_add(replies),
            Some(_) if is_next => self.catch_up(first.wrapping_add(replies), spares),
            Some(early) => early.keep(first, replies, start..end),
        }
        true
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
    pub fn blobs(&self) -> impl Iterator<Item = &LargeValue> {
        let early = self.early.iter().map(|early| &early.text);
        self.ready.as_deref().into_iter().chain(early).flat_map(Outbound::blobs)
    }

    /// Moves the early replies that follow on from `next` to the ready ones.
    #[inline]
    fn catch_up(&mut self, mut next: u32, spares: &mut ReplySpares) {
        let (Some(early), Some(ready)) = (&mut self.early, &mut self.ready) else { return };
        let bytes_before = ready.total_bytes();
        while let Some(Span { replies, start, end }) = early.take(next) {
            ready.copy_reply(&early.text, start as usize..end as usize);
            next = next.wrapping_add(replies);
        }
        self.next_reply = next;
        self.backlog_bytes += ready.total_bytes() - bytes_before;
        if let Some(early) = self.early.take_if(|early| early.runs == 0) {
            self.backlog_bytes -= early.text.total_bytes();
            spares.early.put(early);
        }
    }
}

impl Default for Early {
    fn default() -> Self {
        Self { text: <_>::default(), spans: [Span::default(); MAX_IN_FLIGHT as usize], runs: 0 }
    }
}

impl Early {
    #[inline]
    fn keep(&mut self, first: u32, replies: u32, bytes: Range<usize>) {
        let (start, end) = (bytes.start as u32, bytes.end as u32);
        self.spans[(first % MAX_IN_FLIGHT) as usize] = Span { replies, start, end };
        self.runs += 1;
    }

    #[inline]
    fn take(&mut self, first: u32) -> Option<Span> {
        let span = std::mem::take(&mut self.spans[(first % MAX_IN_FLIGHT) as usize]);
        self.runs -= usize::from(span.replies > 0);
        (span.replies > 0).then_some(span)
    }
}

impl Reusable for Early {
    /// It goes back only when all its runs have left.
    fn clear(&mut self) {
        self.text.clear();
    }

    fn heap_bytes(&self) -> usize {
        self.text.heap_bytes()
    }
}
