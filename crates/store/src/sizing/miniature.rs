//! The eviction policy for one size, on single items instead of blocks.
//!
//! It follows `reclaim.rs`, and takes its shares from `eviction/`. The tests compare the two.

use super::SIZES;
use super::keys::{KeyId, NO_KEY, SampledKey, SampledKeys};
use crate::eviction::{self, Eviction, Feedback, QueueShares};
use crate::log::Queue;
use crate::record::MAX_HITS;

/// The index has vacant slots for about so many ghosts for every 16 items.
const GHOST_SIXTEENTHS: usize = 9;
/// For one write. If that frees too little, the next write goes on.
const MAX_EVICTION_STEPS: usize = 256;
/// Stamps count units of this many bytes.
const STAMP_BYTES: u64 = 16;

/// What one miniature knows of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State(u8);

impl State {
    pub const ABSENT: Self = Self(0);
    const HITS: u8 = MAX_HITS;
    /// For a ghost, that it has been missed.
    const WAS_READ: u8 = 1 << 2;
    /// For a ghost, that it left the main queue.
    const IN_MAIN: u8 = 1 << 3;
    const IS_GHOST: u8 = 1 << 4;
    const IS_HELD: u8 = 1 << 5;

    #[inline(always)]
    fn held(queue: Queue, hits: u8) -> Self {
        Self(Self::IS_HELD | (u8::from(queue == Queue::Main) * Self::IN_MAIN) | hits)
    }

    #[inline(always)]
    pub fn is_held(self) -> bool {
        self.has(Self::IS_HELD)
    }

    /// Records a read in those of a key's states that are held, all at once. True if they all are.
    #[inline(always)]
    pub fn read_all(states: &mut [Self; SIZES], counts_hit: [bool; SIZES]) -> bool {
        const EACH: u32 = u32::MAX / 0xff;
        let all = u32::from_le_bytes(states.map(|state| state.0));
        let is_held = all >> Self::IS_HELD.ilog2() & EACH;
        let gains = is_held & u32::from_le_bytes(counts_hit.map(u8::from)) & !(all & all >> 1);
        *states = ((all + gains) | (is_held * u32::from(Self::WAS_READ))).to_le_bytes().map(Self);
        is_held == EACH
    }

    #[inline(always)]
    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }

    #[inline(always)]
    fn queue(self) -> Queue {
        if self.has(Self::IN_MAIN) { Queue::Main } else { Queue::Probation }
    }

    #[inline(always)]
    fn hits(self) -> u8 {
        self.0 & Self::HITS
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    older: KeyId,
    newer: KeyId,
    /// From when on its reads count as hits. In the main queue, that is when it joined.
    stamp: u32,
}

#[derive(Clone, Copy)]
struct List {
    oldest: KeyId,
    newest: KeyId,
}

/// `SIZE` says which of a key's states and places are its own.
pub(super) struct Miniature<const SIZE: usize> {
    eviction: Eviction,
    shares: QueueShares,
    /// By [`Queue`], like `queue_bytes`.
    queues: [List; 2],
    queue_bytes: [u64; 2],
    ghosts: List,
    items: usize,
    ghost_count: usize,
    /// The bytes that writes have added, in the unit of stamps.
    clock: u32,
    correlated_stamps: u32,
    feedback: Feedback,
    extra_probation_bytes: u64,
}

impl<const SIZE: usize> Default for Miniature<SIZE> {
    fn default() -> Self {
        let list = List { oldest: NO_KEY, newest: NO_KEY };
        Self {
            eviction: Eviction::default(),
            shares: QueueShares::default(),
            queues: [list; 2],
            queue_bytes: [0; 2],
            ghosts: list,
            items: 0,
            ghost_count: 0,
            clock: 0,
            correlated_stamps: 0,
            feedback: Feedback::default(),
            extra_probation_bytes: 0,
        }
    }
}

impl<const SIZE: usize> Miniature<SIZE> {
    pub fn configure(&mut self, eviction: Eviction, shares: QueueShares) {
        let correlated_bytes =
            shares.correlated_bytes() * u64::from(eviction == Eviction::Balanced);
        self.correlated_stamps = (correlated_bytes / STAMP_BYTES).min(i32::MAX as u64) as u32;
        (self.eviction, self.shares) = (eviction, shares);
    }

