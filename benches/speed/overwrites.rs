//! Sets of keys that exist, in a cache that is 80% full. Each leaves dead bytes to be compacted.

use std::time::Duration;

use tessera_load::report::{Table, number, text, whole};
use tessera_load::{Keys, Limit, Outcome, Rounds, Session, Workload};

use crate::report::{Report, describe_rounds};
use crate::servers::{ServerKind, clients};
use crate::{Bench, Result, items};

const MEMORY_MIB: u64 = 256;
const VALUE_BYTES: [u32; 5] = [2000, 10_000, 30_000, 100_000, 1_000_000];
const CONNECTIONS: usize = 16;
const ROUND: Duration = Duration::from_millis(100);
const MAX_CPU_RATIO: f64 = 1.1;

pub fn measure(bench: &Bench) -> Result<Report> {
    let kinds = [ServerKind::Memcached, ServerKind::Tessera];
    let heading = ["Bytes in a value", "memcached's CPU per set, µs", "Tessera's CPU against that"];
    let (mut report, mut table, mut all) = (Report::default(), Table::new(heading), Vec::new());
    for bytes in VALUE_BYTES {
        let count = (MEMORY_MIB << 20) * 8 / 10 / u64::from(bytes);
        let sets =
            Workload { set_share: 1.0, ..Workload::gets(items(bytes), Keys::Uniform { count }) };
        let mut connected = Vec::new();
        for kind in kinds {
            let server =
                bench.start_with(kind, &format!("-t 4 -m {MEMORY_MIB}"), &[bench.server_cpu])?;
            let mut session = Session::connect(&server.target, clients(CONNECTIONS))?;
            server.measure(&mut session, &sets.fill(), Limit::None)?;
            // Until dead bytes have taken up the memory that was free.
            server.measure(&mut session, &sets, Limit::Requests(count))?;
            connected.push((server, session));
        }
        let rounds = Rounds { count: bench.rounds(), retries: 1 };
        let pair = rounds.interleave(kinds.map(|kind| kind.name().into()), |number| {
            let (server, session) = &mut connected[number];
            server.measure(session, &sets, Limit::Time(ROUND))
        })?;
        let base = pair[0].spread(Outcome::server_cpu_us).ok_or("no CPU time")?;
        let ratio = pair[1].ratio_to(&pair[0], Outcome::server_cpu_us).ok_or("no CPU time")?;
        let target = format!("{bytes} bytes: at most {MAX_CPU_RATIO} times memcached's CPU");
        report.target(target, ratio.median <= MAX_CPU_RATIO);
        table.push([whole(bytes.into()), number(base.median), text::times(ratio)]);
        all.extend(pair);
    }
    report.table("overwrites", table, Vec::new());
    report.remark(describe_rounds(&all));
    Ok(report)
}
