//! What lookups and reads need to know of each segment. They get it without the writer's lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use crate::location::{Location, SegmentId};

/// Beyond this many, a segment with further damage is given up whole.
const MAX_DAMAGED_RANGES: usize = 16 << 10;

pub(crate) struct Segments {
    slots: Box<[Slot]>,
    /// From a slot and an offset, to where the damage ends.
    damage: Mutex<BTreeMap<(u16, u32), u32>>,
}

#[derive(Default)]
struct Slot {
    /// The sequence number in the high half, and the live bytes in the low. It is zero once the
    /// segment is retired. They are one word so that a late release cannot touch the next filling.
    state: AtomicU64,
    /// The latest filling, which is still on disk after it has been retired.
    sequence: AtomicU32,
    /// Reads that have been promised, in the low half. The high half counts how often they were
    /// voided, so that a void pin's end changes nothing.
    pins: AtomicU64,
    /// Write buffers that have yet to reach it.
    buffers: AtomicU32,
    has_damage: AtomicBool,
}

impl Segments {
    pub fn new(count: usize) -> Self {
        Self { slots: (0..count).map(|_| Slot::default()).collect(), damage: Mutex::default() }
    }

    pub fn open(&self, id: SegmentId) {
        let slot = self.slot(id.slot);
        if slot.has_damage.swap(false, SeqCst) {
            self.damage().retain(|&(other, _), _| other != id.slot);
        }
        slot.sequence.store(id.sequence, SeqCst);
        slot.state.store(u64::from(id.sequence) << 32, SeqCst);
    }

    /// From now on no lookup finds its values. Gives the bytes that were live, unless it was
    /// retired already.
    pub fn retire(&self, id: SegmentId) -> Option<usize> {
        self.change(id, |_| 0).map(|state| state as u32 as usize)
    }

    /// Whether the value can still be read, as far as is known.
    #[inline]
    pub fn holds(&self, location: Location) -> bool {
        self.live_bytes(location.segment).is_some()
            && !(self.slot(location.segment.slot).has_damage.load(SeqCst)
                && self.is_damaged(location))
    }

    /// `None` once the segment is retired.
    #[inline]
    pub fn live_bytes(&self, id: SegmentId) -> Option<usize> {
        let state = self.slot(id.slot).state.load(SeqCst);
        (state >> 32 == id.sequence.into()).then_some(state as u32 as usize)
    }

    /// The sequence number and the live bytes of each slot, which are zero if it is free.
    pub fn states(&self) -> impl Iterator<Item = (u32, u32)> {
        let states = self.slots.iter().map(|slot| slot.state.load(Relaxed));
        states.map(|state| ((state >> 32) as u32, state as u32))
    }

    /// They saturate, because a restart file can name one entry for many keys.
    pub fn add_live(&self, id: SegmentId, bytes: usize) {
        self.change(id, |state| state + (bytes as u64).min((!state as u32).into()));
    }

    pub fn remove_live(&self, id: SegmentId, bytes: usize) {
        self.change(id, |state| state - (bytes as u64).min((state as u32).into()));
    }

    /// Whether nothing has been written over this filling.
    pub fn is_on_disk(&self, id: SegmentId) -> bool {
        self.slot(id.slot).sequence.load(SeqCst) == id.sequence
    }

    /// Gives what [`Self::unpin`] needs.
    pub fn pin(&self, slot: u16) -> u32 {
        (self.slot(slot).pins.fetch_add(1, SeqCst) >> 32) as u32
    }

    pub fn unpin(&self, slot: u16, generation: u32) {
        let unless_void = |pins: u64| (pins >> 32 == u64::from(generation)).then(|| pins - 1);
        _ = self.slot(slot).pins.fetch_update(SeqCst, SeqCst, unless_void);
    }

    pub fn is_pinned(&self, slot: u16) -> bool {
        self.slot(slot).pins.load(SeqCst) as u32 > 0
    }

    /// The reads that have been promised so far may find their segment reused, and be misses.
    pub fn void_pins(&self) {
        let next_generation = |pins: u64| Some((pins | u64::from(u32::MAX)).wrapping_add(1));
        for slot in &self.slots {
            _ = slot.pins.fetch_update(SeqCst, SeqCst, next_generation);
        }
    }

    pub fn buffers(&self, slot: u16) -> &AtomicU32 {
        &self.slot(slot).buffers
    }

    /// The entries that start in `range` cannot be read. False if no more damage can be recorded.
    pub fn mark_damaged(&self, id: SegmentId, range: Range<usize>) -> bool {
        let mut damage = self.damage();
        let has_room = damage.len() < MAX_DAMAGED_RANGES;
        // Under the lock, or the mark could outlast the slot's next opening.
        self.slot(id.slot).has_damage.store(true, SeqCst);
        let is_known = contains(&damage, id.slot, range.start as u32);
        if has_room && !is_known && self.live_bytes(id).is_some() {
            damage.insert((id.slot, range.start as u32), range.end as u32);
        }
        has_room
    }

    #[cold]
    fn is_damaged(&self, location: Location) -> bool {
        contains(&self.damage(), location.segment.slot, location.offset)
    }

    /// Gives the state before the change, unless the segment is retired.
    fn change(&self, id: SegmentId, change: impl Fn(u64) -> u64) -> Option<u64> {
        let if_current = |state| (state >> 32 == u64::from(id.sequence)).then(|| change(state));
        self.slot(id.slot).state.fetch_update(SeqCst, SeqCst, if_current).ok()
    }

    #[inline]
    fn slot(&self, slot: u16) -> &Slot {
        &self.slots[usize::from(slot)]
    }

    fn damage(&self) -> MutexGuard<'_, BTreeMap<(u16, u32), u32>> {
        self.damage.lock().expect("nothing panics while it records damage")
    }
}

fn contains(damage: &BTreeMap<(u16, u32), u32>, slot: u16, offset: u32) -> bool {
    damage.range((slot, 0)..=(slot, offset)).next_back().is_some_and(|(_, &end)| offset < end)
}
