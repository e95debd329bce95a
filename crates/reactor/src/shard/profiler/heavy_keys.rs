//! The keys that move the most bytes, among the values that one reactor sends and receives.
//!
//! A sample of requests would overlook a large value that is read seldom. So bytes are sampled, as
//! in a heap profiler, and each set of slots runs Misra and Gries's algorithm with weights.

use arrayvec::ArrayVec;
use tessera_protocol::MAX_KEY_BYTES;
use tessera_store::{Hasher, KeyHash};

use crate::shared::Options;
use crate::turn::Clock;

const SETS: usize = 16;
const WAYS: usize = 4;
/// Rates are of this second and the last, or for a key with few samples, of up to so many.
const SECONDS: usize = 16;
const FEW_SAMPLES: u32 = 4 * SECONDS as u32;
/// One byte in so many is looked at.
const MEAN_GAP_BYTES: f32 = (128 << 10) as f32;

#[derive(Clone, Copy)]
pub(super) enum Use {
    Read,
    Write,
}

pub(super) struct HeavyKeys {
    /// How many bytes come before the next sample.
    countdown: i64,
    rng: fastrand::Rng,
    hasher: Hasher,
    /// Empty until the first sample.
    slots: Vec<Slot>,
}

#[derive(Clone, Default)]
struct Slot {
    hash: Option<KeyHash>,
    /// In bytes.
    votes: f32,
    /// By second, from this one back.
    traffic: [Traffic; SECONDS],
    key: ArrayVec<u8, MAX_KEY_BYTES>,
}

/// What some samples stand for.
#[derive(Clone, Copy, Default)]
struct Traffic {
    samples: u32,
    /// By [`Use`].
    requests: [f32; 2],
    bytes: f32,
}

pub(crate) struct HeavyKey {
    pub key: Box<[u8]>,
    pub reads_per_second: u64,
    pub writes_per_second: u64,
    pub bytes_per_second: u64,
}

impl Slot {
    /// The seconds that its rates are of.
    fn window(&self) -> &[Traffic] {
        let first_sample = self.traffic.iter().rposition(|one| one.samples > 0);
        let oldest = first_sample.filter(|_| samples(&self.traffic) <= FEW_SAMPLES);
        &self.traffic[..=oldest.unwrap_or(0).max(1)]
    }
}

fn samples(traffic: &[Traffic]) -> u32 {
    traffic.iter().map(|one| one.samples).sum()
}

impl HeavyKeys {
    pub fn new(hasher: Hasher, options: &Options) -> Self {
        let countdown = if options.hot_keys { 0 } else { i64::MAX };
        let rng = fastrand::Rng::with_seed(options.hash_seed);
        Self { countdown, rng, hasher, slots: Vec::new() }
    }

    #[inline(always)]
    pub fn add(&mut self, key: &[u8], value_bytes: usize, kind: Use) {
        self.countdown -= value_bytes as i64;
        if self.countdown < 0 {
            self.record(key, value_bytes as f32, kind);
        }
    }

    /// Call once a second.
    pub fn age(&mut self) {
        for slot in &mut self.slots {
            slot.traffic.rotate_right(1);
            slot.traffic[0] = Traffic::default();
            slot.votes = slot.votes.min(slot.window().iter().map(|one| one.bytes).sum()) * 0.75;
        }
    }

    /// Those with several samples.
    pub fn list(&self, clock: &Clock) -> Vec<HeavyKey> {
        let describe = |slot: &Slot| {
            let window = slot.window();
            let seconds = (window.len() - 1) as f32 + clock.microseconds() as f32 / 1e6;
            let rate = |of: fn(&Traffic) -> f32| {
                (window.iter().map(of).sum::<f32>() / seconds).round() as u64
            };
            (samples(window) > 2).then(|| HeavyKey {
                key: slot.key[..].into(),
                reads_per_second: rate(|one| one.requests[Use::Read as usize]),
                writes_per_second: rate(|one| one.requests[Use::Write as usize]),
                bytes_per_second: rate(|one| one.bytes),
            })
        };
        self.slots.iter().filter_map(describe).collect()
    }

    #[cold]
    fn record(&mut self, key: &[u8], value_bytes: f32, kind: Use) {
        // With exponential gaps, a value's chance to be sampled depends on its size alone.
        self.countdown = (-(1.0 - self.rng.f32()).ln() * MEAN_GAP_BYTES) as i64;
        let requests = -(-value_bytes / MEAN_GAP_BYTES).exp_m1().recip();
        let (hash, bytes) = (self.hasher.hash(key), requests * value_bytes);
        self.slots.resize_with(SETS * WAYS, Slot::default);
        let set = &mut self.slots[hash.low_bits() % SETS * WAYS..][..WAYS];
        let mut votes = bytes;
        let way = set.iter().position(|slot| slot.hash == Some(hash)).or_else(|| {
            let taken = set.iter().map(|slot| slot.votes).fold(bytes, f32::min);
            set.iter_mut().for_each(|slot| slot.votes -= taken);
            votes -= taken;
            let way = set.iter().position(|slot| slot.votes == 0.0)?;
            let key = key.try_into().expect("the parser has checked its length");
            set[way] = Slot { hash: Some(hash), key, ..Slot::default() };
            Some(way)
        });
        if let Some(Slot { votes: all_votes, traffic: [this, ..], .. }) =
            way.map(|way| &mut set[way])
        {
            *all_votes += votes;
            (this.samples, this.bytes) = (this.samples + 1, this.bytes + bytes);
            this.requests[kind as usize] += requests;
        }
    }
}
