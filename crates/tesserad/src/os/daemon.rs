//! `-d`. The parent stays until the server is up, so that a failure to start reaches whoever
//! started it, as a message and an exit code.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

use super::logging;

pub struct Daemon {
    /// `None` if this process has taken over from a daemon.
    parent: Option<PipeWriter>,
    null: File,
}

impl Daemon {
    /// Returns only in the child. Call it while the process has one thread.
    pub fn fork() -> io::Result<Self> {
        let (mut from_child, parent) = io::pipe()?;
        let Self { null, .. } = Self::succeed()?;
        // SAFETY: there is no other thread, so the child inherits no lock that is held.
        let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
            unistd::setsid()?;
            return Ok(Self { parent: Some(parent), null });
        };
        drop(parent);
        std::process::exit(
            match from_child.read_exact(&mut [0]).map_err(|_| waitpid(child, None)) {
                Ok(()) => 0,
                Err(Ok(WaitStatus::Exited(_, code))) => code,
                Err(_) => 1,
            },
        )
    }

    /// In place of [`Self::fork`], for a process that a daemon has started.
    pub fn succeed() -> io::Result<Self> {
        Ok(Self { parent: None, null: File::options().read(true).write(true).open("/dev/null")? })
    }

    /// As in memcached, `-v` keeps the log and `-r` the folder that a core dump goes to.
    pub fn detach(self, keeps_output: bool, keeps_folder: bool) -> io::Result<()> {
        if !keeps_folder {
            std::env::set_current_dir("/")?;
        }
        unistd::dup2_stdin(&self.null)?;
        if !keeps_output {
            logging::switch_to_syslog()?;
            unistd::dup2_stdout(&self.null)?;
            unistd::dup2_stderr(&self.null)?;
        }
        self.parent.map_or(Ok(()), |mut parent| parent.write_all(&[0]))
    }
}

/// Returns only in a child whose parent has exited, so that systemd adopts it. Call it while the
/// process has one thread.
pub fn become_orphan() -> io::Result<()> {
    // SAFETY: there is no other thread, so the child inherits no lock that is held.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { .. } => std::process::exit(0),
        ForkResult::Child => Ok(()),
    }
}
