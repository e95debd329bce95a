//! A light client beside hundreds that saturate one reactor, at each priority.

use std::time::Duration;

use tessera_load::report::{Table, number};
use tessera_load::{Session, Spread, Workload};

use crate::flood::{Flood, FloodResult};
use crate::report::Report;
use crate::servers::{Server, ServerKind, clients, free_port};
use crate::{Bench, Result, gets};

const CONNECTIONS: usize = 600;
/// A warm-up, and a round.
const TIMES: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(400)];
const LATENCY_GAIN: f64 = 8.0;
const THROUGHPUT_KEPT: f64 = 0.97;
/// What the default `scheduler.rtshare` leaves.
const NORMAL_SHARE: f64 = 0.25;
const DISTURBED: f64 = 0.01;

type Figure = fn(&FloodResult) -> f64;

const P50: Figure = |result| result.latencies.percentile_us(50.0).unwrap_or(f64::NAN);
const P99: Figure = |result| result.latencies.percentile_us(99.0).unwrap_or(f64::NAN);
const THOUSANDS: Figure = |result| result.per_second.iter().sum::<f64>() / 1000.0;

pub fn measure(bench: &Bench) -> Result<Report> {
    let heading = ["Driver", "The light client's priority", "Its p50, µs", "Its p99, µs"];
    let mut table = Table::new(
        heading.into_iter().chain(["Heavy clients' throughput, thousand requests a second"]),
    );
    let (mut report, mut notes, mut flood) = (Report::default(), Vec::new(), Flood::new());
    for driver in ["io-uring", "epoll"] {
        let high = &format!("127.0.0.1:{}", free_port()?);
        let listener = format!("--set listener.address={high} --set listener.priority=high");
        let servers = [start(bench, driver, "")?, start(bench, driver, &listener)?];
        let [plain, normal] = servers.each_ref().map(|server| &server.target.address);
        let cases = [
            ("Normal, on a server with no high-priority listener", plain, plain),
            ("Normal", normal, normal),
            ("High", normal, high),
        ];
        let mut rounds = Vec::new();
        for number in 0..bench.rounds() {
            // Each case takes each place in a round equally often.
            let mut order = cases;
            order.rotate_left(number % cases.len());
            let round =
                order.map(|(_, bulk, light)| flood.run(&[(bulk, CONNECTIONS)], light, TIMES));
            let mut round = round.into_iter().collect::<Result<Vec<_>>>()?;
            round.rotate_right(number % cases.len());
            rounds.push(round);
        }
        let median = |figure: &dyn Fn(&[FloodResult]) -> f64| {
            Spread::of(rounds.iter().map(|round| figure(round))).map_or(f64::NAN, |all| all.median)
        };
        for (case, (name, ..)) in cases.into_iter().enumerate() {
            let figures =
                [P50, P99, THOUSANDS].map(|figure| number(median(&|round| figure(&round[case]))));
            table.push([driver.into(), name.into()].into_iter().chain(figures));
        }
        // Against whichever of the other two makes it harder.
        let ratios = |figure: Figure| {
            [0, 1].map(|case| median(&|round| figure(&round[2]) / figure(&round[case])))
        };
        let gains = [P50, P99].map(|figure| 1.0 / ratios(figure).into_iter().fold(0.0, f64::max));
        let kept = ratios(THOUSANDS);
        let halves = [normal, high].map(|address| (address.as_str(), CONNECTIONS / 2));
        let rates = flood.run(&halves, normal, TIMES.map(|time| 5 * time))?.per_second;
        let share = rates[0] / (rates[0] + rates[1]);
        notes.push(format!(
            "On {driver}, high priority makes the light client's latency {:.0} times lower at p50 \
             and {:.0} times lower at p99. The heavy clients' throughput is then {:.3} times what \
             it is at normal priority, and {:.3} times what it is with no high-priority listener. \
             When half of the heavy clients have high priority, the other half gets {:.0}% of the \
             throughput.",
            gains[0],
            gains[1],
            kept[1],
            kept[0],
            share * 100.0,
        ));
        for (percentile, gain) in ["p50", "p99"].into_iter().zip(gains) {
            let target =
                format!("{driver}: high priority lowers {percentile} {LATENCY_GAIN} times or more");
            report.target(target, gain >= LATENCY_GAIN);
        }
        for (base, kept) in
            ["with no high-priority listener", "at normal priority"].into_iter().zip(kept)
        {
            let target =
                format!("{driver}: throughput is at least {THROUGHPUT_KEPT} times that {base}");
            report.target(target, kept >= THROUGHPUT_KEPT);
        }
        let target = format!("{driver}: the normal half gets about {}%", NORMAL_SHARE * 100.0);
        report.target(target, share >= NORMAL_SHARE * 0.9);

        let disturbed = rounds.iter().flatten().filter(|result| result.stalled > DISTURBED).count();
        let all = rounds.len() * cases.len();
        let noise =
            format!("in {disturbed} of {all} rounds, the host took over 1% of the client's time.");
        // With this many, a reader of the figures needs to know too.
        if disturbed > all / 4 {
            notes.push(format!("The figures for {driver} are noisy: {noise}"));
        } else {
            report.remark(format!("{driver}: {noise}"));
        }
    }
    report.table("priorities", table, notes);
    Ok(report)
}

fn start(bench: &Bench, driver: &str, more: &str) -> Result<Server> {
    let flags = format!("-t 1 -m 1024 -c 4096 --set io.backend={driver} {more}");
    let server = bench.start_with(ServerKind::Tessera, &flags, &[bench.server_cpu])?;
    Session::connect(&server.target, clients(16))?
        .fill(&Workload { depth: 16, ..gets() }, &|_| ())?;
    Ok(server)
}
