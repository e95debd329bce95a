//! The most frequent keys among a sample of the requests that one reactor receives.
//!
//! Each set of slots runs Misra and Gries's algorithm: a key that finds no slot takes a vote from
//! all the others, and only one without votes is replaced.

use tessera_policy::{Heat, deserves_replica};
use tessera_protocol::{MAX_KEY_BYTES, Operation};
use tessera_store::{Key, KeyHash};

use crate::batch::Requests;
use crate::shared::Options;
use crate::turn::Clock;

const SETS: usize = 64;
const WAYS: usize = 4;
/// One request in this many is looked at.
const MEAN_GAP: u64 = 32;

pub(super) struct Sketch {
    /// How many requests come before the next sample.
    countdown: u64,
    mean_gap: u64,
    rng: fastrand::Rng,
    slots: Box<[Slot]>,
    /// By slot. A key is written only with its second sample, which most never have.
    keys: Box<[[u8; MAX_KEY_BYTES]]>,
    /// In the last second, and in this one.
    samples: [u32; 2],
    reactors: usize,
    churn: bool,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: Option<KeyHash>,
    votes: u32,
    heat: [Heat; 2],
    key_bytes: u8,
}

pub(crate) struct HotKey {
    pub key: Box<[u8]>,
    pub reads_per_second: u64,
    pub writes_per_second: u64,
    /// How many reactors have a replica.
    pub replicas: u64,
}

impl Sketch {
    pub fn new(options: &Options, seed: u64) -> Self {
        let slots = if options.hot_keys { SETS * WAYS } else { 0 };
        Self {
            countdown: if options.hot_keys { 0 } else { u64::MAX },
            mean_gap: if options.churn { 2 } else { MEAN_GAP },
            rng: fastrand::Rng::with_seed(seed),
            slots: vec![Slot::default(); slots].into(),
            keys: vec![[0; MAX_KEY_BYTES]; slots].into(),
            samples: [0; 2],
            reactors: options.reactor_cpus.len(),
            churn: options.churn,
        }
    }

    /// Gives a job whose key deserves a replica.
    #[inline]
    pub fn sample(&mut self, requests: &Requests) -> Option<usize> {
        let (jobs, mut hot_job) = (requests.jobs.len() as u64, None);
        while self.countdown < jobs {
            let job = requests.view(self.countdown as usize);
            let number = self.countdown as usize;
            hot_job = self.record(job.key, job.operation).then_some(number).or(hot_job);
        }
        self.countdown -= jobs;
        hot_job
    }

    #[inline]
    pub fn sample_one(&mut self, key: Key<'_>, operation: &Operation) {
        if self.countdown == 0 {
            self.record(key, operation);
        }
        self.countdown -= 1;
    }

    pub fn is_hot(&self, hash: KeyHash) -> bool {
        let slot = self.slots[set_of(hash)].iter().find(|slot| slot.hash == Some(hash));
        let samples = self.samples[0] + self.samples[1];
        slot.is_some_and(|slot| {
            deserves_replica(slot.heat[0] + slot.heat[1], samples, self.reactors)
        })
    }

    /// Call once a second.
    pub fn age(&mut self) {
        self.samples = [self.samples[1], 0];
        for slot in &mut self.slots {
            slot.heat = [slot.heat[1], Heat::default()];
            slot.votes = slot.votes.min(slot.heat[0].reads + slot.heat[0].writes) / 2;
        }
    }

    /// Those with several samples in this second and the last.
    pub fn hot_keys(
        &self,
        clock: &Clock,
        mut has_replica: impl FnMut(KeyHash) -> bool,
    ) -> Vec<HotKey> {
        let window_us = 1_000_000 + clock.microseconds();
        let rate = |samples: u32| u64::from(samples) * self.mean_gap * 1_000_000 / window_us;
        let describe = |(slot, key): (&Slot, &[u8; MAX_KEY_BYTES])| {
            let Heat { reads, writes } = slot.heat[0] + slot.heat[1];
            (reads + writes > 2).then(|| HotKey {
                key: key[..slot.key_bytes.into()].into(),
                reads_per_second: rate(reads),
                writes_per_second: rate(writes),
                replicas: slot.hash.is_some_and(&mut has_replica).into(),
            })
        };
        self.slots.iter().zip(&self.keys).filter_map(describe).collect()
    }

    /// True if this is a read of a key that deserves a replica.
    #[inline(never)]
    fn record(&mut self, key: Key<'_>, operation: &Operation) -> bool {
        // At random, or a client's rhythm could hide a key.
        self.countdown += self.rng.u64(1..2 * self.mean_gap);
        self.samples[1] += 1;
        let (set, is_read) = (set_of(key.hash), operation.is_read());
        let (slots, keys) = (&mut self.slots[set.clone()], &mut self.keys[set]);
        let heat = Heat { reads: is_read.into(), writes: (!is_read).into() };
        let Some(way) = slots.iter().position(|slot| slot.hash == Some(key.hash)) else {
            match slots.iter_mut().find(|slot| slot.votes == 0) {
                Some(slot) => {
                    let heat = [Heat::default(), heat];
                    *slot = Slot { hash: Some(key.hash), votes: 1, heat, key_bytes: 0 };
                }
                None => slots.iter_mut().for_each(|slot| slot.votes -= 1),
            }
            return is_read && self.churn;
        };
        let slot = &mut slots[way];
        (slot.votes, slot.heat[1]) = (slot.votes + 1, slot.heat[1] + heat);
        if std::mem::replace(&mut slot.key_bytes, key.bytes.len() as u8) == 0 {
            keys[way][..key.bytes.len()].copy_from_slice(key.bytes);
        }
        is_read && (self.churn || self.is_hot(key.hash))
    }
}

fn set_of(hash: KeyHash) -> std::ops::Range<usize> {
    let first = hash.low_bits() % SETS * WAYS;
    first..first + WAYS
}
