//! Puts threads on CPUs: with cpusets where it may, and else with affinity.

mod affinity;
mod cgroup;
mod cpusets;
mod undo;

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use tessera_host::{Cpus, Failure};

use crate::allocator::CpuLayout;
use crate::args::Settings;
use crate::process::{Process, Thread};
use affinity::Affinity;
use cgroup::Cgroup;
use cpusets::Cpusets;
use undo::UndoLog;

pub trait Placement {
    /// Where cores are exclusive, for people to read.
    fn cgroup(&self) -> Option<String>;

    /// Makes sure that the process's threads can be moved, or tells the client why not.
    fn add_process(&mut self, process: &Process) -> Result<(), String>;
    /// After its last connection has ended.
    fn remove_process(&mut self, _process: &Process) {}

    fn add_thread(&mut self, _thread: &Thread) {}
    fn remove_thread(&mut self, _thread: &Thread) {}

    fn pin(&mut self, thread: &Thread, cpu: usize) -> io::Result<()>;
    /// Sends the CPU's holder to the unmanaged work.
    fn clear(&mut self, cpu: usize);
    /// Called on every turn, mostly with the same CPUs.
    fn leave_unmanaged(&mut self, cpus: Cpus);

    /// Repairs what others have changed.
    fn run_maintenance(&mut self) {}
    fn restore(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// First undoes what a killed arbiter has left. `lay_out` is given the CPUs that can be used.
pub fn start(
    settings: &Settings,
    undo_log: PathBuf,
    lay_out: impl Fn(&Cpus) -> Result<CpuLayout, Failure>,
) -> Result<(Box<dyn Placement>, CpuLayout), Failure> {
    UndoLog::undo_earlier(&undo_log)?;
    let cgroup = match &settings.cgroup {
        Some(folder) => Ok(Cgroup::open(folder).map_err(Failure::Usage)?),
        None if settings.delegated => Cgroup::delegated(),
        None => Err("neither --cgroup nor --delegated is given".into()),
    };
    let obstacle = match cgroup {
        Ok(cgroup) => {
            let (layout, shown) = (lay_out(&cgroup.cpus)?, cgroup.to_string());
            let others = settings.confine.iter().map(|folder| cgroup.neighbour(folder));
            let others = others.collect::<Result<_, _>>().map_err(Failure::Usage)?;
            match Cpusets::create(cgroup, others, &layout, undo_log) {
                Ok(cpusets) => return Ok((Box::new(cpusets), layout)),
                Err(cause) if lacks_rights(&cause) => {
                    format!("{cause}; run as root, or have {shown} delegated to this user")
                }
                Err(cause) => {
                    let remedy = "give the arbiter a cgroup of its own, with no others below it";
                    return Err(Failure::System(format!("{cause}; {remedy}")));
                }
            }
        }
        Err(obstacle) => obstacle,
    };
    let ignored = if settings.confine.is_empty() { "" } else { ", and --confine is ignored" };
    tracing::warn!("cores are not exclusive{ignored}: {obstacle}");
    let usable = Cpus::of_this_thread().map_err(Failure::system("cannot read the affinity"))?;
    Ok((Box::new(Affinity::new(usable.clone())), lay_out(&usable)?))
}

fn lacks_rights(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}
