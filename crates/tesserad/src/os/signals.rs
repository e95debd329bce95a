//! Signals are blocked in every thread, and the main thread waits for them.

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tessera_host::Failure;

const STOP_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1];

/// Call before any thread starts, so that all of them block the signals that this gives.
pub fn take_over() -> Result<SigSet, Failure> {
    let signals = SigSet::from_iter(STOP_SIGNALS) | Signal::SIGHUP | Signal::SIGUSR2;
    // A write beyond `ulimit -f` then fails, as on a full disk, and does not kill.
    let blocked = (signals | Signal::SIGXFSZ).thread_block();
    blocked.map(|()| signals).map_err(Failure::system("cannot take over signals"))
}

pub fn pending_stop() -> Option<Signal> {
    pending(&STOP_SIGNALS)
}

/// After [`take_over`]: takes one of these signals, if it is pending.
pub fn pending(signals: &[Signal]) -> Option<Signal> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let file = SignalFd::with_flags(&SigSet::from_iter(signals.iter().copied()), flags).ok()?;
    Signal::try_from(file.read_signal().ok()??.ssi_signo as i32).ok()
}
