//! Tessera beside its peers and the floor: the tables and plots of `docs/performance.md`.
//!
//! The output also has our own targets, each with its verdict. `--write` leaves those out.
//!
//! Servers run on one CPU and the client on another. Nothing else may run meanwhile.

mod balance;
mod cpu;
mod elastic;
mod everyday;
mod first_trial;
mod flash;
mod flood;
#[allow(unsafe_code)]
mod floor;
mod hogs;
mod latency;
mod misses;
mod mutilate;
mod one_shots;
mod overwrites;
mod prediction;
mod prefix_flush;
mod priorities;
mod ramp;
mod report;
mod restart;
mod scheduling;
mod servers;
mod sessions;
mod sizing;
mod skew;
mod steering;
mod turns;
mod upgrade;
mod wakeups;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tessera_host::Cpus;
use tessera_load::report::whole;
use tessera_load::{Items, Keys, Sizes, Workload};

use crate::report::Report;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ITEMS: u64 = 1_000_000;
const KEY_BYTES: u32 = 30;
const VALUE_BYTES: u32 = 200;

#[derive(Parser)]
#[command(name = "speed", bin_name = "cargo bench --bench speed --")]
struct Args {
    /// [default: all]
    sections: Vec<Section>,
    /// memcached 1.6.45. Every section with peers needs it
    #[arg(long, value_name = "BINARY", value_parser = file)]
    memcached: Option<PathBuf>,
    #[arg(long, value_name = "BINARY", value_parser = file)]
    pogocache: Option<PathBuf>,
    #[arg(long, value_name = "BINARY", value_parser = file)]
    sphinx: Option<PathBuf>,
    /// Pelikan's server
    #[arg(long, value_name = "BINARY", value_parser = file)]
    segcache: Option<PathBuf>,
    #[arg(long, value_name = "BINARY", value_parser = file)]
    mutilate: Option<PathBuf>,
    /// orm-busy.trace.xz, from the simulator of ben-manes/caffeine
    #[arg(long, value_name = "FILE", value_parser = file)]
    trace: Option<PathBuf>,
    /// A further trace of that form, for the misses. It may be given several times
    #[arg(long, value_name = "FILE", value_parser = file)]
    other_trace: Vec<PathBuf>,
    /// tessera-arbiter, from `cargo build --release`
    #[arg(long, value_name = "BINARY", value_parser = file, requires = "cgroup")]
    arbiter: Option<PathBuf>,
    /// An empty cpuset for the arbiter, which the benchmark joins. That takes root
    #[arg(long, value_name = "FOLDER")]
    cgroup: Option<PathBuf>,
    #[arg(long, value_name = "BINARY", value_parser = file, requires = "memory_cgroup")]
    fio: Option<PathBuf>,
    /// The script of that name, from memcached's sources. It also needs `nc`
    #[arg(long, value_name = "PATH")]
    memcached_tool: Option<PathBuf>,
    /// An empty memory cgroup, in which each server with flash gets its own. That takes root
    #[arg(long, value_name = "FOLDER")]
    memory_cgroup: Option<PathBuf>,
    /// Rounds for each figure of a table. The points of plots have fewer
    #[arg(long, default_value = "41", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Put the figures and plots into the README and docs
    #[arg(long)]
    write: bool,
    #[arg(long, hide = true)]
    serve_floor: Option<u16>,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Section {
    Everyday,
    FirstTrial,
    OneShots,
    Overwrites,
    Cpu,
    Latency,
    Mutilate,
    Wakeups,
    Misses,
    Sessions,
    Sizing,
    PrefixFlush,
    Steering,
    Turns,
    Skew,
    Prediction,
    Priorities,
    Scheduling,
    Balance,
    Elastic,
    Ramp,
    Hogs,
    Restart,
    Upgrade,
    Flash,
}

struct Bench {
    args: Args,
    server_cpu: usize,
    client_cpu: usize,
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("A target was missed."),
        Err(problem) => eprintln!("{problem}"),
    }
    ExitCode::FAILURE
}

