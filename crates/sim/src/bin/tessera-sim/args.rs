//! The command line.

use std::path::PathBuf;

use clap::builder::ArgPredicate::IsPresent;
use clap::{Args, Parser, Subcommand, value_parser};
use tessera_reactor::{PartitionMode, Policy, SteeringMode, Tuning};
use tessera_sim::Weight;

/// Simulates Tessera's real reactors on more cores than you have.
#[derive(Parser)]
#[command(name = "tessera-sim", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure this machine's costs and print them as a file. Nothing else should run meanwhile
    Calibrate {
        /// Two CPUs, as in 2,18. Distant ones give the costs between NUMA nodes
        /// [default: the first and the last that it may use]
        #[arg(long, value_name = "A,B")]
        cpus: Option<String>,
        /// The cache's size, in items of 30 + 200 bytes. It takes about 1000 bytes for each
        #[arg(long, default_value = "1000000", value_parser = value_parser!(u64).range(1000..=10_000_000))]
        items: u64,
        /// Each cost is the median of this many
        #[arg(long, default_value = "21", value_parser = value_parser!(u16).range(1..=1000))]
        rounds: u16,
    },
    /// Simulate the highest throughput of each mode at each number of reactors, or with --rate
    /// its CPU time
    Run(RunArgs),
    /// Simulate the latency and balance of each scheduler.policy, with light and heavy connections
    Schedule(ScheduleArgs),
    /// Simulate a load that rises and falls, on elastic reactors and on fixed ones
    Ramp(RampArgs),
}

#[derive(Args)]
pub struct RampArgs {
    /// What `calibrate` printed
    #[arg(long, value_name = "FILE")]
    pub costs: PathBuf,
    /// As cores.max. Each has a core of its own
    #[arg(short = 't', long, default_value = "16", value_parser = value_parser!(u16).range(1..=512))]
    pub reactors: u16,
    /// For each of those
    #[arg(short, long, default_value = "32", value_parser = value_parser!(u16).range(1..=256))]
    pub connections: u16,
    /// The load at the start and the end, in percent of the most that fixed reactors can do
    #[arg(long, default_value = "1", value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    pub low: u8,
    /// The load in the middle
    #[arg(long, default_value = "90", value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    pub peak: u8,
    /// Virtual milliseconds, up and down together
    #[arg(long, default_value = "8000", value_parser = value_parser!(u64).range(2..=60_000))]
    pub milliseconds: u64,
    /// As cores.load_factor
    #[arg(long, default_value_t = Tuning::default().load_factor, value_parser = load_factor)]
    pub load_factor: f64,
    /// As cores.interval_ms
    #[arg(long, default_value_t = Tuning::default().interval_ms, value_parser = value_parser!(u32).range(20..=60_000))]
    pub interval_ms: u32,
    /// As cores.hysteresis
    #[arg(long, default_value_t = Tuning::default().hysteresis, value_parser = value_parser!(u8).range(0..=45))]
    pub hysteresis: u8,
    /// The same seed gives the same run
    #[arg(long, default_value = "1")]
    pub seed: u64,
}

#[derive(Args)]
pub struct ScheduleArgs {
    /// What `calibrate` printed
    #[arg(long, value_name = "FILE")]
    pub costs: PathBuf,
    /// Requests a second over all connections, as in 300k,600k
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "450k", value_parser = rate)]
    pub rates: Vec<f64>,
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "queue-affinity,cpu-affinity,best-of-two,hybrid", value_parser = one_of(Policy::NAMED))]
    pub policies: Vec<Policy>,
    /// As scheduler.stealing [default: by the policy]
    #[arg(long)]
    pub stealing: Option<bool>,
    /// Each has a core of its own
    #[arg(short = 't', long, default_value = "12", value_parser = value_parser!(u16).range(1..=512))]
    pub reactors: u16,
    /// In all
    #[arg(short, long, default_value = "1440", value_parser = value_parser!(u16).range(1..=10_000))]
    pub connections: u16,
    /// Shares of the connections, each with the keys of its multigets
    #[arg(long, value_name = "SHARE:KEYS,...", value_delimiter = ',', default_value = "95:10,4:50,1:200", value_parser = weight)]
    pub mix: Vec<Weight>,
    /// Virtual milliseconds before counting begins
    #[arg(long, default_value = "1000", value_name = "MILLISECONDS", value_parser = value_parser!(u64).range(..=60_000))]
    pub warm_up: u64,
    /// Virtual milliseconds to count over
    #[arg(long, default_value = "500", value_parser = value_parser!(u64).range(1..=60_000))]
    pub milliseconds: u64,
    /// The same seed gives the same run
    #[arg(long, default_value = "1")]
    pub seed: u64,
}

