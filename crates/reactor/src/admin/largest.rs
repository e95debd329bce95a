//! `stats bigkeys`: the largest items that a scan has met so far.

use tessera_protocol::{Facts, StatsWriter, dump};

const MAX_BIG_KEYS: usize = 32;

/// The largest first.
#[derive(Default)]
pub(super) struct Largest(Vec<BigKey>);

#[derive(Clone)]
struct BigKey {
    key: Box<[u8]>,
    value_bytes: usize,
    idle_seconds: u32,
}

impl Largest {
    pub fn value_bytes_to_beat(&self) -> usize {
        self.0.get(MAX_BIG_KEYS - 1).map_or(0, |last| last.value_bytes)
    }

    pub fn add(&mut self, &Facts { key, value_bytes, idle_seconds, .. }: &Facts<'_>) {
        if value_bytes > self.value_bytes_to_beat() {
            self.insert(BigKey { key: key.into(), value_bytes, idle_seconds });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|one| self.insert(one.clone()));
    }

    pub fn write(&self, out: &mut StatsWriter<'_>) {
        for (rank, one) in (1..).zip(&self.0) {
            out.stat(format_args!("{rank}:key"), dump::lightly_escaped(&one.key));
            out.stat(format_args!("{rank}:value_bytes"), one.value_bytes);
            out.stat(format_args!("{rank}:idle_seconds"), one.idle_seconds);
        }
    }

    fn insert(&mut self, new: BigKey) {
        // An item that moves during the scan may be met twice.
        self.0.retain(|old| old.key != new.key);
        self.0.insert(self.0.partition_point(|old| old.value_bytes >= new.value_bytes), new);
        self.0.truncate(MAX_BIG_KEYS);
    }
}
