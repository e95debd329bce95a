//! `stats hotkeys`, from the routers' samples of requests and the shards' samples of bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tessera_protocol::{Ranking, StatsWriter, dump};

use super::snapshot::Snapshot;

const MAX_HOT_KEYS: usize = 32;
/// From about this size on, the sample of bytes has more of a key's requests than the other.
const LARGE_VALUE_BYTES: u64 = 4 << 10;

/// The keys that lead in either ranking.
#[derive(Default)]
pub(super) struct HotKeys(Vec<(Box<[u8]>, Figures)>);

#[derive(Clone, Copy, Default)]
struct Figures {
    /// Reads and writes a second, by the sample of requests.
    requests: [u64; 2],
    /// Those of them that carry a value, by the sample of bytes.
    transfers: [u64; 2],
    transferred_bytes: u64,
    replicas: u64,
    /// `None` if it has no item.
    value_bytes: Option<u64>,
}

impl Figures {
    fn rates(&self) -> [u64; 2] {
        let is_large = self.value_bytes() >= LARGE_VALUE_BYTES;
        [0, 1].map(|kind| match (self.requests[kind], self.transfers[kind]) {
            (0, transfers) => transfers,
            // Many more requests than that are touches or the like.
            (requests, transfers) if is_large && requests < 2 * transfers => transfers,
            (requests, _) => requests,
        })
    }

    fn value_bytes(&self) -> u64 {
        let transferred = self.transferred_bytes.checked_div(self.transfers.iter().sum());
        self.value_bytes.or(transferred).unwrap_or(0)
    }

    fn bytes_per_second(&self) -> u64 {
        match self.value_bytes() {
            bytes @ ..LARGE_VALUE_BYTES => bytes * self.rates().iter().sum::<u64>(),
            _ => self.transferred_bytes,
        }
    }

    fn score(&self, ranking: Ranking) -> Reverse<u64> {
        Reverse(match ranking {
            Ranking::Requests => self.rates().iter().sum(),
            Ranking::Bytes => self.bytes_per_second(),
        })
    }
}

impl HotKeys {
    pub fn of(snapshots: &[Snapshot]) -> Self {
        let mut all = BTreeMap::<&[u8], Figures>::new();
        for one in snapshots.iter().flat_map(|snapshot| &snapshot.hot_keys) {
            let sum = all.entry(&one.key).or_default();
            sum.requests[0] += one.reads_per_second;
            sum.requests[1] += one.writes_per_second;
            sum.replicas += one.replicas;
        }
        for one in snapshots.iter().flat_map(|snapshot| &snapshot.shard.heavy_keys) {
            let sum = all.entry(&one.key).or_default();
            sum.transfers[0] += one.reads_per_second;
            sum.transfers[1] += one.writes_per_second;
            sum.transferred_bytes += one.bytes_per_second;
        }
        let (mut rest, mut leaders) = (Vec::from_iter(all), Vec::new());
        for ranking in [Ranking::Requests, Ranking::Bytes] {
            rest.sort_by_key(|(_, figures)| figures.score(ranking));
            let first = rest.drain(..rest.len().min(MAX_HOT_KEYS));
            leaders.extend(first.map(|(key, figures)| (key.into(), figures)));
        }
        Self(leaders)
    }

    pub fn keys(&self) -> Arc<[Box<[u8]>]> {
        self.0.iter().map(|(key, _)| key.clone()).collect()
    }

    /// What one reactor knows of the sizes of [`Self::keys`].
    pub fn add_sizes(&mut self, sizes: &[Option<usize>]) {
        for ((_, figures), size) in self.0.iter_mut().zip(sizes) {
            figures.value_bytes = size.map(|bytes| bytes as u64).or(figures.value_bytes);
        }
    }

    pub fn write(&self, ranking: Ranking, out: &mut StatsWriter<'_>) {
        let mut ranked = Vec::from_iter(&self.0);
        ranked.sort_by_key(|(_, figures)| figures.score(ranking));
        for (rank, (key, figures)) in (1..=MAX_HOT_KEYS).zip(ranked) {
            out.stat(format_args!("{rank}:key"), dump::escaped(key));
            let [reads, writes] = figures.rates();
            for (name, figure) in [
                ("reads_per_second", reads),
                ("writes_per_second", writes),
                ("copies", figures.replicas),
                ("value_bytes", figures.value_bytes()),
                ("bytes_per_second", figures.bytes_per_second()),
            ] {
                out.stat(format_args!("{rank}:{name}"), figure);
            }
        }
    }
}
