//! `stats namespaces`.

use tessera_protocol::{StatsWriter, dump};
use tessera_store::{NamespaceCounts, Pool};

use super::report::Figures;
use super::snapshot::Snapshot;

pub struct NamespaceReading {
    /// Escaped. It is empty for the keys that are in no namespace.
    pub prefix: String,
    pub figures: Figures,
}

/// Empty if there are no namespaces. Otherwise the first is of the keys that are in none.
pub(super) fn readings(pool: &Pool, snapshots: &[Snapshot]) -> Vec<NamespaceReading> {
    let namespaces = pool.namespaces();
    let mut sums = vec![(NamespaceCounts::default(), 0, 0); namespaces.list().len()];
    for own in snapshots.iter().map(|snapshot| &snapshot.shard.namespaces) {
        let counts = namespaces.carry_over(&own.namespaces, &own.counts);
        let reads = namespaces.carry_over(&own.namespaces, &own.reads);
        for ((sum, counts), [hits, misses]) in sums.iter_mut().zip(counts).zip(reads) {
            sum.0 += counts;
            (sum.1, sum.2) = (sum.1 + hits, sum.2 + misses);
        }
    }
    let readings = namespaces.list().iter().zip(sums).map(|(namespace, (counts, hits, misses))| {
        let figures = [
            ("reserve", namespace.reserve_bytes as u64),
            ("items", counts.items),
            ("bytes", counts.bytes),
            ("flash_bytes", counts.flash_bytes),
            ("hits", hits),
            ("misses", misses),
            ("writes", counts.writes),
            ("evictions", counts.evictions),
        ];
        NamespaceReading {
            prefix: dump::lightly_escaped(&namespace.prefix).to_string(),
            figures: figures.map(|(name, figure)| (name, figure as i64)).into(),
        }
    });
    readings.collect()
}

pub(super) fn write(pool: &Pool, snapshots: &[Snapshot], out: &mut StatsWriter<'_>) {
    let readings = readings(pool, snapshots);
    let Some((other, named)) = readings.split_first() else { return };
    let is_counting = snapshots.iter().any(|snapshot| snapshot.shard.namespaces.is_counting);
    out.stat("counting", u8::from(is_counting));
    for (number, NamespaceReading { prefix, figures }) in (1..).zip(named) {
        out.stat(format_args!("{number}:prefix"), prefix);
        figures.iter().for_each(|(name, figure)| out.stat(format_args!("{number}:{name}"), figure));
    }
    for (name, figure) in other.figures.iter().filter(|(name, _)| *name != "reserve") {
        out.stat(format_args!("other:{name}"), figure);
    }
}
