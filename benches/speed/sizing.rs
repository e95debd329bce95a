//! `stats sizing` against servers that really have the four sizes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tessera_load::Keys;
use tessera_load::report::Table;
use tessera_reactor::SIMULATED_SIZES;

use crate::misses::{MEMORY_MIB, read_keys, trace_name};
use crate::report::Report;
use crate::servers::ServerKind;
use crate::{Bench, Result};

const TOLERANCE: f64 = 0.02;
/// Each server samples other keys, since its hash has another seed.
const ESTIMATES: usize = 3;
const BURST: usize = 100;
const SESSIONS: usize = 200_000;
/// Sessions, of which the memory holds about 13,000.
const MEAN_DELAY: f64 = 12_000.0;

enum Workload {
    /// The keys that miss are set, with values of this size.
    LookAside(Vec<u64>, usize),
    /// Each item is written, and read once after a random delay.
    WriteFirst,
}

pub fn measure(bench: &Bench) -> Result<Report> {
    let mut workloads = Vec::new();
    for path in bench.args.trace.iter().chain(&bench.args.other_trace) {
        workloads.push((trace_name(path), Workload::LookAside(read_keys(path)?, 2000)));
    }
    let (zipf, mut rng) = (Keys::parse("zipf:0.9", 2_000_000)?, SmallRng::seed_from_u64(1));
    let zipf = (0..2_000_000).flat_map(|_| zipf.draw(&mut rng, &0.into())).collect();
    workloads.push(("Zipf 0.9".into(), Workload::LookAside(zipf, 120)));
    workloads.push(("Written first".into(), Workload::WriteFirst));

    let mut report = Report::default();
    let sizes = SIMULATED_SIZES.map(|size| format!("{size}x: real, estimated"));
    let head = ["Miss ratio".into()].into_iter().chain(sizes).chain(["Largest error".into()]);
    let mut table = Table::new(head);
    for (name, workload) in workloads {
        let real = SIMULATED_SIZES.map(|size| replay(bench, size, &workload).map(|all| all[1]));
        let real = real.into_iter().collect::<Result<Vec<_>>>()?;
        let estimates =
            (0..ESTIMATES).map(|_| replay(bench, 1.0, &workload)).collect::<Result<Vec<_>>>()?;
        let errors = estimates.iter().flat_map(|one| one.iter().zip(&real).map(|(a, b)| a - b));
        let error = errors.map(f64::abs).fold(0.0, f64::max);
        report.target(format!("{name}: every estimate is within {TOLERANCE}"), error <= TOLERANCE);
        let cells =
            real.iter().zip(&estimates[0]).map(|(real, one)| format!("{real:.3}, {one:.3}"));
        table.push([name].into_iter().chain(cells).chain([format!("{error:.3}")]));
    }
    report.table("sizing", table, Vec::new());
    Ok(report)
}

/// Gives the four estimates. That of the server's own size is what the client has counted.
fn replay(bench: &Bench, size: f64, workload: &Workload) -> Result<Vec<f64>> {
    let flags = format!("-m {} -t 1", MEMORY_MIB as f64 * size);
    let server = bench.start_with(ServerKind::Tessera, &flags, &[bench.server_cpu])?;
    let stream = TcpStream::connect(&server.target.address)?;
    stream.set_nodelay(true)?;
    let mut client = Client { stream: BufReader::new(stream), gets: 0, misses: 0 };
    match workload {
        Workload::LookAside(keys, value_bytes) => {
            for burst in keys.chunks(BURST) {
                let missed = client.get(burst)?;
                client.set(&missed, *value_bytes)?;
            }
        }
        Workload::WriteFirst => {
            let (mut rng, mut due) = (fastrand::Rng::with_seed(1), vec![vec![]; SESSIONS / BURST]);
            for step in 0..due.len() {
                let sessions =
                    Vec::from_iter((step * BURST..(step + 1) * BURST).map(|id| id as u64));
                client.set(&sessions, 1000)?;
                for id in sessions {
                    let delay = -(1.0 - rng.f64()).ln() * MEAN_DELAY;
                    if let Some(reads) = due.get_mut(step + delay as usize / BURST) {
                        reads.push(id);
                    }
                }
                client.get(&due[step])?;
            }
        }
    }
    client.stream.get_mut().write_all(b"stats sizing\r\n")?;
    let lines = (&mut client.stream).lines().map_while(|line| line.ok().filter(|one| one != "END"));
    let ratios = lines.filter(|line| line.contains("miss_ratio"));
    let mut ratios =
        Vec::from_iter(ratios.filter_map(|line| line.rsplit(' ').next()?.parse().ok()));
    let own: &mut f64 = ratios.get_mut(1).ok_or("the server gave no estimate")?;
    let counted = client.misses as f64 / client.gets as f64;
    if (std::mem::replace(own, counted) - counted).abs() > 0.0001 {
        return Err("the server is wrong about its own miss ratio".into());
    }
    Ok(ratios)
}

struct Client {
    stream: BufReader<TcpStream>,
    gets: usize,
    misses: usize,
}

impl Client {
    /// Gives the keys that missed.
    fn get(&mut self, ids: &[u64]) -> Result<Vec<u64>> {
        let requests: String = ids.iter().map(|id| format!("mg {id:020}\r\n")).collect();
        self.stream.get_mut().write_all(requests.as_bytes())?;
        let mut missed = Vec::new();
        for (&id, reply) in ids.iter().zip((&mut self.stream).lines()) {
            missed.extend((reply? == "EN").then_some(id));
        }
        (self.gets, self.misses) = (self.gets + ids.len(), self.misses + missed.len());
        Ok(missed)
    }

    fn set(&mut self, ids: &[u64], value_bytes: usize) -> Result<()> {
        let value = "v".repeat(value_bytes);
        let requests = ids.iter().map(|id| format!("ms {id:020} {value_bytes} q\r\n{value}\r\n"));
        Ok(self.stream.get_mut().write_all(String::from_iter(requests).as_bytes())?)
    }
}
