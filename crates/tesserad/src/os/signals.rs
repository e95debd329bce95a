//! Signals are blocked in every thread, and read from a descriptor.

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tessera_host::Failure;

const STOP_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1];

/// Call before any thread starts, so that all of them leave these signals to the descriptor.
pub fn take_over() -> Result<SignalFd, Failure> {
    let signals = SigSet::from_iter(STOP_SIGNALS) | Signal::SIGHUP;
    // A write beyond `ulimit -f` then fails, as on a full disk, and does not kill.
    let blocked = (signals | Signal::SIGXFSZ).thread_block();
    blocked
        .and_then(|()| signal_file(&signals))
        .map_err(Failure::system("cannot take over signals"))
}

/// After [`take_over`]: takes a pending stop signal. A SIGHUP stays pending.
pub fn pending_stop() -> Option<Signal> {
    let received = signal_file(&SigSet::from_iter(STOP_SIGNALS)).ok()?.read_signal().ok()??;
    Signal::try_from(received.ssi_signo as i32).ok()
}

fn signal_file(signals: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}
