//! What simulated clients send.

use std::io::Write;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tessera_load::{Items, KeyBuffer, Keys, Sizes};

use crate::{Simulation, Wire};

const END_BYTES: usize = "END\r\n".len();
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

    pub(crate) fn multiget_bytes(&self, keys: usize) -> usize {
        keys * (self.hit_bytes() - END_BYTES) + END_BYTES
    }

    /// Whether these are the replies to a whole burst, once all of them have been sent.
    pub(crate) fn is_answered(&self, replies: &[u8], hit_bytes: usize) -> bool {
        let skip_reply = |start: usize, _| match replies.get(start)? {
            b'V' => Some(start + hit_bytes),
            b'E' => Some(start + END_BYTES),
            _ => Some(start + STORED_BYTES),
        };
        (0..self.depth).try_fold(0, skip_reply) == Some(replies.len())
    }

    /// With memory to spare, so that no get misses.
    pub fn memory_bytes(&self) -> u64 {
        let item_bytes = u64::from(self.key_bytes + self.value_bytes) + 64;
        self.keys.count().saturating_mul(2 * item_bytes).saturating_add(1 << 30)
    }
}

pub(crate) struct RequestGenerator {
    pub traffic: Traffic,
    items: Items,
    rng: SmallRng,
    burst: Vec<u8>,
}

/// Each is a slice of one long list of keys, because drawing them anew would take as long as
/// serving them.
pub(crate) struct Multigets {
    list: Vec<u8>,
    entry_bytes: usize,
}

impl Multigets {
    pub fn send(&self, keys: usize, wire: &mut Wire, rng: &mut SmallRng) {
        let first = rng.random_range(..=self.list.len() / self.entry_bytes - keys);
        let slice = &self.list[first * self.entry_bytes..][..keys * self.entry_bytes];
        [b"get", slice, b"\r\n"].into_iter().for_each(|part| wire.send(part));
    }
}

impl RequestGenerator {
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

    pub fn multigets(&mut self, max_keys: usize) -> Multigets {
        let (mut list, mut key) = (Vec::new(), KeyBuffer::default());
        for _ in 0..self.traffic.keys.count() as usize + max_keys {
            let id = self.draw_key();
            list.push(b' ');
            list.extend(self.items.key(id, &mut key));
        }
        Multigets { list, entry_bytes: 1 + self.traffic.key_bytes as usize }
    }

    /// It also discards the replies to the last burst.
    pub fn send_burst(&mut self, wire: &mut Wire) {
        for _ in 0..self.traffic.depth {
            let id = self.draw_key();
            let is_set = self.rng.random_bool(self.traffic.set_share);
            self.write(id, is_set);
        }
        wire.replies.clear();
        wire.send(&self.burst);
        self.burst.clear();
    }

    fn draw_key(&mut self) -> u64 {
        self.traffic.keys.draw(&mut self.rng, &0.into()).expect("keys do not run out")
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
