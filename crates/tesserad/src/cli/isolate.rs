//! The arguments of `tesserad irq-isolate`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use tessera_host::Cpus;

#[derive(Subcommand)]
pub enum IsolateCommand {
    /// Show each setting as it is and as it would be; needs no root and changes nothing
    Plan(IsolateArgs),
    /// Record the old settings, write the new ones and read them back
    Apply {
        #[command(flatten)]
        args: IsolateArgs,
        /// Keep running, and apply again whenever a link has flapped
        #[arg(long)]
        watch: bool,
    },
    /// Exit with 1 if any setting has drifted
    Check(IsolateArgs),
    /// Restore what was there before the first apply
    Revert(IsolateArgs),
}

#[derive(Args)]
pub struct IsolateArgs {
    /// A NIC, a bond or a VLAN
    #[arg(long, value_name = "IF")]
    pub interface: String,
    /// The CPUs for network work, such as 0-1,32-33; revert needs none
    /// [default: those of the last apply, or else a proposal]
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    pub irq_cpus: Option<Cpus>,
    /// Where the old settings are kept
    #[arg(long, value_name = "FOLDER", default_value = "/run/tessera-irq")]
    pub state_dir: PathBuf,
}

fn cpu_list(text: &str) -> Result<Cpus, &'static str> {
    Cpus::parse(text).ok_or("write it as a list of CPU numbers below 1024, such as 0-1,32-33")
}
