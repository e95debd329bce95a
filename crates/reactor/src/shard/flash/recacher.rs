//! Puts values that are read often back into memory. Nothing depends on that, so a value for which
//! there is no memory soon is left on flash, and its next read brings it here again.

use std::collections::VecDeque;
use std::sync::Arc;

use tessera_flash::{PinnedEntry, ReadValue};
use tessera_steering::Mailboxes;

use super::{RETRY_EVERY_NS, with_partition};
use crate::shard::cache::Cache;
use crate::shard::reclaimer::{ReclaimStatus, Reclaimer};
use crate::shared::MILLISECOND_NS;
use crate::turn::{Due, Turn};

const PATIENCE_NS: u64 = 20 * MILLISECOND_NS;
const MAX_WAITING: usize = 64;
/// It takes at least one value in a turn.
const BYTES_PER_TURN: usize = 256 << 10;

pub(crate) struct Recache {
    pub entry: PinnedEntry,
    pub value: Arc<ReadValue>,
    pub read_ns: u64,
}

pub(super) struct Recacher {
    mailboxes: Mailboxes<Recache>,
    waiting: VecDeque<Recache>,
    due: Due,
}

impl Recacher {
    pub fn new(mailboxes: Mailboxes<Recache>) -> Self {
        Self { mailboxes, waiting: VecDeque::new(), due: Due::NEVER }
    }

    pub fn add(&mut self, recache: Recache) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(recache);
        }
    }

    pub fn advance(&mut self, cache: &mut Cache, reclaimer: &mut Reclaimer, turn: &mut Turn) {
        let (now_ns, mut bytes) = (turn.clock.ns, 0);
        self.due = Due::NEVER;
        while let Some(recache) = self.waiting.pop_front() {
            if now_ns > recache.read_ns + PATIENCE_NS {
                continue;
            }
            let Recache { entry, value, .. } = &recache;
            let (key, now) = (cache.shared.hasher.key(entry.key()), cache.catch_up(turn));
            let store = |partition: &mut tessera_store::Partition| {
                partition.recache(key, entry.location(), value, now)
            };
            let retry =
                match (bytes < BYTES_PER_TURN).then(|| with_partition(cache, key, now, store)) {
                    None => Due::NOW,
                    Some(Ok(Ok(grown_bytes))) => {
                        bytes += value.len();
                        cache.executor.grown_bytes += grown_bytes.unwrap_or(0);
                        cache.executor.has_written = true;
                        reclaimer.top_up(cache, turn);
                        continue;
                    }
                    Some(Ok(Err(lack))) => match reclaimer.free_for_write(lack, 0, cache, turn) {
                        ReclaimStatus::Done | ReclaimStatus::Working => Due::NOW,
                        ReclaimStatus::Waiting => Due::at(now_ns + RETRY_EVERY_NS),
                        ReclaimStatus::Exhausted => continue,
                    },
                    Some(Err(owner)) if owner == turn.id() => Due::at(now_ns + RETRY_EVERY_NS),
                    Some(Err(owner)) => {
                        turn.post(&self.mailboxes, owner, recache);
                        continue;
                    }
                };
            self.waiting.push_front(recache);
            self.due = retry;
            break;
        }
    }

    pub fn next_turn(&self) -> Due {
        self.due
    }
}