    /// For when the keys have all been freed.
    pub fn clear(&mut self) {
        let Self { eviction, shares, correlated_stamps, extra_probation_bytes, .. } = *self;
        *self =
            Self { eviction, shares, correlated_stamps, extra_probation_bytes, ..Self::default() };
    }

    pub fn is_full(&self) -> bool {
        self.ghost_count > 0
    }

    /// Whether a read of an item that it holds counts as a hit.
    #[inline(always)]
    pub fn counts_hit(&self, key: &SampledKey) -> bool {
        self.clock.wrapping_sub(key.places[SIZE].stamp) as i32 >= 0
    }

    /// For any read of a key that it may lack.
    #[inline(always)]
    pub fn follow_ghost(&mut self, key: &mut SampledKey) {
        let state = &mut key.states[SIZE];
        if state.has(State::IS_GHOST) && !state.has(State::WAS_READ) {
            state.0 |= State::WAS_READ;
            self.feedback.add_ghost_hit(state.queue());
        }
    }

    /// The key has its new size already. With `is_refill`, an item that is here was not missed, and
    /// so would not have been written.
    #[inline(always)]
    pub fn write(&mut self, keys: &mut SampledKeys, id: KeyId, old_bytes: u32, is_refill: bool) {
        let (state, bytes) = (keys[id].states[SIZE], keys[id].bytes);
        if !state.is_held() {
            return self.insert(keys, id);
        }
        let queue_bytes = &mut self.queue_bytes[state.queue() as usize];
        *queue_bytes = *queue_bytes + u64::from(bytes) - u64::from(old_bytes);
        match (is_refill, bytes == old_bytes) {
            (true, _) => {}
            (false, true) => {
                keys[id].states[SIZE] = State::held(state.queue(), state.hits().max(1))
            }
            (false, false) => {
                self.advance_clock(bytes);
                self.dequeue(keys, id);
                self.enqueue(keys, id, State::held(state.queue(), state.hits()));
            }
        }
    }

    /// For a key that it does not hold.
    #[inline(always)]
    pub fn insert(&mut self, keys: &mut SampledKeys, id: KeyId) {
        let state = match (keys[id].states[SIZE].has(State::IS_GHOST), self.eviction) {
            (false, _) => State::held(Queue::Probation, 0),
            (true, Eviction::Balanced) => State::held(Queue::Probation, 1),
            (true, Eviction::Frequency) => State::held(Queue::Main, 0),
        };
        self.remove(keys, id);
        self.advance_clock(keys[id].bytes);
        self.enqueue(keys, id, state);
    }

    /// It leaves no ghost. The caller frees the key.
    #[inline(always)]
    pub fn remove(&mut self, keys: &mut SampledKeys, id: KeyId) {
        match keys[id].states[SIZE] {
            state if state.is_held() => self.dequeue(keys, id),
            State::ABSENT => return,
            _ => {
                Self::unlink(&mut self.ghosts, keys, id);
                self.ghost_count -= 1;
            }
        }
        keys[id].states[SIZE] = State::ABSENT;
    }

    /// Call when all miniatures have had a write. It may free any key.
    #[inline(always)]
    pub fn make_room(&mut self, keys: &mut SampledKeys) {
        for _ in 0..MAX_EVICTION_STEPS {
            if self.queue_bytes[0] + self.queue_bytes[1] <= self.shares.capacity_bytes {
                break;
            }
            self.evict_or_move(keys);
        }
    }

