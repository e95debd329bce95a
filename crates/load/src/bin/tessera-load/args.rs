//! The command line.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};
use tessera_load::{Gaps, Objective, Protocol, Sizes, Target, TraceFormat};

use crate::{class_spec, values};

const SERVER: &str = "[NAME=]HOST[:PORT][@PID], or a unix socket's path for HOST. With a PID, \
    CPU time is read from the kernel, and else from `stats`";

/// A load generator for any server that speaks memcached's protocol. It checks every reply.
#[derive(Parser)]
#[command(name = "tessera-load", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Connections")]
    pub clients: ClientArgs,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure one server
    Run {
        #[arg(help = SERVER)]
        server: Target,
        /// How long to measure
        #[arg(long, default_value = "5s", value_parser = values::time)]
        time: Duration,
        /// End after this many requests instead, with no warm-up
        #[arg(long, conflicts_with_all = ["time", "warmup"], value_parser = values::count)]
        requests: Option<u64>,
        // Read later, since clap would repeat a bad one with its control characters.
        #[arg(long = "class", value_name = class_spec::SYNTAX, help = class_spec::help())]
        #[arg(conflicts_with = "requests")]
        classes: Vec<String>,
        #[command(flatten)]
        rate: RateArg,
        #[command(flatten)]
        mix: MixArgs,
    },
    /// Measure several servers in interleaved rounds, and give ratios to the first
    Compare {
        #[arg(help = SERVER, required = true, num_args = 2..)]
        servers: Vec<Target>,
        #[arg(long, default_value = "21", value_parser = up_to(1000), help = ROUNDS)]
        rounds: usize,
        #[command(flatten)]
        round: RoundArgs,
        #[command(flatten)]
        rate: RateArg,
        #[command(flatten)]
        mix: MixArgs,
    },
    /// Measure servers at each of several rates, or numbers of connections
    Sweep {
        #[arg(help = SERVER, required = true)]
        servers: Vec<Target>,
        #[command(flatten)]
        over: SweepArgs,
        /// The percentile to plot
        #[arg(long, default_value = "99", requires = "plot", value_parser = values::percentile)]
        percentile: f64,
        #[arg(long, default_value = "5", value_parser = up_to(1000), help = ROUNDS)]
        rounds: usize,
        #[command(flatten)]
        round: RoundArgs,
        #[command(flatten)]
        rate: RateArg,
        #[command(flatten)]
        mix: MixArgs,
    },
    /// Find the highest rate at which a server keeps a latency objective
    Search {
        #[arg(help = SERVER)]
        server: Target,
        /// What gets and sets must both keep, as in p99=1ms
        #[arg(long, value_parser = values::objective)]
        objective: Objective,
        #[arg(long, default_value = "5", value_parser = up_to(1000), help = ROUNDS)]
        rounds: usize,
        #[command(flatten)]
        round: RoundArgs,
        #[command(flatten)]
        mix: MixArgs,
    },
    /// Get the keys of a trace file, and set each one that misses
    Replay {
        #[arg(help = SERVER)]
        server: Target,
        /// May be compressed with xz
        trace: PathBuf,
        /// [default: be32 if the file has a zero byte near its start, else text]
        #[arg(long)]
        format: Option<TraceFormat>,
        /// Use only this many keys from its start
        #[arg(long, value_parser = values::count)]
        first: Option<u64>,
        #[command(flatten)]
        rate: RateArg,
        #[command(flatten)]
        requests: RequestArgs,
    },
}

const ROUNDS: &str = "Rounds for each figure, which is their median";

