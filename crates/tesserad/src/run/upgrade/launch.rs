//! Starts the successor as this process was started.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Child, Command};

use tessera_host::files::read_table;

use super::messages::{AS_ORPHAN, VARIABLE};

/// They end their container when the process that they have started exits.
const CONTAINER_INITS: [&str; 9] =
    ["tini", "tini-static", "docker-init", "dumb-init", "catatonit", "sh", "ash", "dash", "bash"];

pub struct Launcher {
    /// As it was named, so that a link leads to wherever it points by then.
    path: PathBuf,
    arguments: Vec<OsString>,
    folder: PathBuf,
}

impl Launcher {
    /// `folder` is where this process was started.
    pub fn of_this_process(folder: PathBuf) -> Self {
        let path = folder.join(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
        Self { path, arguments: std::env::args_os().collect(), folder }
    }

    /// Why the successor would not outlive this process, if that is known.
    pub fn obstacle(&self, notifies_systemd: bool, is_daemon: bool) -> Option<&'static str> {
        let is_under_init = || {
            let init = read_table("/proc/1/comm").unwrap_or_default();
            // A daemon or a successor is only adopted by it.
            let is_its_child =
                parent_id() == 1 && !is_daemon && std::env::var_os(VARIABLE).is_none();
            is_its_child && CONTAINER_INITS.contains(&init.trim())
        };
        let is_main =
            std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid.parse() == Ok(process::id()));
        if process::id() == 1 || is_under_init() {
            Some(
                "this process is what its container runs, and the container would end with it; \
                  start a new container with warm.from instead",
            )
        } else if is_main && !notifies_systemd {
            Some(
                "systemd would stop the service when this process exits; give its unit Type=notify",
            )
        } else {
            None
        }
    }

    pub fn spawn(&self, channel: OwnedFd, as_orphan: bool) -> Result<Child, String> {
        let mut command = Command::new(&self.path);
        if let Some((name, flags)) = self.arguments.split_first() {
            command.arg0(name).args(flags);
        }
        // A daemon has left that folder, and its user may not be allowed back.
        if self.folder.join(".").is_dir() {
            command.current_dir(&self.folder);
        }
        let spawned =
            command.env(VARIABLE, if as_orphan { AS_ORPHAN } else { "1" }).stdin(channel).spawn();
        spawned.map_err(|cause| format!("cannot start {}: {cause}", self.path.display()))
    }
}
