//! Clients in a closed loop, of a cache that holds all their keys.

use std::io::Write;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tessera_load::{Items, KeyBuffer, Keys, Sizes};

use crate::{Simulation, Wire};

const STORED_BYTES: usize = "STORED\r\n".len();

#[derive(Clone)]
pub struct Traffic {
    pub keys: Keys,
    /// Enough for the digits of any key's number.
    pub key_bytes: u32,
    pub value_bytes: u32,
    pub set_share: f64,
    /// Requests that a connection sends at once.
    pub depth: usize,
}

impl Traffic {
    pub(crate) fn hit_bytes(&self) -> usize {
        let line = format!("VALUE  0 {}\r\n\r\nEND\r\n", self.value_bytes);
        line.len() + (self.key_bytes + self.value_bytes) as usize
    }

    /// With room to spare, so that no get misses.
    pub fn memory_bytes(&self) -> u64 {
        let item_bytes = u64::from(self.key_bytes + self.value_bytes) + 64;
        self.keys.count().saturating_mul(2 * item_bytes).saturating_add(1 << 30)
    }
}

pub(crate) struct Clients {
    pub traffic: Traffic,
    items: Items,
    rng: SmallRng,
    burst: Vec<u8>,
}

impl Clients {
    pub fn new(traffic: Traffic, seed: u64) -> Self {
        let items = Items::new(Sizes::fixed(traffic.key_bytes), Sizes::fixed(traffic.value_bytes));
        Self { traffic, items, rng: SmallRng::seed_from_u64(seed), burst: Vec::new() }
    }

    pub fn fill(&mut self, simulation: &mut Simulation) {
        const BURST_BYTES: usize = 1 << 20;
        let (wire, count) = (crate::WireId(0), self.traffic.keys.count());
        for id in 0..count {
            self.write(id, true);
            if self.burst.len() >= BURST_BYTES || id + 1 == count {
                simulation.wire(wire).send(&std::mem::take(&mut self.burst));
                simulation.settle();
                simulation.wire(wire).replies.clear();
            }
        }
    }

    /// Sends a burst, and gives the bytes of its replies.
    pub fn ask(&mut self, wire: &mut Wire) -> usize {
        let mut sets = 0;
        for _ in 0..self.traffic.depth {
            let id = self.traffic.keys.draw(&mut self.rng, &0.into()).expect("keys do not run out");
            let is_set = self.rng.random_bool(self.traffic.set_share);
            self.write(id, is_set);
            sets += usize::from(is_set);
        }
        wire.replies.clear();
        wire.send(&self.burst);
        self.burst.clear();
        sets * STORED_BYTES + (self.traffic.depth - sets) * self.traffic.hit_bytes()
    }

    fn write(&mut self, id: u64, is_set: bool) {
        let (mut key, value) = (KeyBuffer::default(), self.items.value(id));
        self.burst.extend(if is_set { b"set " } else { b"get " });
        self.burst.extend(self.items.key(id, &mut key));
        if is_set {
            write!(self.burst, " 0 0 {}\r\n", value.len()).expect("a Vec takes everything");
            self.burst.extend(value);
        }
        self.burst.extend(b"\r\n");
    }
}