    #[inline(always)]
    fn evict_or_move(&mut self, keys: &mut SampledKeys) {
        if let Some(items) = self.feedback.take_shift() {
            let mean_bytes = (self.queue_bytes[0] + self.queue_bytes[1]) / self.items as u64;
            self.extra_probation_bytes =
                self.shares.shift(self.extra_probation_bytes, items, mean_bytes);
        }
        let oldest_in_main = self.queues[Queue::Main as usize].oldest;
        let main_cycle_bytes = (oldest_in_main != NO_KEY).then(|| {
            u64::from(self.clock.wrapping_sub(keys[oldest_in_main].places[SIZE].stamp))
                * STAMP_BYTES
        });
        let overdue_bytes = self.eviction.turnovers_per_cycle() * self.shares.capacity_bytes;
        let is_overdue = main_cycle_bytes.is_some_and(|bytes| bytes > overdue_bytes);
        let target_bytes = || self.shares.probation_bytes(self.extra_probation_bytes);
        let queue = match is_overdue {
            true => Queue::Main,
            false => (self.eviction.queue_to_evict(self.queue_bytes, target_bytes))
                .expect("it is over its capacity"),
        };
        let id = self.queues[queue as usize].oldest;
        let state = keys[id].states[SIZE];
        let main_has_room = || {
            self.eviction == Eviction::Balanced
                && (eviction::is_far_above(self.queue_bytes[0], target_bytes())
                    || main_cycle_bytes.is_none_or(|bytes| bytes > self.shares.capacity_bytes))
        };
        let hits = eviction::hits_in_main(queue, state.hits(), is_overdue).or_else(|| {
            (queue == Queue::Probation && state.has(State::WAS_READ) && main_has_room())
                .then_some(0)
        });
        self.dequeue(keys, id);
        match hits {
            Some(hits) => self.enqueue(keys, id, State::held(Queue::Main, hits)),
            None => self.leave_ghost(keys, id, queue),
        }
    }

    #[inline(always)]
    fn leave_ghost(&mut self, keys: &mut SampledKeys, id: KeyId, queue: Queue) {
        self.feedback.add_eviction(queue);
        if !self.eviction.leaves_ghost(queue) {
            keys[id].states[SIZE] = State::ABSENT;
            return keys.remove_if_absent(id);
        }
        let state = &mut keys[id].states[SIZE];
        *state = State(State::IS_GHOST | state.0 & State::IN_MAIN);
        Self::link(&mut self.ghosts, keys, id);
        self.ghost_count += 1;
        // Two, so that they dwindle when items grow.
        for _ in 0..2 {
            if self.ghost_count > (self.items * GHOST_SIXTEENTHS / 16).max(1) {
                let oldest = self.ghosts.oldest;
                self.remove(keys, oldest);
                keys.remove_if_absent(oldest);
            }
        }
    }

    #[inline(always)]
    fn advance_clock(&mut self, bytes: u32) {
        self.clock = self.clock.wrapping_add(bytes / STAMP_BYTES as u32);
    }

    #[inline(always)]
    fn enqueue(&mut self, keys: &mut SampledKeys, id: KeyId, state: State) {
        let (key, queue) = (&mut keys[id], state.queue() as usize);
        let delay = if state.has(State::IN_MAIN) { 0 } else { self.correlated_stamps };
        (key.states[SIZE], key.places[SIZE].stamp) = (state, self.clock.wrapping_add(delay));
        self.queue_bytes[queue] += u64::from(key.bytes);
        self.items += 1;
        Self::link(&mut self.queues[queue], keys, id);
    }

    #[inline(always)]
    fn dequeue(&mut self, keys: &mut SampledKeys, id: KeyId) {
        let queue = keys[id].states[SIZE].queue() as usize;
        self.queue_bytes[queue] -= u64::from(keys[id].bytes);
        self.items -= 1;
        Self::unlink(&mut self.queues[queue], keys, id);
    }

    #[inline(always)]
    fn link(list: &mut List, keys: &mut SampledKeys, id: KeyId) {
        let older = std::mem::replace(&mut list.newest, id);
        let place = &mut keys[id].places[SIZE];
        (place.older, place.newer) = (older, NO_KEY);
        *(if older == NO_KEY { &mut list.oldest } else { &mut keys[older].places[SIZE].newer }) =
            id;
    }

    #[inline(always)]
    fn unlink(list: &mut List, keys: &mut SampledKeys, id: KeyId) {
        let Place { older, newer, .. } = keys[id].places[SIZE];
        match older {
            NO_KEY => list.oldest = newer,
            _ => keys[older].places[SIZE].newer = newer,
        }
        match newer {
            NO_KEY => list.newest = older,
            _ => keys[newer].places[SIZE].older = older,
        }
    }
}
