//! A light client beside hundreds that saturate one reactor, at each priority.

use std::time::Duration;

use tessera_load::report::{Table, number};
use tessera_load::{
    Class, ClassOutcomes, Clients, Gaps, Pace, Session, Spread, Target, Workload, measure_classes,
};

use crate::findings::Findings;
use crate::servers::{Kind, Server, clients, free_port};
use crate::{Bench, Result, gets};

const CONNECTIONS: usize = 600;
const WARM_UP: Duration = Duration::from_millis(200);
const ROUND: Duration = Duration::from_millis(500);
const LIGHT_PER_SECOND: f64 = 1000.0;
const LATENCY_GAIN: f64 = 8.0;
const THROUGHPUT_KEPT: f64 = 0.97;
/// What the default `scheduler.rtshare` leaves.
const NORMAL_SHARE: f64 = 0.25;

pub fn measure(bench: &Bench) -> Result<Findings> {
    let heading = ["Driver", "The light client", "Its p50, µs", "Its p99, µs"];
    let mut table =
        Table::new(heading.into_iter().chain(["Thousand requests a second", "Server CPU"]));
    let (mut findings, mut notes) = (Findings::new(), Vec::new());
    for driver in ["io-uring", "epoll"] {
        let address = format!("127.0.0.1:{}", free_port()?);
        let listener = format!("--set listener.address={address} --set listener.priority=high");
        let [plain, rationed] = ["", &listener].map(|more| start(bench, driver, more));
        let (plain, rationed) = (plain?, rationed?);
        let high = Target { address, ..rationed.target.clone() };
        let arms = [
            ("Normal, without a high listener", &plain.target, &plain.target),
            ("Normal", &rationed.target, &rationed.target),
            ("High", &rationed.target, &high),
        ];
        let mut rounds = Vec::new();
        for _ in 0..bench.rounds().div_ceil(2) {
            let round = arms
                .map(|(_, bulk_at, light_at)| run([bulk(bulk_at, CONNECTIONS), light(light_at)]));
            rounds.push(round.into_iter().collect::<Result<Vec<_>>>()?);
        }
        let median = |figure: &dyn Fn(&[ClassOutcomes]) -> f64| {
            Spread::of(rounds.iter().map(|round| figure(round)).collect())
                .map_or(f64::NAN, |all| all.median)
        };
        for (arm, (name, ..)) in arms.into_iter().enumerate() {
            let figures =
                [p50, p99, thousands].map(|figure| number(median(&|round| figure(&round[arm]))));
            let cpu = format!("{:.0}%", median(&|round| cpu_share(&round[arm])) * 100.0);
            table.push([driver.into(), name.into()].into_iter().chain(figures).chain([cpu]));
        }
        // Against whichever normal arm makes it harder.
        let ratios = |figure: fn(&ClassOutcomes) -> f64| {
            [0, 1].map(|arm| median(&|round| figure(&round[2]) / figure(&round[arm])))
        };
        let gains = [p50, p99].map(|figure| 1.0 / ratios(figure).into_iter().fold(0.0, f64::max));
        let kept = ratios(thousands).into_iter().fold(f64::MAX, f64::min);
        let flood = run([bulk(&rationed.target, CONNECTIONS / 2), bulk(&high, CONNECTIONS / 2)])?;
        let share = flood.each[0].per_second() / flood.total.per_second();
        notes.push(format!(
            "{driver}: high priority is {:.1} times lower at p50 ({}) and {:.1} times at p99 ({}). \
             Throughput is {kept:.3} times ({}). With half of the 600 at high priority, the others \
             get {:.0}% ({}).",
            gains[0],
            findings.judge(LATENCY_GAIN, gains[0] >= LATENCY_GAIN),
            gains[1],
            findings.judge(LATENCY_GAIN, gains[1] >= LATENCY_GAIN),
            findings.judge(THROUGHPUT_KEPT, kept >= THROUGHPUT_KEPT),
            share * 100.0,
            findings.judge(format!("about {}%", NORMAL_SHARE * 100.0), share >= NORMAL_SHARE * 0.9),
        ));
    }
    findings.table("priorities", table, notes);
    Ok(findings)
}

fn start(bench: &Bench, driver: &str, more: &str) -> Result<Server> {
    let flags = format!("-t 1 -m 1024 -c 4096 --set io.backend={driver} {more}");
    let server = bench.start_with(Kind::Tessera, &flags, &[bench.server_cpu])?;
    Session::connect(&server.target, clients(16))?
        .fill(&Workload { depth: 16, ..gets() }, &|_| ())?;
    Ok(server)
}

fn run(classes: [Class; 2]) -> Result<ClassOutcomes> {
    let outcomes = measure_classes(&classes, WARM_UP, ROUND, &|_| ())?;
    outcomes.total.check("Tessera")?;
    Ok(outcomes)
}

fn bulk(target: &Target, connections: usize) -> Class {
    class(target, connections, Workload { depth: 32, set_share: 0.5, ..gets() })
}

fn light(target: &Target) -> Class {
    let pace =
        Pace::Open { per_second: LIGHT_PER_SECOND, gaps: Gaps::Poisson, max_in_flight: 1024 };
    class(target, 1, Workload { pace, ..gets() })
}

/// The classes share one CPU, so none spins.
fn class(target: &Target, connections: usize, workload: Workload) -> Class {
    let clients = Clients { spins: false, ..clients(connections) };
    Class { name: target.address.clone(), target: target.clone(), clients, workload }
}

fn p50(outcomes: &ClassOutcomes) -> f64 {
    outcomes.each[1].gets.percentile_us(50.0).unwrap_or(f64::NAN)
}

fn p99(outcomes: &ClassOutcomes) -> f64 {
    outcomes.each[1].gets.percentile_us(99.0).unwrap_or(f64::NAN)
}

fn thousands(outcomes: &ClassOutcomes) -> f64 {
    outcomes.total.per_second() / 1000.0
}

fn cpu_share(ClassOutcomes { total, .. }: &ClassOutcomes) -> f64 {
    total.server_cpu.unwrap_or_default().div_duration_f64(total.elapsed)
}
