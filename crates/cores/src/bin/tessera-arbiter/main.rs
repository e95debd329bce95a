//! Divides a machine's cores among the processes that ask for them.

#![forbid(unsafe_code)]

mod allocator;
mod arbiter;
mod args;
mod event_loop;
mod limited_log;
mod listener;
mod placement;
mod process;
mod session;
mod status;
mod users;

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use tessera_host::{Failure, Host};

use allocator::{CoreAllocator, CpuLayout};
use arbiter::Arbiter;
use args::{Args, Command, Settings};
use event_loop::EventLoop;
use listener::Listener;
use users::Users;

fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(error) => {
            _ = error.print();
            return ExitCode::from(if error.use_stderr() { Failure::USAGE_CODE } else { 0 });
        }
    };
    let outcome = match args.command {
        Some(Command::Status) => status::ask(&args.socket).map(|report| {
            // A closed pipe leaves nobody to tell.
            _ = io::stdout().write_all(report.as_bytes());
        }),
        None => serve(&args.socket, args.settings),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    _ = writeln!(io::stderr(), "tessera-arbiter: {failure}");
    failure.exit_code()
}

fn serve(socket: &std::path::Path, settings: Settings) -> Result<(), Failure> {
    let lines = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    lines.with_ansi(false).log_internal_errors(false).init();
    // From here on a signal waits its turn, so that whatever is changed is also restored.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let signals = stop_signals.thread_block().and_then(|()| SignalFd::new(&stop_signals));
    let signals = signals.map_err(Failure::system("cannot wait for signals"))?;

    let listener = Listener::open(socket)?;
    let host = Host::new("/");
    let choose = |usable: &_| CpuLayout::read(&host, usable, settings.cpus.as_ref());
    let (placement, layout) = placement::start(&settings, listener.undo_log_path(), choose)?;
    let allocator = CoreAllocator::new(layout, Duration::from_millis(settings.grace_ms));
    let arbiter = Arbiter::new(allocator, placement);
    tracing::info!("listening at {}. {}", socket.display(), status::summary(&arbiter));
    tell_systemd_of_readiness();

    EventLoop::new(&listener, Users::new(settings.allow), arbiter).run(&signals)
}

fn tell_systemd_of_readiness() {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(cause) = UnixDatagram::unbound().and_then(|ours| ours.send_to(b"READY=1", path)) {
        tracing::warn!("cannot write to NOTIFY_SOCKET: {cause}");
    }
}
