//! Suspends the shell's job, as the terminal would if it were not raw.
//!
//! SIGTSTP is blocked and never handled, so that it keeps its default action. The kernel leaves
//! that out where no shell could continue the job, as under `ssh -t`.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal::SIGTSTP, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{getpgrp, tcgetpgrp};

/// After it has been continued. Another thread may be about to handle the SIGTERM of `kill %1`.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Job(SignalFd);

impl Job {
    /// Call before any thread is started, so that they all block the signal.
    pub fn new() -> io::Result<Self> {
        let signals = SigSet::from(SIGTSTP);
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn take_request_to_suspend(&self) -> io::Result<bool> {
        Ok(self.0.read_signal()?.is_some())
    }

    /// Returns once the job is in the foreground again, or must quit.
    pub fn suspend(&self, must_quit: &AtomicBool) -> io::Result<()> {
        loop {
            killpg(getpgrp(), SIGTSTP)?;
            // It stops here.
            SigSet::from(SIGTSTP).thread_unblock()?;
            SigSet::from(SIGTSTP).thread_block()?;
            std::thread::sleep(PAUSE);
            let is_in_background = tcgetpgrp(io::stdout()).is_ok_and(|group| group != getpgrp());
            if !is_in_background || must_quit.load(Relaxed) {
                return Ok(());
            }
        }
    }
}
