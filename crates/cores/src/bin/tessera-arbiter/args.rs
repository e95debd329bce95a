use std::path::PathBuf;

use clap::{Parser, Subcommand};
use tessera_host::Cpus;

use crate::users::Allowance;

/// Divides this machine's cores among the processes that ask for them.
#[derive(Parser)]
#[command(name = "tessera-arbiter", version, args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Where clients connect
    #[arg(long, global = true, value_name = "PATH", default_value = "/run/tessera-arbiter/socket")]
    pub socket: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show who holds which cores
    Status,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Make cores exclusive, with cpusets below this folder of cgroup v1 or v2 [default: affinity
    /// only]
    #[arg(long, value_name = "FOLDER", group = "cpusets")]
    pub cgroup: Option<PathBuf>,
    /// Like --cgroup, with the one that systemd has delegated to this process
    #[arg(long, group = "cpusets")]
    pub delegated: bool,
    /// Also keep this other cgroup off the granted cores (repeatable)
    #[arg(long, value_name = "FOLDER", requires = "cpusets")]
    pub confine: Vec<PathBuf>,
    /// The CPUs that may be granted, such as 2-7,10 [default: all but the first core]
    #[arg(long, value_name = "LIST", value_parser = cpus)]
    pub cpus: Option<Cpus>,
    /// Let a user connect, and cap its cores and priority; `*` is any user not named (repeatable).
    /// Root and the arbiter's own user need no such leave
    #[arg(long, value_name = "USER[,cores=N][,priority=P]")]
    pub allow: Vec<Allowance>,
    /// How long a holder may keep a recalled core
    #[arg(long, value_name = "MS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=600_000))]
    pub grace_ms: u64,
}

fn cpus(list: &str) -> Result<Cpus, &'static str> {
    Cpus::parse(list).ok_or("write CPUs below 1024 as in 2-7,10")
}
