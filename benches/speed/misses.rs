//! Misses of a small cache, with a set after each.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tessera_load::report::Table;
use tessera_load::{Clients, Items, Keys, Limit, Session, Sizes, Trace, Workload};

use crate::findings::Findings;
use crate::servers::{Kind, clients};
use crate::{Bench, Result};

const REQUESTS: usize = 2_000_000;
const ZIPF_KEYS: u64 = 2_000_000;
const MIB: f64 = (1 << 20) as f64;

/// Keys, and the sizes of their values.
type Accesses = (Vec<u64>, Sizes);

pub fn measure(bench: &Bench) -> Result<Findings> {
    let trace = Trace::read(bench.args.trace.as_ref().ok_or("no trace")?, None, REQUESTS)?;
    let Keys::Trace(orm) = trace.keys else { unreachable!("a trace lists its keys") };
    let (zipf, mut rng) = (Keys::parse("zipf:0.9", ZIPF_KEYS)?, SmallRng::seed_from_u64(1));
    let zipf: Vec<_> = (0..REQUESTS).flat_map(|_| zipf.draw(&mut rng, &0.into())).collect();
    let mut sizes = fastrand::Rng::with_seed(1);
    let rows = [
        ("orm-busy", 1, (orm.to_vec(), Sizes::fixed(2000)), 10.0),
        ("Zipf 0.9", 1, (zipf.clone(), Sizes::Between(20..=219)), 10.0),
        ("orm-busy, changing", 2, changing(&orm, |later| if later { 1000 } else { 2000 }), 8.0),
        (
            "Zipf 0.9, changing",
            2,
            changing(&zipf, |later| sizes.u32(if later { 220..420 } else { 20..220 })),
            8.0,
        ),
    ];
    let mut findings = Findings::new();
    let mut table = Table::new(["Misses", "`-t`", "Tessera", "memcached", "Fewer", "Target"]);
    for (name, threads, (ids, sizes), fewer_percent) in rows {
        let gets = Workload::gets(Items::new(Sizes::fixed(20), sizes), Keys::Trace(Arc::new(ids)));
        let workload = Workload { keys_per_get: 100, sets_after_miss: true, ..gets };
        let ours = replay(bench, Kind::Tessera, threads, &workload)?;
        let theirs = replay(bench, Kind::Memcached, threads, &workload)?;
        let fewer = (1.0 - ours.0 / theirs.0) * 100.0;
        let is_met = fewer >= fewer_percent && ours.1 <= theirs.1;
        let cell =
            |(share, bytes): (f64, f64)| format!("{:.2}% in {:.1} MiB", share * 100.0, bytes / MIB);
        let verdict = findings.judge(format!("{fewer_percent}%, in no more memory"), is_met);
        let fewer = format!("{fewer:.1}%");
        table.push([name.into(), threads.to_string(), cell(ours), cell(theirs), fewer, verdict]);
    }
    findings.table("misses", table, Vec::new());
    Ok(findings)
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
fn replay(bench: &Bench, kind: Kind, threads: usize, workload: &Workload) -> Result<(f64, f64)> {
    let cpus = [bench.server_cpu, bench.client_cpu];
    let server = bench.start_with(kind, &format!("-m 16 -t {threads}"), &cpus)?;
    let mut session = Session::connect(&server.target, Clients { spins: false, ..clients(1) })?;
    // memcached refuses sets of a new size until it has moved a page, and pays for that in misses.
    let outcome = session.measure(workload, Limit::None, &|_| ())?;
    if kind == Kind::Tessera {
        outcome.check(kind.name())?;
    }
    Ok((outcome.miss_share().ok_or("nothing was asked")?, server.peak_resident_bytes()?))
}