/// True if every target was met.
fn run(args: Args) -> Result<bool> {
    if let Some(port) = args.serve_floor {
        match floor::serve(port)? {}
    }
    let [server_cpu, client_cpu, ..] = Vec::from_iter(Cpus::of_this_thread()?.iter())[..] else {
        return Err("this benchmark needs two CPUs".into());
    };
    let bench = Bench { args, server_cpu, client_cpu };
    pin(&[client_cpu])?;
    let chosen = &bench.args.sections;
    let mut all_met = true;
    for &section in if chosen.is_empty() { Section::value_variants() } else { chosen } {
        match bench.missing_flag(section) {
            None => {}
            Some(flag) if chosen.is_empty() => {
                println!("NOT MEASURED: {section:?} needs {flag}\n");
                continue;
            }
            Some(flag) => return Err(format!("{section:?} needs {flag}").into()),
        }
        let report = bench.measure(section)?;
        report.print();
        all_met &= report.meets_all_targets();
        if bench.args.write {
            report.write()?;
        }
    }
    Ok(all_met)
}

impl Bench {
    fn missing_flag(&self, section: Section) -> Option<&'static str> {
        match section {
            Section::Steering | Section::Turns | Section::Skew | Section::Prediction => None,
            Section::Priorities | Section::Scheduling | Section::Balance => None,
            Section::Elastic | Section::Ramp | Section::Restart | Section::PrefixFlush => None,
            Section::Sizing => self.args.trace.is_none().then_some("--trace"),
            _ if self.args.memcached.is_none() => Some("--memcached"),
            Section::Mutilate | Section::FirstTrial if self.args.mutilate.is_none() => {
                Some("--mutilate")
            }
            Section::Misses if self.args.trace.is_none() => Some("--trace"),
            Section::Upgrade if self.args.memcached_tool.is_none() => Some("--memcached-tool"),
            Section::Flash if self.args.fio.is_none() => Some("--fio"),
            Section::Hogs if self.args.arbiter.is_none() => Some("--arbiter"),
            _ => None,
        }
    }

    fn measure(&self, section: Section) -> Result<Report> {
        match section {
            Section::Everyday => everyday::measure(self),
            Section::FirstTrial => first_trial::measure(self),
            Section::OneShots => one_shots::measure(self),
            Section::Overwrites => overwrites::measure(self),
            Section::Cpu => cpu::measure(self),
            Section::Latency => latency::measure(self),
            Section::Mutilate => mutilate::measure(self),
            Section::Wakeups => wakeups::measure(self),
            Section::Misses => misses::measure(self),
            Section::Sessions => sessions::measure(self),
            Section::Sizing => sizing::measure(self),
            Section::PrefixFlush => prefix_flush::measure(self),
            Section::Steering => steering::measure(self),
            Section::Turns => turns::measure(self),
            Section::Skew => skew::measure(self),
            Section::Prediction => prediction::measure(self),
            Section::Priorities => priorities::measure(self),
            Section::Scheduling => scheduling::measure(self),
            Section::Balance => balance::simulate(self),
            Section::Elastic => elastic::measure(self),
            Section::Ramp => ramp::simulate(self),
            Section::Hogs => hogs::measure(self),
            Section::Restart => restart::measure(self),
            Section::Upgrade => upgrade::measure(self),
            Section::Flash => flash::measure(self),
        }
    }

    fn rounds(&self) -> usize {
        self.args.rounds.into()
    }
}

fn items(value_bytes: u32) -> Items {
    Items::new(Sizes::fixed(KEY_BYTES), Sizes::fixed(value_bytes))
}

/// For the captions of plots.
fn describe_items() -> String {
    format!("One server thread, {} items of {KEY_BYTES} + {VALUE_BYTES} bytes.", whole(ITEMS))
}

/// The workload that the others vary.
fn gets() -> Workload {
    Workload::gets(items(VALUE_BYTES), Keys::Uniform { count: ITEMS })
}

/// Holds for this thread, and for the threads and processes that it then starts.
fn pin(cpus: &[usize]) -> Result<()> {
    let mut mask = nix::sched::CpuSet::new();
    cpus.iter().try_for_each(|&cpu| mask.set(cpu))?;
    Ok(nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &mask)?)
}

/// Cargo starts a benchmark in its package's folder, and `PWD` still says where the user is.
fn file(text: &str) -> std::result::Result<PathBuf, String> {
    let path = PathBuf::from(std::env::var_os("PWD").unwrap_or_default()).join(text);
    if path.is_file() { Ok(path) } else { Err(format!("{} is not a file", path.display())) }
}