#[derive(Args)]
pub struct RunArgs {
    /// What `calibrate` printed
    #[arg(long, value_name = "FILE")]
    pub costs: PathBuf,
    /// Each has a core of its own
    #[arg(short = 't', long, value_name = "LIST", value_delimiter = ',', default_value = "2,4,8,16,32,64", value_parser = value_parser!(u16).range(1..=512))]
    pub reactors: Vec<u16>,
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "shared-nothing,shared-something,shared-everything", value_parser = one_of(PartitionMode::NAMED))]
    pub modes: Vec<PartitionMode>,
    /// As steering.mode. Only adaptive borrows partitions
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = one_of(SteeringMode::NAMED))]
    pub steering: SteeringMode,
    /// The cache's size in MiB, to make it too small for the keys [default: enough for all keys]
    #[arg(short, long, value_name = "MIB", value_parser = value_parser!(u16).range(2..=8192))]
    pub memory: Option<u16>,
    /// Reactors in a group of shared-something
    #[arg(long, default_value = "8", value_parser = value_parser!(u16).range(1..=512))]
    pub group: u16,
    /// Partitions for each reactor [default: as the server has them in each mode]
    #[arg(long, value_parser = value_parser!(u16).range(1..=127))]
    pub partitions: Option<u16>,
    /// As with partition.rebalance = false
    #[arg(long)]
    pub no_rebalance: bool,
    /// As with partition.hot_keys = false
    #[arg(long)]
    pub no_hot_keys: bool,
    #[command(flatten, next_help_heading = "Workload")]
    pub workload: Workload,
    /// Virtual milliseconds to count over, after a warm-up. With --rate, the default is 200
    #[arg(long, default_value = "10", default_value_if("rate", IsPresent, "200"), value_parser = value_parser!(u64).range(1..=1000), help_heading = "Run")]
    pub milliseconds: u64,
    /// The same seed gives the same run
    #[arg(long, default_value = "1", help_heading = "Run")]
    pub seed: u64,
    /// Plot throughput by reactors there, as SVG
    #[arg(long, value_name = "FILE", help_heading = "Run")]
    pub plot: Option<PathBuf>,
}

#[derive(Args)]
pub struct Workload {
    /// How many different keys there are
    #[arg(short, long, default_value = "100000", value_parser = value_parser!(u64).range(1..=100_000_000))]
    pub keys: u64,
    /// uniform, zipf:EXPONENT, or hot:KEYS:SHARE to give that many keys that share of requests
    #[arg(long, default_value = "uniform")]
    pub popularity: String,
    /// The share of requests that are sets, from 0 to 1
    #[arg(short, long, default_value = "0", value_name = "SHARE", value_parser = share)]
    pub sets: f64,
    #[arg(short = 'K', long, default_value = "30", value_name = "BYTES", value_parser = value_parser!(u32).range(8..=250))]
    pub key_size: u32,
    /// Larger values take another way through the server, which is not modelled
    #[arg(short = 'V', long, default_value = "200", value_name = "BYTES", value_parser = value_parser!(u32).range(0..=3500))]
    pub value_size: u32,
    /// Requests that a connection sends at once. With --rate, the default is 1
    #[arg(short, long, default_value = "16", default_value_if("rate", IsPresent, "1"), value_parser = value_parser!(u16).range(1..=1024))]
    pub depth: u16,
    /// For each reactor
    #[arg(short, long, default_value = "32", value_parser = value_parser!(u16).range(1..=1024))]
    pub connections: u16,
    /// Requests a second for each reactor, at random times [default: as many as it can take]
    #[arg(short, long, value_parser = rate)]
    pub rate: Option<f64>,
}

/// A parser that takes any name in the table, and lists them all if it is given another.
fn one_of<T: Copy + Sync>(
    table: &'static [(&str, T)],
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        let found = table.iter().find(|(name, _)| *name == text);
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names = Vec::from_iter(table.iter().map(|&(name, _)| name));
            let (last, others) = names.split_last().expect("there is a choice");
            format!("give {} or {last}", others.join(", "))
        })
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = tessera_load::parse_count(text).filter(|rate| (1000..=10_000_000).contains(rate));
    rate.map(|rate| rate as f64).ok_or("give a rate from 1k to 10M")
}

fn weight(text: &str) -> Result<Weight, &'static str> {
    let parse = |(share, keys): (&str, &str)| {
        Some(Weight { share: share.parse().ok()?, keys: keys.parse().ok()? })
    };
    let is_valid =
        |weight: &Weight| (1e-6..=1e6).contains(&weight.share) && (1..=1000).contains(&weight.keys);
    text.split_once(':')
        .and_then(parse)
        .filter(is_valid)
        .ok_or("give a share above 0 and 1 to 1000 keys, as in 95:10")
}

fn load_factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|one| (0.5..=1000.0).contains(one)).ok_or("give 0.5 to 1000")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1")
}
