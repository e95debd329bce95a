//! Takes this reactor's `flush_prefix` commands, and sees to it that the owners sweep for them.

use tessera_steering::Mailboxes;
use tessera_store::{MAX_PENDING_FLUSHES, Pool, TooManyFlushes};

use crate::shared::MILLISECOND_NS;
use crate::turn::{Counter, Due, Turn};

const RETRY_EVERY_NS: u64 = MILLISECOND_NS;
/// A busy reactor has few turns, so it sweeps a further block for every so many requests. The
/// second figure is for when many flushes are pending.
const REQUESTS_PER_STEP: [u64; 2] = [128, 16];
const MAX_EXTRA_STEPS: u64 = 128;

pub(super) struct PrefixFlusher {
    /// A message has the reactor run its maintenance.
    mailboxes: Mailboxes<()>,
    /// A command of this turn has found too many flushes pending.
    is_waiting: bool,
    /// The reactor's count when this turn began.
    executed: u64,
}

impl PrefixFlusher {
    pub fn new(mailboxes: Mailboxes<()>) -> Self {
        Self { mailboxes, is_waiting: false, executed: 0 }
    }

    #[inline(always)]
    pub fn begin_turn(&mut self, turn: &Turn) {
        (self.is_waiting, self.executed) = (false, turn.counters[Counter::Executed]);
    }

    /// The steps of maintenance that this turn should take beyond its usual one.
    pub fn extra_steps(&self, pool: &Pool, turn: &Turn) -> u64 {
        let requests = turn.counters[Counter::Executed] - self.executed;
        let steps = match (requests >= REQUESTS_PER_STEP[1]).then(|| pool.pending_prefix_flushes())
        {
            None | Some(0) => 0,
            Some(pending) => {
                requests / REQUESTS_PER_STEP[usize::from(pending > MAX_PENDING_FLUSHES / 4)]
            }
        };
        steps.min(MAX_EXTRA_STEPS)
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
            turn.post_to_all(&self.mailboxes, || ());
        }
        Ok(())
    }
}
