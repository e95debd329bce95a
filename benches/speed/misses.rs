//! Misses of a small cache, with a set after each.

use std::path::Path;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tessera_load::report::Table;
use tessera_load::{Clients, Items, Keys, Limit, Session, Sizes, Trace, Workload};

use crate::report::Report;
use crate::servers::{ServerKind, clients};
use crate::{Bench, Result};

const REQUESTS: usize = 2_000_000;
const ZIPF_KEYS: u64 = 2_000_000;
pub const MEMORY_MIB: usize = 16;
/// The targets compare the first two with the last.
pub const SERVERS: [(&str, ServerKind, &str); 3] = [
    ("Tessera", ServerKind::Tessera, ""),
    ("Tessera with `frequency`", ServerKind::Tessera, "--set memory.eviction=frequency"),
    ("memcached", ServerKind::Memcached, ""),
];
const MIB: f64 = (1 << 20) as f64;

/// Keys, and the sizes of their values.
type Accesses = (Vec<u64>, Sizes);

pub fn measure(bench: &Bench) -> Result<Report> {
    let orm = read_keys(bench.args.trace.as_ref().ok_or("no trace")?)?;
    let (zipf, mut rng) = (Keys::parse("zipf:0.9", ZIPF_KEYS)?, SmallRng::seed_from_u64(1));
    let zipf: Vec<_> = (0..REQUESTS).flat_map(|_| zipf.draw(&mut rng, &0.into())).collect();
    let mut sizes = fastrand::Rng::with_seed(1);
    let orm_changing = changing(&orm, |later| if later { 1000 } else { 2000 });
    let zipf_changing = changing(&zipf, |later| sizes.u32(if later { 220..420 } else { 20..220 }));
    // The last is how many percent fewer misses `frequency` is to have.
    let mut rows = vec![
        ("orm-busy".to_string(), 1, (orm, Sizes::fixed(2000)), 10.0),
        ("Zipf 0.9".into(), 1, (zipf, Sizes::Between(20..=219)), 10.0),
        ("orm-busy, with new keys halfway".into(), 2, orm_changing, 8.0),
        ("Zipf 0.9, with new keys halfway".into(), 2, zipf_changing, 8.0),
    ];
    for path in &bench.args.other_trace {
        rows.push((trace_name(path), 1, (read_keys(path)?, Sizes::fixed(2000)), 0.0));
    }
    let mut report = Report::default();
    let names = SERVERS.map(|(name, ..)| name);
    let mut table = Table::new(["Miss ratio and peak memory", "Threads"].into_iter().chain(names));
    for (name, threads, (ids, sizes), fewer_percent) in rows {
        let gets = Workload::gets(Items::new(Sizes::fixed(20), sizes), Keys::Trace(Arc::new(ids)));
        let workload = Workload { keys_per_get: 100, sets_after_miss: true, ..gets };
        let [balanced, frequency, theirs] = SERVERS.map(|(_, kind, flags)| {
            replay(bench, kind, &format!("-m {MEMORY_MIB} -t {threads} {flags}"), &workload)
        });
        let all @ [balanced, frequency, theirs] = [balanced?, frequency?, theirs?];
        for (policy, ours, percent) in
            [("balanced", balanced, 0.0), ("frequency", frequency, fewer_percent)]
        {
            report.target(
                format!(
                    "{name}: {policy} misses at least {percent}% less than memcached, \
                     in no more memory"
                ),
                ours.0 <= theirs.0 * (1.0 - percent / 100.0) && ours.1 <= theirs.1,
            );
        }
        let cells =
            all.map(|(share, bytes)| format!("{:.2}% in {:.1} MiB", share * 100.0, bytes / MIB));
        table.push([name, threads.to_string()].into_iter().chain(cells));
    }
    report.table("misses", table, Vec::new());
    Ok(report)
}

pub fn trace_name(trace: &Path) -> String {
    let file = trace.file_name().unwrap_or_default().to_string_lossy();
    file.split('.').next().unwrap_or_default().into()
}

pub fn read_keys(trace: &Path) -> Result<Vec<u64>> {
    let Keys::Trace(ids) = Trace::read(trace, None, REQUESTS)?.keys else {
        unreachable!("a trace lists its keys")
    };
    Ok(ids.to_vec())
}

/// The second half has the same pattern on other keys. `value_bytes` is told if a key is of those.
fn changing(ids: &[u64], mut value_bytes: impl FnMut(bool) -> u32) -> Accesses {
    let mut distinct = ids.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let renumber = |(place, id)| {
        let shift = if place < ids.len() / 2 { 0 } else { distinct.len() };
        (distinct.partition_point(|other| other < id) + shift) as u64
    };
    let sizes = (0..2 * distinct.len()).map(|id| value_bytes(id >= distinct.len()));
    (ids.iter().enumerate().map(renumber).collect(), Sizes::Listed(sizes.collect()))
}

/// Gives the share of keys that missed, and the server's peak memory.
fn replay(bench: &Bench, kind: ServerKind, flags: &str, workload: &Workload) -> Result<(f64, f64)> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(kind, flags, &cpus)?;
    let mut session = Session::connect(&server.target, Clients { spins: false, ..clients(1) })?;
    // memcached refuses sets of a new size until it has moved a page, and pays for that in misses.
    let outcome = session.measure(workload, Limit::None, &|_| ())?;
    if kind == ServerKind::Tessera {
        outcome.check(kind.name())?;
    }
    Ok((outcome.miss_share().ok_or("nothing was asked")?, server.peak_resident_bytes()?))
}
