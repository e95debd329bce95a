//! Whose memory goes next. The same rule picks among reactors and among one reactor's partitions,
//! so that together they evict like a single S3-FIFO.

use crate::log::Queue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReclaimSource {
    /// Flushed, expired or dead bytes, which cost no live item.
    Slack,
    Oldest(Queue),
    /// Items whose value is on flash. A write takes them when nothing else is left.
    Stubs,
}

/// What a partition, or several together, could give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvictionSummary {
    pub has_slack: bool,
    pub has_stubs: bool,
    /// By [`Queue`].
    pub queue_bytes: [u64; 2],
    /// By [`Queue`]; [`Self::EMPTY`] if it has no block.
    pub oldest_tick: [u64; 2],
}

impl Default for EvictionSummary {
    fn default() -> Self {
        Self {
            has_slack: false,
            has_stubs: false,
            queue_bytes: [0; 2],
            oldest_tick: [Self::EMPTY; 2],
        }
    }
}

impl EvictionSummary {
    pub const EMPTY: u64 = u64::MAX;

    pub fn merge(self, other: Self) -> Self {
        Self {
            has_slack: self.has_slack | other.has_slack,
            has_stubs: self.has_stubs | other.has_stubs,
            queue_bytes: [0, 1].map(|q| self.queue_bytes[q] + other.queue_bytes[q]),
            oldest_tick: [0, 1].map(|q| self.oldest_tick[q].min(other.oldest_tick[q])),
        }
    }

    /// Lower for a better place to take from `source`; `None` if there is nothing to take.
    pub fn rank(&self, source: ReclaimSource) -> Option<u64> {
        match source {
            ReclaimSource::Slack => self.has_slack.then_some(0),
            ReclaimSource::Stubs => self.has_stubs.then_some(0),
            ReclaimSource::Oldest(queue) => {
                Some(self.oldest_tick[queue as usize]).filter(|&tick| tick != Self::EMPTY)
            }
        }
    }
}
