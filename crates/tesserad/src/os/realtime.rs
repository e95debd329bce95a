//! Real-time scheduling, for `reactors.sched_fifo`.

use std::io;

use nix::libc;

/// Below the kernel's own real-time threads, which serve interrupts at 50.
pub const REACTOR_PRIORITY: i32 = 1;
/// Above the reactors, or polling ones would keep signals out.
pub const MAIN_PRIORITY: i32 = 2;

/// Puts the calling thread under `SCHED_FIFO`, and not the threads that it starts.
pub fn enter(priority: i32) -> io::Result<()> {
    const POLICY: i32 = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: `sched_param` is plain integers, for which zero is valid.
    let mut parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    parameters.sched_priority = priority;
    // SAFETY: the thread is the calling one, and the parameters outlive the call.
    match unsafe { libc::pthread_setschedparam(libc::pthread_self(), POLICY, &parameters) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
