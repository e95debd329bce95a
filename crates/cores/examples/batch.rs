//! A batch job that soaks up the cores that nobody else wants: it counts primes, a slice per task.

use std::collections::VecDeque;
use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tessera_cores::Priority;
use tessera_cores::runtime::{Builder, Runtime, TASKS_PER_CORE, yield_now};
use tessera_host::Cpus;

const SLICE: u64 = 20_000;
/// Enough to keep the load factor above the default policy's threshold, so it asks for more.
const TASKS_PER_WANTED_CORE: usize = 8;
const REPORT_EVERY: Duration = Duration::from_millis(500);

/// Counts primes at the lowest priority, on whatever cores the arbiter has to spare.
#[derive(Parser)]
struct Options {
    /// The arbiter's socket. Without it, the job runs on the CPUs of its affinity mask.
    #[arg(long)]
    arbiter: Option<PathBuf>,
    /// The most cores to use [default: the CPUs of the affinity mask, up to 64].
    #[arg(long)]
    max_cores: Option<usize>,
    /// Count the primes below this number.
    #[arg(long, default_value_t = 100_000_000)]
    below: u32,
}

async fn count_primes(numbers: Range<u64>) -> u64 {
    let mut primes = 0;
    for number in numbers {
        let mut divisors = (2..).take_while(|divisor| divisor * divisor <= number);
        if number >= 2 && divisors.all(|divisor| number % divisor != 0) {
            primes += 1;
            // A core is given back only between polls, and a prime is the longest step.
            yield_now().await;
        }
    }
    primes
}

fn start(options: &Options) -> Result<Runtime, Box<dyn Error>> {
    let cpus = Cpus::of_this_thread()?;
    let max_cores = options.max_cores.unwrap_or(cpus.count().min(64));
    let lowest = Priority::new(0).expect("0 is a priority");
    let builder = match &options.arbiter {
        Some(socket) => Builder::under_arbiter(socket, max_cores, lowest),
        None => Builder::on_cpus(cpus.iter().take(max_cores)),
    };
    Ok(builder.start()?)
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let runtime = start(options)?;
    let below = u64::from(options.below);
    let mut slices =
        (0..below).step_by(SLICE as usize).map(|first| first..below.min(first + SLICE));
    let mut under_way = VecDeque::new();
    let (began, mut reported) = (Instant::now(), Instant::now());
    let mut primes = 0;
    loop {
        let status = runtime.status();
        // All of them must fit on one core, since the others may be recalled.
        let window = (status.wanted * TASKS_PER_WANTED_CORE).min(TASKS_PER_CORE / 2);
        for slice in slices.by_ref().take(window.saturating_sub(under_way.len())) {
            under_way.push_back((slice.end, runtime.spawner().spawn(count_primes(slice))?));
        }
        let Some((reached, task)) = under_way.pop_front() else { break };
        primes += task.join()?;
        if reported.elapsed() >= REPORT_EVERY {
            reported = Instant::now();
            println!(
                "{:6.1} s  {:5.1}% done  cores wanted {}, held {:?}  tasks moved {}",
                began.elapsed().as_secs_f64(),
                100.0 * reached as f64 / below as f64,
                status.wanted,
                status.cpus,
                status.moved,
            );
        }
    }
    println!("{primes} primes below {below}, in {:.1} s", began.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("batch: {error}");
    ExitCode::FAILURE
}
