//! A light client beside hundreds that saturate one reactor, at each priority.

use std::time::Duration;

use tessera_load::report::{Table, number};
use tessera_load::{Session, Spread, Workload};

use crate::findings::Findings;
use crate::flood::{Flood, Tally};
use crate::servers::{Kind, Server, clients, free_port};
use crate::{Bench, Result, gets};

const CONNECTIONS: usize = 600;
/// A warm-up, and a round.
const TIMES: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(400)];
const LATENCY_GAIN: f64 = 8.0;
const THROUGHPUT_KEPT: f64 = 0.97;
/// What the default `scheduler.rtshare` leaves.
const NORMAL_SHARE: f64 = 0.25;
const DISTURBED: f64 = 0.01;

type Figure = fn(&Tally) -> f64;

const P50: Figure = |tally| tally.latencies.percentile_us(50.0).unwrap_or(f64::NAN);
const P99: Figure = |tally| tally.latencies.percentile_us(99.0).unwrap_or(f64::NAN);
const THOUSANDS: Figure = |tally| tally.per_second.iter().sum::<f64>() / 1000.0;

pub fn measure(bench: &Bench) -> Result<Findings> {
    let heading = ["Driver", "The light client's priority", "Its p50, µs", "Its p99, µs"];
    let mut table = Table::new(heading.into_iter().chain(["Thousand requests a second"]));
    let (mut findings, mut notes, mut flood) = (Findings::new(), Vec::new(), Flood::new());
    for driver in ["io-uring", "epoll"] {
        let high = &format!("127.0.0.1:{}", free_port()?);
        let listener = format!("--set listener.address={high} --set listener.priority=high");
        let servers = [start(bench, driver, "")?, start(bench, driver, &listener)?];
        let [plain, normal] = servers.each_ref().map(|server| &server.target.address);
        let arms = [
            ("No high listener", plain, plain),
            ("Normal", normal, normal),
            ("High", normal, high),
        ];
        let mut rounds = Vec::new();
        for number in 0..bench.rounds() {
            // Each arm takes each place in a round equally often.
            let mut order = arms;
            order.rotate_left(number % arms.len());
            let round =
                order.map(|(_, bulk, light)| flood.run(&[(bulk, CONNECTIONS)], light, TIMES));
            let mut round = round.into_iter().collect::<Result<Vec<_>>>()?;
            round.rotate_right(number % arms.len());
            rounds.push(round);
        }
        let median = |figure: &dyn Fn(&[Tally]) -> f64| {
            Spread::of(rounds.iter().map(|round| figure(round))).map_or(f64::NAN, |all| all.median)
        };
        for (arm, (name, ..)) in arms.into_iter().enumerate() {
            let figures =
                [P50, P99, THOUSANDS].map(|figure| number(median(&|round| figure(&round[arm]))));
            table.push([driver.into(), name.into()].into_iter().chain(figures));
        }
        // Against whichever of the other two makes it harder.
        let ratios = |figure: Figure| {
            [0, 1].map(|arm| median(&|round| figure(&round[2]) / figure(&round[arm])))
        };
        let gains = [P50, P99].map(|figure| 1.0 / ratios(figure).into_iter().fold(0.0, f64::max));
        let kept = ratios(THOUSANDS).map(|kept| {
            format!(
                "{kept:.3} times ({})",
                findings.judge(THROUGHPUT_KEPT, kept >= THROUGHPUT_KEPT)
            )
        });
        let halves = [normal, high].map(|address| (address.as_str(), CONNECTIONS / 2));
        let rates = flood.run(&halves, normal, TIMES.map(|time| 5 * time))?.per_second;
        let share = rates[0] / (rates[0] + rates[1]);
        notes.push(format!(
            "{driver}: latency is {:.0} times lower at p50 ({}) and {:.0} times at p99 ({}). \
             Throughput is {} that at normal priority, and {} that without a high listener. \
             When half of the flood has high priority, the other half gets {:.0}% ({}). \
             In {} of {} rounds the client lost over 1% to the host.",
            gains[0],
            findings.judge(LATENCY_GAIN, gains[0] >= LATENCY_GAIN),
            gains[1],
            findings.judge(LATENCY_GAIN, gains[1] >= LATENCY_GAIN),
            kept[1],
            kept[0],
            share * 100.0,
            findings.judge(format!("about {}%", NORMAL_SHARE * 100.0), share >= NORMAL_SHARE * 0.9),
            rounds.iter().flatten().filter(|tally| tally.stalled > DISTURBED).count(),
            rounds.len() * arms.len(),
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
