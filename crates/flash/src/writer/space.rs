//! Which segment is filled next, and which is emptied to make room.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use super::Purpose;
use crate::counters::Counter;
use crate::flash::Flash;
use crate::geometry::BLOCK_BYTES;
use crate::location::SegmentId;

/// New values leave so many segments free, so that compaction can always finish.
const RESERVED_SEGMENTS: usize = 1;

/// A segment that has been opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Filled {
    pub id: SegmentId,
    /// Where its last write buffer ends.
    pub end: usize,
    /// Of its entries, live or dead.
    pub entry_bytes: usize,
}

pub(crate) struct Space {
    pub open: Option<Filled>,
    /// The oldest first.
    pub full: VecDeque<Filled>,
    /// Those that were freed first come first, since their readers are the likeliest to be done.
    pub free: VecDeque<u16>,
    /// The full segment that is being compacted.
    pub victim: Option<Filled>,
    pub next_sequence: u32,
    /// While items come from a restart file, or pass between processes, nobody knows what is live
    /// in the full segments.
    pub is_loading: bool,
}

impl Space {
    pub fn new(segments: usize) -> Self {
        Self {
            open: None,
            full: VecDeque::new(),
            free: (0..segments as u16).collect(),
            victim: None,
            next_sequence: 1,
            is_loading: false,
        }
    }

    pub fn close(&mut self) {
        self.full.extend(self.open.take());
    }

    /// Sees to it that a segment is open for this purpose. False if that has to wait.
    pub fn ensure_open(&mut self, purpose: Purpose, flash: &Flash) -> bool {
        let reserved = if purpose == Purpose::Rescue { 0 } else { RESERVED_SEGMENTS };
        let awaits_compaction = |space: &Self| purpose == Purpose::Spill && space.victim.is_some();
        if self.open.is_some() {
            // With none free, the open one is the reserve.
            return !(self.free.is_empty() && awaits_compaction(self));
        }
        self.review(flash);
        while self.free.len() <= reserved {
            if self.is_loading || awaits_compaction(self) || !self.evict_oldest(flash) {
                return false;
            }
        }
        let segments = &flash.segments;
        let is_unused =
            |&slot: &u16| segments.buffers(slot).load(SeqCst) == 0 && !segments.is_pinned(slot);
        let place = self.free.iter().position(is_unused);
        let Some(slot) = place.and_then(|place| self.free.remove(place)) else { return false };
        let id = SegmentId { slot, sequence: self.next_sequence };
        self.next_sequence = id.sequence % SegmentId::MAX_SEQUENCE + 1;
        segments.open(id);
        flash.counters.add(Counter::SegmentsOpened, 1);
        self.open = Some(Filled { id, end: BLOCK_BYTES, entry_bytes: 0 });
        true
    }

    /// Frees the segments that are dead, and chooses one to compact if few are free.
    pub fn review(&mut self, flash: &Flash) {
        if self.is_loading {
            return;
        }
        let Self { full, free, victim, .. } = self;
        let live_bytes = |one: &Filled| flash.segments.live_bytes(one.id).unwrap_or(0);
        full.retain(|one| {
            let is_dead = live_bytes(one) == 0;
            if is_dead {
                reclaim(one.id, flash);
                free.push_back(one.id.slot);
            }
            !is_dead
        });
        let few = RESERVED_SEGMENTS + 1 + flash.geometry().segments() / 64;
        if victim.is_some() || (free.len() > few && !flash.options.churn) {
            return;
        }
        let most = f64::from(flash.tuning().compact_below);
        let is_worthwhile = |one: &Filled| {
            live_bytes(one) < one.entry_bytes
                && live_bytes(one) as f64 <= most * one.entry_bytes as f64
                && flash.segments.buffers(one.id.slot).load(SeqCst) == 0
        };
        let candidates = full.iter().enumerate().filter(|(_, one)| is_worthwhile(one));
        let best = candidates.min_by_key(|(_, one)| live_bytes(one)).map(|(place, _)| place);
        *victim = best.and_then(|place| full.remove(place));
    }

    pub fn finish_compaction(&mut self, flash: &Flash) {
        let victim = self.victim.take().expect("a compaction has its victim until it finishes");
        if self.is_loading {
            // Its items may have left for another process before they were rescued.
            return self.full.push_front(victim);
        }
        reclaim(victim.id, flash);
        self.free.push_back(victim.id.slot);
        self.review(flash);
    }

    fn evict_oldest(&mut self, flash: &Flash) -> bool {
        let Some(oldest) = self.full.pop_front() else { return false };
        flash.evict(oldest.id);
        flash.evicted_through.store(oldest.id.sequence, SeqCst);
        self.free.push_back(oldest.id.slot);
        true
    }
}

fn reclaim(id: SegmentId, flash: &Flash) {
    if let Some(lost_bytes) = flash.segments.retire(id) {
        flash.counters.add(Counter::SegmentsReclaimed, 1);
        flash.counters.add(Counter::BytesEvicted, lost_bytes);
    }
}
