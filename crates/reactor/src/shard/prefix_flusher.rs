//! Takes this reactor's `flush_prefix` commands, and sees to it that the owners sweep for them.

use tessera_steering::Mailboxes;
use tessera_store::{MAX_PENDING_FLUSHES, Pool, TooManyFlushes};

use crate::shared::MILLISECOND_NS;
use crate::turn::{Due, Turn};

const RETRY_EVERY_NS: u64 = MILLISECOND_NS;

pub(super) struct PrefixFlusher {
    /// A message has the reactor run its maintenance.
    mailboxes: Mailboxes<()>,
    /// A command of this turn has found too many flushes pending.
    is_waiting: bool,
}

impl PrefixFlusher {
    pub fn new(mailboxes: Mailboxes<()>) -> Self {
        Self { mailboxes, is_waiting: false }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        self.is_waiting = false;
    }

    #[inline(always)]
    pub fn next_turn(&self, now_ns: u64) -> Due {
        if self.is_waiting { Due::at(now_ns + RETRY_EVERY_NS) } else { Due::NEVER }
    }

    pub fn flush(
        &mut self,
        prefix: &[u8],
        pool: &Pool,
        turn: &mut Turn,
    ) -> Result<(), TooManyFlushes> {
        let pending = pool.flush_prefix(prefix).inspect_err(|_| self.is_waiting = true)?;
        // In a steady stream of flushes, the owners' look once a second will do.
        if pending == 1 || pending.is_multiple_of(MAX_PENDING_FLUSHES / 4) {
            let us = turn.id();
            turn.peers().chain([us]).for_each(|owner| turn.post(&self.mailboxes, owner, ()));
        }
        Ok(())
    }
}
