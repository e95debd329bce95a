//! What the other reactors could give up, as this one last saw it.
//!
//! Reading every peer's hint at each step of eviction would cost more with every reactor. So a step
//! reads only a few, and keeps the sum of all in a tree.

use tessera_steering::ReactorId;
use tessera_store::{EvictionSummary, ReclaimSource};

use crate::shared::EvictionHints;

const READS_PER_STEP: usize = 3;

pub(super) struct PeerSummaries {
    us: ReactorId,
    reactors: usize,
    /// Node `n` merges `2n` and `2n + 1`. The leaves begin at `reactors`, and ours stays empty.
    tree: Box<[EvictionSummary]>,
    next: usize,
    reads: u64,
}

impl PeerSummaries {
    pub fn new(us: ReactorId, reactors: usize) -> Self {
        let tree = vec![EvictionSummary::default(); 2 * reactors].into();
        Self { us, reactors, tree, next: 0, reads: 0 }
    }

    pub fn reads(&self) -> u64 {
        self.reads
    }

    #[inline]
    pub fn all(&self) -> EvictionSummary {
        self.tree[1]
    }

    /// The peer that has most to give from `source`.
    pub fn best(&self, source: ReclaimSource) -> Option<ReactorId> {
        let (rank, mut node) = (self.all().rank(source)?, 1);
        while node < self.reactors {
            node = 2 * node + usize::from(self.tree[2 * node].rank(source) != Some(rank));
        }
        Some(ReactorId((node - self.reactors) as u16))
    }

    /// Reads the next few in rotation.
    #[inline]
    pub fn read_some(&mut self, hints: &EvictionHints, flush_epoch: u32) {
        self.read_next(READS_PER_STEP, hints, flush_epoch);
    }

    /// For when it looks as if nothing were left.
    pub fn read_all(&mut self, hints: &EvictionHints, flush_epoch: u32) {
        self.read_next(self.reactors, hints, flush_epoch);
    }

    /// False if it was already known.
    pub fn read(&mut self, peer: ReactorId, hints: &EvictionHints, flush_epoch: u32) -> bool {
        self.reads += 1;
        let (summary, mut node) =
            (hints.read(peer.index(), flush_epoch), self.reactors + peer.index());
        let is_news = std::mem::replace(&mut self.tree[node], summary) != summary;
        while is_news && node > 1 {
            node /= 2;
            self.tree[node] = self.tree[2 * node].merge(self.tree[2 * node + 1]);
        }
        is_news
    }

    #[inline]
    fn read_next(&mut self, count: usize, hints: &EvictionHints, flush_epoch: u32) {
        let peers = self.reactors - 1;
        for _ in 0..count.min(peers) {
            self.next = (self.next + 1) % peers;
            let peer = (self.us.index() + 1 + self.next) % self.reactors;
            self.read(ReactorId(peer as u16), hints, flush_epoch);
        }
    }
}

#[cfg(test)]
mod tests {
    use tessera_store::Queue;

    use super::*;

    #[test]
    fn the_tree_agrees_with_a_scan_of_all_peers() {
        let (oldest, rng) = (ReclaimSource::Oldest(Queue::Main), &mut fastrand::Rng::with_seed(1));
        for reactors in 1..20 {
            let (hints, us) = (EvictionHints::new(reactors), rng.usize(..reactors));
            let mut ticks = Vec::from_iter(0..reactors as u64);
            rng.shuffle(&mut ticks);
            for (reactor, &tick) in ticks.iter().enumerate() {
                let summary = EvictionSummary {
                    has_slack: false,
                    has_stubs: false,
                    queue_bytes: [1; 2],
                    oldest_tick: [tick; 2],
                };
                hints.publish(reactor, summary, 0);
            }
            let mut peers = PeerSummaries::new(ReactorId(us as u16), reactors);
            (0..reactors.div_ceil(READS_PER_STEP)).for_each(|_| peers.read_some(&hints, 0));
            let expected = (0..reactors).filter(|&one| one != us).min_by_key(|&one| ticks[one]);
            assert_eq!(peers.best(oldest).map(ReactorId::index), expected);
            assert_eq!(peers.all().queue_bytes, [reactors as u64 - 1; 2]);
            assert_eq!(peers.best(ReclaimSource::Slack), None);
        }
    }
}