#[derive(Args)]
pub struct RoundArgs {
    /// The length of one round
    #[arg(long, default_value = "250ms", value_parser = values::time)]
    pub time: Duration,
    /// How often to repeat a round in which the host took over 1% of the time
    #[arg(long, default_value = "2")]
    pub retries: u8,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct SweepArgs {
    /// A list such as 10k,50k,200k, or FIRST:LAST:STEP
    #[arg(long, conflicts_with = "rate", value_name = "LIST", value_parser = values::list)]
    pub rates: Option<values::List>,
    /// The same for connections, as in 24:384:24
    #[arg(long, conflicts_with = "connections", value_name = "LIST", value_parser = values::list)]
    pub connection_counts: Option<values::List>,
}

#[derive(Args)]
pub struct RateArg {
    /// Offer this many requests a second in all, as in 50k, however the server keeps up
    /// [default: a closed loop, in which a connection asks again once it has its answers]
    #[arg(short, long, value_parser = values::count)]
    pub rate: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Keys")]
pub struct MixArgs {
    /// How many different keys there are
    #[arg(short, long, default_value = "100k", value_parser = values::count)]
    pub keys: u64,
    /// uniform, zipf:EXPONENT, or hot:KEYS:SHARE to give that many keys that share of requests
    #[arg(long, default_value = "uniform")]
    pub popularity: String,
    /// The share of requests that are sets, from 0 to 1
    #[arg(short, long, default_value = "0", value_name = "SHARE", value_parser = values::share)]
    pub sets: f64,
    /// Set each key that misses
    #[arg(long)]
    pub set_after_miss: bool,
    /// Do not store every key first
    #[arg(long)]
    pub no_fill: bool,
    /// How long to run before measuring, or 0
    #[arg(long, default_value = "250ms", value_name = "TIME", value_parser = values::time_or_zero)]
    pub warmup: Duration,
    #[command(flatten)]
    pub requests: RequestArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestArgs {
    /// Bytes, a range such as 20-40, or `etc` for Facebook's ETC pool
    #[arg(short = 'K', long, default_value = "30", value_parser = Sizes::parse_for_keys)]
    pub key_size: Sizes,
    /// The same for values, where 2k is 2,000 and 2M is 2,000,000 [default: a trace's own sizes, or 200]
    #[arg(short = 'V', long, value_parser = Sizes::parse_for_values)]
    pub value_size: Option<Sizes>,
    /// Seconds that a set item lives, or a range such as 60-600; 0 is for ever
    #[arg(long, default_value = "0", value_parser = values::ttl)]
    pub ttl: RangeInclusive<u32>,
    /// Keys in each get
    #[arg(short, long, default_value = "1", value_name = "KEYS", value_parser = up_to(values::MAX_MULTIGET))]
    pub multiget: usize,
    /// Requests that a connection sends at once
    #[arg(short, long, default_value = "1", value_parser = up_to(values::MAX_DEPTH))]
    pub depth: usize,
    /// How the gaps of an open loop are spread [default: poisson]
    #[arg(long)]
    pub gaps: Option<Gaps>,
    /// The most that a connection of an open loop has unanswered. More requests wait, and that
    /// counts as latency [default: 1024, or --depth if that is more]
    #[arg(long, value_name = "REQUESTS", value_parser = up_to(1_000_000))]
    pub in_flight: Option<usize>,
}

#[derive(Args, Clone)]
pub struct ClientArgs {
    /// To each server, over all threads [default: 16, and 1 for a replay]
    #[arg(short, long, global = true, value_parser = up_to(values::MAX_CONNECTIONS))]
    pub connections: Option<usize>,
    /// Each takes a whole CPU, unless --sleep is given
    #[arg(short, long, global = true, default_value = "1", value_parser = up_to(values::MAX_THREADS))]
    pub threads: usize,
    #[arg(short, long, global = true, default_value = "text")]
    pub protocol: Protocol,
    /// Sleep between requests instead of spinning, for when CPUs are shared. It adds latency
    #[arg(long, global = true)]
    pub sleep: bool,
    /// Fail if a connection or a reply takes longer
    #[arg(long, global = true, default_value = "10s", value_name = "TIME", value_parser = values::time)]
    pub timeout: Duration,
    /// For the choice of keys and gaps [default: new each time]
    #[arg(long, global = true)]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct OutputArgs {
    /// Write the results there as JSON. With `-`, print them in place of the table
    #[arg(long, global = true, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Plot latency there as SVG: by percentile, or by what a sweep or search varied
    #[arg(long, global = true, value_name = "FILE")]
    pub plot: Option<PathBuf>,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}
